//! What systemd starts for a service: one run of it, with its log and its readiness. Exit code 1 asks for another.

use std::io;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::notes::{Notes, STEADY};
use super::patience::Patience;
use super::{launched, ready, status};
use crate::guest_program::system_path;
use crate::guest_program::task::{self, SERVICE_LOGS, Supervisor};
use crate::protocol::service::{READY_LIMIT, Ready, Restart, Spec, State};
use crate::protocol::task::{Task, Work};

/// In a guest that is idle for this long, a service has begun or never will.
const SETTLED: Duration = Duration::from_secs(2);
const OVERDUE: Duration = Duration::from_secs(60);
/// For a guest that is never idle. What others wait for may be a long migration, and gets more.
const SETTLING_LIMIT: Duration = Duration::from_secs(15);
const KILLED: u8 = 137;

struct Run {
    notes: Notes,
    ready_since: Option<Instant>,
}

pub fn run(name: &str) -> io::Result<u8> {
    let (spec, task) = (Arc::new(super::spec(name)?), Task::Service(name.into()));
    let mut notes = Notes::of(&spec);
    fs_err::create_dir_all(task::file(&task, ""))?;
    if notes.is_running {
        let ready_for = (notes.status.state == State::Ready).then_some(Duration::ZERO);
        let runs_again = notes.end_run(KILLED, ready_for, spec.restart);
        return notes.save(&task).map(|()| runs_again.into());
    }
    if notes.has_run() {
        std::thread::sleep(notes.backoff());
    } else {
        make_log_folder(name);
        await_needs(&spec);
    }

    // Another program's port says nothing of this one.
    let must_settle = match spec.ready {
        Some(Ready::Port(port) | Ready::Page { port, .. }) => ready::listens(port),
        Some(Ready::Command(_) | Ready::Exit) => false,
        None => true,
    };
    let work = Work::Command { entry: ready::entry(&spec.run, &spec), note: String::new() };
    let Some(supervisor) = Supervisor::begin(&task, &work, notes.has_run())? else { return Ok(1) };
    notes.begin_run();
    notes.save(&task)?;
    let run = Arc::new(Mutex::new(Run { notes, ready_since: None }));
    let (watched, its_run, was_told_to_end) = (spec.clone(), run.clone(), supervisor.was_told_to_end.clone());
    std::thread::spawn(move || watch(&watched, must_settle, &its_run));

    let code = supervisor.keep(&task)?;
    let mut run = run.lock().unwrap_or_else(PoisonError::into_inner);
    let has_done_its_work =
        || code == 0 && spec.ready.as_ref().is_none_or(|ready| *ready == Ready::Exit || ready::holds(ready, &spec));
    let ready_for =
        run.ready_since.map(|since| since.elapsed()).or_else(|| has_done_its_work().then_some(Duration::ZERO));
    // A server's work is never done. And if systemd has ended it, no further run will say how it stands.
    let is_server = matches!(spec.ready, Some(Ready::Port(_) | Ready::Page { .. }));
    let is_gone =
        (is_server && code == 0 && spec.restart != Restart::Always) || was_told_to_end.load(Ordering::Relaxed);
    let ready_for = ready_for.filter(|_| !is_gone);
    let runs_again = run.notes.end_run(code, ready_for, spec.restart);
    run.notes.save(&task).map(|()| runs_again.into())
}

/// Those of services that are gone go. The service runs without a log if the disk is full.
fn make_log_folder(name: &str) {
    let logs = system_path(SERVICE_LOGS);
    for gone in task::names_in(&logs).filter(|other| !launched().any(|name| name == *other)) {
        let _ = std::fs::remove_dir_all(logs.join(gone));
    }
    let _ = std::fs::create_dir_all(logs.join(name));
}

fn await_needs(spec: &Spec) {
    let mut patience = Patience::new();
    while !spec.needs.iter().all(|need| status(need).is_some_and(|status| status.state.serves())) {
        patience.pause();
    }
}

/// Until it is ready. One that is overdue counts as failed, and can still make it.
fn watch(spec: &Spec, must_settle: bool, run: &Mutex<Run>) {
    let lock = || run.lock().unwrap_or_else(PoisonError::into_inner);
    let note = |state| {
        let notes = &mut lock().notes;
        if notes.is_running && std::mem::replace(&mut notes.status.state, state) != state {
            // Nobody is there to be told that this failed.
            let _ = notes.save(&Task::Service(spec.name.clone()));
        }
    };
    let (mut patience, limit) = (Patience::new(), if spec.is_needed { READY_LIMIT / 2 } else { SETTLING_LIMIT });
    while must_settle && !patience.has_run_out(SETTLED, limit) {
        patience.pause();
    }
    while spec.ready.as_ref().is_some_and(|ready| !ready::holds(ready, spec)) {
        if patience.has_run_out(OVERDUE, READY_LIMIT) {
            note(State::Failed);
            std::thread::sleep(SETTLED);
        }
        patience.pause();
    }
    lock().ready_since = Some(Instant::now());
    if lock().notes.is_in_a_loop() {
        std::thread::sleep(STEADY);
    }
    note(State::Ready);
}
