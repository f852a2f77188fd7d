//! The proxy that holds a guest to its policy, on Unix sockets.
//!
//! The main socket takes proxy requests, and also plain HTTP and TLS from programs that believe they have reached
//! the site itself. A VM's gateway brings all its other connections. A sandbox has a door for each service.

mod authority;
mod dial;
mod forward;
mod gateway;
mod http;
mod idle;
mod lookups;
mod names;
mod refusal;
mod resolver;
mod session;
mod swap;
mod tls;

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use hyper_util::client::proxy::matcher::Matcher;
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, oneshot, watch};
use tokio::task::AbortHandle;

pub use self::authority::Authority;
use self::lookups::{Lookups, Resolve, ask_the_system};
use self::names::Names;
use self::session::Entrance;
pub use self::swap::Binding;
use self::tls::Interception;
use super::destination::Destination;
use super::log::Log;
use super::policy::Policy;
use crate::error::{Context, Result};
use crate::host::{certificates, locked};
use crate::store;

/// For each direction of each connection: large for speed, and small enough for hundreds at once.
const BUFFER_BYTES: usize = 32 << 10;
const MAX_HEADER_BYTES: usize = 32 << 10;
/// The rest are for the upstream proxy's own name.
const MAX_LOOKUP_THREADS: usize = lookups::AT_ONCE + 8;
const ACCEPT_RETRY_PAUSE: Duration = Duration::from_millis(100);

/// What a guest may use up.
struct Limits {
    /// Further connections wait until one ends.
    connections: usize,
    /// Also how long a connection stays open between requests.
    header_wait: Duration,
    /// From the name lookup to the upstream proxy's consent.
    connect: Duration,
    /// With no byte in either direction. Long, since tunnels carry quiet ssh sessions and slow API calls.
    idle: Duration,
    remembered_hosts: usize,
}

const LIMITS: Limits = Limits {
    connections: 2048,
    header_wait: Duration::from_secs(60),
    connect: Duration::from_secs(30),
    idle: Duration::from_secs(30 * 60),
    remembered_hosts: 1024,
};

/// A running proxy. Dropping it closes its sockets and every connection.
pub struct Proxy {
    shared: Arc<Shared>,
    runtime: Handle,
    doors: BTreeMap<PathBuf, (Destination, AbortHandle)>,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

/// What all connections have in common.
struct Shared {
    /// `None` when it is not known whether there is an upstream proxy.
    upstream: Option<Matcher>,
    lookups: Lookups,
    names: Mutex<Names>,
    limits: Limits,
    free_connections: Arc<Semaphore>,
    policy: watch::Sender<Policy>,
    interception: Mutex<Option<Arc<Interception>>>,
    log: Option<Log>,
    reached: Mutex<BTreeSet<Destination>>,
}

impl Proxy {
    /// Serves `listener` on a thread of its own, by way of the proxy that the host's variables name, if any.
    pub fn start(listener: UnixListener, policy: Policy, log: Option<Log>) -> Result<Self> {
        let proxy = Self::unopened(policy, log, true)?;
        proxy.open(listener).map(|()| proxy)
    }

    /// It serves nobody until it is opened. Unless it `trusts_variables` to name the way out, it lets nothing out.
    pub fn unopened(policy: Policy, log: Option<Log>, trusts_variables: bool) -> Result<Self> {
        Self::new(policy, log, trusts_variables.then(Matcher::from_env), ask_the_system, LIMITS)
            .context("cannot start the proxy")
    }

    fn new(
        policy: Policy,
        log: Option<Log>,
        upstream: Option<Matcher>,
        resolve: Resolve,
        limits: Limits,
    ) -> Result<Self> {
        crate::host::process::allow_open_files();
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .max_blocking_threads(MAX_LOOKUP_THREADS)
            .build()?;
        let shared = Arc::new(Shared {
            upstream,
            lookups: Lookups::new(resolve),
            names: Mutex::default(),
            free_connections: Arc::new(Semaphore::new(limits.connections)),
            limits,
            policy: watch::Sender::new(policy),
            interception: Mutex::default(),
            log,
            reached: Mutex::default(),
        });
        let handle = runtime.handle().clone();
        let (stop, stopped) = oneshot::channel();
        let thread = thread::Builder::new().name("proxy".into()).spawn(move || {
            let _ = runtime.block_on(stopped);
            // A name lookup cannot be cancelled, so it is not waited for.
            runtime.shutdown_background();
        })?;
        Ok(Self { shared, runtime: handle, doors: BTreeMap::new(), running: Some((stop, thread)) })
    }

