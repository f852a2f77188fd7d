//! What a client and a named host's engine say on a stream of the tether: a first message, then lines of JSON.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::engine::{Notices, Token};
use crate::error::{Error, Kind, Result};
use crate::host::{cancel, locked};
use crate::progress::Progress;
use crate::settings::BackendKind;
use crate::store::Store;

/// Raised with any change of [`Door`], or of an argument or answer of the engine.
const WIRE_VERSION: u32 = 3;
pub const GREETING: &str = "bothy engine";
/// Room for what `sync` remembers of a large checkout.
const MAX_LINE_BYTES: u64 = 256 << 20;
const LOOK_UP: Duration = Duration::from_millis(100);
/// For a call that was cancelled to clean up.
pub const CLEAN_UP_LIMIT: Duration = Duration::from_secs(300);

/// Both sides must have the same.
pub fn version() -> String {
    format!("{}+{WIRE_VERSION}.{}", env!("CARGO_PKG_VERSION"), crate::protocol::VERSION)
}

/// The first message of a stream.
#[derive(Deserialize, Serialize)]
pub enum Door {
    /// Its locks are held until this stream ends.
    Session {
        id: String,
        backend: Option<BackendKind>,
    },
    /// It is cancelled once the client has ended its side.
    Call {
        session: String,
        method: String,
        arguments: Value,
    },
    /// A quick call that has no answer. It is done before any later stream is served.
    Post {
        session: String,
        method: String,
        arguments: Value,
    },
    /// Deletes what is overdue. It has no answer.
    Tidy,
    /// Answered with these pieces of the VM, as a tree.
    Send {
        session: String,
        token: Token,
        pieces: BTreeSet<String>,
    },
    /// A tree follows.
    Receive {
        session: String,
        token: Token,
    },
    /// The archive for the `from` with this digest follows.
    Bundle(String),
    /// Answered with the run's mark. The stream is then a link to the VM's guest.
    Attach(String),
    /// The stream is one to the VM's helper.
    Helper(String),
    /// The user's own packs, presets and bases, by path, in hex.
    Furnish(BTreeMap<String, String>),
    Examine,
}

#[derive(Deserialize, Serialize)]
enum Said {
    Step(String),
    Linger(String),
    Finish,
    Bytes(u64, Option<u64>),
    Activity(String),
    Output(String),
    Note(String),
    Warning(String),
    /// From a process in the background, for a command that shows such.
    Notice(String),
    Answer(Result<Value>),
}

fn send(mut stream: &UnixStream, message: &impl Serialize) -> Result<()> {
    Ok(stream.write_all((serde_json::to_string(message)? + "\n").as_bytes())?)
}

/// Reads no byte past it, so that other data may follow.
pub fn receive_first<T: DeserializeOwned>(mut stream: &UnixStream) -> Result<T> {
    let mut length = [0; 4];
    stream.read_exact(&mut length)?;
    let mut text = Vec::new();
    stream.take(MAX_LINE_BYTES.min(u32::from_le_bytes(length).into())).read_to_end(&mut text)?;
    Ok(serde_json::from_slice(&text)?)
}

pub fn send_first(mut stream: &UnixStream, message: &impl Serialize) -> Result<()> {
    let text = serde_json::to_vec(message)?;
    Ok(stream.write_all(&[&(text.len() as u32).to_le_bytes()[..], &text].concat())?)
}

/// The host's side of a call.
pub struct Reporter<'a>(pub Mutex<&'a UnixStream>);

impl Reporter<'_> {
    pub fn answer(&self, answer: Result<impl Serialize>) {
        self.say(&Said::Answer(answer.and_then(|answer| Ok(serde_json::to_value(answer)?))));
    }

    pub fn pass_on(&self, notices: &Notices) {
        notices.take().into_iter().for_each(|notice| self.say(&Said::Notice(notice)));
    }

    fn say(&self, said: &Said) {
        // A client that is gone has cancelled the call.
        let _ = send(*locked(&self.0), said);
    }
}

impl Progress for Reporter<'_> {
    fn step(&self, title: &str) {
        self.say(&Said::Step(title.into()));
    }

    fn linger(&self, title: &str) {
        self.say(&Said::Linger(title.into()));
    }

    fn finish(&self) {
        self.say(&Said::Finish);
    }

    fn bytes(&self, done: u64, total: Option<u64>) {
        self.say(&Said::Bytes(done, total));
    }

    fn activity(&self, line: &str) {
        self.say(&Said::Activity(line.into()));
    }

    fn output(&self, line: &str) {
        self.say(&Said::Output(line.into()));
    }

    fn note(&self, message: &str) {
        self.say(&Said::Note(message.into()));
    }

    fn warn(&self, message: &str) {
        self.say(&Said::Warning(message.into()));
    }
}

pub fn lost(store: &Store) -> Error {
    let host = store.host.as_deref().unwrap_or_default();
    Error::failed(format!("the connection to {host} was lost")).hint("run the command again")
}

/// A host that falls silent is noticed by ssh or kubectl, which then ends the stream.
pub fn await_answer<T: DeserializeOwned>(store: &Store, stream: &UnixStream, progress: &dyn Progress) -> Result<T> {
    stream.set_read_timeout(Some(LOOK_UP))?;
    let (mut source, mut line, mut cancelled) = (BufReader::new(stream), Vec::new(), None::<Instant>);
    loop {
        if cancelled.is_none() && cancel::requested() {
            cancelled = Some(Instant::now());
            stream.shutdown(std::net::Shutdown::Write)?;
        }
        if cancelled.is_some_and(|since| since.elapsed() > CLEAN_UP_LIMIT) {
            return Err(Error::cancelled());
        }
        match source.by_ref().take(MAX_LINE_BYTES - line.len() as u64).read_until(b'\n', &mut line) {
            Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => continue,
            Ok(_) if line.ends_with(b"\n") => {}
            _ => return cancel::check().and(Err(lost(store))),
        }
        match serde_json::from_slice(&std::mem::take(&mut line))? {
            Said::Step(title) => progress.step(&title),
            Said::Linger(title) => progress.linger(&title),
            Said::Finish => progress.finish(),
            Said::Bytes(done, total) => progress.bytes(done, total),
            Said::Activity(line) => progress.activity(&line),
            Said::Output(line) => progress.output(&line),
            Said::Note(message) => progress.note(&message),
            Said::Warning(message) => progress.warn(&message),
            Said::Notice(message) => Notices::of(store).note(&message),
            Said::Answer(Err(error @ Error { kind: Kind::Status(_), .. })) => return Err(Error::failed(error.message)),
            Said::Answer(answer) => return Ok(serde_json::from_value(answer?)?),
        }
    }
}
