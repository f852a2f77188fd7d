//! The one session to an engine, over ssh or kubectl. A background process holds it, so that a command needs no login of its own.

use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use super::cluster;
use super::hosts::{self, Host};
use super::wire::{self, Door, GREETING};
use crate::error::{Error, Result};
use crate::host::process::allow_open_files;
use crate::host::{process, programs, region, wait};
use crate::progress::Silent;
use crate::protocol::mux::{Mux, Side};
use crate::store::daemon::Daemon;
use crate::store::{self, Store};

/// The hidden command that runs [`hold_tether`].
pub const TETHER_COMMAND: &str = "_tether";
const LOG: &str = "tether.log";
const LOGIN_LIMIT: Duration = Duration::from_secs(60);
/// It ends once it has carried nothing for this long.
const IDLE_LIMIT: Duration = Duration::from_secs(600);
/// What a login may print before bothy starts.
const MAX_PREAMBLE_BYTES: u64 = 64 << 10;
/// The user's settings may hand a host the agent, the display or ports, and none of that was asked for here.
const SSH_OPTIONS: [&str; 10] = [
    "BatchMode=yes",
    "ClearAllForwardings=yes",
    "ConnectTimeout=15",
    "ControlPath=none",
    "ForwardAgent=no",
    "ForwardX11=no",
    "RemoteCommand=none",
    "RequestTTY=no",
    "ServerAliveCountMax=3",
    "ServerAliveInterval=10",
];

/// Runs these words on a host. Each login shell reads them alike.
pub fn ssh(destination: &str, words: &[&str]) -> Result<Command> {
    ssh_with(&[], destination, words)
}

/// These options come before bothy's usual ones, and so count.
pub fn ssh_with(options: &[&str], destination: &str, words: &[&str]) -> Result<Command> {
    let line = shlex::try_join(words.iter().copied()).map_err(|error| Error::failed(error.to_string()))?;
    let mut ssh = programs::command("ssh");
    ssh.args(options.iter().chain(&SSH_OPTIONS).flat_map(|option| ["-o", option])).args(["--", destination, &line]);
    Ok(ssh)
}

/// The way to one engine.
#[derive(Clone)]
pub struct Line {
    pub store: Store,
    /// On a cluster, the id of the engine's berth.
    pub berth: Option<String>,
}

impl Line {
    pub fn to(store: &Store) -> Self {
        Self { store: store.clone(), berth: None }
    }

    pub fn to_vm(store: &Store, vm: &str) -> Result<Self> {
        Ok(Self { store: store.clone(), berth: cluster::id_for(store, vm)? })
    }

    fn folder(&self) -> PathBuf {
        self.berth.as_ref().map_or_else(|| self.store.host_dir(), |id| cluster::folder_of(&self.store, id))
    }

    /// Has the digest of the user's packs as the engine has them.
    pub(super) fn furniture_note(&self) -> PathBuf {
        self.folder().join("furnished")
    }

    fn tether(&self) -> Daemon {
        Daemon::new(&self.folder(), "tether")
    }

    /// One of another version is not found, and so is replaced.
    fn socket(&self) -> Result<PathBuf> {
        self.store
            .short_path(&self.folder().join(format!("{}.sock", &store::digest(&[wire::version().as_bytes()])[..8])))
    }
}

pub fn cut(line: &Line) -> Result<()> {
    line.tether().kill()
}

pub fn is_held(line: &Line) -> bool {
    line.tether().is_alive()
}

/// A new stream to the engine.
pub fn open(line: &Line, door: &Door) -> Result<UnixStream> {
    let socket = line.socket()?;
    let stream = UnixStream::connect(&socket).or_else(|_| {
        let name = format!("tether{}", line.berth.as_deref().unwrap_or_default());
        let _only_starter = line.store.lock(&name, "the connection", &Silent)?;
        UnixStream::connect(&socket).or_else(|_| start(line))
    })?;
    wire::send_first(&stream, door).map_err(|_| wire::lost(&line.store)).map(|()| stream)
}

