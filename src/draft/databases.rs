//! The databases that a project expects, and the lines of `setup` that make them in the packs.

use super::addresses::pack_for;
use super::guesses::{Guesses, is_plain_word, quoted_path};
use super::secret;
use super::services::valid_name;
use super::variables::{Origin, Variable};

/// The user and the database that the packs come with.
pub const OWN_ACCOUNT: &str = "dev";
const OWN_IN_POSTGRES: [&str; 2] = [OWN_ACCOUNT, "postgres"];
/// Libraries of Python, Node, Ruby and Go, by the pack that they talk to.
const DRIVERS: [(&str, &str); 3] = [
    ("postgres", "psycopg psycopg2 psycopg2-binary psycopg-binary asyncpg pg pg-promise postgres pq pgx"),
    ("mysql", "mysqlclient pymysql aiomysql mysql-connector-python mysql mysql2 mariadb trilogy"),
    ("redis", "redis django-redis channels-redis rq django-rq ioredis bull bullmq sidekiq go-redis redigo"),
];

#[derive(Clone, Debug)]
pub struct Database {
    pub pack: &'static str,
    /// This and the name are plain words.
    pub user: String,
    pub name: String,
    pub source: String,
    /// Files that are loaded once, from the root.
    pub seeds: Vec<String>,
}

impl Database {
    pub fn new(pack: &'static str, user: &str, name: &str, source: &str) -> Self {
        // Only the servers' administrators are `root`. In MariaDB variables get the one user that needs no password.
        let user = if pack == "mysql" || user == "root" { OWN_ACCOUNT } else { user };
        Self { pack, user: user.to_owned(), name: name.to_owned(), source: source.to_owned(), seeds: Vec::new() }
    }

    /// `postgres` acts as `dev`.
    fn role(&self) -> &str {
        if OWN_IN_POSTGRES.contains(&self.user.as_str()) { OWN_ACCOUNT } else { &self.user }
    }

    /// `setup` runs again after a rebuild, which the data survives.
    fn creation(&self, all: &[Self]) -> Vec<String> {
        let (role, name) = (self.role(), &self.name);
        if self.pack != "postgres" {
            let is_new = self.pack == "mysql" && name != OWN_ACCOUNT;
            return Vec::from_iter(is_new.then(|| format!("mysql --execute 'CREATE DATABASE IF NOT EXISTS `{name}`'")));
        }
        let can_enter = |name: &str| format!("psql -U {role} -d {name} -c '' 2>/dev/null");
        let mut lines = Vec::new();
        if role != OWN_ACCOUNT {
            lines.push(format!(
                "{} || createuser -U {OWN_ACCOUNT} --createdb --createrole {role}",
                can_enter("postgres")
            ));
        }
        let is_built_in = OWN_IN_POSTGRES.contains(&name.as_str());
        let first = all.iter().find(|other| other.pack == self.pack && other.name == *name && !is_built_in);
        let owner = first.map_or(OWN_ACCOUNT, Self::role);
        if owner != role {
            let grant = |what: &str| format!("GRANT ALL ON {what} TO \"{role}\"");
            let grants = [grant(&format!("DATABASE \"{name}\"")), grant("SCHEMA public")].join("; ");
            lines.push(format!("psql -U {owner} -d {name} -c '{grants}'"));
        } else if !is_built_in {
            lines.push(format!("{} || createdb -U {role} {name}", can_enter(name)));
        }
        lines
    }

    /// A statement that fails, such as one for a superuser, is reported and passed over.
    fn loading(&self, seed: &str) -> String {
        let (role, name, file) = (self.role(), &self.name, quoted_path(seed));
        let (client, variables) = match self.pack {
            "postgres" => (format!("psql -q -U {role} -d {name}"), format!("POSTGRES_USER={role} POSTGRES_DB={name}")),
            _ => (format!("mysql --force {name}"), format!("MYSQL_USER={role} MYSQL_DATABASE={name}")),
        };
        match seed.rsplit('.').next() {
            Some("sh") => format!("{variables} bash {file}"),
            Some("gz") => format!("gunzip <{file} | {client}"),
            _ => format!("{client} <{file}"),
        }
    }
}

