//! Python, with uv, Poetry, Pipenv or pip.

use std::collections::BTreeSet;

use serde_json::Value;

use super::addresses::pack_for;
use super::databases::{self, Database, OWN_ACCOUNT};
use super::document::{captures, entries, items};
use super::guesses::{Guesses, in_subshell, is_plain_word};
use super::repository::Folder;
use super::start::{Rank, Start};
use super::variables;
use super::versions::PYTHON;

const PYPROJECT: &str = "pyproject.toml";
const REQUIREMENTS: [&str; 2] = ["requirements.txt", "requirements/base.txt"];
const DEV_REQUIREMENTS: [&str; 6] = [
    "requirements-dev.txt",
    "requirements_dev.txt",
    "dev-requirements.txt",
    "requirements/dev.txt",
    "requirements/development.txt",
    "requirements/local.txt",
];
const LOCKFILES: [&str; 3] = ["uv.lock", "poetry.lock", "Pipfile"];
const MAX_REQUIREMENT_FILES: usize = 10;
/// Packages that are compiled as they are installed, with the headers that they need.
const COMPILED: [(&str, &str); 5] = [
    ("psycopg2", "libpq-dev"),
    ("psycopg-c", "libpq-dev"),
    ("mysqlclient", "default-libmysqlclient-dev"),
    ("pycurl", "libcurl4-openssl-dev"),
    ("pycurl", "libssl-dev"),
];

pub fn detect(folder: &Folder, guesses: &mut Guesses) {
    let pyproject = folder.toml(PYPROJECT).unwrap_or_default();
    // Projects in other languages keep a `pyproject.toml` for their linters.
    let is_package = ["project", "build-system"].iter().any(|key| pyproject[key].is_object());
    let describes_project = is_package || pyproject["tool"]["poetry"].is_object() || pyproject.is_null();
    let manifest = Some(PYPROJECT).filter(|_| describes_project && folder.has(PYPROJECT));
    let other = || {
        folder
            .first_of(&LOCKFILES)
            .or_else(|| folder.first_of(&REQUIREMENTS))
            .or_else(|| folder.first_of(&["setup.py"]))
    };
    let Some(manifest) = manifest.or_else(other) else { return };
    let under_root = guesses.language("python", folder, manifest);

    let pipfile = folder.toml("Pipfile").unwrap_or_default();
    for (file, range) in [
        (PYPROJECT, &pyproject["project"]["requires-python"]),
        (PYPROJECT, &pyproject["tool"]["poetry"]["dependencies"]["python"]),
        ("Pipfile", &pipfile["requires"]["python_version"]),
    ] {
        if let Some(range) = range.as_str() {
            PYTHON.require(range, &folder.source(file), guesses);
        }
    }

    let is_member = under_root && folder.first_of(&LOCKFILES).is_none() && !folder.has(REQUIREMENTS[0]);
    if is_member && !guesses.is_python_workspace {
        return;
    }
    if !is_member {
        install(folder, &pyproject, is_package, guesses);
        let is_first = !guesses.path.0.iter().any(|known| known.value.ends_with(".venv/bin"));
        if !(is_first && guesses.add_to_path(folder, ".venv/bin", manifest)) {
            guesses.environments_off_path.insert(folder.path.clone());
        }
    }

    let dependencies = dependencies(folder, &pyproject, &pipfile);
    databases::note_drivers(|name| dependencies.contains(name), &folder.source(manifest), guesses);
    for (_, headers) in COMPILED.iter().filter(|(name, _)| dependencies.contains(*name)) {
        guesses.packs.add("build", &folder.source(manifest));
        ["python3-dev", headers].iter().for_each(|package| guesses.apt.add(package, &folder.source(manifest)));
    }
    let server = server(folder, &dependencies);
    if let Some((file, command)) = migration(folder, &dependencies, server.as_ref().map(|server| server.2.as_str())) {
        guesses.migration(folder, file, &command);
    }
    if let Some((rank, file, command, port)) = server {
        read_settings(folder, file, guesses);
        Start::new(rank, folder, file, command).offer("python", Some(port), guesses);
    }
}

