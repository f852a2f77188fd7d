//! Taking a step on a VM of a named host. One that needs the checkout, a secret or a port is taken here, through the
//! VM's own streams; any other by that host, which never asks this machine for anything.

use std::process::Command;

use super::interface::Taken;
use super::record::{Asked, Following, Secrets};
use super::secrets::{self, deliver};
use super::{
    Chore, Effects, Lifecycle, Locked, Machines, Paper, Record, Refresh, Supplies, Token, Vm, agents, code, mirror,
    paper, ports, ssh_config, step, system,
};
use crate::error::{Error, Result};
use crate::helper::Helper;
use crate::host::cancel;
use crate::plan::{Place, Step};
use crate::progress::Progress;
use crate::store;

/// The hidden command that is a far VM's helper on this machine.
pub const ATTEND_COMMAND: &str = "_attend";

pub(super) fn is_taken_here(step: &Step) -> bool {
    use Step::*;

    matches!(
        step,
        Regardless { .. }
            | Adopt
            | SetFollowing { .. }
            | TakeGrants(_)
            | ApproveSecrets { .. }
            | Grant { .. }
            | Revoke(_)
            | SetSshAgent(_)
            | RenewSecrets(_)
            | DeliverSecrets
            | DeliverFiles
            | SetPath(_)
            | SetPorts(_)
            | Forward(_)
            | EndForward(_)
            | Brief
            | DeliverCode(_)
            | Admit(_)
            | FastForward
            | RunSetup(_)
            | RenewSetup(_)
            | ReuseSetup(_)
            | LaunchStart(_)
            | LaunchServices(_)
    )
}

impl Machines {
    /// On the VM whose name `token` holds. If there is one, `vm` is as the last step has left it.
    pub fn take_step(
        &self,
        token: &Token,
        vm: Option<&Vm>,
        step: &Step,
        supplies: &Supplies,
        progress: &dyn Progress,
    ) -> Result<Taken> {
        if self.far().is_none() {
            return self.engine().take(token, step, supplies, progress);
        }
        let mut effects = Effects::default();
        let (vm, outcome) = match vm {
            Some(vm) => {
                let mut vm =
                    hold(Vm { machines: self, name: vm.name.clone(), record: vm.record.clone() }, token, progress)?;
                let outcome = step::take(&mut vm, step, supplies, &mut effects, progress);
                // The host finds a VM by its folder, and may have missed an earlier attempt.
                let amended = (*step == Step::Adopt).then(|| Chore::Amend(vm.record.clone().into()));
                let outcome = outcome.and_then(|()| amended.map_or(Ok(()), |chore| vm.have_done(chore, progress)));
                (vm, outcome)
            }
            None => {
                let mut vm = make(self, token, step, supplies, &mut effects, progress)?;
                let then = if let Step::ForkItem { then, .. } = step { &then[..] } else { &[] };
                let outcome = catch_up(&mut vm, !matches!(step, Step::RestoreVm { .. } | Step::Arrive), &mut effects);
                let outcome = outcome.and_then(|()| step::take_all(&mut vm, then, &mut effects, progress));
                (vm, outcome)
            }
        };
        let is_connected = vm.is_connected();
        Ok(Taken { vm: Some((vm.vm.name, vm.vm.record)), effects, failure: outcome.err(), is_connected })
    }
}

/// What a VM that this step makes is to have of the user's.
fn first_record(machines: &Machines, name: &str, step: &Step, supplies: &Supplies) -> Result<Record> {
    Ok(match (step, &supplies.like) {
        (Step::ForkItem { .. }, Some(like)) => as_a_fork(like.clone(), name, false),
        (Step::Arrive, Some(like)) => like.clone(),
        (Step::RestoreVm { item, place }, _) => {
            let old = machines.engine().item(item)?.record;
            let named = old.secrets.named.iter().filter(|_| *place == Place::InItsFolder).cloned().collect();
            // The host has said which VM it is, so it may not write in a checkout until the user says so again.
            let following = Following { both_ways: false, ..old.following };
            let record = Record { secrets: Secrets { named, ..Secrets::default() }, following, ..old };
            if *place == Place::Apart { record.apart_as(name) } else { record }
        }
        _ => {
            let record = system::new_record(supplies)?;
            let asked =
                Asked { lineage: store::new_id(), repo: record.code.repo.clone(), is_new: true, ..Asked::default() };
            Record { asked: Some(asked), ..record }
        }
    })
}

fn as_a_fork(source: Record, name: &str, has_grants: bool) -> Record {
    let secrets = if has_grants { source.secrets.clone() } else { Secrets::default() };
    let Asked { lineage, repo, .. } = source.asked.clone().unwrap_or_default();
    let asked = Asked { lineage, repo, is_new: true, grants_of: has_grants.then_some(source.id), ..Asked::default() };
    Record { secrets, forwards: Vec::new(), notes: None, asked: Some(asked), ..source.apart_as(name) }
}

