//! Asking things of a guest, through the socket of whoever holds its link.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;

use super::Shell;
use super::tool::{Conversation, OverLink};
use crate::error::{Context, Error, Result};
use crate::host::{cancel, process, wait};
use crate::protocol::request::{Freeze, Reply, Request};
use crate::protocol::run::Program;
use crate::protocol::{Entry, Tool, message};

const ANSWER_LIMIT: Duration = Duration::from_secs(600);

#[derive(Clone, Debug)]
pub struct Connection {
    bothy: PathBuf,
    pub(super) socket: PathBuf,
}

impl Connection {
    pub fn new(socket: PathBuf) -> Result<Self> {
        Ok(Self { bothy: process::own_program()?, socket })
    }

    pub fn is_open(&self) -> bool {
        UnixStream::connect(&self.socket).is_ok()
    }

    /// After a command has failed: the socket may outlast its streams by a moment.
    pub fn has_closed(&self) -> bool {
        wait::until_true("the link to end", Duration::from_secs(2), || Ok(!self.is_open())).is_ok()
    }

    pub fn ask(&self, request: &Request) -> Result<()> {
        self.send(request)?.await_reply()
    }

    /// For a request that is answered with more than a yes.
    pub fn query<T: DeserializeOwned>(&self, request: &Request) -> Result<T> {
        self.send(request)?.await_reply()
    }

    /// A stream to a port on the guest's loopback.
    pub fn to_port(&self, port: u16) -> Result<UnixStream> {
        let mut stream = self.send(&Request::Connect(port))?;
        stream.await_reply::<()>()?;
        stream.socket.set_read_timeout(None).and(stream.socket.set_write_timeout(None))?;
        Ok(stream.socket)
    }

    /// It is readable only once the link has ended.
    pub fn hold(&self) -> Result<UnixStream> {
        UnixStream::connect(&self.socket).context("cannot reach the guest")
    }

    /// For an answer that may take any time. The socket is readable once that has come, or the link has ended.
    pub fn post(&self, request: &Request) -> Result<UnixStream> {
        Ok(self.send(request)?.socket)
    }

    /// Runs `work` while both file systems are whole on their disks and take no writes. Says whether they stayed so: the
    /// guest thaws by itself after a time.
    pub fn while_frozen(&self, freeze: Freeze, work: impl FnOnce() -> Result<()>) -> Result<bool> {
        let mut stream = self.send(&Request::Freeze(freeze))?;
        stream.await_reply::<()>().context("cannot freeze the guest's file systems")?;
        work()?;
        stream.allow(ANSWER_LIMIT);
        Ok(stream.socket.shutdown(std::net::Shutdown::Write).is_ok() && stream.await_reply::<()>().is_ok())
    }

    pub fn entry(&self, entry: Entry) -> Command {
        self.stand_in(&Program::Entry(entry))
    }

    pub fn as_root(&self, script: &str) -> Command {
        self.stand_in(&Program::RootScript(script.into()))
    }

    /// A process that has the streams and the exit code of this program in the guest.
    fn stand_in(&self, program: &Program) -> Command {
        let mut command = Command::new(&self.bothy);
        command.arg(super::run::COMMAND).arg(&self.socket).arg(serde_json::json!(program).to_string());
        command
    }

    pub(super) fn send(&self, request: &Request) -> Result<Patient> {
        let socket = UnixStream::connect(&self.socket).context("cannot reach the guest")?;
        let mut stream = Patient::new(socket, ANSWER_LIMIT)?;
        message::write(&mut stream, request).map_err(lost).map(|()| stream)
    }
}

impl Shell for Connection {
    fn command(&self, script: &str) -> Command {
        self.stand_in(&Program::Script(format!(". /etc/bothy/network.sh\n{script}")))
    }

    fn tool(&self, tool: &Tool) -> Command {
        self.stand_in(&Program::Tool(tool.clone()))
    }

    fn converse(&self, tool: &Tool) -> Result<Box<dyn Conversation>> {
        Ok(Box::new(OverLink::begin(self, tool)?))
    }
}

/// A socket to a guest, whose waits have a deadline and can be cancelled.
pub struct Patient {
    pub socket: UnixStream,
    deadline: Instant,
}

impl Patient {
    pub fn new(socket: UnixStream, limit: Duration) -> io::Result<Self> {
        const LOOK_UP: Option<Duration> = Some(Duration::from_millis(100));

        socket.set_read_timeout(LOOK_UP)?;
        socket.set_write_timeout(LOOK_UP)?;
        Ok(Self { socket, deadline: Instant::now() + limit })
    }

    /// From now.
    pub fn allow(&mut self, limit: Duration) {
        self.deadline = Instant::now() + limit;
    }

    fn await_reply<T: DeserializeOwned>(&mut self) -> Result<T> {
        message::read::<Reply<T>>(self).map_err(lost)?.map_err(|failure| {
            let (message, detail) = failure.message.split_once('\n').unwrap_or((&failure.message, ""));
            Error::failed(message).detail(detail)
        })
    }

    fn insist(&mut self, mut attempt: impl FnMut(&mut UnixStream) -> io::Result<usize>) -> io::Result<usize> {
        loop {
            if cancel::requested() || Instant::now() > self.deadline {
                return Err(io::ErrorKind::TimedOut.into());
            }
            match attempt(&mut self.socket) {
                Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {}
                outcome => return outcome,
            }
        }
    }
}

impl Read for Patient {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.insist(|socket| socket.read(buffer))
    }
}

impl Write for Patient {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.insist(|socket| socket.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(super) fn lost(error: io::Error) -> Error {
    match error.kind() {
        _ if cancel::requested() => Error::cancelled(),
        io::ErrorKind::TimedOut => Error::failed("timed out waiting for the guest to answer"),
        io::ErrorKind::InvalidData => Error::from(error).context("the guest's answer is garbled"),
        _ => Error::failed("the connection to the guest was lost"),
    }
}
