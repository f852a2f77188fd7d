//! A database's container as a pack, with what its image would have made on its first start.

use super::file::Container;
use crate::draft::databases::{self, Database, OWN_ACCOUNT};
use crate::draft::dockerfile::name_and_tag;
use crate::draft::document::captures;
use crate::draft::dotenv;
use crate::draft::guesses::{Guesses, is_plain_word};
use crate::draft::repository::Folder;
use crate::draft::variables::is_usable;
use crate::project::Port;

const SEED_FOLDER: &str = "/docker-entrypoint-initdb.d";
const SEED_ENDINGS: [&str; 3] = [".sql", ".sql.gz", ".sh"];
const MAX_SEEDS: usize = 20;
/// Images of PostgreSQL with an extension, and its package for the default base.
const EXTENSIONS: [(&str, &str); 2] = [("postgis", "postgresql-17-postgis-3"), ("pgvector", "postgresql-17-pgvector")];

pub fn pack(container: &Container) -> Option<&'static str> {
    match container.image_name() {
        "postgres" | "postgresql" | "postgis" | "pgvector" => Some("postgres"),
        "mysql" | "mysql-server" | "mariadb" => Some("mysql"),
        "redis" | "valkey" => Some("redis"),
        _ => None,
    }
}

pub fn convert(root: &Folder, container: &Container, pack: &'static str, source: &str, guesses: &mut Guesses) {
    guesses.packs.add(pack, source);
    let (image, tag) = name_and_tag(container.image());
    if let Some((_, package)) = EXTENSIONS.iter().find(|(name, _)| *name == image) {
        guesses.apt.add(package, source);
    }
    if let Some(version) = captures(r"^(?:pg)?(\d[\d.]*)", tag).first() {
        guesses.note(source, &format!("{image} {version} becomes the {pack} pack, in the base's version"));
    }
    let guest = databases::port(pack);
    if let Some(&Port { host, .. }) = container.ports().first() {
        guesses.forward(Port { host, guest }, source);
        if host != guest {
            guesses.note(source, &format!("{pack} has port {host} on the host only; in the VM it has {guest}"));
        }
    }
    if pack == "redis" {
        return;
    }

    let mut environment = container.environment();
    for (name, value) in container
        .env_files()
        .iter()
        .filter_map(|file| dotenv::example_of(root, file))
        .flat_map(|example| example.values)
    {
        environment.entry(name).or_insert(value);
    }
    let named = |keys: &[&str]| {
        let value = keys.iter().find_map(|key| environment.get(*key))?;
        Some(if is_plain_word(value) && is_usable(value) { value.as_str() } else { OWN_ACCOUNT })
    };
    let user = named(&["POSTGRES_USER", "POSTGRESQL_USERNAME", "MYSQL_USER", "MARIADB_USER"]);
    let name = named(&["POSTGRES_DB", "POSTGRESQL_DATABASE", "MYSQL_DATABASE", "MARIADB_DATABASE"]);
    let logins =
        environment.iter().filter(|(key, _)| ["_USER", "_DB", "_DATABASE"].iter().any(|end| key.ends_with(end)));
    crate::draft::addresses::note_odd_names(&Vec::from_iter(logins.map(|(_, value)| value.as_str())), source, guesses);
    let database = if pack == "postgres" {
        Database::new(pack, user.unwrap_or("postgres"), name.or(user).unwrap_or("postgres"), source)
    } else {
        let value = |key: &str| ["MYSQL", "MARIADB"].iter().find_map(|kind| environment.get(&format!("{kind}_{key}")));
        for (user, password) in [(user, value("PASSWORD")), (Some("root"), value("ROOT_PASSWORD"))] {
            let password = password.filter(|password| !container.is_overridden_with(password));
            user.inspect(|user| databases::add_mysql_login(user, password.map_or("", String::as_str), source, guesses));
        }
        Database::new(pack, OWN_ACCOUNT, name.unwrap_or(OWN_ACCOUNT), source)
    };
    if container.is_built() {
        guesses.note(source, &format!("not carried over: what the Dockerfile of `{}` adds to {image}", container.name));
    }
    let seeds = seeds(root, container, source, guesses);
    // Ahead of those that the code names, since it is the one that blank variables get.
    guesses.databases.insert(0, Database { seeds, ..database });
}

/// In the order of their names in the container.
fn seeds(root: &Folder, container: &Container, source: &str, guesses: &mut Guesses) -> Vec<String> {
    let mut seeds = Vec::new();
    for (path, target) in container.mounts().into_iter().filter(|(_, target)| target.starts_with(SEED_FOLDER)) {
        if let Some(folder) = root.folder_at(&path) {
            seeds.extend(
                folder.files_ending(&SEED_ENDINGS).map(|name| (format!("{target}/{name}"), folder.source(name))),
            );
        } else if root.has(&path) && SEED_ENDINGS.iter().any(|ending| path.ends_with(ending)) {
            seeds.push((target.to_owned(), root.source(&path)));
        } else {
            guesses.note(source, &format!("the seed {} is not in the repository", root.source(&path)));
        }
    }
    seeds.sort();
    if seeds.len() > MAX_SEEDS {
        guesses.note(source, &format!("only the first {MAX_SEEDS} seeds are loaded"));
    }
    seeds.into_iter().take(MAX_SEEDS).map(|(_, file)| file).collect()
}
