//! Running other programs: with a deadline, cancellable, and with their own words in the error.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use super::{cancel, joined, wait};
use crate::error::{Error, Result};

/// Enough for anything that does not move bulk data, even in an emulated guest on a busy host.
const DEFAULT_LIMIT: Duration = Duration::from_secs(300);
/// A guest must not be able to fill the host's memory.
const MAX_CAPTURE_BYTES: u64 = 64 << 20;
const MAX_LINE_BYTES: u64 = 8 << 10;
const TAIL_LINES: usize = 20;

type Feed<'a> = Box<dyn FnOnce(&mut dyn Write) -> Result<()> + Send + 'a>;

/// One run of a program. Its stdin is empty unless given.
#[must_use]
pub struct Run<'a> {
    command: &'a mut Command,
    limit: Duration,
    feed: Option<Feed<'a>>,
    stdin_file: Option<std::fs::File>,
}

pub fn run(command: &mut Command) -> Run<'_> {
    Run { command, limit: DEFAULT_LIMIT, feed: None, stdin_file: None }
}

/// How a program ended.
pub struct Finished<T> {
    pub status: ExitStatus,
    pub stdout: T,
    /// The last lines of stderr.
    pub complaint: String,
    program: String,
}

impl<T> Finished<T> {
    /// Its stdout, or an error that quotes its stderr.
    pub fn success(self) -> Result<T> {
        if self.status.success() {
            return Ok(self.stdout);
        }
        let how = self.status.code().map_or("was killed".to_owned(), |code| format!("exited with code {code}"));
        Err(Error::failed(format!("{} {how}", self.program)).detail(self.complaint))
    }
}

impl<'a> Run<'a> {
    pub fn limit(mut self, limit: Duration) -> Self {
        self.limit = limit;
        self
    }

    pub fn input(self, bytes: impl AsRef<[u8]> + Send + 'a) -> Self {
        self.feed(move |stdin| Ok(stdin.write_all(bytes.as_ref())?))
    }

    pub fn stdin(mut self, file: std::fs::File) -> Self {
        self.stdin_file = Some(file);
        self
    }

    /// Streams stdin from `feed`, on a thread of its own.
    pub fn feed(mut self, feed: impl FnOnce(&mut dyn Write) -> Result<()> + Send + 'a) -> Self {
        self.feed = Some(Box::new(feed));
        self
    }

