//! Running a program on the host, with a deadline.

use std::ffi::OsStr;
use std::io::{Read, Write};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use serde_json::Value;

use super::terminal::Terminal;
use super::{DEADLINE, Signal, eventually_within, report, send};

#[must_use]
pub struct Cmd {
    command: Command,
    input: Vec<u8>,
    limit: Duration,
}

impl Cmd {
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        Self { command: Command::new(program), input: Vec::new(), limit: DEADLINE }
    }

    pub fn arg(mut self, argument: impl AsRef<OsStr>) -> Self {
        self.command.arg(argument);
        self
    }

    /// Adds arguments, split as a shell would split them.
    pub fn words(mut self, line: &str) -> Self {
        self.command.args(shlex::split(line).expect("the quotes are balanced"));
        self
    }

    pub fn dir(mut self, folder: impl AsRef<Path>) -> Self {
        self.command.current_dir(folder);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn without_env(mut self, name: &str) -> Self {
        self.command.env_remove(name);
        self
    }

    pub fn input(self, bytes: impl Into<Vec<u8>>) -> Self {
        Self { input: bytes.into(), ..self }
    }

    pub fn limit(self, limit: Duration) -> Self {
        Self { limit, ..self }
    }

    /// For a reader that cannot wait for a poll.
    #[allow(dead_code, reason = "only the benchmark uses it")]
    pub fn into_command(self) -> Command {
        self.command
    }

    pub fn start(mut self) -> Running {
        let line = self.line();
        let spawned = self.command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = spawned.unwrap_or_else(|error| panic!("cannot run {line}: {error}"));
        let mut stdin = child.stdin.take().unwrap();
        thread::spawn(move || stdin.write_all(&self.input));
        let (still_open, closed) = mpsc::channel();
        let stdout = collect(child.stdout.take().unwrap(), still_open.clone());
        let stderr = collect(child.stderr.take().unwrap(), still_open);
        Running { line, child, stdout, stderr, closed, limit: self.limit, reported: false }
    }

    pub fn on_terminal(self) -> Terminal {
        Terminal::start(self.line(), self.env("TERM", "xterm").command)
    }

    #[track_caller]
    pub fn run(self) -> Outcome {
        self.start().wait()
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Outcome {
        self.run().exited(code)
    }

    #[track_caller]
    pub fn fails_in_guest(self) -> Outcome {
        let outcome = self.run();
        let was_run = !outcome.stderr.lines().any(|line| line.starts_with("hint: ") && line.contains("bothy "));
        assert!(matches!(outcome.status.code(), Some(1..)) && was_run, "expected the guest's own failure");
        outcome
    }

    #[track_caller]
    pub fn ok(self) -> Outcome {
        self.exits(0)
    }

    /// Expects one of bothy's own failures: neither success nor a crash.
    #[track_caller]
    pub fn fails(self) -> Outcome {
        let outcome = self.run();
        assert!(matches!(outcome.status.code(), Some(1..=5)), "expected an error, got {}", outcome.status);
        outcome
    }

    fn line(&self) -> String {
        let program = Path::new(self.command.get_program()).file_name().unwrap_or_default();
        let words = std::iter::once(program).chain(self.command.get_args());
        words.map(OsStr::to_string_lossy).collect::<Vec<_>>().join(" ")
    }
}

type Collected = Arc<Mutex<Vec<u8>>>;

fn collect(mut stream: impl Read + Send + 'static, still_open: mpsc::Sender<()>) -> Collected {
    let collected = Collected::default();
    let sink = collected.clone();
    thread::spawn(move || {
        let _still_open = still_open;
        let mut buffer = [0; 8192];
        while let Ok(count @ 1..) = stream.read(&mut buffer) {
            sink.lock().unwrap().extend_from_slice(&buffer[..count]);
        }
    });
    collected
}

/// A program in the background. Dropping it kills it.
pub struct Running {
    line: String,
    child: Child,
    stdout: Collected,
    stderr: Collected,
    closed: mpsc::Receiver<()>,
    limit: Duration,
    reported: bool,
}

impl Running {
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&self.stdout.lock().unwrap()).into_owned()
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&self.stderr.lock().unwrap()).into_owned()
    }

    pub fn signal(&mut self, signal: Signal) {
        // Once it has been reaped, its id may be another process's.
        if !self.has_ended() {
            send(self.id(), signal);
        }
    }

    /// Waits until this many steps have begun, or until the program ends.
    #[track_caller]
    pub fn await_step(&mut self, number: usize) {
        let what = format!("step {number} of {}", self.line);
        eventually_within(self.limit, &what, || steps(&self.stderr()).len() >= number || self.has_ended());
    }

    /// Also waits for its output to end, as a shell's `$(…)` does: a daemon that kept the pipes is a failure.
    #[track_caller]
    pub fn wait(mut self) -> Outcome {
        if self.closed.recv_timeout(self.limit) == Err(mpsc::RecvTimeoutError::Timeout) {
            let ending = if self.has_ended() { "ended, but left its output open" } else { "did not end in time" };
            self.report(ending);
            panic!("{} {ending}", self.line);
        }
        // The exit follows within microseconds, and sleeping for it would blur the benchmark.
        for _ in 0..1000 {
            if !self.has_ended() {
                thread::yield_now();
            }
        }
        eventually_within(self.limit, "a program to exit", || self.has_ended());
        let status = self.child.wait().unwrap();
        self.report(&status.to_string());
        Outcome { status, stdout: self.stdout.lock().unwrap().clone(), stderr: self.stderr() }
    }

    fn report(&mut self, ending: &str) {
        if !std::mem::replace(&mut self.reported, true) {
            report::remember(&self.line, ending, &self.stdout.lock().unwrap(), &self.stderr.lock().unwrap());
        }
    }
}

impl Drop for Running {
    #[expect(clippy::print_stderr, reason = "the failure has been reported without this output")]
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if thread::panicking() && !self.reported {
            eprintln!("meanwhile, $ {}\n{}{}", self.line, self.stdout(), self.stderr());
        }
        self.report("killed");
    }
}

pub struct Outcome {
    pub status: ExitStatus,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn exited(self, code: i32) -> Self {
        assert_eq!(self.status.code(), Some(code), "unexpected exit code");
        self
    }

    /// Stdout without its final newline.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.stdout).trim_end_matches('\n').to_owned()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        let object: Value = serde_json::from_slice(&self.stdout).expect("stdout is one JSON object");
        assert_eq!(object["version"], 1);
        object
    }

    /// Fails unless stdout or stderr contains `text`, in any case.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        let all = format!("{}\n{}", self.text(), self.stderr).to_lowercase();
        assert!(all.contains(&text.to_lowercase()), "the output lacks {text:?}:\n{}", self.stderr);
        self
    }

    pub fn steps(&self) -> Vec<&str> {
        steps(&self.stderr)
    }
}

fn steps(stderr: &str) -> Vec<&str> {
    stderr.lines().filter_map(|line| line.strip_prefix("==> ")).collect()
}
