//! What the detectors found, each with its source. Once it is settled, it holds nothing that `check` would refuse.

use std::collections::{BTreeMap, BTreeSet};

use super::addresses::Host;
use super::databases::Database;
use super::repository::Folder;
use super::services::Service;
use super::start::Start;
use super::variables::Variable;
use super::{dotenv, secret};
use crate::project::{self, Port};

pub const MAX_VALUE_LENGTH: usize = 300;
const MAX_COMMAND_LENGTH: usize = 1000;

#[derive(Clone, Debug)]
pub struct Guess {
    pub value: String,
    pub source: String,
}

/// In the order found.
#[derive(Default)]
pub struct List(pub Vec<Guess>);

impl List {
    pub fn has(&self, value: &str) -> bool {
        self.0.iter().any(|guess| guess.value == value)
    }

    pub fn add(&mut self, value: &str, source: &str) {
        if self.0.len() <= Guesses::MAX_ITEMS && !self.has(value) {
            self.0.push(Guess { value: value.to_owned(), source: source.to_owned() });
        }
    }

    pub fn add_first(&mut self, value: &str, source: &str) {
        self.0.insert(0, Guess { value: value.to_owned(), source: source.to_owned() });
    }
}

#[derive(Default)]
pub struct Guesses {
    /// With its source.
    pub from: Option<(project::Origin, String)>,
    /// The packs whose software that image has.
    pub in_the_image: BTreeSet<String>,
    pub packs: List,
    pub tools: BTreeMap<String, Guess>,
    pub apt: List,
    /// `cpus`, `memory` and `disk`.
    pub size: Vec<(&'static str, Guess)>,
    /// As they were found, secrets among them, until they are settled.
    pub vars: Vec<Variable>,
    pub secrets: List,
    pub path: List,
    pub ports: List,
    /// The first lines of `setup`: files from their examples, and databases.
    pub before_installs: List,
    pub setup: List,
    pub services: Vec<Service>,
    /// Servers that were only guessed, to choose from.
    pub candidates: Vec<Start>,
    /// The services that stay in Docker.
    pub containers: Vec<Service>,
    pub migrations: Vec<Service>,
    pub seeds: Vec<Service>,
    /// The folders for which the repository says how to migrate.
    folders_with_stated_migration: BTreeSet<String>,
    /// A file has said what runs, so later ones do not.
    pub is_start_stated: bool,
    /// Compose runs all of it, databases included.
    pub runs_in_docker: bool,
    pub databases: Vec<Database>,
    /// Lines of `setup`, each with its source.
    pub mysql_logins: Vec<(String, String)>,
    /// The packs that dependencies talk to, with the manifest of each.
    pub drivers: Vec<(&'static str, String)>,
    /// The packs that a variable of the repository leads to.
    pub addressed_packs: BTreeSet<&'static str>,
    /// A file that names a SQL server which is not the VM's.
    pub outside_database: Option<String>,
    pub hosts: Vec<Host>,
    /// The packs of the languages that have a manifest in the root.
    pub root_languages: BTreeSet<&'static str>,
    pub folders_with_manifest: BTreeSet<String>,
    /// The folders whose `.venv` is not on `path`, which has room for one.
    pub environments_off_path: BTreeSet<String>,
    /// From the root, with those that they include.
    pub installed_requirements: BTreeSet<String>,
    /// The root's Python install covers the packages below it.
    pub is_python_workspace: bool,
    /// Set when the root is a workspace, whose one install covers its members.
    pub node_workspace_manager: Option<&'static str>,
    pub notes: Vec<String>,
}

impl Guesses {
    /// How many items of a key a draft shows. One more is kept, to tell that there were more.
    pub const MAX_ITEMS: usize = 40;
    /// How many are looked at. Most of an example's are blank.
    pub const MAX_VARIABLES: usize = 400;

    /// Adds a language's pack. Returns whether the root has a manifest of that language which may cover this folder.
    pub fn language(&mut self, pack: &'static str, folder: &Folder, manifest: &str) -> bool {
        self.packs.add(pack, &folder.source(manifest));
        self.folders_with_manifest.insert(folder.path.clone());
        if folder.is_root() {
            self.root_languages.insert(pack);
        }
        !folder.is_root() && self.root_languages.contains(pack)
    }

    pub fn tool(&mut self, name: &str, version: &str, source: &str) {
        if name.len() + version.len() > MAX_VALUE_LENGTH || project::check_tool(name, version).is_err() {
            return self.note(source, "a tool that is more than a name and a version was left out");
        }
        let guess = Guess { value: version.to_owned(), source: source.to_owned() };
        self.tools.entry(name.to_owned()).or_insert(guess);
    }

    /// Unless one of its name is known.
    pub fn variable(&mut self, variable: Variable) {
        if self.vars.len() < Self::MAX_VARIABLES && self.vars.iter().all(|known| known.name != variable.name) {
            self.vars.push(variable);
        }
    }

    pub fn replace_variable(&mut self, variable: Variable) {
        match self.vars.iter_mut().find(|known| known.name == variable.name) {
            Some(known) => *known = variable,
            None => self.variable(variable),
        }
    }

    pub fn secret(&mut self, name: &str, source: &str) {
        if name.len() <= MAX_VALUE_LENGTH && project::check_var_name(name).is_ok() {
            self.secrets.add(name, source);
        }
    }

    /// The port of a server in this folder that obeys `PORT`.
    pub fn port_variable(&self, folder: &Folder) -> Option<u16> {
        let shared = self.vars.iter().find(|variable| variable.name == "PORT").map(|variable| variable.value.clone());
        let own = dotenv::public_values(folder).remove("PORT").filter(|_| !folder.is_root());
        own.or(shared)?.parse().ok().filter(|port| *port != 0)
    }

    pub fn forward(&mut self, Port { host, guest }: Port, source: &str) {
        // Only root may listen below 1024 on the host.
        let port = Port { host: if host < 1024 { host + 8000 } else { host }, guest };
        let known: Vec<Port> = self.ports.0.iter().filter_map(|known| known.value.parse().ok()).collect();
        if guest == 0 || known.iter().any(|known| known.guest == guest) {
            return;
        }
        if known.iter().any(|known| known.host == port.host) {
            self.note(source, &format!("port {guest} is not opened, because {} on the host is taken", port.host));
        } else {
            self.ports.add(&port.to_string(), source);
        }
    }

    /// Returns whether the folder's name can stand in `PATH`.
    pub fn add_to_path(&mut self, folder: &Folder, programs: &str, manifest: &str) -> bool {
        let fits = !folder.path.starts_with('~') && !folder.path.contains(|c: char| c.is_control() || ":$".contains(c));
        if fits {
            self.path.add(&folder.source(programs), &folder.source(manifest));
        }
        fits
    }

    /// The usual way to migrate with what the folder has.
    pub fn migration(&mut self, folder: &Folder, file: &str, command: &str) {
        self.migrations.push(Service::new("migrate", command, &folder.path, &folder.source(file)));
    }

    /// One that the repository spells out, in place of the usual one.
    pub fn state_migration(&mut self, migration: Service) {
        let is_first = self.folders_with_stated_migration.insert(migration.folder.clone());
        self.migrations.retain(|known| known.folder != migration.folder || (!is_first && known.run != migration.run));
        self.migrations.push(migration);
    }

    /// Both are paths from the root.
    pub fn copy_example(&mut self, example: &str, file: &str) {
        let (from, to) = (quoted_path(example), quoted_path(file));
        self.before_installs.add(&format!("test -e {to} || cp {from} {to}"), example);
    }

    /// A line of `setup` that runs in this folder.
    pub fn install(&mut self, folder: &Folder, manifest: &str, command: &str) {
        self.setup.add(&in_folder(&folder.path, command), &folder.source(manifest));
    }

    /// Whether a command that the repository spells out may be copied into the draft. If not, that is noted.
    pub fn may_copy(&mut self, what: &str, command: &str, source: &str) -> bool {
        let objection = if command.len() > MAX_COMMAND_LENGTH || command.contains('\0') {
            "is too long or not text"
        } else if secret::is_in_command(command) {
            "seems to hold a secret"
        } else {
            return true;
        };
        self.note(source, &format!("{what} was left out, because it {objection}"));
        false
    }

    pub fn note(&mut self, source: &str, note: &str) {
        let note = format!("{source}: {note}");
        if self.notes.len() <= Self::MAX_ITEMS && !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }
}

pub fn in_folder(path: &str, command: &str) -> String {
    if path.is_empty() { command.to_owned() } else { format!("(cd {} && {command})", quoted_path(path)) }
}

pub fn in_subshell(command: &str) -> String {
    // `((` would be arithmetic, and a comment or a here-document would swallow the closing bracket.
    let start = if command.starts_with('(') { " " } else { "" };
    let end = if command.contains(['#', '\n']) { "\n" } else { "" };
    format!("({start}{command}{end})")
}

/// Needs no quoting, in a shell or between SQL's quotes.
pub fn is_plain_word(text: &str) -> bool {
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c));
    is_plain && text.len() < 64 && text.starts_with(|c: char| c.is_ascii_alphanumeric())
}

/// One word to the shell, and no option to the program.
pub fn quoted_path(path: &str) -> String {
    let path = if path.starts_with(['-', '+']) { format!("./{path}") } else { path.to_owned() };
    shlex::try_quote(&path).expect("a file's name has no NUL").into_owned()
}
