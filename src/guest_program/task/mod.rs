//! Jobs, services, `setup` and `start`, and their logs.
//!
//! A task runs in a session of its own. Its supervisor holds a lock for as long as it runs, which keeps a second from
//! starting and proves that the session's id is still the task's.

mod log;
mod mask;
mod output;
mod secrets;
mod supervisor;

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process, test_kill_process};

pub(super) use self::log::await_input;
use self::output::Output;
pub(super) use self::supervisor::{Supervisor, begin_entry};
use super::system_path;
use crate::protocol::message;
use crate::protocol::task::{Extent, Listed, Request, State, Task};

const JOBS: &str = ".local/state/bothy/jobs";
pub(super) const SERVICE_LOGS: &str = "/var/lib/bothy/user/services";
/// How long a task has to end, after each signal.
const GRACE: Duration = Duration::from_secs(10);

/// Returns the exit code.
pub fn run(request: Request) -> io::Result<u8> {
    let answer = |task: &Task| message::write(&mut io::stdout(), &state(task));
    match request {
        Request::Launch(task) => return supervisor::launch(&task),
        Request::Supervise(task) => supervisor::supervise(&task),
        Request::Become(task) => Err(supervisor::become_program(&task)),
        Request::End(task) => {
            end(&task);
            answer(&task)
        }
        Request::Await(task, limit) => {
            await_end(&task, limit);
            answer(&task)
        }
        Request::List { prune } => list(prune),
        Request::Log(task, extent) => print_log(task, extent, Output::new(None)?),
        Request::Logs(services, extent) => print_logs(services, extent),
    }?;
    io::stdout().flush().map(|()| 0)
}

fn print_log(task: Task, extent: Extent, output: Output) -> io::Result<()> {
    let reader = log::Reader::new(log_path(&task), extent.last, output)?;
    match task {
        _ if !extent.follows => reader.print(),
        Task::Start | Task::Service(_) => reader.follow(|| thread::sleep(Duration::MAX)),
        _ => reader.follow(move || await_end(&task, Duration::MAX)),
    }
}

fn print_logs(services: Vec<String>, extent: Extent) -> io::Result<()> {
    let width = services.iter().map(String::len).max().unwrap_or(0);
    let print = move |name: String| {
        let output = Output::new(Some(format!("{name:width$} | ")))?;
        print_log(Task::Service(name), extent, output)
    };
    if !extent.follows {
        return services.into_iter().try_for_each(print);
    }
    let (ended, first_end) = mpsc::channel();
    for (name, ended) in services.into_iter().zip(std::iter::repeat(ended)) {
        thread::spawn(move || ended.send(print(name)));
    }
    first_end.recv().unwrap_or(Ok(()))
}

pub fn is_running(task: &Task) -> bool {
    is_held(&file(task, "lock"))
}

/// One of a task's files. A job's are relative to the home folder, and so on the data disk.
pub(super) fn file(task: &Task, name: &str) -> PathBuf {
    match task {
        Task::Setup => system_path(&format!("/run/bothy/user/setup.{name}")),
        Task::Start => system_path(&format!("/run/bothy/user/start.{name}")),
        Task::Job(id) => Path::new(JOBS).join(id).join(name),
        Task::Service(service) => system_path("/run/bothy/user/services").join(service).join(name),
    }
}

fn log_path(task: &Task) -> PathBuf {
    match task {
        Task::Setup => system_path("/var/lib/bothy/user/setup.log"),
        Task::Start => system_path("/var/lib/bothy/user/start.log"),
        Task::Job(_) => file(task, "log"),
        Task::Service(service) => system_path(SERVICE_LOGS).join(service).join("log"),
    }
}

/// A folder that is missing has none.
pub(super) fn names_in(folder: &Path) -> impl Iterator<Item = String> + use<> {
    std::fs::read_dir(folder).into_iter().flatten().filter_map(|entry| entry.ok()?.file_name().into_string().ok())
}

fn number_in<T: std::str::FromStr>(path: &Path) -> Option<T> {
    std::fs::read_to_string(path).ok()?.trim().parse().ok()
}

fn is_held(lock: &Path) -> bool {
    File::open(lock).is_ok_and(|lock| lock.try_lock_shared().is_err())
}

pub(super) fn state(task: &Task) -> Option<State> {
    // In this order, since the code is written before the lock is let go.
    let is_running = File::open(file(task, "lock")).ok()?.try_lock_shared().is_err();
    Some(number_in(&file(task, "exit")).map_or(if is_running { State::Running } else { State::Lost }, State::Exited))
}

fn list(prune: bool) -> io::Result<()> {
    let mut answer = Vec::new();
    for id in names_in(Path::new(JOBS)) {
        let task = Task::Job(id.clone());
        let Some(state) = state(&task) else { continue };
        let note = std::fs::read_to_string(file(&task, "note")).unwrap_or_default();
        if prune && state != State::Running {
            // Another prune may have been faster.
            let _ = std::fs::remove_dir_all(file(&task, ""));
        }
        message::write(&mut answer, &Listed { id, state, note })?;
    }
    io::stdout().write_all(&answer)
}

fn await_end(task: &Task, limit: Duration) {
    let Ok(lock) = File::open(file(task, "lock")) else { return };
    if lock.try_lock_shared().is_err() && !limit.is_zero() {
        let (ended, has_ended) = mpsc::channel();
        thread::spawn(move || ended.send(lock.lock_shared()));
        let _ = has_ended.recv_timeout(limit);
    }
}

fn end(task: &Task) {
    let (lock, mut session) = (file(task, "lock"), None);
    // One that is just beginning has no id yet.
    within_grace(|| {
        !is_held(&lock) || {
            session = number_in::<u32>(&file(task, "pid")).filter(|&id| id > 1);
            session.is_some()
        }
    });
    let Some(session) = session else { return };
    signal_session(session, |pid| kill_process(pid, Signal::TERM));
    if !within_grace(|| !signal_session(session, test_kill_process)) {
        within_grace(|| !signal_session(session, |pid| kill_process(pid, Signal::KILL)));
    }
    await_end(task, GRACE);
}

/// Whether it came to hold.
fn within_grace(mut holds: impl FnMut() -> bool) -> bool {
    let began = Instant::now();
    while !holds() {
        if began.elapsed() > GRACE {
            return false;
        }
        thread::sleep(Duration::from_millis(40));
    }
    true
}

/// Whether that reached a living process. The leader counts even before it has opened the session.
fn signal_session(session: u32, send: impl Fn(Pid) -> rustix::io::Result<()>) -> bool {
    let session = session.to_string();
    let member = |name: String| {
        let pid = Pid::from_raw(name.parse().ok()?)?;
        let mut status = [0; 256];
        let count = File::open(format!("/proc/{name}/stat")).ok()?.read(&mut status).ok()?;
        let status = String::from_utf8_lossy(&status[..count]);
        let mut fields = status.rsplit_once(") ")?.1.split(' ');
        let (is_alive, is_member) = (fields.next()? != "Z", fields.nth(2)? == session || name == session);
        // What looks dead may still have threads.
        (is_member && send(pid).is_ok() && is_alive).then_some(())
    };
    names_in(Path::new("/proc")).filter_map(member).count() > 0
}
