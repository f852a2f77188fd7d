//! Compose files. Databases become packs, other services stay in Docker, and the project's own code runs in Docker
//! only if no other way to run it is known.

use serde_json::Value;

use super::document::{captures, entries, items, scalar};
use super::guesses::{Guesses, quoted_path};
use super::repository::Folder;
use super::start::{Rank, Start};

/// Compose finds these by itself.
const USUAL_FILES: [&str; 4] = ["compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml"];
const DEV_FILES: [&str; 4] =
    ["compose.dev.yaml", "compose.dev.yml", "docker-compose.dev.yaml", "docker-compose.dev.yml"];
const DATABASES: [&str; 3] = ["postgres", "mysql", "redis"];
const DEBUGGER_PORTS: [u16; 3] = [2345, 5005, 9229];
const MAX_SERVICES: usize = 40;

/// The compose files of a dev container, and the service among theirs that the VM stands in for.
pub struct ContainerServices {
    pub files: Vec<String>,
    pub own_service: String,
}

pub fn detect(root: &Folder, container: Option<ContainerServices>, guesses: &mut Guesses) {
    if let Some(container) = container {
        return container.files.iter().for_each(|file| convert(root, file, Some(&container.own_service), guesses));
    }
    if let Some(file) = root.first_of(&DEV_FILES).or_else(|| root.first_of(&USUAL_FILES)) {
        convert(root, file, None, guesses);
    }
}

fn convert(root: &Folder, file: &str, own_service: Option<&str>, guesses: &mut Guesses) {
    let (Some(document), source) = (root.yaml(file), root.source(file)) else { return };
    // A service with a profile is off unless it is asked for.
    let services =
        entries(&document["services"]).filter(|(name, service)| is_name(name) && service["profiles"].is_null());
    let services: Vec<_> = services.take(MAX_SERVICES).collect();
    let compose = if USUAL_FILES.contains(&source.as_str()) {
        "docker compose".to_owned()
    } else {
        format!("docker compose --file {}", quoted_path(&source))
    };

    let builds = services.iter().any(|(_, service)| !service["build"].is_null());
    let runs_natively = !guesses.root_languages.is_empty() && !guesses.candidates.is_empty();
    if own_service.is_none() && ((builds && !runs_natively) || guesses.packs.0.is_empty() && !only_databases(&services))
    {
        guesses.packs.0.retain(|pack| !DATABASES.contains(&pack.value.as_str()));
        guesses.packs.add("docker", &source);
        if guesses.root_languages.is_empty() {
            guesses.setup.0.clear();
        }
        let served = services.iter().filter(|(_, service)| database(service).is_none());
        let ports = served.flat_map(|(_, service)| published_ports(service)).collect();
        return guesses
            .candidates
            .push(Start { ports, ..Start::new(Rank::Stated, root, file, format!("{compose} up --build")) });
    }

    let mut in_docker = Vec::new();
    for &(name, service) in &services {
        if Some(name) == own_service {
            convert_environment(service, &source, guesses);
        }
    }
    for &(name, service) in
        services.iter().filter(|(name, service)| Some(*name) != own_service && service["build"].is_null())
    {
        if let Some(pack) = database(service) {
            guesses.packs.add(pack, &source);
            create_database(pack, service, &source, guesses);
            point_at_localhost(name, guesses);
        } else if published_ports(service)
            .iter()
            .any(|port| guesses.candidates.iter().any(|own| own.ports.contains(port)))
        {
            guesses.note(&source, &format!("the service `{name}` has the project's own port, so it is not started"));
        } else if !service["image"].is_null() && !published_ports(service).is_empty() {
            in_docker.push(name);
            published_ports(service).into_iter().for_each(|port| guesses.port(port, &source));
            point_at_localhost(name, guesses);
        } else {
            guesses.note(&source, &format!("the service `{name}` publishes no port, so it is not started"));
        }
    }
    if !in_docker.is_empty() {
        guesses.packs.add("docker", &source);
        guesses.start.add(&format!("{compose} up --detach --no-deps {}", in_docker.join(" ")), &source);
    }
}

fn only_databases(services: &[(&str, &Value)]) -> bool {
    services.iter().all(|(_, service)| database(service).is_some())
}

/// Safe as a word of a command.
fn is_name(text: &str) -> bool {
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c));
    is_plain && text.len() < 64 && text.starts_with(|c: char| c.is_ascii_alphanumeric())
}