/// Each installs into the folder's `.venv`: Poetry and Pipenv use one that exists.
fn install(folder: &Folder, pyproject: &Value, is_package: bool, guesses: &mut Guesses) {
    let configured = |tool: &str| Some(PYPROJECT).filter(|_| pyproject["tool"][tool].is_object());
    let lockfile = folder.first_of(&LOCKFILES);
    let chosen = |file: &'static str, tool| lockfile.map_or(configured(tool), |found| (found == file).then_some(file));
    if let Some(file) = chosen("uv.lock", "uv") {
        guesses.tool("uv", "latest", &folder.source(file));
        guesses.is_python_workspace |= folder.is_root();
        let is_workspace = pyproject["tool"]["uv"]["workspace"].is_object();
        return guesses.install(folder, file, if is_workspace { "uv sync --all-packages" } else { "uv sync" });
    }
    let (file, installer) = if let Some(file) = chosen("poetry.lock", "poetry") {
        guesses.apt.add("python3-poetry", &folder.source(file));
        guesses.is_python_workspace |= folder.is_root();
        // A Django site is seldom the package that Poetry looks for.
        (file, format!("poetry install{}", if folder.has("manage.py") { " --no-root" } else { "" }))
    } else if lockfile == Some("Pipfile") {
        guesses.apt.add("pipenv", &folder.source("Pipfile"));
        ("Pipfile", "pipenv install --dev".to_owned())
    } else {
        let lists = requirement_lists(folder);
        guesses.installed_requirements.extend(with_included(folder, &lists).into_iter().map(|(source, _)| source));
        let mut arguments: Vec<String> = lists.iter().map(|list| format!("-r {list}")).collect();
        let package = if is_package { Some(PYPROJECT) } else { folder.first_of(&["setup.py"]) };
        // An application with a list of its own is often no installable package.
        if package.is_some() && folder.first_of(&REQUIREMENTS).is_none() {
            arguments.push("-e .".to_owned());
        }
        let Some(file) = lists.first().copied().or(package) else { return };
        (file, format!(".venv/bin/pip install {}", arguments.join(" ")))
    };
    // In a shell of its own, or bash would remember the `python` outside `.venv` for the rest of `setup`.
    // Before Python 3.13, an environment does not hide itself from git.
    let command = format!("python -m venv .venv && echo '*' >.venv/.gitignore && {installer}");
    guesses.install(folder, file, &if folder.is_root() { in_subshell(&command) } else { command });
}

/// The usual one and the one for development, unless either includes the other.
fn requirement_lists(folder: &Folder) -> Vec<&'static str> {
    let includes =
        |list, other: &str| with_included(folder, &[list]).iter().any(|(source, _)| *source == folder.source(other));
    match (folder.first_of(&REQUIREMENTS), folder.first_of(&DEV_REQUIREMENTS)) {
        (Some(usual), Some(dev)) if includes(dev, usual) => vec![dev],
        (Some(usual), Some(dev)) if includes(usual, dev) => vec![usual],
        (usual, dev) => usual.into_iter().chain(dev).collect(),
    }
}

/// The source and the text of each.
fn with_included(folder: &Folder, lists: &[&str]) -> Vec<(String, String)> {
    let mut next = Vec::from_iter(lists.iter().map(|list| format!("./{list}")));
    let mut found: Vec<(String, String)> = Vec::new();
    while let Some(list) = next.pop().filter(|_| found.len() < MAX_REQUIREMENT_FILES) {
        let source = folder.source(&list);
        let Some(text) = found.iter().all(|(known, _)| *known != source).then(|| folder.text(&list)).flatten() else {
            continue;
        };
        let included = captures(r"^\s*(?:-r|--requirement)[ =]*(\S+\.(?:txt|in))\b", &text);
        next.extend(included.iter().take(MAX_REQUIREMENT_FILES).map(|name| format!("{list}/../{name}")));
        found.push((source, text));
    }
    found
}

fn dependencies(folder: &Folder, pyproject: &Value, pipfile: &Value) -> BTreeSet<String> {
    let lists = with_included(folder, &requirement_lists(folder));
    let declared = items(&pyproject["project"]["dependencies"]).iter().filter_map(Value::as_str);
    let tables = entries(&pyproject["tool"]["poetry"]["dependencies"]).chain(entries(&pipfile["packages"]));
    let lines = lists.iter().flat_map(|(_, text)| text.lines());
    let mut names = BTreeSet::new();
    for line in lines.chain(declared).chain(tables.map(|(name, _)| name)) {
        let name = line.trim().split(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c)).next();
        // As in `celery[redis]`.
        let extra = name.filter(|name| !name.is_empty() && line.contains("[redis")).map(|_| "redis");
        names.extend(name.into_iter().chain(extra).map(|name| name.to_ascii_lowercase().replace('_', "-")));
    }
    names
}

