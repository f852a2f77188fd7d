//! Chooses servers from all the ways to run the project that were guessed.

use std::cmp::Reverse;

use super::guesses::Guesses;
use super::repository::Folder;
use super::services::Service;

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
    pub service: Service,
    /// Nothing names its port.
    pub is_port_assumed: bool,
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
        let name = folder.path.rsplit('/').next().filter(|name| !name.is_empty()).unwrap_or("web");
        Self::of(rank, Service::new(name, &command.into(), &folder.path, &folder.source(file)))
    }

    pub fn of(rank: Rank, service: Service) -> Self {
        Self { rank, language: None, service, is_port_assumed: false, hands_over: None }
    }

    pub fn offer(self, language: &'static str, port: Option<u16>, guesses: &mut Guesses) {
        let service = self.service.listening_on(port.filter(|port| *port != 0));
        guesses.candidates.push(Self { language: Some(language), service, ..self });
    }

    fn is_in_root(&self) -> bool {
        self.service.folder.is_empty()
    }

    fn runs(&self, server: &Self, candidates: &[Self]) -> bool {
        let Some(handover) = &self.hands_over else { return false };
        let is_named = |start: &Self| {
            let folder = start.service.folder.rsplit('/').next();
            !start.is_in_root() && handover.names.iter().any(|name| folder == Some(name))
        };
        is_named(server) || (handover.else_to_all && !candidates.iter().any(is_named))
    }
}

/// Adds the chosen ones to the services, ahead of the workers.
pub fn settle(guesses: &mut Guesses) {
    let mut candidates = std::mem::take(&mut guesses.candidates);
    candidates.sort_by_key(|start| (start.service.folder.clone(), Reverse(start.rank)));
    let is_free = |start: &Start| !guesses.services.iter().any(|stated| stated.shares_a_port(&start.service));
    candidates.retain(is_free);
    let mut chosen = Vec::from_iter(candidates.first().filter(|start| start.is_in_root()).cloned());

    // Beside the root's best, what has no port is more likely a build in watch mode than a server.
    let servers =
        candidates.iter().skip(chosen.len()).filter(|start| start.language.is_some() && start.service.port().is_some());
    for server in servers {
        let covers = |root: &Start| root.is_in_root() && root.language.is_none_or(|own| Some(own) == server.language);
        let clashes = chosen.iter().any(|other| other.service.shares_a_port(&server.service));
        match chosen.iter().position(covers) {
            Some(root) if chosen[root].runs(server, &candidates) => {
                chosen[root].service.ports.extend(server.service.ports.iter().copied())
            }
            Some(_) if server.is_in_root() => {}
            // What serves in a library is its playground.
            _ if is_library_of_root(guesses, server) => leave_out(server, guesses),
            root if root.is_some() || clashes || chosen.len() >= MAX_SERVERS => {
                guesses.note(&server.service.source, "this server is not started");
                leave_out(server, guesses);
            }
            _ => chosen.push(server.clone()),
        }
    }
    let mut services: Vec<Service> = Vec::new();
    for Start { mut service, language, .. } in chosen {
        if let Some(language) =
            language.filter(|_| services.iter().chain(&guesses.services).any(|other| other.name == service.name))
        {
            language.clone_into(&mut service.name);
        }
        services.push(service);
    }
    guesses.services.splice(..0, services);
}

fn leave_out(server: &Start, guesses: &mut Guesses) {
    for preparations in [&mut guesses.migrations, &mut guesses.seeds] {
        preparations.retain(|service| server.is_in_root() || service.folder != server.service.folder);
    }
}

fn is_library_of_root(guesses: &Guesses, server: &Start) -> bool {
    let name = server.service.folder.strip_prefix("packages/");
    name.is_some_and(|name| !APPLICATION_NAMES.contains(&name)) && !guesses.root_languages.is_empty()
}