    /// Its stdout as text; any exit code but 0 is an error.
    pub fn text(self) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.capture()?.success()?).into_owned())
    }

    /// Its stdout, whatever the exit code.
    pub fn capture(self) -> Result<Finished<Vec<u8>>> {
        self.drain(|stdout| {
            let mut bytes = Vec::new();
            stdout.take(MAX_CAPTURE_BYTES + 1).read_to_end(&mut bytes)?;
            if bytes.len() as u64 > MAX_CAPTURE_BYTES {
                return Err(Error::failed(format!("more than {} MiB of output", MAX_CAPTURE_BYTES >> 20)));
            }
            Ok(bytes)
        })
    }

    /// Hands each line of stdout and stderr to `on_line` as it comes.
    pub fn lines(self, on_line: &(dyn Fn(&str) + Sync)) -> Result<Finished<()>> {
        self.supervise(|stdout| Ok(each_line(stdout, on_line)?), on_line)
    }

    /// Streams stdout into `drain`, on a thread of its own.
    pub fn drain<T: Send>(self, drain: impl FnOnce(&mut dyn Read) -> Result<T> + Send) -> Result<Finished<T>> {
        self.supervise(drain, &|_| {})
    }

    fn supervise<T: Send>(
        self,
        drain: impl FnOnce(&mut dyn Read) -> Result<T> + Send,
        on_stderr_line: &(dyn Fn(&str) + Sync),
    ) -> Result<Finished<T>> {
        let Self { command, limit, feed, stdin_file } = self;
        let program = program_name(command);
        command.stdin(stdin_file.map_or_else(Stdio::null, Stdio::from));
        // Sockets, since unlike pipes they can be shut from this side. A grandchild, or the master of a shared ssh
        // connection, may hold the other end long after the child was killed.
        let (mut stdout, child_stdout) = Channel::open()?;
        let (mut stderr, child_stderr) = Channel::open()?;
        let mut channels = vec![stdout.closer()?, stderr.closer()?];
        let mut stdin = None;
        if feed.is_some() {
            let (ours, theirs) = Channel::open()?;
            channels.push(ours.closer()?);
            command.stdin(theirs);
            stdin = Some(ours);
        }
        let spawned = spawn(command.stdout(child_stdout).stderr(child_stderr));
        // The command keeps its copies of the child's ends, which would hold off end-of-file.
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        let mut child = spawned?;

        thread::scope(|scope| {
            let (open_streams, all_closed) = mpsc::channel::<()>();
            let also_open = open_streams.clone();
            let feeding = feed.zip(stdin).map(|(feed, mut stdin)| {
                scope.spawn(cancel::inherited(move || {
                    let fed = feed(&mut stdin);
                    (fed, stdin.peer_gone)
                }))
            });
            let draining = scope.spawn(move || {
                let _open = open_streams;
                drain(&mut stdout)
            });
            let complaining = scope.spawn(move || {
                let _open = also_open;
                last_lines(&mut stderr, on_stderr_line)
            });

            let status = await_exit(&mut child, &all_closed, &program, limit);
            if status.is_err() {
                let _ = child.kill();
                let _ = child.wait();
            }
            for channel in &channels {
                let _ = channel.shutdown(std::net::Shutdown::Both);
            }
            let (fed, drained, complaint) = (feeding.map(joined), joined(draining), joined(complaining));
            let status = status?;
            // Ctrl-C reaches the child too, and may end it first.
            cancel::check()?;
            // When the child stopped reading, its exit code tells more than the broken pipe.
            if let Some((Err(error), false)) = fed {
                return Err(error);
            }
            let stdout = drained.map_err(|error| error.detail(&complaint))?;
            Ok(Finished { status, stdout, complaint, program })
        })
    }
}

/// Starts a program, naming it if it cannot be started.
pub fn spawn(command: &mut Command) -> Result<Child> {
    command.spawn().map_err(|error| Error::failed(format!("cannot run {}: {error}", program_name(command))))
}

/// `wrapper`, to run this command with its variables and in its folder.
pub fn around(mut wrapper: Command, command: &Command) -> Command {
    wrapper.arg(command.get_program()).args(command.get_args());
    wrapper.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    command.get_current_dir().map(|folder| wrapper.current_dir(folder));
    wrapper
}

/// Where bothy is installed. Linux adds a remark to that path once an upgrade has replaced the file.
pub fn own_program() -> Result<PathBuf> {
    let path = std::env::current_exe()?;
    Ok(path.to_string_lossy().strip_suffix(" (deleted)").map_or_else(|| path.clone(), PathBuf::from))
}

/// The last lines of a log file, or nothing if it cannot be read.
pub fn log_tail(path: &Path) -> String {
    let tail = |mut file: std::fs::File| {
        // A capped log may begin with a hole of any length.
        file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(TAIL_LINES as u64 * MAX_LINE_BYTES)))?;
        Ok(last_lines(&mut file, &|_| {}))
    };
    std::fs::File::open(path).and_then(tail).unwrap_or_default()
}

fn program_name(command: &Command) -> String {
    let program = Path::new(command.get_program());
    program.file_name().unwrap_or(program.as_os_str()).to_string_lossy().into_owned()
}

fn await_exit(
    child: &mut Child,
    all_closed: &mpsc::Receiver<()>,
    program: &str,
    limit: Duration,
) -> Result<ExitStatus> {
    let began = Instant::now();
    while all_closed.recv_timeout(Duration::from_millis(50)) == Err(mpsc::RecvTimeoutError::Timeout) {
        cancel::check()?;
        if began.elapsed() > limit {
            return Err(wait::timed_out(program, limit));
        }
    }
    wait::until(program, limit.saturating_sub(began.elapsed()), || Ok(child.try_wait()?))
}