fn migration(folder: &Folder, dependencies: &BTreeSet<String>, server: Option<&str>) -> Option<(&'static str, String)> {
    if server?.contains("manage.py") {
        return Some(("manage.py", "python manage.py migrate".to_owned()));
    }
    if dependencies.contains("flask-migrate") && folder.has("migrations/env.py") {
        return Some(("migrations/env.py", format!("{} db upgrade", server?.strip_suffix(" run --debug")?)));
    }
    folder.has("alembic.ini").then(|| ("alembic.ini", "alembic upgrade head".to_owned()))
}

/// Finds the keys that the application asks for, and a database that Django's settings spell out.
fn read_settings(folder: &Folder, entry_file: &str, guesses: &mut Guesses) {
    let Some(entry) = Some(entry_file).filter(|file| file.ends_with(".py")).and_then(|file| folder.text(file)) else {
        return;
    };
    let module = captures(r#"DJANGO_SETTINGS_MODULE["'], *["']([\w.]+)"#, &entry);
    let file = module.first().map_or(entry_file.to_owned(), |module| format!("{}.py", module.replace('.', "/")));
    let (settings, source) = (folder.text(&file).unwrap_or_default(), folder.source(&file));
    let asked_for = captures(r#"\b(?:environ\[|environ\.get\(|getenv\(|env\(|config\()["'](\w+)["'][\])]"#, &settings);
    variables::add_signing_keys(&asked_for, &source, guesses);

    let literal = |key: &str| {
        let values = captures(&format!(r#"["']{key}["']: *(?:[\w.]+\(["']\w+["'], *)?["']([\w-]+)["']"#), &settings);
        values.into_iter().find(|value| is_plain_word(value))
    };
    let engine = captures(r"django\.db\.backends\.(postgresql|mysql)", &settings);
    if let Some((pack, name)) = engine.first().and_then(|engine| pack_for(engine)).zip(literal("NAME")) {
        guesses.databases.push(Database::new(pack, literal("USER").unwrap_or(OWN_ACCOUNT), name, &source));
        if let Some(user) = literal("USER").filter(|_| pack == "mysql") {
            databases::add_mysql_login(user, literal("PASSWORD").unwrap_or_default(), &source, guesses);
        }
    }
}

fn server(folder: &Folder, dependencies: &BTreeSet<String>) -> Option<(Rank, &'static str, String, u16)> {
    if folder.has("manage.py") && !dependencies.contains("flask") {
        return Some((Rank::Framework, "manage.py", "python manage.py runserver".to_owned(), 8000));
    }
    if folder.has(".flaskenv") {
        return Some((Rank::Framework, ".flaskenv", "flask run --debug".to_owned(), 5000));
    }
    let entry_files = ["main.py", "app.py", "app/main.py", "src/main.py", "wsgi.py", "streamlit_app.py"];
    let entry = |pattern: &str| {
        entry_files
            .into_iter()
            .find_map(|file| Some((file, captures(pattern, &folder.text(file)?).first()?.to_string())))
    };
    let (file, command, port) = if dependencies.contains("fastapi") {
        let (file, variable) = entry(r"^(\w+)(?:: \w+)? = (?:fastapi\.)?FastAPI\(")?;
        let module = file.trim_end_matches(".py").replace('/', ".");
        (file, format!("uvicorn {module}:{variable} --reload"), 8000)
    } else if dependencies.contains("streamlit") {
        let (file, _) = entry("^import (streamlit)")?;
        (file, format!("streamlit run {file} --server.headless true"), 8501)
    } else if dependencies.contains("flask") {
        let (file, _) = entry(r"\b(Flask|create_app)\(")?;
        (file, format!("flask --app {file} run --debug"), 5000)
    } else {
        return None;
    };
    // An entry file is only a guess, which a Procfile knows better.
    Some((Rank::Program, file, command, port))
}
