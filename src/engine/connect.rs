//! From a guest that has power to one that the user can work in.

use super::guest::{Orders, Waking};
use super::record::System;
use super::secrets::deliver;
use super::{Locked, Refresh, Vm, expiry, near, network, ports, ssh_config};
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
    pub fn is_connected(&self) -> bool {
        self.record.lifecycle.is_settled() && self.guest().is_ok_and(|guest| guest.is_connected())
    }

    pub fn user(&self) -> Result<User> {
        self.guest()?.user()
    }
}

/// For a guest that has power already, and keeps it if this fails.
pub fn reach_running(vm: &mut Locked, waking: Waking) -> Result<()> {
    let reached = vm.guest()?.reach(&|| orders(vm, &vm.record.system, waking, false));
    let settings = vm.record.system.settings_after(reached.context(format_args!("cannot reach {}", vm.name))?);
    vm.update(|record| record.system.host_settings = settings)
}

pub fn orders(vm: &Vm, system: &System, waking: Waking, ends_programs: bool) -> Result<Orders> {
    ssh_config::write_ssh_config(vm)?;
    expiry::note_use(vm);
    let bindings = deliver::empty_bindings(vm)?;
    let settings = deliver::host_settings(vm)?;
    // Any command may reconnect, in any environment; only a start brings the host's settings anew.
    let stay =
        system.host_settings.as_ref().is_some_and(|known| *known == settings.digest || waking == Waking::Reconnected);
    Ok(Orders {
        waking,
        ends_programs,
        machine_id: vm.record.id.simple().to_string(),
        locked: system.locked,
        mount: vm.record.mount.clone().filter(|_| vm.instance().extras.share.is_some()),
        packs: system.pack_state.clone(),
        host_settings: (!stay).then_some(settings),
        policy: network::policy(vm, &vm.record, system)?,
        gateway: network::gateway(vm),
        bindings,
    })
}

/// For a running VM whose helper is gone, or which an interrupted command left halfway up.
/// Warns of what the new helper has to do without.
pub fn reconnect(vm: &mut Locked, progress: &dyn Progress) -> Result<()> {
    let problems = reconnect_fetching(vm, Refresh::None, progress)?;
    problems.iter().for_each(|problem| progress.warn(&problem.message));
    Ok(())
}

/// For a VM that runs.
pub fn connect(vm: &mut Locked, progress: &dyn Progress) -> Result<()> {
    if vm.is_connected() { Ok(()) } else { reconnect(vm, progress) }
}

pub fn connect_if_due(vm: &mut Locked, progress: &dyn Progress) -> Result<()> {
    if !vm.is_running() || vm.is_connected() || network::is_unconfined(vm) {
        return Ok(());
    }
    progress.step(&format!("Reconnecting to {}", vm.name));
    // One that was on its way down is simply stopped.
    reconnect(vm, progress).or_else(|error| if vm.is_running() { Err(error) } else { Ok(()) })
}

/// Returns what kept a secret from being delivered.
pub fn reconnect_fetching(vm: &mut Locked, refresh: Refresh, progress: &dyn Progress) -> Result<Vec<Error>> {
    if vm.token.is_some() {
        return near::reconnect(vm, refresh, progress);
    }
    if network::is_unconfined(vm) {
        return Err(Error::in_the_way(format!("{} runs with an open network, which its policy forbids", vm.name))
            .hint("it was started outside bothy, or an `up` was interrupted")
            .hint(format!("`bothy restart {}` starts it confined", vm.name)));
    }
    let wants_secrets = vm.record.secrets.are_in_play() && vm.record.lifecycle.is_settled();
    // First, as this may be cut short with a helper that answers and has no values.
    vm.update(|record| record.secrets.due |= wants_secrets)?;
    reach_running(vm, Waking::Reconnected)?;
    ports::reopen_ports(vm)?;
    if !vm.guest()?.keep_environment()? {
        progress.warn(&format!(
            "the proxy settings that {0} was started with are not known, so its proxy lets nothing out; \
                 `bothy restart {0}` gives it this shell's",
            vm.name
        ));
    }
    if wants_secrets && !vm.machines.serves_a_client { deliver::restore_secrets(vm, refresh) } else { Ok(Vec::new()) }
}
