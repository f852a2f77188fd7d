//! Node: `package.json`, with npm, pnpm, Yarn or Bun.

use serde_json::Value;

use super::command::{port_in_code, port_in_command};
use super::document::{captures, entries, items};
use super::guesses::Guesses;
use super::repository::Folder;
use super::services::Service;
use super::start::{Handover, Rank, Start};
use super::versions::NODE;
use super::{databases, dockerfile, variables};
use crate::project;

const MANIFEST: &str = "package.json";
/// A stray `package-lock.json` beside another lockfile is common, so it comes last.
const LOCKFILES: [(&str, &str); 6] = [
    ("pnpm-lock.yaml", "pnpm"),
    ("bun.lock", "bun"),
    ("bun.lockb", "bun"),
    ("yarn.lock", "yarn"),
    ("package-lock.json", "npm"),
    ("npm-shrinkwrap.json", "npm"),
];
const DEV_SERVERS: [(&str, u16); 16] = [
    ("next", 3000),
    ("nuxt", 3000),
    ("nuxi", 3000),
    ("nest", 3000),
    ("react-scripts", 3000),
    ("docusaurus", 3000),
    ("astro", 4321),
    ("vite", 5173),
    ("react-router", 5173),
    ("ng", 4200),
    ("gatsby", 8000),
    ("vue-cli-service", 8080),
    ("webpack-dev-server", 8080),
    ("eleventy", 8080),
    ("parcel", 1234),
    ("wrangler", 8787),
];
const SERVER_LIBRARIES: [&str; 5] = ["express", "fastify", "koa", "hono", "@hapi/hapi"];
const NOT_SERVERS: [&str; 9] = ["tsc", "tsup", "tsdown", "rollup", "unbuild", "vitest", "jest", "electron", "expo"];
const DELEGATORS: [&str; 12] = [
    "turbo",
    "nx",
    "lerna",
    "workspace",
    "workspaces",
    "--filter",
    "-F",
    "-r",
    "--cwd",
    "--prefix",
    "--workspace",
    "--workspaces",
];

const MIGRATION_SCRIPTS: [&str; 9] = [
    "db:migrate",
    "migrate",
    "migrate:latest",
    "migrate:up",
    "migrate:deploy",
    "db:migrate:up",
    "migration:run",
    "migrations:run",
    "knex:migrate",
];
/// A dependency, a file that shows it to be in use, and its command.
const MIGRATORS: [(&str, &str, &str); 6] = [
    ("knex", "knexfile.js", "knex migrate:latest"),
    ("knex", "knexfile.ts", "knex migrate:latest"),
    ("sequelize-cli", ".sequelizerc", "sequelize-cli db:migrate"),
    ("sequelize-cli", "config/config.json", "sequelize-cli db:migrate"),
    ("prisma", "prisma/migrations/migration_lock.toml", "prisma migrate deploy"),
    ("drizzle-kit", "drizzle/meta/_journal.json", "drizzle-kit migrate"),
];
const SEED_SCRIPTS: [&str; 4] = ["db:seed", "seed", "seed:run", "knex:seed"];

pub fn detect(folder: &Folder, guesses: &mut Guesses) {
    if !folder.has(MANIFEST) {
        return;
    }
    let under_root = guesses.language("node", folder, MANIFEST);
    let Some(package) = folder.json(MANIFEST) else { return };
    let source = folder.source(MANIFEST);
    if let Some(range) = package["volta"]["node"].as_str().or(package["engines"]["node"].as_str()) {
        NODE.require(range, &source, guesses);
    }

    let lockfile = LOCKFILES.into_iter().find(|(file, _)| folder.has(file));
    let manager = match guesses.node_workspace_manager {
        Some(manager) if under_root && lockfile.is_none() => manager,
        _ => install(folder, &package, guesses),
    };
    if folder.is_root() && (!package["workspaces"].is_null() || folder.has("pnpm-workspace.yaml")) {
        guesses.node_workspace_manager = Some(manager);
    }
    databases::note_drivers(|name| !package["dependencies"][name].is_null(), &source, guesses);
    if offer_start(folder, &package, manager, guesses) {
        prepare_database(folder, &package, manager, guesses);
    }
}

