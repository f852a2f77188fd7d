//! A named host's engine, as its client calls it.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::Mutex;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::tether;
use super::vetting::Vetted;
use super::wire::{self, Door};
use crate::engine::calls::engine_calls;
use crate::engine::calls::types::*;
use crate::engine::{Dock, Engine};
use crate::error::{Error, Result};
use crate::host::locked;
use crate::progress::{Progress, Silent};
use crate::settings::Settings;
use crate::store::{self, Store};

/// The folders of the user's settings from which images are made.
pub const FURNISHED: [&str; 3] = ["packs", "presets", "templates"];
const MAX_FURNITURE_BYTES: usize = 32 << 20;

pub struct Remote(pub(super) Caller);

/// Its answers are the host's own word.
pub struct Caller {
    pub store: Store,
    backend: Option<BackendKind>,
    /// The id of the session, with the stream that keeps it.
    session: Mutex<Option<(String, UnixStream)>>,
}

impl Remote {
    pub fn new(store: Store, settings: &Settings) -> Self {
        Self(Caller { store, backend: settings.backend_from_flag(), session: Mutex::default() })
    }
}

impl Caller {
    fn session(&self) -> Result<String> {
        let mut session = locked(&self.session);
        // Nothing is ever said on it.
        let lasts = |mut stream: &UnixStream| {
            stream.read(&mut [0]).is_err_and(|it| it.kind() == std::io::ErrorKind::WouldBlock)
        };
        if let Some((id, _)) = session.as_ref().filter(|(_, stream)| lasts(stream)) {
            return Ok(id.clone());
        }
        let id = store::new_id();
        let stream = tether::open(&self.store, &Door::Session { id: id.clone(), backend: self.backend })?;
        stream.set_nonblocking(true)?;
        *session = Some((id.clone(), stream));
        Ok(id)
    }

    fn call<T: DeserializeOwned>(&self, method: &str, arguments: Value, progress: &dyn Progress) -> Result<T> {
        let door = Door::Call { session: self.session()?, method: method.to_owned(), arguments };
        wire::await_answer(&self.store, &tether::open(&self.store, &door)?, progress)
    }

    /// Nothing waits for the host to have heard it.
    pub fn post(&self, method: &str, arguments: Value) -> Result<()> {
        tether::open(&self.store, &Door::Post { session: self.session()?, method: method.to_owned(), arguments })
            .map(drop)
    }

    /// Gives the host the user's own packs, presets and bases, unless it has them.
    pub fn furnish(&self) -> Result<()> {
        let (config, mut files, mut room) = (&self.store.config_dir, BTreeMap::new(), MAX_FURNITURE_BYTES);
        let found = FURNISHED.iter().flat_map(|folder| walkdir::WalkDir::new(config.join(folder)).follow_links(true));
        for file in found.flatten().filter(|entry| entry.file_type().is_file()) {
            let too_much = || Error::usage(format!("the packs in {} are too large to send", config.display()));
            room = room.checked_sub(file.metadata().map_or(0, |it| it.len() as usize)).ok_or_else(too_much)?;
            let path = file.path().strip_prefix(config).unwrap_or(file.path()).display().to_string();
            files.insert(path, hex::encode(fs_err::read(file.path())?));
        }
        let (note, digest) = (self.store.host_dir().join("furnished"), store::digest(&[&serde_json::to_vec(&files)?]));
        if std::fs::read_to_string(&note).ok().as_ref() != Some(&digest) {
            wire::await_answer::<()>(&self.store, &tether::open(&self.store, &Door::Furnish(files))?, &Silent)?;
            store::record::replace(&note, digest.as_bytes())?;
        }
        Ok(())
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
            Vetted(&self.0).$name($($argument,)* $($progress)?)
        }
    )*};
}

impl Engine for Remote {
    engine_calls!(vetted);
}

impl Dock for Remote {
    fn send(&self, token: &Token, pieces: &BTreeSet<String>, sink: &mut dyn Write) -> Result<()> {
        let door = Door::Send { session: self.0.session()?, token: token.clone(), pieces: pieces.clone() };
        Ok(std::io::copy(&mut tether::open(&self.0.store, &door)?, sink).map(drop)?)
    }

    fn receive(&self, token: &Token, source: &mut dyn Read) -> Result<()> {
        let door = Door::Receive { session: self.0.session()?, token: token.clone() };
        let mut stream = tether::open(&self.0.store, &door)?;
        // The host has the reason if it has stopped reading.
        let _ = std::io::copy(source, &mut stream);
        let _ = stream.shutdown(std::net::Shutdown::Write);
        wire::await_answer(&self.0.store, &stream, &Silent)
    }
}
