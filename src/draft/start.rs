//! Chooses `start` and its ports from all the ways to run the project that were found.

use std::cmp::Reverse;

use super::document::captures;
use super::guesses::{Guesses, in_folder, in_subshell};
use super::repository::Folder;

const MAX_SERVERS: usize = 4;
const APPLICATION_NAMES: [&str; 7] = ["api", "app", "backend", "client", "frontend", "server", "web"];

/// How well a command suits development, worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    Program,
    Deployment,
    DevScript,
    Framework,
    /// The repository says that this is how it is run.
    Stated,
}

#[derive(Clone, Debug)]
pub struct Start {
    pub rank: Rank,
    /// `None` for what runs the whole repository.
    pub language: Option<&'static str>,
    pub folder: String,
    pub source: String,
    /// They run side by side.
    pub commands: Vec<String>,
    pub ports: Vec<u16>,
    pub hands_over: Option<Handover>,
}

/// How a root's script may run the servers of folders below, whose ports are then its own.
#[derive(Clone, Debug)]
pub struct Handover {
    /// Its words, some of which may be folders.
    pub names: Vec<String>,
    pub else_to_all: bool,
}

impl Start {
    pub fn new(rank: Rank, folder: &Folder, file: &str, command: impl Into<String>) -> Self {
        let (source, commands) = (folder.source(file), vec![command.into()]);
        Self {
            rank,
            language: None,
            folder: folder.path.clone(),
            source,
            commands,
            ports: Vec::new(),
            hands_over: None,
        }
    }

    pub fn offer(self, language: &'static str, port: Option<u16>, guesses: &mut Guesses) {
        guesses.candidates.push(Self { language: Some(language), ports: Vec::from_iter(port), ..self });
    }

    fn runs(&self, server: &Self, candidates: &[Self]) -> bool {
        let Some(handover) = &self.hands_over else { return false };
        let is_named = |start: &Self| {
            !start.folder.is_empty() && handover.names.iter().any(|name| start.folder.rsplit('/').next() == Some(name))
        };
        is_named(server) || (handover.else_to_all && !candidates.iter().any(is_named))
    }
}

/// Adds the chosen commands to `start`, and their ports to `ports`.
pub fn settle(guesses: &mut Guesses) {
    let mut candidates = std::mem::take(&mut guesses.candidates);
    candidates.sort_by_key(|start| (start.folder.clone(), Reverse(start.rank)));
    let mut chosen = Vec::from_iter(candidates.first().filter(|start| start.folder.is_empty()).cloned());

    // Beside the root's best, what has no port is more likely a build in watch mode than a server.
    let servers =
        candidates.iter().skip(chosen.len()).filter(|start| start.language.is_some() && !start.ports.is_empty());
    for server in servers {
        let covers =
            |root: &&Start| root.folder.is_empty() && root.language.is_none_or(|own| Some(own) == server.language);
        let clashes = chosen.iter().any(|other| other.ports.iter().any(|port| server.ports.contains(port)));
        match chosen.iter().find(covers) {
            Some(root) if root.runs(server, &candidates) => {
                chosen.push(Start { commands: Vec::new(), ..server.clone() })
            }
            Some(_) => {}
            // What serves in a library is its playground.
            None if is_library_of_root(guesses, server) => {}
            None if clashes || chosen.len() >= MAX_SERVERS => {
                guesses.note(&server.source, "this server is not started")
            }
            None => chosen.push(server.clone()),
        }
    }

    let several = chosen.iter().map(|start| start.commands.len()).sum::<usize>() > 1;
    for start in &chosen {
        for command in start.commands.iter().map(|command| in_folder(&start.folder, command)) {
            guesses.start.add(&if several { in_background(&command) } else { command }, &start.source);
        }
        start.ports.iter().for_each(|&port| guesses.port(port, &start.source));
    }
    if several {
        guesses.start.add("wait", "");
    }
}

fn is_library_of_root(guesses: &Guesses, server: &Start) -> bool {
    let name = server.folder.strip_prefix("packages/");
    name.is_some_and(|name| !APPLICATION_NAMES.contains(&name)) && !guesses.root_languages.is_empty()
}

fn in_background(command: &str) -> String {
    let is_one_job = !command.contains(['#', ';', '\n']) && !command.ends_with('&');
    format!("{} &", if is_one_job { command.to_owned() } else { in_subshell(command) })
}

pub fn port_in_command(command: &str) -> Option<u16> {
    first_port(r"(?:--port[= ]|\s-p ?|\bPORT=|PORT:-|(?:localhost|\d|\s):|runserver )(\d{2,5})\b", command)
}

/// The port that a program's source or configuration spells out.
pub fn port_in_code(code: &str) -> Option<u16> {
    let lines: Vec<&str> =
        code.lines().filter(|line| line.len() < 300 && line.contains(|c: char| c.is_ascii_digit())).collect();
    let pattern = concat!(
        r#"(?i)(?:listen\(\s*|\bport['"]?\s*[:=]\s*|port\b[^;]*(?:\|\||\?\?)\s*['"]?"#,
        r#"|"(?:localhost|0\.0\.0\.0|127\.0\.0\.1)?(?::|", )|[01]\], )(\d{4,5})\b"#
    );
    first_port(pattern, &lines.join("\n"))
}

fn first_port(pattern: &str, text: &str) -> Option<u16> {
    captures(pattern, text).iter().find_map(|port| port.parse().ok())
}
