//! The one background process per running VM. It holds the link to the guest, the port forwards and the proxy, and
//! listens on private Unix sockets only. This file is how other processes talk to it.

mod agent;
mod environment;
pub mod far;
mod forwards;
pub mod near;
mod network;
mod serve;

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use self::environment::Environment;
pub use self::forwards::Forward;
pub use self::serve::serve;
use crate::error::{Context, Error, Result};
use crate::guest::connection::Connection;
use crate::guest::link::{Link, Route};
use crate::guest::ssh::BOOT_LIMIT;
use crate::host::{process, wait};
use crate::network::destination::Destination;
use crate::network::log::Log;
use crate::network::policy::Policy;
use crate::network::proxy::{Authority, Binding};
use crate::protocol::{VERSION, request};
use crate::store::daemon::Daemon;
use crate::store::{self, Store, record};

/// The hidden command that runs [`serve`].
pub const COMMAND: &str = "_helper";
const ANSWER_LIMIT: Duration = Duration::from_secs(180);
const MAX_MESSAGE_BYTES: u64 = 64 << 20;

const CONFIG_FILE: &str = "helper.json";
const ENVIRONMENT_FILE: &str = "environment.json";
const NOTE_FILE: &str = "given.json";
const SOCKET: &str = "helper.sock";
/// Each connection to it becomes a stream to the guest program.
const GUEST_SOCKET: &str = "guest.sock";
const LOG: &str = "helper.log";
const NETWORK_LOG: &str = "network.log";

#[derive(Deserialize, Serialize)]
pub struct Config {
    pub route: Route,
    pub policy: Policy,
    /// Without their values, as this is written to disk.
    pub bindings: Option<(Authority, Vec<Binding>)>,
    /// The logs beside it are capped, as are those in the run folder.
    pub console: Option<PathBuf>,
}

impl Config {
    pub fn for_build(route: Route, policy: Policy) -> Self {
        Self { route, policy, bindings: None, console: None }
    }
}

/// The content of [`CONFIG_FILE`].
#[derive(Deserialize, Serialize)]
struct Orders<C = Config> {
    #[serde(flatten)]
    config: C,
    #[serde(default)]
    upstream_is_unknown: bool,
}

/// A helper that speaks another version counts as dead, and is replaced.
#[derive(Deserialize, Serialize)]
struct Envelope {
    version: u32,
    request: Request,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
enum Request {
    IsOpen,
    Open,
    Close,
    SetForwards(Vec<Forward>, BTreeSet<u16>),
    TakeReached,
    SetPolicy(Policy),
    SetBindings(Authority, Vec<Binding>),
    HeldSecrets,
    SetAgent(Option<PathBuf>),
    /// Holds until the asker hangs up.
    Learn,
}

pub struct Helper {
    /// Short and plain, for sockets.
    pub run_dir: PathBuf,
}

impl Helper {
    pub fn of(store: &Store, instance_id: &str) -> Result<Self> {
        Ok(Self { run_dir: store.short_path(&store.runs_dir().join(instance_id))? })
    }

    pub fn connection(&self) -> Result<Connection> {
        Connection::new(self.guest_socket())
    }

    pub fn guest_socket(&self) -> PathBuf {
        self.run_dir.join(GUEST_SOCKET)
    }

    /// Over its link or, if it has none, over one that lasts for this request.
    pub fn ask_guest(&self, route: impl FnOnce() -> Result<Route>, request: &request::Request) -> Result<()> {
        match self.connection()? {
            connection if connection.is_open() => connection.ask(request),
            _ => Link::start(&route()?, &self.run_dir.join("brief.sock"))?.connection()?.ask(request),
        }
    }

    /// Whether it answers, and has been told that its guest is awake.
    pub fn is_ready(&self) -> bool {
        self.ask(Request::IsOpen).unwrap_or(false)
    }

    /// The guest must have the gateway's address by now.
    pub fn open(&self) -> Result<()> {
        self.ask(Request::Open)
    }

    /// Has the next command wake the guest again. Until then it has no network, but the user's sessions go on.
    pub fn close(&self) -> Result<()> {
        follower_in(&self.run_dir).kill()?;
        self.ask::<()>(Request::Close).and_then(|()| self.set_policy(Policy::default()))
    }

    /// Keeps this process's variables for the VM's run, unless that has had a helper. Says whether the run's are known.
    pub fn keep_environment(&self) -> Result<bool> {
        let file = self.run_dir.join(ENVIRONMENT_FILE);
        if file.exists() {
            return Ok(true);
        }
        let environment = match self.run_dir.join(CONFIG_FILE).exists() {
            false => Some(Environment::of_this_process()),
            // A run of format 1 has them only in its helper.
            true => self.process().variables().map(|listing| Environment::parse(&listing)),
        };
        store::create_private_dir(&self.run_dir)?;
        environment.iter().try_for_each(|environment| record::write(&file, environment))?;
        Ok(file.exists())
    }

    /// Where the caller can note what else must hold for this run. It goes when the run ends.
    pub fn note_file(&self) -> PathBuf {
        self.run_dir.join(NOTE_FILE)
    }

    /// Leads to the loopback of the client that this VM is run for, while that is connected.
    pub fn client_socket(&self) -> PathBuf {
        self.run_dir.join(far::LOOPBACK_SOCKET)
    }

    /// Replaces any earlier one with a helper for a VM on another host, which `command` becomes.
    pub fn start_near(&self, mut command: Command) -> Result<()> {
        self.disconnect()?;
        store::create_private_dir(&self.run_dir)?;
        self.launch(&mut command, &|| Ok(()))
    }

