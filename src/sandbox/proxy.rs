//! The host's proxy, for a sandbox with an allowlist.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::net::UnixListener;

use jiff::Timestamp;

use super::bridge;
use super::run_dir::RunDir;
use crate::error::Result;
use crate::network::destination::Destination;
use crate::network::log::Log;
use crate::network::policy::Policy;
use crate::network::proxy::Proxy;
use crate::progress::Progress;

const MOST_REFUSALS_SHOWN: usize = 10;

/// Many commands never connect, so it starts with the first connection.
pub struct ProxyOnDemand<'a> {
    run_dir: &'a RunDir,
    waiting: Option<(UnixListener, Policy)>,
    running: Option<Proxy>,
}

impl<'a> ProxyOnDemand<'a> {
    /// Without a policy it does nothing.
    pub fn listen(policy: Option<Policy>, run_dir: &'a RunDir) -> Result<Self> {
        let mut proxy = Self { run_dir, waiting: None, running: None };
        let Some(policy) = policy else { return Ok(proxy) };
        let has_doors = !doors(&policy).is_empty();
        proxy.waiting = Some((run_dir.listen(bridge::PROXY_SOCKET)?, policy));
        // Only a running proxy listens at its doors.
        if has_doors {
            proxy.start()?;
        }
        Ok(proxy)
    }

    /// Once this has a connection, it is time to start.
    pub fn unserved_socket(&self) -> Option<&UnixListener> {
        self.waiting.as_ref().map(|(listener, _)| listener)
    }

    pub fn start(&mut self) -> Result<()> {
        let Some((listener, policy)) = self.waiting.take() else { return Ok(()) };
        let socket = |port| self.run_dir.socket(&bridge::door_socket(port));
        let doors = doors(&policy).into_iter().map(|(port, to)| (socket(port), to)).collect();
        let proxy = Proxy::start(listener, policy, Some(Log::at(self.run_dir.network_log())))?;
        self.running.insert(proxy).set_doors(doors)
    }

    pub fn report_refusals(&self, progress: &dyn Progress) -> Result<()> {
        if self.running.is_none() {
            return Ok(());
        }
        let events = Log::at(self.run_dir.network_log()).since(Timestamp::MIN)?;
        let rules: BTreeSet<String> = events.into_iter().filter_map(|event| event.rule).collect();
        if !rules.is_empty() {
            let shown = Vec::from_iter(rules.iter().take(MOST_REFUSALS_SHOWN).map(String::as_str)).join(", ");
            let more = if rules.len() > MOST_REFUSALS_SHOWN { " and more" } else { "" };
            progress.warn(&format!("the allowlist blocked {shown}{more}; `--allow RULE` lets one through"));
        }
        Ok(())
    }
}

/// The host's ports that are allowed appear on the sandbox's loopback, where its tools expect them.
pub fn doors(policy: &Policy) -> BTreeMap<u16, Destination> {
    policy.services().filter(|service| service.is_on_host()).map(|service| (service.port, service.clone())).collect()
}
