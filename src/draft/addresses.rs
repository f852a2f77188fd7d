//! Points variables and commands at the VM's loopback, where Compose had a host for each service.
//!
//! No variable keeps its password. The postgres pack takes any, and the mysql and redis packs take none.

use std::collections::BTreeMap;

use regex_lite::{Captures, Regex};

use super::databases::{self, Database, OWN_ACCOUNT};
use super::guesses::{Guesses, is_plain_word};
use super::secret;
use super::variables::{Origin, Variable, is_usable};
use crate::project::Port;

/// No URL parser takes all that examples and drivers spell, such as `jdbc:` in front or `<port>`.
const URL: &str = r"^([\w+:.-]+)://(?:([^:@/]*)(:.*)?@)?([^:/?@]*)(?::[^/?]*)?(?:/([^?]*))?(\?.*)?$";
const ANY_PASSWORD: &str = "unused";
const THIS_MACHINE: [&str; 3] = ["127.0.0.1", "0.0.0.0", "host.docker.internal"];
const OTHER_DATABASES: [&str; 4] = ["MONGO", "DYNAMO", "INFLUX", "COUCH"];

/// A service of Compose, as the others knew it.
#[derive(Clone, Debug)]
pub struct Host {
    pub name: String,
    pub source: String,
    pub pack: Option<&'static str>,
    /// For one that stays in Docker: `guest` is the container's port, and `host` the VM's.
    pub published: Vec<Port>,
    /// The project's code reached it by this name, and no variable is known through which it did.
    pub needs_alias: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Part {
    Host,
    Port,
    User,
    Password,
    Database,
}

const PARTS: [(&str, Part); 14] = [
    ("HOSTNAME", Part::Host),
    ("HOST", Part::Host),
    ("SERVER", Part::Host),
    ("PORT", Part::Port),
    ("USERNAME", Part::User),
    ("USER", Part::User),
    ("ROOT_PASSWORD", Part::Password),
    ("PASSWORD_FILE", Part::Password),
    ("PASSWORD", Part::Password),
    ("PASS", Part::Password),
    ("PWD", Part::Password),
    ("DATABASE", Part::Database),
    ("NAME", Part::Database),
    ("DB", Part::Database),
];

/// The values of variables that share a prefix, such as `DB_HOST` and `DB_USER`.
type Group = BTreeMap<Part, String>;

pub fn settle(guesses: &mut Guesses) {
    let (mut vars, mut services) = (std::mem::take(&mut guesses.vars), std::mem::take(&mut guesses.services));
    let mut all = Vec::from_iter(vars.iter_mut().chain(services.iter_mut().flat_map(|service| &mut service.vars)));
    let url = Regex::new(URL).expect("the pattern is a constant");
    let mut groups = BTreeMap::<String, Group>::new();
    for variable in &mut all {
        if let Some(parts) = url.captures(&variable.value.clone()) {
            localize_url(variable, &parts, guesses);
        } else if let Some((prefix, part)) = part_of(&variable.name) {
            groups.entry(prefix).or_default().entry(part).or_insert_with(|| variable.value.clone());
        }
    }
    for variable in all {
        if let Some((prefix, part)) = part_of(&variable.name).filter(|_| !url.is_match(&variable.value)) {
            localize_part(variable, part, &prefix, &groups[&prefix], guesses);
        }
        variable.value = localized(&variable.value, &mut guesses.hosts);
    }
    services.iter_mut().for_each(|service| service.run = localized(&service.run, &mut guesses.hosts));
    (guesses.vars, guesses.services) = (vars, services);
}

/// The pack that a URL's scheme, or a name such as `pgsql`, stands for.
pub fn pack_for(kind: &str) -> Option<&'static str> {
    match kind.trim_start_matches("jdbc:").split('+').next()?.to_ascii_lowercase().as_str() {
        "postgres" | "postgresql" | "pgsql" | "psql" | "pg" => Some("postgres"),
        "mysql" | "mysql2" | "mariadb" => Some("mysql"),
        "redis" => Some("redis"),
        _ => None,
    }
}