    pub fn open(&self, listener: UnixListener) -> Result<()> {
        self.listen(listener, Entrance::Web).map(drop)
    }

    pub fn open_gateway(&self, listener: UnixListener) -> Result<()> {
        self.listen(listener, Entrance::Gateway).map(drop)
    }

    /// Holds for every later request, and closes the open connections that it would not have let through.
    pub fn set_policy(&self, policy: Policy) {
        self.shared.policy.send_replace(policy);
    }

    /// Listens on exactly these sockets, each for its destination. The policy still decides.
    pub fn set_doors(&mut self, wanted: BTreeMap<PathBuf, Destination>) -> Result<()> {
        for (socket, (_, task)) in self.doors.extract_if(.., |socket, (to, _)| wanted.get(socket) != Some(to)) {
            task.abort();
            store::remove(&socket)?;
        }
        for (socket, destination) in wanted {
            if !self.doors.contains_key(&socket) {
                store::remove(&socket)?;
                let task = self.listen(UnixListener::bind(&socket)?, Entrance::Door(destination.clone()))?;
                self.doors.insert(socket, (destination, task));
            }
        }
        Ok(())
    }

    /// From now on, ends TLS toward the bindings' hosts in the authority's name and swaps their placeholders.
    pub fn set_bindings(&self, authority: &Authority, bindings: Vec<Binding>) -> Result<()> {
        self.set_bindings_trusting(authority, bindings, &certificates::extra_authorities())
    }

    fn set_bindings_trusting(&self, authority: &Authority, bindings: Vec<Binding>, trusted: &str) -> Result<()> {
        let interception = (!bindings.is_empty()).then(|| Interception::new(authority, bindings, trusted));
        *locked(&self.shared.interception) = interception.transpose()?.map(Arc::new);
        Ok(())
    }

    /// The destinations reached since the last call.
    pub fn take_reached(&self) -> BTreeSet<Destination> {
        std::mem::take(&mut locked(&self.shared.reached))
    }

    fn listen(&self, listener: UnixListener, entrance: Entrance) -> Result<AbortHandle> {
        listener.set_nonblocking(true)?;
        let _inside = self.runtime.enter();
        let listener = tokio::net::UnixListener::from_std(listener)?;
        Ok(self.runtime.spawn(accept(listener, entrance, self.shared.clone())).abort_handle())
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

impl Shared {
    /// The names that the policy and the secrets spell out.
    fn foreseen_hosts(&self) -> Vec<Destination> {
        let (policy, interception) = (self.policy.borrow(), locked(&self.interception));
        let all = policy.services().chain(policy.links.keys()).chain(interception.iter().flat_map(|it| it.hosts()));
        all.filter(|host| host.address().is_none()).cloned().chain([Destination::host_port(80)]).collect()
    }

    /// Present when a secret is bound to `destination`.
    fn interception(&self, destination: &Destination) -> Option<Arc<Interception>> {
        locked(&self.interception).clone().filter(|interception| interception.covers(destination))
    }
}

async fn accept(listener: tokio::net::UnixListener, entrance: Entrance, shared: Arc<Shared>) {
    loop {
        let Ok((guest, _)) = listener.accept().await else {
            // Most likely out of file descriptors, which ending connections give back.
            tokio::time::sleep(ACCEPT_RETRY_PAUSE).await;
            continue;
        };
        let turn = shared.free_connections.clone().acquire_owned().await;
        let (entrance, shared) = (entrance.clone(), shared.clone());
        tokio::spawn(async move {
            // Made in here, since a task would hold a captured future twice.
            session::serve(guest, entrance, shared).await;
            drop(turn);
        });
    }
}

#[cfg(test)]
mod tests;