fn hold<'a>(vm: Vm<'a>, token: &Token, progress: &dyn Progress) -> Result<Locked<'a>> {
    let lock = vm.machines.lock_here(&vm.name, progress)?.into();
    Ok(Locked { vm, lock, token: Some(token.clone()) })
}

fn make<'a>(
    machines: &'a Machines,
    token: &Token,
    step: &Step,
    supplies: &Supplies,
    effects: &mut Effects,
    progress: &dyn Progress,
) -> Result<Locked<'a>> {
    let name = &token.name;
    mirror::expect(&machines.store, name, first_record(machines, name, step, supplies)?)?;
    let bare = match step {
        Step::ForkItem { item, .. } => &Step::ForkItem { item: item.clone(), then: Vec::new() },
        step => step,
    };
    let taken = machines.engine().take(token, bare, supplies, progress).inspect_err(|_| give_up(machines, name))?;
    effects.absorb(taken.effects);
    let (name, record) = taken.vm.filter(|(made, _)| made == name).ok_or_else(|| Error::failed("no VM was made"))?;
    hold(Vm { machines, name, record }, token, progress)
}

/// Changes only this machine's copy of the record.
fn note(vm: &mut Locked, change: impl FnOnce(&mut Record, &mut Asked)) -> Result<()> {
    let (mut record, mut asked) = (vm.record.clone(), vm.record.asked.clone().unwrap_or_default());
    change(&mut record, &mut asked);
    record.asked = record.asked.map(|_| asked);
    if record != vm.record {
        mirror::write(&vm.machines.store, &vm.name, &record)?;
        vm.vm.record = record;
    }
    Ok(())
}

/// Before the host hears of it, so that what the host then says can be believed.
pub(super) fn note_wish(vm: &mut Locked, step: &Step, supplies: &Supplies) -> Result<()> {
    let begins_a_run = matches!(step, Step::Start | Step::Rebuild(_) | Step::StartToLook) && !vm.is_running();
    note(vm, |record, asked| match step {
        Step::SetAllowlist => record.allow.clone_from(&supplies.limits.allow),
        Step::DeliverCode(repo) => asked.repo.clone_from(repo),
        Step::Rename { name, .. } => asked.next_name = Some(name.clone()),
        Step::TakeOver => record.lifecycle.settle(),
        Step::Restore { .. } => asked.is_being_restored = true,
        Step::Start | Step::Rebuild(_) | Step::StartToLook => {
            asked.is_stopped = false;
            record.forwards.retain(|_| !begins_a_run);
        }
        _ => {}
    })
}

/// A host that cannot say whether it has made the VM is asked again by the next command.
fn give_up(machines: &Machines, name: &str) {
    if cancel::shielded(|| machines.load(name).is_ok_and(|vm| vm.is_none())) {
        let _ = mirror::retire(&machines.store, uuid::Uuid::nil(), name);
    }
}

/// Has the host take it, and does what goes with it here.
pub(super) fn take_afar(
    vm: &mut Locked,
    token: &Token,
    step: &Step,
    supplies: &Supplies,
    effects: &mut Effects,
    progress: &dyn Progress,
) -> Result<()> {
    let (machines, before) = (vm.machines, vm.vm.clone());
    let keeps_the_disks = matches!(step, Step::SaveSnapshot(..) | Step::Restore { .. } | Step::Discard);
    let no_sync = keeps_the_disks.then(|| vm.lock_workspace()).transpose()?;
    if keeps_the_disks {
        paper::deposit_notes(vm)?;
    }
    let stops = matches!(step, Step::Stop | Step::Rest | Step::Suspend);
    match step {
        _ if stops => vm.guest()?.disconnect()?,
        Step::Connect if vm.record.asked.as_ref().is_some_and(|asked| asked.is_stopped) => {
            let error = Error::in_the_way(format!("you have stopped {}, but its host says that it runs", vm.name));
            return Err(error.hint(format!("`bothy restart {}` starts it anew", vm.name)));
        }
        Step::Fork { .. } => return fork(vm, token, step, supplies, effects, progress),
        Step::Rename { name, .. } if *name != vm.name => code::drop_remote(vm, progress),
        _ => {}
    }
    let taken = machines.engine().take(token, step, supplies, progress)?;
    drop(no_sync);
    effects.absorb(taken.effects);
    take_in(vm, taken.vm)?;
    // The host has cleared it away.
    if *step == Step::Recover && vm.record.lifecycle == Lifecycle::Creating {
        return taken.failure.map_or_else(|| mirror::retire(&machines.store, vm.record.id, &vm.name), Err);
    }
    if matches!(step, Step::Discard | Step::Destroy | Step::Purge) {
        taken.failure.map_or(Ok(()), Err)?;
        code::drop_remote(vm, progress);
        before.record.lease.iter().try_for_each(|lease| machines.refill(&lease.pool))?;
        return mirror::retire(&machines.store, vm.record.id, &vm.name);
    }
    if vm.name != before.name {
        vm.guest()?.disconnect()?;
    }
    if taken.failure.is_none() {
        note(vm, |record, asked| match step {
            Step::SetUntrusted(untrusted) => record.set_untrusted(*untrusted),
            _ => asked.is_stopped |= stops,
        })?;
    }
    let caught_up = catch_up(vm, taken.is_connected, effects);
    taken.failure.map_or(caught_up, Err)?;
    if matches!(step, Step::Restore { .. } | Step::Rename { .. }) {
        note(vm, |_, asked| (asked.is_being_restored, asked.next_name) = (false, None))?;
    }
    if before.workspace_notes() != vm.workspace_notes() && before.name == vm.name {
        store::remove(&before.workspace_notes())?;
    }
    if let Step::Conclude { .. } = step {
        effects.note(vm.note_repository().err());
        ports::reopen_ports(vm)?;
        agents::brief(vm);
    }
    Ok(())
}