/// The pack that can stand in for a service. Images with extensions, such as PostGIS, have none.
fn database(service: &Value) -> Option<&'static str> {
    let image = with_defaults(service["image"].as_str()?);
    match image.split('@').next()?.rsplit('/').next()?.split(':').next()? {
        "postgres" | "postgresql" => Some("postgres"),
        "mysql" | "mysql-server" | "mariadb" => Some("mysql"),
        "redis" | "valkey" => Some("redis"),
        _ => None,
    }
}

fn environment(service: &Value) -> Vec<(&str, String)> {
    let listed = items(&service["environment"]).iter().filter_map(|item| item.as_str()?.split_once('='));
    let mapped = entries(&service["environment"]).filter_map(|(name, value)| Some((name, scalar(value)?)));
    listed
        .map(|(name, value)| (name, value.to_owned()))
        .chain(mapped)
        .map(|(name, value)| (name, with_defaults(&value)))
        .collect()
}

/// `${NAME:-default}` becomes its default. The host's environment is never looked at.
pub fn with_defaults(text: &str) -> String {
    let mut pieces = text.split("${");
    let mut resolved = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let default = piece.split_once('}').and_then(|(inner, after)| Some((inner.split_once('-')?.1, after)));
        resolved += &default.map_or_else(|| format!("${{{piece}"), |(default, after)| format!("{default}{after}"));
    }
    resolved
}

fn convert_environment(service: &Value, source: &str, guesses: &mut Guesses) {
    for (name, value) in environment(service) {
        if !guesses.container_variable(name, &value, source) {
            guesses.note(source, &format!("not carried over: variable {name}"));
        }
    }
}

/// The ports that a service opens on the machine that runs it, which is the VM.
fn published_ports(service: &Value) -> Vec<u16> {
    let published = |port: &Value| match port.as_str() {
        Some(short) => captures(r"(?:^|:)(\d+):\d+(?:/tcp)?$", &with_defaults(short)).first()?.parse().ok(),
        None if port["protocol"] == "udp" => None,
        None => with_defaults(port["published"].as_str()?).parse().ok(),
    };
    items(&service["ports"])
        .iter()
        .take(MAX_SERVICES)
        .filter_map(published)
        .filter(|port| !DEBUGGER_PORTS.contains(port))
        .collect()
}

/// Makes what the image would have made on its first start, ahead of any migration.
fn create_database(pack: &str, service: &Value, source: &str, guesses: &mut Guesses) {
    let environment = environment(service);
    let named = |keys: &[&str]| {
        let values = environment.iter().filter(|(key, _)| keys.contains(key)).map(|(_, value)| value.as_str());
        values.into_iter().find(|name| is_name(name) && !["postgres", "dev", "root"].contains(name))
    };
    let mut commands = Vec::new();
    if pack == "postgres" {
        // `setup` runs again after a rebuild, which the data survives.
        let user = named(&["POSTGRES_USER"]);
        commands.extend(user.map(|user| format!("createuser --createdb {user} || true")));
        let owner = user.map(|user| format!(" --username {user}")).unwrap_or_default();
        commands.extend(named(&["POSTGRES_DB"]).or(user).map(|name| format!("createdb{owner} {name} || true")));
    } else if pack == "mysql" {
        let name = named(&["MYSQL_DATABASE", "MARIADB_DATABASE"]);
        commands.extend(name.map(|name| format!("mysql --execute 'CREATE DATABASE IF NOT EXISTS `{name}`'")));
        if let Some(user) = named(&["MYSQL_USER", "MARIADB_USER"]) {
            guesses.note(source, &format!("the mysql pack has no user `{user}`; connect as `dev`, with no password"));
        }
    }
    let later = std::mem::take(&mut guesses.setup.0);
    commands.iter().for_each(|command| guesses.setup.add(command, source));
    later.iter().for_each(|line| guesses.setup.add(&line.value, &line.source));
}

/// A service's name is a host name only inside Compose's network.
fn point_at_localhost(service: &str, guesses: &mut Guesses) {
    for (name, guess) in &mut guesses.vars {
        if guess.value == service && (name.ends_with("HOST") || name.ends_with("SERVER")) {
            "localhost".clone_into(&mut guess.value);
        } else if let Ok(mut url) = url::Url::parse(&guess.value)
            && url.host_str() == Some(service)
            && url.set_host(Some("localhost")).is_ok()
        {
            guess.value = url.into();
        }
    }
}
