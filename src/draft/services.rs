//! The `services` of a draft: their names, and the order in which they start.

use std::collections::BTreeSet;

use super::addresses;
use super::guesses::Guesses;
use super::variables::{Origin, Variable};
use super::{command, databases};
use crate::project::Port;

const MAX_SERVICES: usize = 16;
/// Leaves room for a number.
const MAX_NAME_LENGTH: usize = 36;

#[derive(Clone, Debug, Default)]
pub struct Service {
    pub name: String,
    pub run: String,
    /// From the root; empty for the root.
    pub folder: String,
    pub source: String,
    pub vars: Vec<Variable>,
    pub needs: Vec<String>,
    /// The first shows that it is ready.
    pub ports: Vec<Port>,
    /// A migration or a seed.
    pub must_finish: bool,
}

impl Service {
    pub fn new(name: &str, run: &str, folder: &str, source: &str) -> Self {
        let (run, folder, source) = (run.to_owned(), folder.to_owned(), source.to_owned());
        Self { name: valid_name(name), run, folder, source, ..Self::default() }
    }

    pub fn listening_on(self, port: Option<u16>) -> Self {
        Self { ports: Vec::from_iter(port.map(|port| Port { host: port, guest: port })), ..self }
    }

    pub fn port(&self) -> Option<u16> {
        self.ports.first().map(|port| port.guest)
    }

    pub fn set_port_variable(&mut self, port: u16) {
        self.vars.retain(|variable| variable.name != "PORT");
        self.vars.push(Variable::new("PORT", &port.to_string(), &self.source, Origin::Draft));
    }

    pub fn shares_a_port(&self, other: &Self) -> bool {
        self.ports.iter().any(|own| other.ports.iter().any(|port| port.guest == own.guest))
    }
}

pub fn valid_name(text: &str) -> String {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|word| !word.is_empty());
    let name: String =
        Vec::from_iter(words).join("-").trim_start_matches(['_', '-']).chars().take(MAX_NAME_LENGTH).collect();
    if name.is_empty() { "app".to_owned() } else { name }
}

/// Puts containers, migrations and seeds ahead of the rest, and opens the ports.
pub fn settle(guesses: &mut Guesses) {
    let mut services: Vec<Service> = Vec::new();
    let in_docker = guesses.containers.len();
    let to_finish = Vec::from_iter(preparations(guesses).into_iter().map(|it| Service { must_finish: true, ..it }));
    let preparations = [std::mem::take(&mut guesses.containers), to_finish].concat();
    let prepared = preparations.len();
    // What the repository names keeps its name, which others may need it by.
    for mut service in std::mem::take(&mut guesses.services).into_iter().chain(preparations) {
        let numbered = (2..).map(|number| format!("{}-{number}", service.name));
        let is_free = |name: &String| services.iter().all(|other| other.name != *name);
        let name = [service.name.clone()].into_iter().chain(numbered).take(services.len() + 1).find(is_free);
        service.name = name.expect("there are more names than services");
        services.push(service);
    }
    services.rotate_right(prepared);
    for service in services.iter_mut().skip(in_docker) {
        if guesses.environments_off_path.contains(&service.folder) {
            service.run = format!(". .venv/bin/activate && {}", service.run);
        }
    }
    for left_out in services.split_off(services.len().min(MAX_SERVICES)) {
        guesses.note(&left_out.source, &format!("only {MAX_SERVICES} services are started"));
    }
    for at in 0..services.len() {
        let folder = &services[at].folder;
        // These go one after the other: two containers would both create Compose's network, and two folders may
        // share a database.
        let comes_first = |other: &usize| {
            at < prepared || *other < in_docker || folder.is_empty() || services[*other].folder == *folder
        };
        let last = (0..at.min(prepared)).rfind(comes_first).map(|other| services[other].name.clone());
        services[at].needs.extend(last);
    }
    keep_possible_needs(&mut services);
    for service in services.iter().skip(prepared).chain(services.iter().take(prepared)) {
        service.ports.iter().for_each(|&port| guesses.forward(port, &service.source));
    }
    // The first port is the one to open in a browser.
    let is_database = |port: Port| ["postgres", "mysql", "redis"].map(databases::port).contains(&port.guest);
    guesses.ports.0.sort_by_key(|port| port.value.parse().is_ok_and(is_database));
    guesses.services = services;
}

fn preparations(guesses: &mut Guesses) -> Vec<Service> {
    for service in std::mem::take(&mut guesses.services) {
        let is_one_off = service.ports.is_empty();
        if is_one_off && command::destroys(&service.run) {
            guesses.note(&service.source, &format!("`{}` is not started, because it seems to drop data", service.name));
        } else if is_one_off && command::migrates(&service.run) && !service.run.contains(['&', ';']) {
            guesses.state_migration(service);
        } else {
            guesses.services.push(service);
        }
    }
    let mut preparations = std::mem::take(&mut guesses.migrations);
    let migrates_itself =
        |folder: &str| guesses.services.iter().any(|other| other.folder == folder && command::migrates(&other.run));
    preparations.retain(|migration| !migrates_itself(&migration.folder));
    for mut seed in std::mem::take(&mut guesses.seeds) {
        // Seeds often empty their tables first, and a `.env` of the user's may lead to a database that matters.
        if guesses.addressed_packs.iter().any(|pack| *pack != "redis") {
            seed.run = databases::once(&format!("{} app", seed.folder), &seed.run);
            preparations.push(seed);
        } else {
            guesses.note(
                &seed.source,
                &format!("`{}` is not run, because it is unclear which database it fills", seed.run),
            );
        }
    }
    let secret = guesses.secrets.0.iter().find(|secret| addresses::is_sql_address(&secret.value));
    if let Some(source) = guesses.outside_database.clone().or(secret.map(|secret| secret.source.clone())) {
        for Service { name, .. } in preparations.drain(..) {
            guesses.note(&source, &format!("`{name}` is not run, because this may lead to a database outside the VM"));
        }
    }
    for preparation in preparations.iter_mut().filter(|preparation| preparation.vars.is_empty()) {
        let neighbour = guesses.services.iter().find(|service| service.folder == preparation.folder);
        let vars = neighbour.into_iter().flat_map(|service| &service.vars);
        preparation.vars = vars.filter(|variable| variable.name != "PORT").cloned().collect();
    }
    preparations
}

/// Drops those that name no service, or would close a cycle.
fn keep_possible_needs(services: &mut [Service]) {
    let wanted = Vec::from_iter(services.iter_mut().map(|service| std::mem::take(&mut service.needs)));
    for (at, needs) in wanted.into_iter().enumerate() {
        for need in needs {
            let exists = services.iter().any(|service| service.name == need);
            if exists && !services[at].needs.contains(&need) && !waits_for(services, &need, &services[at].name) {
                services[at].needs.push(need);
            }
        }
    }
}

fn waits_for(services: &[Service], name: &str, other: &str) -> bool {
    let (mut seen, mut next) = (BTreeSet::new(), vec![name]);
    while let Some(name) = next.pop() {
        let service = services.iter().find(|service| service.name == name).filter(|_| seen.insert(name));
        next.extend(service.into_iter().flat_map(|service| &service.needs).map(String::as_str));
    }
    seen.contains(other)
}