fn start(line: &Line) -> Result<UnixStream> {
    hosts::read(&line.store).and_then(|_| cut(line))?;
    let (tether, log, socket) = (line.tether(), line.folder().join(LOG), line.socket()?);
    let (mut command, file) = (Command::new("env"), fs_err::File::create(&log)?.into_file());
    command.args(line.store.own_command()?).arg(TETHER_COMMAND).args(&line.berth).current_dir("/");
    tether.spawn(command.stdout(file.try_clone()?).stderr(file))?;
    let host = line.store.host.as_deref().unwrap_or_default();
    wait::until(&format!("a connection to {host}"), LOGIN_LIMIT, || match tether.is_alive() {
        true => Ok(UnixStream::connect(&socket).ok()),
        false => Err(Error::failed(format!("cannot reach {host}")).detail(process::log_tail(&log))),
    })
}

/// Until the session ends, or has been idle for long.
pub fn hold_tether(line: &Line) -> Result<()> {
    rustix::process::setsid().map_err(io::Error::from)?;
    fs_err::write(line.folder().join("tether.pid"), format!("{}\n", std::process::id()))?;
    let Host { destination, program, cluster, .. } = hosts::read(&line.store)?;
    let client = if cluster.is_some() { cluster::CLIENT.to_owned() } else { hosts::client_id(&line.store)? };
    // A guest gets the user's region, not its host's.
    let locale = format!("LC_ALL={}", region::locale().as_deref().unwrap_or("C"));
    let zone = format!("TZ={}", region::time_zone().as_deref().unwrap_or("UTC"));
    let words = ["env", &locale, &zone, &program, "engine", "--stdio", "--client", &client];
    let mut command = match (cluster, &line.berth) {
        (Some(cluster), Some(berth)) => cluster.exec(berth, &words),
        (Some(_), None) => return Err(Error::not_found("the VM has no pod")),
        (None, _) => ssh(&destination, &words)?,
    };
    let (session, theirs) = UnixStream::pair()?;
    let mut child = process::spawn(command.stdin(OwnedFd::from(theirs.try_clone()?)).stdout(OwnedFd::from(theirs)))?;
    drop(command);
    let carried = check_greeting(&line.store, &session).and_then(|()| carry(session, line.socket()?));
    let _ = child.kill().and_then(|()| child.wait());
    carried
}

fn check_greeting(store: &Store, session: &UnixStream) -> Result<()> {
    session.set_read_timeout(Some(LOGIN_LIMIT))?;
    // A byte at a time, since frames follow.
    let (mut source, mut line, mut byte) = (session.take(MAX_PREAMBLE_BYTES), Vec::new(), [0]);
    let (host, ours) = (store.host.as_deref().unwrap_or_default(), wire::version());
    let upgrade = format!("`bothy host upgrade {host}` gives it this one");
    while source.read_exact(&mut byte).is_ok() {
        if byte != *b"\n" {
            line.extend(byte);
            continue;
        }
        match String::from_utf8_lossy(&std::mem::take(&mut line)).rsplit_once(GREETING).map(|(_, it)| it.trim()) {
            Some(theirs) if theirs == ours => return Ok(()),
            Some(theirs) => return Err(Error::failed(format!("{host} has bothy {theirs}, not {ours}")).hint(upgrade)),
            None => {}
        }
    }
    Err(Error::failed("no engine has answered").hint(format!("if bothy is missing there, or old, {upgrade}")))
}

fn carry(session: UnixStream, socket: PathBuf) -> Result<()> {
    allow_open_files();
    session.set_nonblocking(true)?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        // The host can open no stream.
        let (mux, carrying) = Mux::new(Side::Host, tokio::net::UnixStream::from_std(session)?.into_split(), |_, _| {});
        store::remove(&socket)?;
        let (listener, open) = (tokio::net::UnixListener::bind(&socket)?, Arc::new(()));
        let serving = async {
            loop {
                match tokio::time::timeout(IDLE_LIMIT, listener.accept()).await {
                    Ok(accepted) => {
                        let ((client, _), mux, counted) = (accepted?, mux.clone(), open.clone());
                        tokio::spawn(async move { (mux.open().await?.splice(client).await, drop(counted)).0 });
                    }
                    Err(_) if Arc::strong_count(&open) == 1 => return Ok(()),
                    Err(_) => {}
                }
            }
        };
        tokio::select! { ended = carrying => Ok(ended?), idle = serving => idle }
    })
}