fn depends_on(package: &Value, name: &str) -> bool {
    ["dependencies", "devDependencies"].iter().any(|list| !package[list][name].is_null())
}

fn prepare_database(folder: &Folder, package: &Value, manager: &str, guesses: &mut Guesses) {
    let run = |script: &str| format!("{manager} run {script}");
    let first_of = |names: &[&'static str]| names.iter().copied().find(|name| package["scripts"][name].is_string());
    // Such as `db:init` or `create-tables`.
    let schema_script = |verbs: &[&str]| {
        entries(&package["scripts"]).map(|(name, _)| name).find(|name| {
            let words = Vec::from_iter(name.split([':', '-', '_']));
            let has = |wanted: &[&str]| words.iter().any(|word| wanted.contains(word));
            words.len() == 2 && has(verbs) && has(&["db", "database", "schema", "table", "tables"])
        })
    };
    let by_tool = MIGRATORS.iter().find(|(tool, file, _)| depends_on(package, tool) && folder.has(file));
    let migration = first_of(&MIGRATION_SCRIPTS).map(run).or(by_tool.map(|(.., command)| format!("npx {command}")));
    let mut reset = None;
    if let Some(migration) = migration {
        guesses.migration(folder, MANIFEST, &migration);
    } else if let Some(script) = schema_script(&["create", "init", "setup"]) {
        guesses.migration(folder, MANIFEST, &databases::once(&format!("{} schema", folder.path), &run(script)));
    } else {
        reset = schema_script(&["reset"]);
    }
    // A reset loads the seeds too.
    if let Some(script) = reset.or(first_of(&SEED_SCRIPTS)) {
        guesses.seeds.push(Service::new("seed", &run(script), &folder.path, &folder.source(MANIFEST)));
    }
}

/// Returns the package manager.
fn install(folder: &Folder, package: &Value, guesses: &mut Guesses) -> &'static str {
    let declared = declared_manager(package);
    let lockfile = LOCKFILES
        .into_iter()
        .find(|(file, manager)| declared.is_none_or(|(name, _)| name == *manager) && folder.has(file));
    let unlocked = if folder.has("pnpm-workspace.yaml") { "pnpm" } else { "npm" };
    let manager = declared.map(|(name, _)| name).or(lockfile.map(|(_, name)| name)).unwrap_or(unlocked);
    let file = lockfile.map_or(MANIFEST, |(file, _)| file);

    let (version, source) = match declared {
        Some((_, Some(version))) => (version, MANIFEST),
        _ => (version_that_wrote(folder, manager), file),
    };
    if manager != "npm" {
        guesses.tool(manager, version, &folder.source(source));
    }
    let command = match (manager, lockfile.is_some()) {
        (_, false) => format!("{manager} install"),
        ("npm", true) => "npm ci".to_owned(),
        ("yarn", true) if version.split('.').next() != Some("1") => "yarn install --immutable".to_owned(),
        (_, true) => format!("{manager} install --frozen-lockfile"),
    };
    guesses.install(folder, file, &command);
    guesses.add_to_path(folder, "node_modules/.bin", MANIFEST);
    manager
}

/// With its version, unless that is a range of several releases.
fn declared_manager(package: &Value) -> Option<(&'static str, Option<&str>)> {
    let engine = items(&package["devEngines"]["packageManager"]).first().unwrap_or(&Value::Null);
    let (name, version) = match package["packageManager"].as_str() {
        Some(declared) => declared.split_once('@').unwrap_or((declared, "")),
        None => (engine["name"].as_str()?, engine["version"].as_str().unwrap_or_default()),
    };
    let version = match version.strip_prefix('^') {
        Some(oldest) => oldest.split('.').next()?,
        None => version.split('+').next()?.trim_end_matches(".x"),
    };
    let manager = LOCKFILES.iter().find(|(_, manager)| *manager == name)?.1;
    Some((manager, project::check_tool(manager, version).is_ok().then_some(version)))
}

