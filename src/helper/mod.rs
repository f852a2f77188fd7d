//! The one background process per running VM. It holds the ssh connection, the port forwards and the proxy, and
//! listens on private Unix sockets only. This file is how other processes talk to it.

mod agent;
mod environment;
mod forwards;
mod network;
mod serve;

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use self::environment::Environment;
pub use self::forwards::Forward;
pub use self::serve::serve;
use crate::error::{Context, Error, Result};
use crate::guest::root::Root;
use crate::guest::ssh::{Connection, Login};
use crate::host::{process, wait};
use crate::network::destination::Destination;
use crate::network::gateway::Gateway;
use crate::network::log::Log;
use crate::network::policy::Policy;
use crate::network::proxy::{Authority, Binding};
use crate::store::daemon::Daemon;
use crate::store::{self, Store, record};

/// The hidden command that runs [`serve`].
pub const COMMAND: &str = "_helper";
/// A helper that speaks another version counts as dead, and is replaced without closing the connection.
const PROTOCOL: u32 = 1;
const ANSWER_LIMIT: Duration = Duration::from_secs(180);

const CONFIG_FILE: &str = "helper.json";
const ENVIRONMENT_FILE: &str = "environment.json";
const NOTE_FILE: &str = "given.json";
const SOCKET: &str = "helper.sock";
const CONTROL_SOCKET: &str = "ssh.sock";
const LOG: &str = "helper.log";
const NETWORK_LOG: &str = "network.log";

#[derive(Debug, Deserialize, Serialize)]
pub struct Config {
    pub login: Login,
    pub policy: Policy,
    pub gateway: Option<Gateway>,
    /// How to set the guest's clock after the host has slept.
    pub root: Option<Root>,
}

/// What a VM's helper looks after from its first moment, and a build's need not.
#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Duties {
    /// Without their values, as this is written to disk.
    pub bindings: Option<(Authority, Vec<Binding>)>,
    /// The logs beside it are capped, as are those in the run folder.
    pub console: Option<PathBuf>,
}

/// The content of [`CONFIG_FILE`].
#[derive(Deserialize, Serialize)]
struct Orders<C = Config, D = Duties> {
    #[serde(flatten)]
    config: C,
    #[serde(flatten)]
    duties: D,
    #[serde(default)]
    upstream_is_unknown: bool,
}

#[derive(Deserialize, Serialize)]
struct Envelope {
    version: u32,
    request: Request,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
enum Request {
    Forwards,
    SetForwards(Vec<Forward>),
    TakeReached,
    SetPolicy(Policy),
    SetGateway(Option<Gateway>),
    SetBindings(Authority, Vec<Binding>),
    HeldSecrets,
    SetAgent(Option<PathBuf>),
    /// Holds until the asker hangs up.
    Learn,
}

pub struct Helper {
    /// Short and plain, for sockets.
    run_dir: PathBuf,
}

impl Helper {
    pub fn of(store: &Store, instance_id: &str) -> Result<Self> {
        Ok(Self { run_dir: store.short_path(&store.runs_dir().join(instance_id))? })
    }

    pub fn connection(&self) -> Result<Connection> {
        Connection::new(self.run_dir.join(CONTROL_SOCKET))
    }

    /// Whether it answers and its connection is open.
    pub fn is_ready(&self) -> bool {
        self.forwards().is_ok() && self.connection().is_ok_and(|connection| connection.is_open())
    }

    /// Keeps this process's variables for the VM's run, unless that has had a helper. Says whether the run's are known.
    pub fn keep_environment(&self) -> Result<bool> {
        let file = self.run_dir.join(ENVIRONMENT_FILE);
        if !file.exists() && !self.run_dir.join(CONFIG_FILE).exists() {
            store::create_private_dir(&self.run_dir)?;
            record::write(&file, &Environment::of_this_process())?;
        }
        Ok(file.exists())
    }

    /// Where the caller can note what else must hold for this run. It goes when the run ends.
    pub fn note_file(&self) -> PathBuf {
        self.run_dir.join(NOTE_FILE)
    }

    pub fn start(&self, config: &Config) -> Result<()> {
        self.start_with(config, &Duties::default())
    }

    /// Replaces any earlier helper, and returns once the guest is connected.
    pub fn start_with(&self, config: &Config, duties: &Duties) -> Result<()> {
        let process = self.process();
        process.kill()?;
        store::remove(&self.run_dir.join(SOCKET))?;
        let environment = self.prepare(config, duties)?;

        let log = fs_err::File::create(self.run_dir.join(LOG))?.into_file();
        let mut command = Command::new(process::own_program()?);
        environment.impose_on(&mut command);
        command.arg(COMMAND).arg(&self.run_dir).current_dir("/").stdout(log.try_clone()?).stderr(log);
        process.spawn(&mut command)?;
        wait::until_true("the guest's ssh", ANSWER_LIMIT, || match process.is_alive() {
            true => Ok(self.forwards().is_ok()),
            false => {
                Err(Error::failed("cannot connect to the guest").detail(process::log_tail(&self.run_dir.join(LOG))))
            }
        })
    }

    /// Leaves the connection, with the user's sessions on it, to the next helper.
    pub fn end_process(&self) -> Result<()> {
        self.process().kill()
    }

    /// For a VM whose run ends: also removes what was kept for that run.
    pub fn stop(&self) -> Result<()> {
        self.disconnect().and(forget_run(&self.run_dir))
    }

    /// Ends it and its connection, if there are any. The VM may run on.
    pub fn disconnect(&self) -> Result<()> {
        self.end_process()?;
        if let Some(connection) = self.connection().ok().filter(Connection::is_open) {
            // It may close by itself meanwhile.
            process::run(&mut connection.control("exit", &[])).capture()?;
            wait::until_true("ssh to exit", ANSWER_LIMIT, || Ok(!connection.is_open()))?;
        }
        Ok(())
    }

    pub fn forwards(&self) -> Result<Vec<Forward>> {
        self.ask(Request::Forwards)
    }

    /// Opens these and closes all others. Each comes back with the host port that it got.
    pub fn set_forwards(&self, forwards: Vec<Forward>) -> Result<Vec<Forward>> {
        self.ask(Request::SetForwards(forwards))
    }

    /// The destinations that the proxy has reached since the last call.
    pub fn take_reached(&self) -> Result<BTreeSet<Destination>> {
        self.ask(Request::TakeReached)
    }

    /// Needs nothing of the guest, so the guest cannot delay it.
    pub fn set_policy(&self, policy: Policy) -> Result<()> {
        self.ask(Request::SetPolicy(policy))
    }

    /// The guest must have the gateway's address by now.
    pub fn set_gateway(&self, gateway: Option<Gateway>) -> Result<()> {
        self.ask(Request::SetGateway(gateway))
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
    fn prepare(&self, config: &Config, duties: &Duties) -> Result<Environment> {
        let orders = Orders { config, duties, upstream_is_unknown: !self.keep_environment()? };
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
        send(&mut stream, &Envelope { version: PROTOCOL, request })?;
        let answer = receive::<Result<T, String>>(&stream).context("no answer from the VM's helper")?;
        Ok((answer.map_err(Error::failed)?, stream))
    }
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
    BufReader::new(stream).read_line(&mut line)?;
    Ok(serde_json::from_str(&line)?)
}

#[cfg(test)]
mod tests;
