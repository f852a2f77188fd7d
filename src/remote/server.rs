//! `bothy engine --stdio`: what runs on a named host for as long as a client is connected.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Component, Path, PathBuf};
use std::process::Command;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fs_err::os::unix::fs::symlink;
use serde_json::Value;

use super::engine::FURNISHED;
use super::wire::{self, CLEAN_UP_LIMIT, Door, GREETING, Reporter};
use crate::client;
use crate::engine::calls::engine_calls;
use crate::engine::calls::types::*;
use crate::engine::{CLIENT_MARK, Dock, Engine, Machines, Notices};
use crate::error::{Error, Result};
use crate::helper::Helper;
use crate::host::process::allow_open_files;
use crate::host::{cancel, locked, process, wait};
use crate::progress::{Progress, Silent};
use crate::project::check_name;
use crate::protocol::mux::{Mux, Side, Stream};
use crate::settings::{self, Settings};
use crate::store::daemon::Daemon;
use crate::store::lock::Lock;
use crate::store::{self, Store, record};

/// The hidden command that runs [`serve`].
pub const SERVE_COMMAND: &str = "_serve";
/// How the name of the lock begins that shows a session to be open.
pub(super) const SESSION_LOCK: &str = "session-";
/// For a stream that was opened earlier to say what it is for.
const TURN_LIMIT: Duration = Duration::from_secs(10);

/// Each client has a home of its own here, with the settings of this account.
pub(super) fn home_of(account: &Store, client: &str) -> Result<PathBuf> {
    check_name(client)?;
    let (home, settings) =
        (account.state_dir.join("clients").join(client), account.config_dir.join(settings::FILE_NAME));
    if !home.join(CLIENT_MARK).exists() {
        record::replace(&home.join(CLIENT_MARK), b"")?;
    }
    match (settings.exists(), home.join(settings::FILE_NAME)) {
        (true, link) if !link.exists() => store::remove(&link).and_then(|()| Ok(symlink(settings, link)?))?,
        (true, _) => {}
        (false, link) => store::remove(&link)?,
    }
    Ok(home)
}

pub fn become_engine(account: &Store, client: &str) -> Result<()> {
    Err(Command::new(process::own_program()?)
        .arg(SERVE_COMMAND)
        .env("BOTHY_HOME", home_of(account, client)?)
        .exec()
        .into())
}

/// Its locks go with it.
pub(super) fn end_engine(store: &Store) -> Result<()> {
    Daemon::new(&store.state_dir, "engine").kill()
}

struct Server {
    store: Store,
    sessions: Mutex<BTreeMap<String, Arc<Machines>>>,
}

pub fn serve(store: Store) -> Result<()> {
    // A client has one connection. An earlier one is dead, though its engine may not know, and holds locks.
    end_engine(&store)?;
    let _alive = Lock::acquire(&store.state_dir.join("engine.lock"), || {})?;
    fs_err::write(store.state_dir.join("engine.pid"), format!("{}\n", std::process::id()))?;
    allow_open_files();
    writeln!(io::stdout(), "{GREETING} {}", wire::version())?;

    let server = Arc::new(Server { store, sessions: Mutex::default() });
    let mut last = mpsc::channel().1;
    let accept = |_: &Mux, stream: Stream| {
        let (Ok((ours, theirs)), server) = (UnixStream::pair(), server.clone()) else { return };
        let (turn, next) = mpsc::channel();
        let before = std::mem::replace(&mut last, next);
        std::thread::spawn(move || server.attend(theirs, &before, turn));
        tokio::spawn(async move {
            ours.set_nonblocking(true)?;
            stream.splice(tokio::net::UnixStream::from_std(ours)?).await
        });
    };
    let session = standard_streams()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    // However it ends, the client is gone.
    let _ = runtime.block_on(async {
        Mux::new(Side::Guest, tokio::net::UnixStream::from_std(session)?.into_split(), accept).1.await
    });
    drop(runtime);
    wait::until_true("cancelled calls to clean up", CLEAN_UP_LIMIT, || Ok(Arc::strong_count(&server) == 1))
}

/// stdin and stdout as one socket, whatever sshd has made them.
fn standard_streams() -> Result<UnixStream> {
    let (ours, theirs) = UnixStream::pair()?;
    std::thread::spawn(move || crate::host::relay::to(theirs.into()));
    Ok(ours.set_nonblocking(true).map(|()| ours)?)
}

