//! The process that runs a task, keeps its log and notes its end. It stays for as long as a daemon holds the output.

use std::fs::File;
use std::io::{self, PipeReader, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rustix::fs::{CWD, Mode, OFlags};
use rustix::process::{Pid, PidfdFlags, pidfd_open, setsid};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};

use super::log::{self, await_input};
use super::mask::{Mask, Stream};
use super::output::Output;
use super::{end, file, is_held, log_path, within_grace};
use crate::guest_program::setup::git_runs;
use crate::guest_program::{enter, region, system_path};
use crate::protocol::task::{Request, Task, Work};
use crate::protocol::{Entry, PROGRAM, Tool, message};

/// Output that has stood still for this long has paused.
const PAUSE: Duration = Duration::from_millis(200);

/// This very program, even if its file has been replaced.
fn own_tool(request: Request) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0(PROGRAM).args(["tool", &Tool::Task(request).argument()]).stdin(Stdio::piped());
    // What systemd has started lacks it.
    command.env("LANG", region::locale());
    command
}

/// In a session of its own, with no log.
pub fn begin_entry(task: &Task, entry: Entry) -> io::Result<Child> {
    let mut child = own_tool(Request::Become(task.clone())).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    hand_over(&Work::Command { entry, note: String::new() }, &mut child).map(|()| child)
}

fn hand_over(work: &Work, child: &mut Child) -> io::Result<()> {
    message::write(&mut child.stdin.take().expect("it is piped"), work)
}

pub fn launch(task: &Task) -> io::Result<u8> {
    let work = message::read(&mut io::stdin())?;
    if *task == Task::Setup {
        end(task);
    }
    let mut supervisor =
        own_tool(Request::Supervise(task.clone())).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    hand_over(&work, &mut supervisor)?;
    let mut reports = supervisor.stdout.take().expect("it is piped");
    let lost = |_| io::Error::other("bothy: the supervisor was killed");
    message::read::<Result<(), String>>(&mut reports).map_err(lost)?.map_err(io::Error::other)?;
    if *task != Task::Setup {
        return Ok(0);
    }
    // Through the log, so that a daemon which it leaves behind cannot keep the connection open.
    let reader = log::Reader::new(log_path(task), None, Output::new(None)?)?;
    let code = reader.follow(move || message::read(&mut reports))?.map_err(lost)?;
    if code == 0 {
        // The host is about to record it as done.
        rustix::fs::sync();
    }
    Ok(code)
}

/// Tells `launch` whether the task has begun, and later its exit code.
pub fn supervise(task: &Task) -> io::Result<()> {
    let begin = || {
        setsid()?;
        Supervisor::begin(task, &message::read(&mut io::stdin())?, false)
    };
    let begun = begin();
    report(&begun.as_ref().map(drop).map_err(ToString::to_string));
    begun?.map_or(Ok(()), |supervisor| supervisor.keep(task).map(drop))
}

/// Nobody may be left to read it.
fn report(news: &impl serde::Serialize) {
    let _ = message::write(&mut io::stdout(), news).and_then(|()| io::stdout().flush());
}

/// Returns only if it cannot. A process of its own does this, since `Command` has no safe way to open a session.
pub fn become_program(task: &Task) -> io::Error {
    let command = || {
        setsid()?;
        match message::read(&mut io::stdin())? {
            Work::Command { entry, .. } => enter::command(&entry, &home()?),
            Work::Script { project, .. } => enter::script(&file(task, "sh"), &home()?.join(project)),
        }
    };
    let watched = Some(git_runs::VARIABLE).filter(|_| *task == Task::Setup);
    command().map_or_else(|error| error, |mut command| command.envs(watched).stdin(Stdio::null()).exec())
}

fn home() -> io::Result<PathBuf> {
    std::env::home_dir().ok_or_else(|| io::Error::other("bothy: there is no home folder"))
}

pub struct Supervisor {
    lock: File,
    child: Child,
    output: PipeReader,
    log: log::Writer,
    mask: Mask,
    bell: Option<OwnedFd>,
    /// The VM is going down, and the task with it.
    pub was_told_to_end: Arc<AtomicBool>,
}