fn take_in(vm: &mut Locked, told: Option<(String, Record)>) -> Result<()> {
    let own = told.filter(|(_, record)| record.id == vm.record.id);
    (vm.vm.name, vm.vm.record) = own.ok_or_else(|| Error::failed("the host has answered for another VM"))?;
    Ok(())
}

fn fork(
    vm: &mut Locked,
    token: &Token,
    step: &Step,
    supplies: &Supplies,
    effects: &mut Effects,
    progress: &dyn Progress,
) -> Result<()> {
    let (machines, Step::Fork { tag, grants, live, then }) = (vm.machines, step) else { return Ok(()) };
    for Token { name, .. } in &supplies.names {
        mirror::expect(&machines.store, name, as_a_fork(vm.record.clone(), name, *grants))?;
    }
    let bare = Step::Fork { tag: tag.clone(), grants: false, live: *live, then: Vec::new() };
    let taken = machines.engine().take(token, &bare, supplies, progress)?;
    effects.absorb(taken.effects);
    take_in(vm, taken.vm)?;
    let mut outcome = taken.failure.map_or(Ok(()), Err);
    for token in &supplies.names {
        let mut set_going = || {
            let Some(fork) = machines.load(&token.name)? else {
                return mirror::retire(&machines.store, uuid::Uuid::nil(), &token.name);
            };
            let mut fork = hold(fork, token, progress)?;
            catch_up(&mut fork, true, effects)?;
            step::take_all(&mut fork, then, effects, progress)
        };
        outcome = outcome.and(set_going());
    }
    outcome
}

/// Gives this machine what it needs for the VM as the host has left it: its notes and, if it `is_connected`, a helper.
fn catch_up(vm: &mut Locked, is_connected: bool, effects: &mut Effects) -> Result<()> {
    let is_connected = is_connected && !vm.record.asked.as_ref().is_some_and(|asked| asked.is_stopped);
    if !vm.workspace_notes().exists() {
        paper::collect_notes(vm)?;
    }
    if let Some(Asked { is_new: true, grants_of, .. }) = vm.record.asked {
        grants_of.map(|source| secrets::vault_of(&vm.machines.store, source).copy_to(&vm.vault())).transpose()?;
        secrets::take_waiting_secrets(vm)?;
        note(vm, |_, asked| asked.is_new = false)?;
    }
    // ssh would take it for another VM of its name.
    if vm.record.asked.is_some()
        && !(vm.dir().join(ssh_config::FILE).exists() && vm.guest()?.is_connected() == is_connected)
    {
        [Paper::UserKey, Paper::KnownHosts].into_iter().try_for_each(|paper| vm.fetch(paper).map(drop))?;
        ssh_config::write_ssh_config(vm)?;
    }
    if !is_connected || vm.guest()?.is_connected() {
        return Ok(());
    }
    let (helper, mut command) = (Helper::of(&vm.machines.store, &vm.record.short_id())?, Command::new("env"));
    command.args(vm.machines.store.own_command()?).args([ATTEND_COMMAND, &vm.name]);
    helper.start_near(command)?;
    if vm.record.lifecycle.is_settled() {
        ports::reopen_ports(vm)?;
        // A run that has been given nothing yet gets it from its plan.
        if vm.record.secrets.are_in_play() && helper.note_file().exists() {
            effects.note(deliver::restore_secrets(vm, Refresh::None)?);
        }
    }
    Ok(())
}

/// As [`super::connect::reconnect_fetching`].
pub(super) fn reconnect(vm: &mut Locked, refresh: Refresh, progress: &dyn Progress) -> Result<Vec<Error>> {
    step::take(vm, &Step::Connect, &Supplies::default(), &mut Effects::default(), progress)?;
    deliver::restore_secrets(vm, refresh)
}

impl Vm<'_> {
    /// Notes that it is being used. Says whether the user's commands can reach it as it is.
    pub fn is_ready_for_use(&self) -> Result<bool> {
        let pulse = self.machines.engine().pulse(&self.name, &true)?;
        Ok(pulse.is_running && pulse.is_connected && (self.machines.far().is_none() || self.is_connected()))
    }
}