impl Server {
    /// Streams begin in the order in which they were opened: the next one once `turn` is dropped.
    fn attend(&self, stream: UnixStream, before: &Receiver<()>, turn: Sender<()>) -> Result<()> {
        let (reporter, door) = (Reporter(Mutex::new(&stream)), wire::receive_first(&stream));
        if let Ok(Door::Session { id, backend }) = &door {
            let mut machines = self.machines()?;
            backend.inspect(|backend| machines.settings.set_backend_from_flag(*backend));
            locked(&self.sessions).insert(id.clone(), machines.into());
        }
        let _ = before.recv_timeout(TURN_LIMIT);
        let _until_it_is_done = matches!(door, Ok(Door::Post { .. })).then_some(turn);
        match door? {
            Door::Session { id, .. } => {
                let _open = self.store.try_lock(&format!("{SESSION_LOCK}{}", store::new_id()));
                let _ = (&stream).read(&mut [0]);
                locked(&self.sessions).remove(&id);
            }
            Door::Call { session, method, arguments } => {
                let (token, mut client) = (cancel::Token::default(), stream.try_clone()?);
                let hang_up = token.clone();
                std::thread::spawn(move || (client.read(&mut [0]), hang_up.cancel()));
                let answer = token.govern(|| call(&*self.session(&session)?, &method, arguments, &reporter));
                reporter.pass_on(&Notices::of(&self.store));
                reporter.answer(answer);
            }
            Door::Post { session, method, arguments } => {
                _ = call(&*self.session(&session)?, &method, arguments, &Silent)?
            }
            Door::Tidy => self.machines()?.delete(&Garbage::Overdue, &Notices::of(&self.store))?,
            Door::Send { session, token, pieces } => self.session(&session)?.send(&token, &pieces, &mut &stream)?,
            Door::Receive { session, token } => {
                reporter.answer(self.session(&session).and_then(|it| it.receive(&token, &mut &stream)));
            }
            Door::Bundle(digest) => {
                reporter.answer(self.machines().and_then(|it| it.receive_bundle(&digest, &mut &stream)))
            }
            Door::Attach(vm) => {
                let helper = self.helper(&vm).and_then(|helper| Ok((helper.run_mark()?, helper)));
                wire::send_first(&stream, &helper.as_ref().map(|(mark, _)| mark))?;
                helper?.1.serve_client(stream.try_clone()?)?;
            }
            Door::Helper(vm) => {
                let helper = UnixStream::connect(self.helper(&vm)?.control_socket())?;
                crate::host::relay::between::<UnixStream, UnixStream>(&stream, &helper)?;
            }
            Door::Furnish(files) => reporter.answer(self.furnish(&files)),
            Door::Examine => reporter.answer(self.machines().map(|machines| client::examine_host(&machines))),
        }
        Ok(stream.shutdown(std::net::Shutdown::Both)?)
    }

    fn machines(&self) -> Result<Machines> {
        Settings::load(&self.store.config_dir).map(|settings| Machines::new(self.store.clone(), settings))
    }

    fn session(&self, id: &str) -> Result<Arc<Machines>> {
        let found = locked(&self.sessions).get(id).cloned();
        // Its settings may be what keeps it from opening.
        found.map_or_else(|| self.machines().and(Err(Error::failed("the session has ended"))), Ok)
    }

    /// Of a VM that is connected.
    fn helper(&self, vm: &str) -> Result<Helper> {
        let helper = Helper::of(&self.store, &self.machines()?.named(vm)?.record.short_id())?;
        Some(helper).filter(Helper::is_ready).ok_or_else(|| Error::in_the_way(format!("{vm} is not connected")))
    }

    fn furnish(&self, files: &BTreeMap<String, String>) -> Result<()> {
        FURNISHED.iter().try_for_each(|folder| store::remove(&self.store.config_dir.join(folder)))?;
        for (path, bytes) in files.iter().map(|(path, bytes)| (Path::new(path), bytes)) {
            let is_inside = path.components().all(|part| matches!(part, Component::Normal(_)));
            if is_inside && FURNISHED.iter().any(|folder| path.starts_with(folder)) {
                let bytes = hex::decode(bytes).map_err(|error| Error::failed(error.to_string()))?;
                record::replace(&self.store.config_dir.join(path), &bytes)?;
            }
        }
        Ok(())
    }
}

macro_rules! by_name {
    ($($name:ident($($argument:ident: $type:ty as $owned:ty),* $(; $progress:ident)?) -> $answer:ty;)*) => {
        fn call(engine: &dyn Engine, method: &str, arguments: Value, listener: &dyn Progress) -> Result<Value> {
            let mut arguments = serde_json::from_value::<Vec<Value>>(arguments)?.into_iter();
            match method {
                $(stringify!($name) => {
                    $(let $argument: $owned = serde_json::from_value(arguments.next().unwrap_or_default())?;)*
                    $(let $progress = listener;)?
                    let answer: $answer = engine.$name($(&$argument,)* $($progress)?)?;
                    Ok(serde_json::to_value(answer)?)
                })*
                _ => Err(Error::failed(format!("the engine has no call named {method}"))),
            }
        }
    };
}

engine_calls!(by_name);
