//! The helper process itself. It serves for as long as its link to the guest lasts.

use std::io::Read;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use super::agent::Agent;
use super::forwards::{Forwards, is_free};
use super::network::Network;
use super::{CONFIG_FILE, Envelope, GUEST_SOCKET, Orders, Request, SOCKET, forget_run, receive, send};
use crate::error::{Error, Result};
use crate::guest::connection::Connection;
use crate::guest::link::Link;
use crate::host::{locked, log, wait};
use crate::protocol::{VERSION, request};
use crate::store;

const LEARN_LIMIT: Duration = Duration::from_secs(12 * 3600);
/// How long a guest that shuts down may keep its power after it has closed the connection.
const POWER_OFF_LIMIT: Duration = Duration::from_secs(60);

/// Each part has its own lock, so that a guest which stalls a forward cannot hold up a new policy.
struct State {
    is_open: AtomicBool,
    forwards: Mutex<Forwards>,
    network: Network,
    agent: Agent,
}

pub fn serve(run_dir: &Path) -> Result<()> {
    rustix::process::setsid().map_err(std::io::Error::from)?;
    fs_err::write(run_dir.join("helper.pid"), format!("{}\n", std::process::id()))?;
    let orders: Orders = serde_json::from_slice(&fs_err::read(run_dir.join(CONFIG_FILE))?)?;
    let beside_console = orders.config.console.as_deref().and_then(Path::parent);
    let log_folders = Vec::from_iter(beside_console.into_iter().chain([run_dir]).map(Path::to_owned));
    thread::spawn(move || log::keep_capped(&log_folders));

    let link = Arc::new(Link::start(&orders.config.route, &run_dir.join(GUEST_SOCKET))?);
    let state = Arc::new(State {
        is_open: AtomicBool::new(false),
        forwards: Mutex::new(Forwards::new(link.clone())),
        network: Network::start(run_dir, link.clone(), &orders)?,
        agent: Agent::start(run_dir, link.clone())?,
    });
    let listener = UnixListener::bind(run_dir.join(SOCKET))?;
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let state = state.clone();
            thread::spawn(move || state.attend(stream));
        }
    });
    let guest = link.connection()?;
    thread::spawn(move || keep_clock_right(&guest));

    let ended = link.await_end();
    store::remove(&run_dir.join(SOCKET))?;
    // A guest that runs on keeps its port, and its next helper needs what was kept.
    let port = orders.config.route.manager.port;
    let is_off = wait::until_true("the guest's end", POWER_OFF_LIMIT, || Ok(is_free(port))).is_ok();
    if is_off { forget_run(run_dir) } else { Err(ended) }
}

impl State {
    fn attend(&self, mut stream: UnixStream) {
        let request = read_request(&stream);
        let learns = matches!(request, Ok(Request::Learn));
        let answer = request.and_then(|request| self.answer(request)).map_err(|error| error.message);
        // The asker may be gone.
        let _ = send(&mut stream, &answer);
        if learns {
            let _ = stream.set_read_timeout(Some(LEARN_LIMIT)).and_then(|()| stream.read(&mut [0]));
            self.network.set_learning(false);
        }
    }

    fn answer(&self, request: Request) -> Result<Value> {
        match request {
            Request::IsOpen => return Ok(json!(self.is_open.load(Ordering::Relaxed))),
            Request::Open => self.network.open_gateway().map(|()| self.is_open.store(true, Ordering::Relaxed))?,
            Request::Close => self.is_open.store(false, Ordering::Relaxed),
            Request::SetForwards(wanted, reserved) => {
                return Ok(json!(locked(&self.forwards).set(&wanted, &reserved)?));
            }
            Request::TakeReached => return Ok(json!(self.network.take_reached())),
            Request::HeldSecrets => return Ok(json!(self.network.held_secrets())),
            Request::SetPolicy(policy) => self.network.set_policy(policy),
            Request::SetBindings(authority, bindings) => self.network.set_bindings(&authority, bindings)?,
            Request::SetAgent(socket) => self.agent.set(socket)?,
            Request::Learn => self.network.set_learning(true),
        }
        Ok(Value::Null)
    }
}

pub(super) fn read_request(stream: &UnixStream) -> Result<Request> {
    stream.set_read_timeout(Some(Duration::from_secs(5)))?;
    let Envelope { version, request } = receive(stream)?;
    if version != VERSION {
        return Err(Error::failed(format!("the helper speaks version {VERSION}, not {version}")));
    }
    Ok(request)
}

/// A guest has no time service, and its clock stands still while the host sleeps.
fn keep_clock_right(guest: &Connection) {
    const TICK: Duration = Duration::from_secs(2);
    const TOLERANCE: Duration = Duration::from_secs(4);

    let mut last_tick = SystemTime::now();
    let mut clock_is_off = false;
    loop {
        thread::sleep(TICK);
        // An error means that the host's clock was set back.
        clock_is_off |= last_tick.elapsed().map_or(true, |passed| passed > TICK + TOLERANCE);
        clock_is_off = clock_is_off && guest.ask(&request::Request::SetClock(SystemTime::now())).is_err();
        last_tick = SystemTime::now();
    }
}