/// For code that has its login built in. `password` must come from a file that is there for everyone to read.
pub fn add_mysql_login(user: &str, password: &str, source: &str, guesses: &mut Guesses) {
    let is_word = password.chars().all(|c| c.is_ascii_alphanumeric() || "_-.@#%+!*".contains(c)) && password.len() < 64;
    if !is_plain_word(user) || !is_word || secret::is_secret("", password) {
        guesses.note(source, "its MySQL login is not carried over; `dev` needs no password");
    } else if !password.is_empty() || ![OWN_ACCOUNT, "root"].contains(&user) {
        let line = format!(r#"mysql --execute 'CALL mysql.add_login("{user}", "{password}")'"#);
        guesses.mysql_logins.push((line, source.to_owned()));
    }
}

pub fn port(pack: &str) -> u16 {
    match pack {
        "postgres" => 5432,
        "mysql" => 3306,
        _ => 6379,
    }
}

pub fn host(pack: &str) -> &'static str {
    // MariaDB listens on no `::1`.
    if pack == "mysql" { "127.0.0.1" } else { "localhost" }
}

/// A command that runs until it has succeeded once. The mark lies on the data disk, as the databases do.
pub fn once(what: &str, command: &str) -> String {
    let mark = format!("~/.seeded-{}", valid_name(what));
    format!("if [ ! -e {mark} ]; then {command}; touch {mark}; fi")
}

pub fn note_drivers(depends_on: impl Fn(&str) -> bool, source: &str, guesses: &mut Guesses) {
    let used = DRIVERS.iter().filter(|(_, libraries)| libraries.split(' ').any(&depends_on));
    guesses.drivers.extend(used.map(|(pack, _)| (*pack, source.to_owned())));
}

/// A library's drivers call for no server, and of several for SQL one is enough.
pub fn add_packs_for_drivers(guesses: &mut Guesses) {
    let is_stated = |pack: &str| {
        let mut schemes = guesses.vars.iter().filter_map(|variable| variable.value.split_once("://"));
        guesses.packs.has(pack) || schemes.any(|(scheme, _)| pack_for(scheme) == Some(pack))
    };
    let in_docker = Vec::from_iter(guesses.hosts.iter().flat_map(|host| &host.published).map(|port| port.guest));
    let first_sql = guesses.drivers.iter().map(|(pack, _)| *pack).find(|pack| *pack != "redis");
    let sql = ["postgres", "mysql"].into_iter().find(|pack| is_stated(pack)).or(first_sql);
    let mut drivers = std::mem::take(&mut guesses.drivers);
    drivers.retain(|(pack, _)| (*pack == "redis" || Some(*pack) == sql) && !in_docker.contains(&port(pack)));
    drivers.retain(|_| !guesses.services.is_empty());
    drivers.iter().for_each(|(pack, source)| guesses.packs.add(pack, source));
    guesses.drivers = drivers;
}

pub fn settle(guesses: &mut Guesses) {
    let databases = std::mem::take(&mut guesses.databases);
    for (pack, source) in std::mem::take(&mut guesses.drivers) {
        if !guesses.addressed_packs.contains(pack) {
            let own = Database::new(pack, OWN_ACCOUNT, OWN_ACCOUNT, &source);
            let Database { user, name, .. } = databases.iter().find(|database| database.pack == pack).unwrap_or(&own);
            // Go's `pq` insists on TLS unless it is told otherwise.
            let query = if source.ends_with("go.mod") { "?sslmode=disable" } else { "" };
            // The names that hosting platforms use, and so most applications read.
            let (variable, url) = match pack {
                "postgres" => ("DATABASE_URL", format!("postgresql://{user}@{}/{name}{query}", host(pack))),
                "mysql" => ("DATABASE_URL", format!("mysql://{user}@{}/{name}", host(pack))),
                _ => ("REDIS_URL", format!("redis://{}:{}", host(pack), port(pack))),
            };
            guesses.variable(Variable::new(variable, &url, &source, Origin::Draft));
        }
    }
    for host in guesses.hosts.iter().filter(|host| host.needs_alias) {
        // A locked VM has no sudo, and the name may not be needed at all.
        let entry = format!("'127.0.0.1 {}'", host.name);
        let line = format!("grep -qx {entry} /etc/hosts || echo {entry} | sudo -n tee -a /etc/hosts || true");
        guesses.before_installs.add(&line, &host.source);
    }
    for (line, source) in guesses.mysql_logins.iter().filter(|_| guesses.packs.has("mysql")) {
        guesses.before_installs.add(line, source);
    }
    for database in databases.iter().filter(|database| guesses.packs.has(database.pack)) {
        let loads = Vec::from_iter(database.seeds.iter().map(|seed| database.loading(seed)));
        let seeding =
            (!loads.is_empty()).then(|| once(&format!("{} {}", database.pack, database.name), &loads.join("; ")));
        for line in database.creation(&databases).into_iter().chain(seeding) {
            guesses.before_installs.add(&line, &database.source);
        }
    }
}