fn each_line(source: &mut dyn Read, mut on_line: impl FnMut(&str)) -> io::Result<()> {
    let mut source = BufReader::new(source);
    let mut line = Vec::new();
    while source.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line)? > 0 {
        on_line(String::from_utf8_lossy(&line).trim_end_matches(['\n', '\r']));
        line.clear();
    }
    Ok(())
}

fn last_lines(source: &mut dyn Read, on_line: &dyn Fn(&str)) -> String {
    let mut tail = VecDeque::new();
    // What was read before an error is still worth showing.
    let _ = each_line(source, |line| {
        on_line(line);
        if tail.len() == TAIL_LINES {
            tail.pop_front();
        }
        tail.push_back(line.to_owned());
    });
    Vec::from(tail).join("\n")
}

/// Our end of a child's stream. Dropping it ends the stream.
struct Channel {
    socket: std::os::unix::net::UnixStream,
    peer_gone: bool,
}

impl Channel {
    fn open() -> io::Result<(Self, Stdio)> {
        let (socket, theirs) = std::os::unix::net::UnixStream::pair()?;
        Ok((Self { socket, peer_gone: false }, std::os::fd::OwnedFd::from(theirs).into()))
    }

    fn closer(&self) -> io::Result<std::os::unix::net::UnixStream> {
        self.socket.try_clone()
    }
}

impl Read for Channel {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.socket.read(buffer)
    }
}

impl Write for Channel {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.socket.write(bytes).inspect_err(|error| self.peer_gone |= error.kind() != io::ErrorKind::Interrupted)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        let _ = self.socket.shutdown(std::net::Shutdown::Both);
    }
}

/// Each connection takes a descriptor, and one to the proxy three. macOS starts a process with 256.
pub fn allow_open_files() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

    let limit = getrlimit(Resource::Nofile);
    // macOS refuses more than the second, whatever its maximum says.
    let wanted = [1 << 16, 10_240].into_iter().map(|count| limit.maximum.unwrap_or(count).min(count));
    let mut higher = wanted.filter(|count| limit.current.is_some_and(|current| current < *count));
    higher.any(|count| setrlimit(Resource::Nofile, Rlimit { current: Some(count), ..limit }).is_ok());
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sh(script: &str) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", script]);
        command
    }

    #[test]
    fn input_larger_than_any_buffer_comes_back() {
        let text = "0123456789".repeat(500_000);
        assert_eq!(run(&mut sh("cat")).input(&text).text().unwrap(), text);
    }

    #[test]
    fn a_failure_quotes_stderr_rather_than_the_broken_pipe() {
        let error = run(&mut sh("echo no room >&2; exit 7")).input(vec![0; 5 << 20]).text().unwrap_err();
        assert_eq!(error.message, "sh exited with code 7");
        assert_eq!(error.detail.as_deref(), Some("no room"));
    }

    #[test]
    fn a_failed_feed_is_an_error_although_the_child_succeeds() {
        let error = run(&mut sh("cat")).feed(|_| Err(Error::failed("unreadable"))).text().unwrap_err();
        assert_eq!(error.message, "unreadable");
    }

    #[test]
    fn the_deadline_holds_while_a_grandchild_keeps_the_output_open() {
        let script = "while echo . 2>/dev/null; do sleep 0.05; done & wait";
        let error = run(&mut sh(script)).limit(Duration::from_millis(100)).text().unwrap_err();
        assert!(error.message.starts_with("timed out"), "{error}");
    }

    #[test]
    fn endless_output_is_refused() {
        let error = run(&mut sh("cat /dev/zero")).text().unwrap_err();
        assert_eq!(error.message, "more than 64 MiB of output");
    }
}
