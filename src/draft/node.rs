//! Node: `package.json`, with npm, pnpm, Yarn or Bun.

use serde_json::Value;

use super::document::{captures, items};
use super::guesses::Guesses;
use super::repository::Folder;
use super::start::{Handover, Rank, Start, port_in_code, port_in_command};
use super::versions::NODE;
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
    offer_start(folder, &package, manager, guesses);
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

fn offer_start(folder: &Folder, package: &Value, manager: &str, guesses: &mut Guesses) {
    let scripts = ["dev", "start:dev", "develop", "start", "serve"].into_iter();
    let mut scripts = scripts.filter_map(|name| Some((name, package["scripts"][name].as_str()?)));
    let library = SERVER_LIBRARIES.iter().any(|name| !package["dependencies"][name].is_null());
    let Some((name, script)) = scripts.find(|(_, script)| library || !only_builds(script)) else { return };

    let words: Vec<&str> = script.split([' ', '=', '"', '\'']).collect();
    let dev_server = DEV_SERVERS.iter().find(|(program, _)| words.contains(program));
    let port = port_in_command(script).or_else(|| match dev_server {
        Some(&("vite", usual)) => {
            configured_port(folder, &["vite.config.ts", "vite.config.js", "vite.config.mts"]).or(Some(usual))
        }
        Some(&(_, 3000)) => guesses.port_variable().or(Some(3000)),
        Some(&(_, usual)) => Some(usual),
        None => {
            let is_code = |word: &&str| [".js", ".mjs", ".cjs", ".ts"].iter().any(|ending| word.ends_with(ending));
            let entry_files: Vec<&str> =
                words.iter().copied().chain(package["main"].as_str()).filter(is_code).take(4).collect();
            let stated = guesses.port_variable().or_else(|| configured_port(folder, &entry_files));
            stated.or(library.then_some(3000))
        }
    });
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
    Start { hands_over, ..Start::new(rank, folder, MANIFEST, command) }.offer("node", port, guesses);
}

fn only_builds(script: &str) -> bool {
    let last_step = script.rsplit("&&").next().unwrap_or(script);
    last_step.contains("vite build")
        || last_step.split_whitespace().next().is_none_or(|program| NOT_SERVERS.contains(&program))
}

fn configured_port(folder: &Folder, files: &[&str]) -> Option<u16> {
    port_in_code(&folder.text(folder.first_of(files)?)?)
}
