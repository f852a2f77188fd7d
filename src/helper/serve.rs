//! The helper process itself. It serves for as long as its connection to the guest lasts.

use std::io::Read;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use super::agent::Agent;
use super::forwards::{Forwards, is_free};
use super::network::{Network, PROXY_SOCKET};
use super::{
    ANSWER_LIMIT, CONFIG_FILE, CONTROL_SOCKET, Config, Envelope, Orders, PROTOCOL, Request, SOCKET, forget_run,
    receive, send,
};
use crate::error::{Error, Result};
use crate::guest::root::Root;
use crate::guest::ssh::{Connection, HOST_NAME};
use crate::guest::{PROXY_ADDRESS, wake};
use crate::host::{locked, log, process, wait};
use crate::store;

const LEARN_LIMIT: Duration = Duration::from_secs(12 * 3600);
/// How long a guest that shuts down may keep its power after it has closed the connection.
const POWER_OFF_LIMIT: Duration = Duration::from_secs(60);

/// Each part has its own lock, so that a guest which stalls a forward cannot hold up a new policy.
struct State {
    forwards: Mutex<Forwards>,
    network: Network,
    agent: Agent,
}

pub fn serve(run_dir: &Path) -> Result<()> {
    rustix::process::setsid().map_err(std::io::Error::from)?;
    fs_err::write(run_dir.join("helper.pid"), format!("{}\n", std::process::id()))?;
    let orders: Orders = serde_json::from_slice(&fs_err::read(run_dir.join(CONFIG_FILE))?)?;
    let beside_console = orders.duties.console.as_deref().and_then(Path::parent);
    let log_folders = Vec::from_iter(beside_console.into_iter().chain([run_dir]).map(Path::to_owned));
    thread::spawn(move || log::keep_capped(&log_folders));

    let connection = Connection::new(run_dir.join(CONTROL_SOCKET))?;
    let network = Network::start(run_dir, connection.clone(), &orders)?;
    let config = orders.config;
    // A connection that outlived its helper is taken over, with the user's sessions and forwards on it.
    if !connection.is_open() {
        Forwards::forget(run_dir)?;
        connect(run_dir, &config, &connection)?;
    }
    let mut closing = UnixStream::connect(run_dir.join(CONTROL_SOCKET))?;

    network.set_gateway(config.gateway.as_ref())?;

    let agent = Agent::start(run_dir, connection.clone())?;
    let state = Arc::new(State { forwards: Mutex::new(Forwards::load(run_dir, connection)), network, agent });
    let listener = UnixListener::bind(run_dir.join(SOCKET))?;
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let state = state.clone();
            thread::spawn(move || state.attend(stream));
        }
    });
    if let Some(root) = config.root {
        thread::spawn(move || keep_clock_right(&root));
    }
    // ssh says hello on its control socket, then nothing until it exits.
    let _ = closing.read_to_end(&mut Vec::new());
    // A guest that runs on keeps its port, and its next helper needs what was kept.
    let ended = wait::until_true("the guest's end", POWER_OFF_LIMIT, || Ok(is_free(config.login.port)));
    if ended.is_ok() { forget_run(run_dir) } else { Ok(()) }
}

fn connect(run_dir: &Path, config: &Config, connection: &Connection) -> Result<()> {
    store::remove(&run_dir.join(CONTROL_SOCKET))?;
    let mut ssh = config.login.ssh()?;
    ssh.args(["-M", "-N", "-S"]).arg(run_dir.join(CONTROL_SOCKET));
    let forward = format!("{PROXY_ADDRESS}:{}", run_dir.join(PROXY_SOCKET).display());
    ssh.args(["-o", "ExitOnForwardFailure=yes", "-R", &forward]);
    // Not this process's stdin, which is the lock that shows it alive.
    let mut ssh = process::spawn(ssh.arg(HOST_NAME).stdin(Stdio::null()))?;
    wait::until_true("ssh to connect", ANSWER_LIMIT, || match ssh.try_wait()? {
        Some(_) => Err(Error::failed("ssh has exited")),
        None => Ok(connection.is_open()),
    })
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
            Request::Forwards => return Ok(json!(locked(&self.forwards).open())),
            Request::SetForwards(wanted) => return Ok(json!(locked(&self.forwards).set(&wanted)?)),
            Request::TakeReached => return Ok(json!(self.network.take_reached())),
            Request::HeldSecrets => return Ok(json!(self.network.held_secrets())),
            Request::SetPolicy(policy) => self.network.set_policy(policy),
            Request::SetGateway(gateway) => self.network.set_gateway(gateway.as_ref())?,
            Request::SetBindings(authority, bindings) => self.network.set_bindings(&authority, bindings)?,
            Request::SetAgent(socket) => self.agent.set(socket)?,
            Request::Learn => self.network.set_learning(true),
        }
        Ok(Value::Null)
    }
}

fn read_request(stream: &UnixStream) -> Result<Request> {
    stream.set_read_timeout(Some(Duration::from_secs(5)))?;
    let Envelope { version, request } = receive(stream)?;
    if version != PROTOCOL {
        return Err(Error::failed(format!("the helper speaks version {PROTOCOL}, not {version}")));
    }
    Ok(request)
}

/// A guest has no time service, and its clock stands still while the host sleeps.
fn keep_clock_right(root: &Root) {
    const TICK: Duration = Duration::from_secs(2);
    const TOLERANCE: Duration = Duration::from_secs(4);

    let mut last_tick = SystemTime::now();
    let mut clock_is_off = false;
    loop {
        thread::sleep(TICK);
        // An error means that the host's clock was set back.
        clock_is_off |= last_tick.elapsed().map_or(true, |passed| passed > TICK + TOLERANCE);
        clock_is_off = clock_is_off && wake::set_clock(root).is_err();
        last_tick = SystemTime::now();
    }
}