    /// Replaces any earlier helper, and returns once the guest answers. `alive` fails once the guest has died.
    pub fn start(&self, config: &Config, alive: &dyn Fn() -> Result<()>) -> Result<()> {
        self.process().kill()?;
        let mut command = Command::new(process::own_program()?);
        self.prepare(config)?.impose_on(&mut command);
        self.launch(command.arg(COMMAND).arg(&self.run_dir), alive)
    }

    fn launch(&self, command: &mut Command, alive: &dyn Fn() -> Result<()>) -> Result<()> {
        store::remove(&self.run_dir.join(SOCKET))?;
        let (process, log) = (self.process(), fs_err::File::create(self.run_dir.join(LOG))?.into_file());
        process.spawn(command.current_dir("/").stdout(log.try_clone()?).stderr(log))?;
        wait::until_true("the guest to answer", BOOT_LIMIT, || match alive().map(|()| process.is_alive())? {
            true => Ok(self.ask::<bool>(Request::IsOpen).is_ok()),
            false => {
                Err(Error::failed("cannot connect to the guest").detail(process::log_tail(&self.run_dir.join(LOG))))
            }
        })
    }

    /// For a VM whose run ends: also removes what was kept for that run.
    pub fn stop(&self) -> Result<()> {
        self.disconnect().and(forget_run(&self.run_dir))
    }

    /// Ends it and its link, with the user's sessions. The VM may run on.
    pub fn disconnect(&self) -> Result<()> {
        follower_in(&self.run_dir).kill().and(self.process().kill())
    }

    /// Opens these and closes all others. Each comes back with the host port that it got.
    pub fn set_forwards(&self, forwards: Vec<Forward>, reserved: BTreeSet<u16>) -> Result<Vec<Forward>> {
        self.ask(Request::SetForwards(forwards, reserved))
    }

    /// The destinations that the proxy has reached since the last call.
    pub fn take_reached(&self) -> Result<BTreeSet<Destination>> {
        self.ask(Request::TakeReached)
    }

    /// Needs nothing of the guest, so the guest cannot delay it.
    pub fn set_policy(&self, policy: Policy) -> Result<()> {
        self.ask(Request::SetPolicy(policy))
    }

    /// They live in the helper's memory alone. One with an empty value keeps the value that it has there, if
    /// nothing else about it has changed.
    pub fn set_bindings(&self, authority: Authority, bindings: Vec<Binding>) -> Result<()> {
        self.ask(Request::SetBindings(authority, bindings))
    }

    /// The names of the bindings that have a value.
    pub fn held_secrets(&self) -> Result<BTreeSet<String>> {
        self.ask(Request::HeldSecrets)
    }

    /// Lets the guest use the ssh agent at this socket, or none.
    pub fn set_agent(&self, socket: Option<PathBuf>) -> Result<()> {
        self.ask(Request::SetAgent(socket))
    }

    /// Lets the guest reach any public address until the result is dropped, or this process dies.
    pub fn learn(&self) -> Result<impl Sized + use<>> {
        self.converse::<()>(Request::Learn).map(|((), stream)| stream)
    }

    pub fn network_log(&self) -> Log {
        Log::at(self.run_dir.join(NETWORK_LOG))
    }

    /// Writes the next helper's orders, and returns its variables.
    fn prepare(&self, config: &Config) -> Result<Environment> {
        let orders = Orders { config, upstream_is_unknown: !self.keep_environment()? };
        record::replace(&self.run_dir.join(CONFIG_FILE), &serde_json::to_vec(&orders)?)?;
        Ok(record::read(&self.run_dir.join(ENVIRONMENT_FILE))?.unwrap_or_else(Environment::of_this_process))
    }

    fn process(&self) -> Daemon {
        Daemon::new(&self.run_dir, "helper")
    }

    fn ask<T: DeserializeOwned>(&self, request: Request) -> Result<T> {
        self.converse(request).map(|(answer, _)| answer)
    }

    fn converse<T: DeserializeOwned>(&self, request: Request) -> Result<(T, UnixStream)> {
        let mut stream = UnixStream::connect(self.run_dir.join(SOCKET)).context("the VM's helper is not running")?;
        stream.set_read_timeout(Some(ANSWER_LIMIT))?;
        send(&mut stream, &Envelope { version: VERSION, request })?;
        let answer = receive::<Result<T, String>>(&stream).context("no answer from the VM's helper")?;
        Ok((answer.map_err(Error::failed)?, stream))
    }
}

/// The process that keeps the guest's copy in step. It needs the helper's link, and must not outlast it.
pub fn follower_in(run_dir: &Path) -> Daemon {
    Daemon::new(run_dir, "follower")
}

fn forget_run(run_dir: &Path) -> Result<()> {
    // The config first: left alone, it would stand for a run whose variables are unknown.
    [CONFIG_FILE, ENVIRONMENT_FILE, NOTE_FILE].iter().try_for_each(|file| store::remove(&run_dir.join(file)))
}

fn send(stream: &mut UnixStream, message: &impl Serialize) -> Result<()> {
    Ok(stream.write_all((serde_json::to_string(message)? + "\n").as_bytes())?)
}

fn receive<T: DeserializeOwned>(stream: &UnixStream) -> Result<T> {
    let mut line = String::new();
    BufReader::new(stream.take(MAX_MESSAGE_BYTES)).read_line(&mut line)?;
    Ok(serde_json::from_str(&line)?)
}

#[cfg(test)]
mod tests;
