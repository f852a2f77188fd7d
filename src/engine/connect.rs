//! From a guest that has power to one that the user can work in.

use super::guest::{Orders, Waking};
use super::record::System;
use super::{Refresh, Vm};
use crate::error::{Context, Error, Result};
use crate::guest::user::User;
use crate::progress::Progress;

impl System {
    /// The digest of the host's settings that it has once it has carried these out.
    pub(super) fn settings_after(&self, orders: Orders) -> Option<String> {
        orders.host_settings.map(|settings| settings.digest).or_else(|| self.host_settings.clone())
    }
}

impl Vm<'_> {
    /// For a guest that has power already, and keeps it if this fails.
    pub(super) fn reach_running(&mut self, waking: Waking) -> Result<()> {
        let reached = self.guest()?.reach(&|| self.orders(&self.record.system, waking));
        let settings = self.record.system.settings_after(reached.context(format_args!("cannot reach {}", self.name))?);
        self.update(|record| record.system.host_settings = settings)
    }

    pub(super) fn orders(&self, system: &System, waking: Waking) -> Result<Orders> {
        self.write_ssh_config()?;
        self.note_use();
        let bindings = self.empty_bindings()?;
        let settings = self.host_settings(bindings.as_ref().map_or("", |(own, _)| &own.certificate))?;
        // Any command may reconnect, in any environment; only a start brings the host's settings anew.
        let stay = system
            .host_settings
            .as_ref()
            .is_some_and(|known| *known == settings.digest || waking == Waking::Reconnected);
        Ok(Orders {
            waking,
            machine_id: self.record.id.simple().to_string(),
            locked: system.locked,
            mount: self.record.mount.clone().filter(|_| self.instance().extras.share.is_some()),
            packs: system.pack_state.clone(),
            host_settings: (!stay).then_some(settings),
            policy: self.policy(),
            gateway: self.gateway()?,
            bindings,
        })
    }

    /// For a running VM whose helper is gone, or which an interrupted command left halfway up.
    /// Warns of what the new helper has to do without.
    pub(super) fn reconnect(&mut self, progress: &dyn Progress) -> Result<()> {
        let problems = self.reconnect_fetching(Refresh::None, progress)?;
        problems.iter().for_each(|problem| progress.warn(&problem.message));
        Ok(())
    }

    /// Returns what kept a secret from being delivered.
    pub(super) fn reconnect_fetching(&mut self, refresh: Refresh, progress: &dyn Progress) -> Result<Vec<Error>> {
        if self.is_unconfined() {
            return Err(Error::in_the_way(format!(
                "{} runs with an open network, which its policy forbids",
                self.name
            ))
            .hint("it was started outside bothy, or an `up` was interrupted")
            .hint(format!("`bothy restart {}` starts it confined", self.name)));
        }
        let wants_secrets = self.record.secrets.are_in_play() && self.record.intent.is_none();
        // First, as this may be cut short with a helper that answers and has no values.
        self.update(|record| record.secrets.due |= wants_secrets)?;
        self.reach_running(Waking::Reconnected)?;
        self.reopen_ports()?;
        if !self.guest()?.keep_environment()? {
            progress.warn(&format!(
                "the proxy settings that {0} was started with are not known, so its proxy lets nothing out; \
                 `bothy restart {0}` gives it this shell's",
                self.name
            ));
        }
        if wants_secrets { self.restore_secrets(refresh) } else { Ok(Vec::new()) }
    }

    pub(super) fn is_connected(&self) -> bool {
        self.record.intent.is_none() && self.guest().is_ok_and(|guest| guest.is_connected())
    }

    /// Ready for the user's commands. Takes a lock only if the helper has to be replaced.
    pub fn connected(self, progress: &dyn Progress) -> Result<Self> {
        self.note_use();
        if self.is_connected() && self.is_running() {
            return Ok(self);
        }
        let mut vm = self.locked(progress)?;
        if !vm.is_running() {
            let message = format!("{} is {}", vm.name, if vm.record.suspended { "suspended" } else { "stopped" });
            return Err(Error::in_the_way(message).hint(format!("`bothy up {}` starts it", vm.name)));
        }
        if !vm.is_connected() {
            vm.reconnect(progress)?;
        }
        progress.finish();
        Ok(Self { lock: None, ..vm })
    }

    pub fn user(&self) -> Result<User> {
        self.guest()?.user()
    }
}
