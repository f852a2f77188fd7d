//! What the detectors found, each with its source. Nothing gets in that `check` would refuse.

use std::collections::{BTreeMap, BTreeSet};

use super::repository::Folder;
use super::secret;
use super::start::Start;
use crate::project::{self, Port};

const MAX_VALUE_LENGTH: usize = 300;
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
    pub packs: List,
    pub tools: BTreeMap<String, Guess>,
    pub apt: List,
    /// `cpus`, `memory` and `disk`.
    pub size: Vec<(&'static str, Guess)>,
    pub vars: Vec<(String, Guess)>,
    pub secrets: List,
    pub ports: List,
    pub setup: List,
    pub start: List,
    /// What `start` is chosen from.
    pub candidates: Vec<Start>,
    /// The packs of the languages that have a manifest in the root.
    pub root_languages: BTreeSet<&'static str>,
    pub folders_with_manifest: BTreeSet<String>,
    /// What goes before a command in the root so that it finds the project's Python packages.
    pub python_prefix: &'static str,
    /// Set when the root is a workspace, whose one install covers its members.
    pub node_workspace_manager: Option<&'static str>,
    pub notes: Vec<String>,
}

impl Guesses {
    /// How many items of a key a draft shows. One more is kept, to tell that there were more.
    pub const MAX_ITEMS: usize = 40;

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

    /// A variable, or only its name if it looks secret.
    pub fn variable(&mut self, name: &str, value: &str, source: &str) {
        if secret::is_secret(name, value) {
            self.secret(name, source);
        } else if value.len() > MAX_VALUE_LENGTH || project::check_var(name, value).is_err() {
            self.note(source, &format!("{name} cannot be set"));
        } else if self.is_new_variable(name) && self.vars.len() <= Self::MAX_ITEMS {
            self.vars.push((name.to_owned(), Guess { value: value.to_owned(), source: source.to_owned() }));
        }
    }

    /// Returns whether the variable means the same outside its container, and so was taken.
    pub fn container_variable(&mut self, name: &str, value: &str, source: &str) -> bool {
        let names_a_place = ["PATH", "DIR", "HOME", "ROOT", "FILE"].iter().any(|ending| name.ends_with(ending));
        let is_bound =
            value.contains("${") || value.starts_with("/workspace") || (names_a_place && value.starts_with('/'));
        let is_taken = !is_bound || secret::is_secret(name, value);
        if is_taken {
            self.variable(name, value, source);
        }
        is_taken
    }

    pub fn secret(&mut self, name: &str, source: &str) {
        if self.is_new_variable(name) && project::check_var_name(name).is_ok() {
            self.secrets.add(name, source);
        }
    }

    fn is_new_variable(&self, name: &str) -> bool {
        name.len() <= MAX_VALUE_LENGTH && !self.secrets.has(name) && self.vars.iter().all(|(known, _)| known != name)
    }

    /// The port of a server that obeys `PORT`.
    pub fn port_variable(&self) -> Option<u16> {
        self.vars.iter().find(|(name, _)| name == "PORT")?.1.value.parse().ok()
    }

    pub fn port(&mut self, guest: u16, source: &str) {
        // Only root may listen below 1024 on the host.
        let port = Port { host: if guest < 1024 { guest + 8000 } else { guest }, guest };
        let mut known = self.ports.0.iter().filter_map(|known| known.value.parse().ok());
        if known.any(|known: Port| known.host == port.host && known.guest != guest) {
            self.note(source, &format!("port {guest} is not opened, because {} on the host is taken", port.host));
        } else if guest != 0 {
            self.ports.add(&port.to_string(), source);
        }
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

/// One word to the shell, and no option to the program.
pub fn quoted_path(path: &str) -> String {
    let path = if path.starts_with(['-', '+']) { format!("./{path}") } else { path.to_owned() };
    shlex::try_quote(&path).expect("a file's name has no NUL").into_owned()
}