fn localize_url(variable: &mut Variable, parts: &Captures, guesses: &mut Guesses) {
    let part = |number| parts.get(number).map_or("", |found| found.as_str());
    let (scheme, host, path) = (part(1), part(4), part(5));
    if scheme == "mongodb" && host == "localhost" && !guesses.packs.has("docker") {
        guesses.note(&variable.source, "no pack has MongoDB; the docker pack can run it");
    }
    let Some(pack) = pack_for(scheme).filter(|pack| is_served_by(pack, host, guesses)) else {
        return note_outside(pack_for(scheme).is_some_and(|pack| pack != "redis"), host, &variable.source, guesses);
    };
    guesses.packs.add(pack, &variable.source);
    let database = account(pack, part(2), path, &variable.source, guesses);
    let login = match pack {
        "postgres" if !part(3).is_empty() => format!("{}:{ANY_PASSWORD}@", database.user),
        "postgres" | "mysql" if parts.get(2).is_some() => format!("{}@", database.user),
        _ => String::new(),
    };
    let path = match pack {
        "redis" => path.parse().map(|number: u8| format!("/{number}")).unwrap_or_default(),
        _ => format!("/{}", database.name),
    };
    let query = Some(part(6)).filter(|query| is_usable(query) && !secret::is_secret("", query)).unwrap_or_default();
    // The pack has no certificate.
    let query = query.replace("sslmode=require", "sslmode=disable");
    variable.value = format!("{scheme}://{login}{}:{}{path}{query}", databases::host(pack), databases::port(pack));
    variable.origin = Origin::Draft;
    reach(host, database, !variable.name.contains("TEST"), guesses);
}

fn localize_part(variable: &mut Variable, part: Part, prefix: &str, group: &Group, guesses: &mut Guesses) {
    let value_of =
        |wanted| if wanted == part { &variable.value } else { group.get(&wanted).map_or("", String::as_str) };
    let host = value_of(Part::Host).split(':').next().unwrap_or_default().to_owned();
    let Some(pack) = pack_of_group(prefix, &host, value_of(Part::Port), guesses) else {
        let Some(known) = guesses.hosts.iter_mut().find(|known| known.name == host) else {
            return note_outside(names_sql(prefix), &host, &variable.source, guesses);
        };
        known.needs_alias = false;
        match part {
            Part::Host if variable.value == host => "localhost".clone_into(&mut variable.value),
            Part::Port => variable.value = known.port_for(&variable.value),
            _ => {}
        }
        return;
    };
    let database = account(pack, value_of(Part::User), value_of(Part::Database), &variable.source, guesses);
    let value = match (part, pack) {
        (Part::Host, _) if variable.value.contains(':') => {
            format!("{}:{}", databases::host(pack), databases::port(pack))
        }
        (Part::Host, _) => databases::host(pack).to_owned(),
        (Part::Port, _) => databases::port(pack).to_string(),
        (Part::Password, "postgres") => ANY_PASSWORD.to_owned(),
        (Part::Password, _) | (Part::User, "redis") => String::new(),
        (Part::User, _) => database.user.clone(),
        // A number in Redis, or the path of a SQLite file.
        (Part::Database, _) if pack == "redis" || variable.value.contains('/') => return,
        (Part::Database, _) => database.name.clone(),
    };
    if part == Part::Password {
        // By Docker's custom, what reads NAME_FILE also reads NAME.
        variable.name = variable.name.trim_end_matches("_FILE").to_owned();
    }
    if variable.origin != Origin::File || variable.value != value || part == Part::Password {
        (variable.value, variable.origin) = (value, Origin::Draft);
    }
    reach(&host, database, part == Part::Host && !prefix.contains("TEST"), guesses);
}

fn part_of(name: &str) -> Option<(String, Part)> {
    PARTS.iter().find_map(|(ending, part)| Some((name.strip_suffix(ending)?.trim_end_matches('_').to_owned(), *part)))
}

fn pack_of_group(prefix: &str, host: &str, port: &str, guesses: &Guesses) -> Option<&'static str> {
    if let Some(known) = guesses.hosts.iter().find(|known| known.name == host) {
        return known.pack;
    }
    let last_word = prefix.rsplit('_').next()?;
    let is_sql = ["DB", "DATABASE", "SQL", "DATASOURCE"].contains(&last_word)
        && !OTHER_DATABASES.iter().any(|other| prefix.contains(other));
    let pack = pack_for(last_word).or_else(|| {
        let present =
            Vec::from_iter(["postgres", "mysql"].into_iter().filter(|pack| is_sql && guesses.packs.has(pack)));
        let is_meant = |pack: &&&str| {
            port.parse() == Ok(databases::port(pack)) || prefix.split('_').any(|word| pack_for(word) == Some(**pack))
        };
        present.iter().find(is_meant).or(present.first()).copied()
    })?;
    (guesses.packs.has(pack) && is_served_by(pack, host, guesses)).then_some(pack)
}

