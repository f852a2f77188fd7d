//! The helper that a VM on a named host has on the user's machine: its ports, ssh agent and `host:PORT` end here.

use std::io::{self, Read};
use std::net::TcpStream;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

use super::agent::Agent;
use super::forwards::Forwards;
use super::serve::read_request;
use super::{ANSWER_LIMIT, Envelope, GUEST_SOCKET, Helper, NOTE_FILE, Request, SOCKET, far, receive, send};
use crate::error::{Error, Result};
use crate::guest::link::Link;
use crate::host::{locked, loopback, relay};
use crate::protocol::request::{self, Failure, Reply};
use crate::protocol::{VERSION, message};
use crate::store::{self, record};

const RUN_FILE: &str = "run";
const LOOPBACK_SOCKET: &str = "loopback.sock";
const ASKER_LIMIT: Duration = Duration::from_secs(30);
/// Each takes two threads.
const MAX_LOOPBACK_CONNECTIONS: usize = 512;

pub trait FarVm: Send + Sync + 'static {
    /// A new stream to its helper there.
    fn helper(&self) -> Result<UnixStream>;
    /// Whether the user has let it reach this port of their loopback.
    fn may_reach(&self, port: u16) -> bool;
}

struct State<V> {
    vm: V,
    forwards: Mutex<Forwards>,
    agent: Agent,
}

/// Until `link` ends. `run` is the far helper's [mark](Helper::run_mark).
pub fn serve(Helper { run_dir }: &Helper, (link, run): (UnixStream, String), vm: impl FarVm) -> Result<()> {
    rustix::process::setsid().map_err(io::Error::from)?;
    fs_err::write(run_dir.join("helper.pid"), format!("{}\n", std::process::id()))?;
    if std::fs::read_to_string(run_dir.join(RUN_FILE)).ok().as_ref() != Some(&run) {
        store::remove(&run_dir.join(NOTE_FILE))?;
        record::replace(&run_dir.join(RUN_FILE), run.as_bytes())?;
    }
    let link = Arc::new(Link::over(link, &run_dir.join(GUEST_SOCKET))?);
    let (forwards, agent) = (Mutex::new(Forwards::new(link.clone())), Agent::start(run_dir, link.clone())?);
    let state = Arc::new(State { vm, forwards, agent });
    for (name, attend) in [(LOOPBACK_SOCKET, State::dial as fn(&_, _) -> _), (SOCKET, State::attend)] {
        store::remove(&run_dir.join(name))?;
        let (listener, state, open) = (UnixListener::bind(run_dir.join(name))?, state.clone(), Arc::new(()));
        thread::spawn(move || {
            let has_room = |_: &_| Arc::strong_count(&open) <= MAX_LOOPBACK_CONNECTIONS;
            for stream in listener.incoming().flatten().filter(has_room) {
                let (state, counted) = (state.clone(), open.clone());
                thread::spawn(move || (attend(&state, stream), drop(counted)));
            }
        });
    }
    link.lead(far::loopback_address(), run_dir.join(LOOPBACK_SOCKET));
    link.await_end();
    store::remove(&run_dir.join(SOCKET))
}

impl<V: FarVm> State<V> {
    fn attend(&self, mut asker: UnixStream) -> Result<()> {
        let mut held = None;
        let answer = read_request(&asker).and_then(|request| match request {
            Request::IsOpen => Ok(json!(true)),
            Request::SetForwards(wanted, reserved) => Ok(json!(locked(&self.forwards).set(&wanted, &reserved)?)),
            Request::SetAgent(socket) => {
                let there = socket.as_ref().map(|_| far::CLIENTS_AGENT.into());
                self.agent.set(socket).and_then(|()| self.pass_on(Request::SetAgent(there))).map(|(answer, _)| answer)
            }
            request => self.pass_on(request).map(|(answer, far)| (answer, held = Some(far)).0),
        });
        send(&mut asker, &answer.map_err(|error| error.message))?;
        // Some requests hold until the asker hangs up.
        asker.set_read_timeout(None)?;
        Ok(asker.read(&mut [0]).map(|_| drop(held))?)
    }

    fn pass_on(&self, request: Request) -> Result<(Value, UnixStream)> {
        let mut far = self.vm.helper()?;
        far.set_read_timeout(Some(ANSWER_LIMIT))?;
        send(&mut far, &Envelope { version: VERSION, request })?;
        Ok((receive::<Result<Value, String>>(&far)?.map_err(Error::failed)?, far))
    }

    /// The far proxy asks as it asks a linked guest.
    fn dial(&self, mut far: UnixStream) -> Result<()> {
        far.set_read_timeout(Some(ASKER_LIMIT))?;
        let request::Request::Connect(port) = message::read(&mut (&far).take(64))? else { return Ok(()) };
        let addresses = Vec::from_iter(loopback::addresses(port).filter(|_| self.vm.may_reach(port)));
        let server = TcpStream::connect(&addresses[..]);
        let reply: Reply = server.as_ref().map(drop).map_err(|_| Failure { message: String::new() });
        message::write(&mut far, &reply)?;
        let server = server?;
        far.set_read_timeout(None).and(server.set_nodelay(true))?;
        Ok(relay::between::<UnixStream, TcpStream>(&far, &server)?)
    }
}