/// A newer manager refuses an older lockfile, or rewrites it.
fn version_that_wrote(folder: &Folder, manager: &str) -> &'static str {
    match manager {
        "pnpm" => match captures(r"^lockfileVersion: \D?(\d+)", &folder.head("pnpm-lock.yaml").unwrap_or_default())[..]
        {
            ["5"] => "7",
            ["6"] => "8",
            _ => "10",
        },
        "yarn" if folder.head("yarn.lock").is_some_and(|head| head.contains("__metadata:")) => "4",
        "yarn" => "1",
        _ => "latest",
    }
}

/// Returns whether there is a script to run.
fn offer_start(folder: &Folder, package: &Value, manager: &str, guesses: &mut Guesses) -> bool {
    let scripts = ["dev", "start:dev", "develop", "start", "serve"].into_iter();
    let scripts = scripts.filter_map(|name| Some((name, package["scripts"][name].as_str()?)));
    let library = SERVER_LIBRARIES.iter().any(|name| !package["dependencies"][name].is_null());
    let scripts = scripts.filter(|(_, script)| library || !only_builds(script));
    // Many have nodemon installed for all their projects.
    let lacks_nodemon = |script: &str| script.starts_with("nodemon") && !depends_on(package, "nodemon");
    let Some((name, script)) = scripts.min_by_key(|(_, script)| lacks_nodemon(script)) else { return false };

    let words: Vec<&str> = script.split([' ', '=', '"', '\'']).collect();
    let dev_server = DEV_SERVERS.iter().find(|(program, _)| words.contains(program));
    let (variable, entry) = (guesses.port_variable(folder), entry_file(folder, package, &words));
    if let Some((file, code)) = &entry {
        let asked_for = captures(r"process\.env\.(\w+)\s*(?:[,;)}]|$)", code);
        variables::add_signing_keys(&asked_for, &folder.source(file), guesses);
    }
    let named = port_in_command(script).or_else(|| match dev_server {
        Some(&("vite", usual)) => {
            configured_port(folder, &["vite.config.ts", "vite.config.js", "vite.config.mts"]).or(Some(usual))
        }
        Some(&(_, 3000)) => variable.or(Some(3000)),
        Some(&(_, usual)) => Some(usual),
        None => variable.or_else(|| port_in_code(&entry.as_ref()?.1)),
    });
    let port = named.or_else(|| library.then(|| dockerfile::exposed_port(folder).unwrap_or(3000)));
    let rank = if name == "start" && dev_server.is_none() { Rank::Program } else { Rank::DevScript };
    let command =
        if name == "start" && manager == "npm" { "npm start".to_owned() } else { format!("{manager} run {name}") };
    let hands_over = port.is_none().then(|| Handover {
        names: words
            .iter()
            .filter_map(|word| word.trim_end_matches(['/', ';']).rsplit(['/', ':']).next())
            .map(str::to_owned)
            .collect(),
        else_to_all: words.iter().any(|word| DELEGATORS.contains(word)),
    });
    let mut start =
        Start { hands_over, is_port_assumed: named.is_none(), ..Start::new(rank, folder, MANIFEST, command) };
    if let Some(port) = port.filter(|_| named.is_none() || (named == variable && !folder.is_root())) {
        start.service.set_port_variable(port);
    }
    start.offer("node", port, guesses);
    true
}

/// The name and the text of the file that a script gives to Node.
fn entry_file(folder: &Folder, package: &Value, words: &[&str]) -> Option<(String, String)> {
    let names = words.iter().copied().take(12).chain(package["main"].as_str()).filter(|word| !word.is_empty());
    let files = names.flat_map(|name| match name.rsplit_once('.') {
        Some((_, "js" | "mjs" | "cjs" | "ts")) => vec![name.to_owned()],
        _ if name.ends_with("bin/www") => vec![name.to_owned()],
        _ => vec![format!("{name}.js"), format!("{name}/index.js")],
    });
    let file = files.into_iter().find(|file| folder.has(file))?;
    folder.text(&file).map(|code| (file, code))
}

fn only_builds(script: &str) -> bool {
    let last_step = script.rsplit("&&").next().unwrap_or(script);
    last_step.contains("vite build")
        || last_step.split_whitespace().next().is_none_or(|program| NOT_SERVERS.contains(&program))
}

fn configured_port(folder: &Folder, files: &[&str]) -> Option<u16> {
    port_in_code(&folder.text(folder.first_of(files)?)?)
}