fn is_served_by(pack: &str, host: &str, guesses: &Guesses) -> bool {
    match guesses.hosts.iter().find(|known| known.name == host) {
        Some(known) => known.pack == Some(pack),
        None => {
            let is_in_docker =
                guesses.hosts.iter().flat_map(|known| &known.published).any(|port| port.guest == databases::port(pack));
            !is_in_docker && (!host.contains('.') || THIS_MACHINE.contains(&host))
        }
    }
}

pub fn note_odd_names(names: &[&str], source: &str, guesses: &mut Guesses) {
    if names.iter().any(|name| is_usable(name) && !is_plain_word(name) && !name.contains('/')) {
        guesses.note(source, "a database or user whose name is no plain word gets another name");
    }
}

/// What is blank or a placeholder comes from the database that Compose declares, or else is the pack's own.
fn account(pack: &'static str, user: &str, name: &str, source: &str, guesses: &mut Guesses) -> Database {
    note_odd_names(&[user, name], source, guesses);
    let declared = guesses.databases.iter().find(|database| database.pack == pack);
    let stated = |text: &&str| is_plain_word(text) && is_usable(text);
    let user = Some(user).filter(stated).or(declared.map(|database| &*database.user)).unwrap_or(OWN_ACCOUNT);
    let name = Some(name).filter(stated).or(declared.map(|database| &*database.name)).unwrap_or(OWN_ACCOUNT);
    Database::new(pack, user, name, source)
}

fn names_sql(prefix: &str) -> bool {
    let is_sql = |word| ["DB", "DATABASE", "SQL"].contains(&word) || pack_for(word).is_some_and(|pack| pack != "redis");
    prefix.split('_').any(is_sql) && !OTHER_DATABASES.iter().any(|other| prefix.contains(other))
}

/// Whether a variable of this name says where a SQL server is.
pub fn is_sql_address(name: &str) -> bool {
    ["URL", "URI", "DSN", "HOST"].iter().filter_map(|ending| name.strip_suffix(ending)).any(names_sql)
}

pub fn note_outside(is_sql: bool, host: &str, source: &str, guesses: &mut Guesses) {
    if is_sql && host.contains('.') && !THIS_MACHINE.contains(&host) {
        guesses.outside_database.get_or_insert_with(|| source.to_owned());
    }
}

/// `is_its_address` is said of a variable that decides where the application itself connects.
fn reach(host: &str, database: Database, is_its_address: bool, guesses: &mut Guesses) {
    guesses.hosts.iter_mut().filter(|known| known.name == host).for_each(|known| known.needs_alias = false);
    guesses.addressed_packs.extend(is_its_address.then_some(database.pack));
    guesses.databases.push(database);
}

/// With each `NAME:PORT` and `://NAME` of a service made local.
fn localized(text: &str, hosts: &mut [Host]) -> String {
    if hosts.is_empty() {
        return text.to_owned();
    }
    let address = Regex::new(r"(://(?:[^/@\s]*@)?)([\w.-]+)(?::(\d+))?|(^|[\s=,])([\w.-]+):(\d+)\b");
    let replace = |found: &Captures| {
        let part = |number: usize| found.get(number).or(found.get(number + 3)).map(|part| part.as_str());
        let Some(host) = hosts.iter_mut().find(|host| Some(&*host.name) == part(2)) else { return found[0].to_owned() };
        host.needs_alias = false;
        let port = part(3).map(|port| format!(":{}", host.port_for(port))).unwrap_or_default();
        format!("{}localhost{port}", part(1).unwrap_or_default())
    };
    address.expect("the pattern is a constant").replace_all(text, replace).into_owned()
}

impl Host {
    fn port_for(&self, inside: &str) -> String {
        let published = self.published.iter().find(|port| inside.parse() == Ok(port.guest));
        published.map_or(inside.to_owned(), |port| port.host.to_string())
    }
}
