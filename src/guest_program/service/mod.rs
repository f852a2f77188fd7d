//! A project's services. Root keeps the spec of each that is launched, and its unit keeps notes on how it fares.

mod notes;
mod patience;
mod ready;
pub mod unit;

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use self::notes::Notes;
use self::patience::Patience;
use super::{system_path, task};
use crate::protocol::message;
use crate::protocol::service::{Request, Spec, Started, State, Status};
use crate::protocol::task::{State as TaskState, Task};

/// Returns the exit code.
pub fn run(request: Request) -> io::Result<u8> {
    match request {
        Request::Await(names) => message::write(&mut io::stdout(), &await_all(&names)),
        Request::AwaitPorts { ports, of_start } => message::write(&mut io::stdout(), &await_ports(ports, of_start)),
    }?;
    io::stdout().flush().map(|()| 0)
}

/// A file for each, under its name.
pub fn specs() -> PathBuf {
    system_path("/run/bothy/services")
}

pub fn launched() -> impl Iterator<Item = String> {
    task::names_in(&specs()).filter(|name| !name.contains('.'))
}

fn spec(name: &str) -> io::Result<Spec> {
    Ok(serde_json::from_slice(&fs_err::read(specs().join(name))?)?)
}

fn status(name: &str) -> Option<Status> {
    spec(name).ok().map(|spec| Notes::of(&spec).status)
}

pub fn statuses() -> BTreeMap<String, Status> {
    launched().filter_map(|name| status(&name).map(|status| (name, status))).collect()
}

fn await_all(names: &[String]) -> Option<(String, Status)> {
    let (mut patience, ended) = (Patience::new(), Status { state: State::Failed, ..Status::default() });
    loop {
        let statuses = Vec::from_iter(names.iter().map(|name| (name.clone(), status(name).unwrap_or(ended))));
        if statuses.iter().all(|(_, status)| status.state.serves()) {
            return None;
        }
        if let Some(failed) = statuses.into_iter().find(|(_, status)| status.state == State::Failed) {
            return Some(failed);
        }
        patience.pause();
    }
}

fn await_ports(mut ports: Vec<u16>, of_start: bool) -> Started {
    let launched = task::file(&Task::Start, "pid").metadata().and_then(|pid| pid.modified());
    // One that was running already has had its time.
    let age = launched.ok().filter(|_| of_start).and_then(|time| time.elapsed().ok()).unwrap_or_default();
    let mut patience = Patience::new();
    loop {
        let state = task::state(&Task::Start).filter(|_| of_start);
        if let Some(TaskState::Exited(code @ 1..)) = state {
            return Started::Failed(code);
        }
        if let Some((name, status)) = statuses().into_iter().find(|(_, status)| !status.state.serves()) {
            return Started::Crashed(name, status);
        }
        ports.retain(|&port| !ready::listens(port));
        let (lull, limit) = match (ports.is_empty(), state) {
            (false, _) => (10, 60),
            (true, Some(TaskState::Running)) => (1, 5),
            (true, _) => (0, 0),
        };
        if patience.has_run_out(Duration::from_secs(lull), Duration::from_secs(limit).saturating_sub(age)) {
            return Started::Without(ports);
        }
        patience.pause();
    }
}