impl Supervisor {
    /// `None` if `start` is running already.
    pub fn begin(task: &Task, work: &Work, resumes_log: bool) -> io::Result<Option<Self>> {
        // The task's last words need a reader. Unlike ignoring a signal, a handler does not pass to the task.
        let was_told_to_end = Arc::default();
        for signal in [SIGTERM, SIGHUP, SIGINT, SIGXFSZ] {
            let flag = if signal == SIGTERM { Arc::clone(&was_told_to_end) } else { Arc::default() };
            signal_hook::flag::register(signal, flag)?;
        }
        if let (Task::Job(_), Work::Command { note, .. }) = (task, work) {
            fs_err::create_dir_all(file(task, ""))?;
            fs_err::write(file(task, "note"), note)?;
        }
        let (lock, path) = fs_err::File::create(file(task, "lock"))?.into_parts();
        // Whoever merely looks at the lock shares it for a moment.
        let mut is_ours = false;
        within_grace(|| {
            is_ours = lock.try_lock().is_ok();
            is_ours || is_held(&path)
        });
        if !is_ours {
            return if *task == Task::Start { Ok(None) } else { Err(io::Error::other("bothy: it is still running")) };
        }
        // Room for its code, as it may fill the disk.
        fs_err::write(file(task, "exit"), "    ")?;
        let mut pid = fs_err::File::create(file(task, "pid"))?;
        if let Work::Script { project, text } = work {
            if !home()?.join(project).is_dir() {
                return Err(io::Error::other(format!("bothy: the VM has no folder ~/{project}")));
            }
            fs_err::write(file(task, "sh"), text)?;
        }

        let log = if resumes_log { log::Writer::resume(log_path(task)) } else { log::Writer::begin(log_path(task)) };
        let (bell, mut mask) = (open_bell(), Mask::default());
        mask.learn(true);
        let (output, input) = io::pipe()?;
        // The usual size will do if the user has too many pipes.
        let _ = rustix::pipe::fcntl_setpipe_size(&input, 1 << 18);
        rustix::fs::fcntl_setfl(&output, OFlags::NONBLOCK)?;
        let mut child = own_tool(Request::Become(task.clone())).stdout(input.try_clone()?).stderr(input).spawn()?;
        pid.write_all(format!("{}\n", child.id()).as_bytes())?;
        hand_over(work, &mut child)?;
        Ok(Some(Self { lock, child, output, log, mask, bell, was_told_to_end }))
    }

    /// Returns its exit code.
    pub fn keep(self, task: &Task) -> io::Result<u8> {
        let Self { lock, mut child, output, mut log, mut mask, mut bell, was_told_to_end } = self;
        let mut running = Some((pidfd_open(Pid::from_child(&child), PidfdFlags::empty())?, lock));
        // One read empties the pipe.
        let (mut output, mut buffer, mut code) = (Some(output), vec![0; 1 << 20], 0);
        while running.is_some() || output.is_some() {
            let process = running.as_ref().map(|(process, _)| process.as_fd());
            let sources = [process, output.as_ref().map(AsFd::as_fd), bell.as_ref().map(AsFd::as_fd)];
            let [has_ended, has_output, has_rung] = await_input(sources, mask.waits_for_a_pause().then_some(PAUSE))?;
            if has_rung {
                bell = open_bell();
            }
            let read = output.as_mut().and_then(|output| output.read(&mut buffer).ok());
            let (count, is_closed) = (read.unwrap_or(0), read == Some(0));
            mask.learn(has_rung);
            let stream = if has_output || has_rung { Stream::Flowing } else { Stream::Paused };
            log.store(mask.pass(&buffer[..count], if has_ended || is_closed { Stream::Ended } else { stream }));
            if is_closed {
                output = None;
            }
            if has_ended {
                let status = child.wait()?;
                code = status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0)) as u8;
                let mut note_end = |name: &str| log.store(format!("[{name} exited with code {code}]\n").as_bytes());
                match task {
                    Task::Start => note_end("start"),
                    Task::Service(name) => note_end(name),
                    Task::Setup | Task::Job(_) => {}
                }
                // Without its code it counts as lost, and its daemons go on.
                if !was_told_to_end.load(Ordering::Relaxed) {
                    let _ = note_exit(task, code);
                    // What a service leaves behind ends with its unit.
                    output = output.filter(|_| !matches!(task, Task::Service(_)));
                }
                running = None;
                report(&code);
            } else if (1..4096).contains(&count) {
                // Lets small writes gather.
                await_input([process], Some(Duration::from_millis(10)))?;
            }
        }
        Ok(code)
    }
}

fn note_exit(task: &Task, code: u8) -> io::Result<()> {
    std::fs::File::options().write(true).open(file(task, "exit"))?.write_all(format!("{code}\n").as_bytes())
}

/// Each delivery of secrets opens and closes it, which wakes every supervisor: a secret may be gone again before the
/// task prints it.
fn open_bell() -> Option<OwnedFd> {
    let path = system_path("/run/bothy/user/secrets.bell");
    let _ = rustix::fs::mkfifoat(CWD, &path, Mode::RUSR | Mode::WUSR);
    let bell = rustix::fs::open(&path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty()).ok()?;
    // Anything else would ring for ever.
    rustix::fs::FileType::from_raw_mode(rustix::fs::fstat(&bell).ok()?.st_mode).is_fifo().then_some(bell)
}
