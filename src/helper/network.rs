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
use crate::network::log::Log;
use crate::network::policy::Policy;
use crate::network::proxy::{Authority, Binding, Proxy};
use crate::network::scope::Scope;
use crate::protocol::request::Address;
use crate::store;

const PROXY_SOCKET: &str = "proxy.sock";
const GATEWAY_SOCKET: &str = "gateway.sock";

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
        let bind = |name| store::remove(&run_dir.join(name)).and_then(|()| Ok(UnixListener::bind(run_dir.join(name))?));
        proxy.open(bind(PROXY_SOCKET)?)?;
        proxy.open_gateway(bind(GATEWAY_SOCKET)?)?;
        link.listen(Address::Tcp(PROXY_ADDRESS), run_dir.join(PROXY_SOCKET))?;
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

    /// The guest must have the gateway's address by now.
    pub fn open_gateway(&self) -> Result<()> {
        self.link.listen(Address::Gateway, self.run_dir.join(GATEWAY_SOCKET))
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
        let learns = self.learners > 0;
        let others = self.policy.others.or(learns.then_some(Scope::Public));
        self.proxy.set_policy(Policy { others, learns, ..self.policy.clone() });
    }
}
