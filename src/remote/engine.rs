//! A named host's engine, as its client calls it.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::Mutex;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::tether::{self, Line};
use super::vetting::Vetted;
use super::wire::{self, Door};
use crate::client::Finding;
use crate::engine::calls::engine_calls;
use crate::engine::calls::types::*;
use crate::engine::{Dock, Engine};
use crate::error::{Error, Result};
use crate::host::locked;
use crate::progress::{Progress, Silent};
use crate::store::{self, Store};

/// The folders of the user's settings from which images are made.
pub const FURNISHED: [&str; 3] = ["packs", "presets", "templates"];
const MAX_FURNITURE_BYTES: usize = 32 << 20;

/// A named host, whose answers are vetted.
pub struct Remote {
    pub(super) store: Store,
    pub(super) far: Box<dyn Far>,
}

/// Its answers are the host's own word.
pub trait Far: Dock {
    /// Nothing waits for the host to have heard these three.
    fn release(&self, token: &Token) -> Result<()>;
    fn note_use(&self, vm: &str) -> Result<()>;
    fn tidy(&self, progress: &dyn Progress) -> Result<()>;
    /// Gives the host the user's own packs, presets and bases, unless it has them.
    fn furnish(&self) -> Result<()>;
    fn examine(&self, progress: &dyn Progress) -> Result<Vec<Finding>>;
}

/// Calls one engine.
pub struct Caller {
    line: Line,
    backend: Option<BackendKind>,
    /// The id of the session, with the stream that keeps it.
    session: Mutex<Option<(String, UnixStream)>>,
}

impl Caller {
    pub fn new(line: Line, backend: Option<BackendKind>) -> Self {
        Self { line, backend, session: Mutex::default() }
    }

    pub fn is_in_session(&self) -> bool {
        locked(&self.session).as_ref().is_some_and(|(_, stream)| lasts(stream))
    }

    /// Fails unless it answers.
    pub fn greet(&self) -> Result<()> {
        self.leases().map(drop)
    }

    fn session(&self) -> Result<String> {
        let mut session = locked(&self.session);
        if let Some((id, _)) = session.as_ref().filter(|(_, stream)| lasts(stream)) {
            return Ok(id.clone());
        }
        let id = store::new_id();
        let stream = tether::open(&self.line, &Door::Session { id: id.clone(), backend: self.backend })?;
        stream.set_nonblocking(true)?;
        *session = Some((id.clone(), stream));
        Ok(id)
    }

    fn ask<T: DeserializeOwned>(&self, door: &Door, progress: &dyn Progress) -> Result<T> {
        wire::await_answer(&self.line.store, &tether::open(&self.line, door)?, progress)
    }

    fn call<T: DeserializeOwned>(&self, method: &str, arguments: Value, progress: &dyn Progress) -> Result<T> {
        self.ask(&Door::Call { session: self.session()?, method: method.to_owned(), arguments }, progress)
    }

    fn upload(&self, door: &Door, source: &mut dyn Read) -> Result<()> {
        let mut stream = tether::open(&self.line, door)?;
        // The host has the reason if it has stopped reading.
        let _ = std::io::copy(source, &mut stream);
        let _ = stream.shutdown(std::net::Shutdown::Write);
        wire::await_answer(&self.line.store, &stream, &Silent)
    }

    fn post(&self, method: &str, arguments: Value) -> Result<()> {
        tether::open(&self.line, &Door::Post { session: self.session()?, method: method.to_owned(), arguments })
            .map(drop)
    }
}

/// Nothing is ever said on a session's stream.
fn lasts(mut stream: &UnixStream) -> bool {
    stream.read(&mut [0]).is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock)
}

impl Far for Caller {
    fn release(&self, token: &Token) -> Result<()> {
        self.post("unlock", json!([token]))
    }

    fn note_use(&self, vm: &str) -> Result<()> {
        self.post("pulse", json!([vm, true]))
    }

    fn tidy(&self, _: &dyn Progress) -> Result<()> {
        tether::open(&self.line, &Door::Tidy).map(drop)
    }

    fn furnish(&self) -> Result<()> {
        let (config, mut files, mut room) = (&self.line.store.config_dir, BTreeMap::new(), MAX_FURNITURE_BYTES);
        let found = FURNISHED.iter().flat_map(|folder| walkdir::WalkDir::new(config.join(folder)).follow_links(true));
        for file in found.flatten().filter(|entry| entry.file_type().is_file()) {
            let too_much = || Error::usage(format!("the packs in {} are too large to send", config.display()));
            room = room.checked_sub(file.metadata().map_or(0, |it| it.len() as usize)).ok_or_else(too_much)?;
            let path = file.path().strip_prefix(config).unwrap_or(file.path()).display().to_string();
            files.insert(path, hex::encode(fs_err::read(file.path())?));
        }
        let (note, digest) = (self.line.furniture_note(), store::digest(&[&serde_json::to_vec(&files)?]));
        if std::fs::read_to_string(&note).ok().as_ref() != Some(&digest) {
            self.ask::<()>(&Door::Furnish(files), &Silent)?;
            store::record::replace(&note, digest.as_bytes())?;
        }
        Ok(())
    }

    fn examine(&self, progress: &dyn Progress) -> Result<Vec<Finding>> {
        self.ask(&Door::Examine, progress)
    }
}

macro_rules! over_the_tether {
    ($($name:ident($($argument:ident: $type:ty as $owned:ty),* $(; $progress:ident)?) -> $answer:ty;)*) => {$(
        fn $name(&self, $($argument: &$type,)* $($progress: &dyn Progress)?) -> Result<$answer> {
            let listeners: &[&dyn Progress] = &[$($progress,)? &Silent];
            self.call(stringify!($name), json!([$($argument),*]), listeners[0])
        }
    )*};
}

impl Engine for Caller {
    engine_calls!(over_the_tether);
}

/// Each call is [`Vetted`]'s if that has one of its name, since an inherent method comes before a trait's.
macro_rules! vetted {
    ($($name:ident($($argument:ident: $type:ty as $owned:ty),* $(; $progress:ident)?) -> $answer:ty;)*) => {$(
        fn $name(&self, $($argument: &$type,)* $($progress: &dyn Progress)?) -> Result<$answer> {
            Vetted(self).$name($($argument,)* $($progress)?)
        }
    )*};
}

impl Engine for Remote {
    engine_calls!(vetted);
}

impl Dock for Remote {
    fn send(&self, token: &Token, pieces: &BTreeSet<String>, sink: &mut dyn Write) -> Result<()> {
        self.far.send(token, pieces, sink)
    }

    fn receive(&self, token: &Token, source: &mut dyn Read) -> Result<()> {
        self.far.receive(token, source)
    }

    fn receive_bundle(&self, digest: &str, source: &mut dyn Read) -> Result<()> {
        self.far.receive_bundle(digest, source)
    }
}

impl Dock for Caller {
    fn send(&self, token: &Token, pieces: &BTreeSet<String>, sink: &mut dyn Write) -> Result<()> {
        let door = Door::Send { session: self.session()?, token: token.clone(), pieces: pieces.clone() };
        Ok(std::io::copy(&mut tether::open(&self.line, &door)?, sink).map(drop)?)
    }

    fn receive(&self, token: &Token, source: &mut dyn Read) -> Result<()> {
        self.upload(&Door::Receive { session: self.session()?, token: token.clone() }, source)
    }

    fn receive_bundle(&self, digest: &str, source: &mut dyn Read) -> Result<()> {
        self.upload(&Door::Bundle(digest.to_owned()), source)
    }
}
