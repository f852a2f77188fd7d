//! The helper's proxy, and the listeners in the guest that lead to it.

use std::collections::BTreeSet;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use super::{NETWORK_LOG, Orders};
use crate::error::Result;
use crate::guest::PROXY_ADDRESS;
use crate::guest::link::Link;
use crate::host::locked;
use crate::network::destination::Destination;
use crate::network::gateway::{self, Gateway};
use crate::network::log::Log;
use crate::network::policy::Policy;
use crate::network::proxy::{Authority, Binding, Proxy};
use crate::network::scope::Scope;
use crate::protocol::request::Address;
use crate::store;

const PROXY_SOCKET: &str = "proxy.sock";

pub struct Network {
    run_dir: PathBuf,
    link: Arc<Link>,
    state: Mutex<State>,
}

struct State {
    proxy: Proxy,
    policy: Policy,
    learners: u32,
    bindings: Vec<Binding>,
}

impl Network {
    pub(super) fn start(run_dir: &Path, link: Arc<Link>, orders: &Orders) -> Result<Self> {
        let (policy, log) = (orders.config.policy.clone(), Log::at(run_dir.join(NETWORK_LOG)));
        let proxy = Proxy::unopened(policy.clone(), Some(log), !orders.upstream_is_unknown)?;
        if let Some((authority, bindings)) = &orders.config.bindings {
            proxy.set_bindings(authority, bindings.clone())?;
        }
        let socket = run_dir.join(PROXY_SOCKET);
        store::remove(&socket)?;
        proxy.open(UnixListener::bind(&socket)?)?;
        link.listen(Address::Tcp(PROXY_ADDRESS), socket)?;
        let state = Mutex::new(State { proxy, policy, learners: 0, bindings: Vec::new() });
        Ok(Self { run_dir: run_dir.to_owned(), link, state })
    }

    pub fn set_policy(&self, policy: Policy) {
        let mut state = locked(&self.state);
        state.policy = policy;
        state.enforce();
    }

    pub fn set_learning(&self, begins: bool) {
        let mut state = locked(&self.state);
        state.learners = if begins { state.learners + 1 } else { state.learners - 1 };
        state.enforce();
    }

    /// The listener of a door that is gone stays in the guest, and leads nowhere.
    pub fn set_gateway(&self, gateway: Option<&Gateway>) -> Result<()> {
        let doors = gateway.map_or(&[][..], |gateway| &gateway.doors);
        let socket = |listener: u16| self.run_dir.join(format!("{listener}.sock"));
        let sockets = doors.iter().map(|door| (socket(door.listener), door.destination.clone()));
        locked(&self.state).proxy.set_doors(sockets.collect())?;
        if gateway.is_none() {
            return Ok(());
        }
        let routes = doors.iter().map(|door| (door.listener, socket(door.listener)));
        let mut routes = routes.chain([(gateway::WEB_PORT, self.run_dir.join(PROXY_SOCKET))]);
        routes.try_for_each(|(port, socket)| self.link.listen(Address::Tcp((gateway::ADDRESS, port).into()), socket))
    }

    pub fn set_bindings(&self, authority: &Authority, mut bindings: Vec<Binding>) -> Result<()> {
        let mut state = locked(&self.state);
        for binding in bindings.iter_mut().filter(|binding| binding.value.is_empty()) {
            let is_same = |old: &&Binding| {
                (&old.name, &old.hosts, old.read_only) == (&binding.name, &binding.hosts, binding.read_only)
            };
            binding.value = state.bindings.iter().find(is_same).map(|old| old.value.clone()).unwrap_or_default();
        }
        state.bindings.clone_from(&bindings);
        state.proxy.set_bindings(authority, bindings)
    }

    pub fn held_secrets(&self) -> BTreeSet<String> {
        let state = locked(&self.state);
        state.bindings.iter().filter(|binding| !binding.value.is_empty()).map(|binding| binding.name.clone()).collect()
    }

    pub fn take_reached(&self) -> BTreeSet<Destination> {
        locked(&self.state).proxy.take_reached()
    }
}

impl State {
    fn enforce(&self) {
        let others = self.policy.others.or((self.learners > 0).then_some(Scope::Public));
        self.proxy.set_policy(Policy { others, ..self.policy.clone() });
    }
}
