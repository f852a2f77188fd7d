//! Taking one step of a plan. Each is recorded, so that none is lost to an interruption.

use std::sync::Mutex;

use serde::{Deserialize, Serialize};

use super::local::redeem;
use super::secrets::{self, deliver};
use super::system::{self, Outset, Source};
use super::trash::{self, restore};
use super::{
    Following, Locked, Manifest, Record, Refresh, Reserved, SetupWish, Token, agents, arrival, code, connect, expiry,
    fork, images, memory, mount, near, network, packages, pool, ports, power, remove, services, setup, snapshot,
    ssh_config,
};
use crate::error::{Error, Result};
use crate::host::{cancel, locked};
use crate::network::allowlist::Limits;
use crate::plan::Step;
use crate::progress::Progress;
use crate::project::Folder;
use crate::settings::Enforcement;
use crate::workspace::Head;

/// What was made ready for a plan's steps.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Supplies {
    /// The plan's.
    pub limits: Limits,
    /// That of a new system.
    pub enforcement: Enforcement,
    /// The image of a new system.
    pub source: Option<Source>,
    pub outset: Option<Outset>,
    /// For a new VM whose `setup` may be cached.
    pub setup: Option<SetupWish>,
    /// Gives a VM that is made of an item its size and network policy, and one that arrives all of its record.
    pub like: Option<Record>,
    pub manifest: Option<Manifest>,
    /// The project's, with its commit.
    pub folder: Option<Folder>,
    pub head: Option<Head>,
    /// Reserved for a rename or for forks.
    pub names: Vec<Token>,
}

impl Supplies {
    pub(super) fn for_creation(&self) -> Result<(&Source, &Outset)> {
        Ok((self.source()?, self.outset.as_ref().ok_or_else(|| Error::failed("the step was given no new VM"))?))
    }

    pub fn source(&self) -> Result<&Source> {
        self.source.as_ref().ok_or_else(|| Error::failed("the step was given no image"))
    }
}

/// What came of the steps so far.
#[derive(Default, Deserialize, Serialize)]
pub struct Effects {
    pub warnings: Vec<String>,
    /// The id of what went to the trash.
    pub trashed: Option<String>,
    /// The packages that have a newer version.
    pub updates: Vec<String>,
    pub needs_boot: bool,
}

impl Effects {
    pub fn absorb(&mut self, later: Self) {
        self.warnings.extend(later.warnings);
        self.updates.extend(later.updates);
        self.needs_boot |= later.needs_boot;
        self.trashed = later.trashed.or(self.trashed.take());
    }

    pub(super) fn note(&mut self, problems: impl IntoIterator<Item = Error>) {
        self.warnings.extend(problems.into_iter().map(|problem| problem.message));
    }
}

pub fn take(
    vm: &mut Locked,
    step: &Step,
    supplies: &Supplies,
    effects: &mut Effects,
    progress: &dyn Progress,
) -> Result<()> {
    if let Some(token) = vm.token.clone() {
        near::note_wish(vm, step, supplies)?;
        if !near::is_taken_here(step) {
            return near::take_afar(vm, &token, step, supplies, effects, progress);
        }
    }
    let checkout = supplies.folder.as_ref().map(|folder| &*folder.path);
    let names = |machines| supplies.names.iter().map(|token| redeem(machines, token)).collect::<Result<Vec<_>>>();
    match step {
        Step::Create(_) | Step::Arrive | Step::RestoreVm { .. } | Step::ForkItem { .. } | Step::Forget => {
            return Err(Error::failed(format!("{} exists already", vm.name)));
        }
        Step::RememberLimits | Step::RememberTrust | Step::AddOwnFiles => {
            return Err(Error::failed(format!("{step:?} takes the user's files")));
        }
        Step::Regardless { step, then } => {
            let taken = take(vm, step, supplies, effects, progress);
            cancel::check()?;
            taken.and(take_all(vm, then, effects, progress))?;
        }
        Step::TakeOver => arrival::take_over(vm)?,
        Step::Recover => power::recover(vm, progress)?,
        Step::WatchExpiry => expiry::watch_expiry(vm)?,
        Step::Conclude { image, has_started } => {
            effects.warnings = images::conclude(vm, image, *has_started, progress)?
        }
        Step::Adopt => vm.update(|record| {
            // The user has let it write in that checkout alone.
            let is_same =
                record.folder.as_ref().zip(supplies.folder.as_ref()).is_some_and(|(old, new)| old.same_identity(new));
            record.following.both_ways &= is_same;
            record.folder.clone_from(&supplies.folder);
        })?,
        Step::Rename { name, wanted_name } => {
            names(vm.machines)?.pop().filter(|_| *name != vm.name).map_or(Ok(()), |name| rename(vm, name, progress))?;
            vm.update(|record| record.wanted_name.clone_from(wanted_name))?;
        }
        Step::SetTtl(ttl) => expiry::set_ttl(vm, *ttl)?,
        Step::Lend(lease, ttl) => pool::lend(vm, lease, *ttl)?,
        Step::SetUntrusted(untrusted) => {
            // They were for a project that the user trusted.
            network::set_links(vm, vm.record.links.iter().filter(|_| !untrusted).cloned().collect())?;
            vm.update(|record| record.set_untrusted(*untrusted))?
        }
        &Step::SetFollowing { paused, both_ways } => {
            vm.update(|record| record.following = Following { paused, both_ways })?
        }
        Step::SetAllowlist => network::set_allowlist(vm, supplies.limits.allow.clone())?,
        Step::SetEnforcement(enforcement) => network::set_enforcement(vm, *enforcement)?,
        Step::SetLinks(links) => network::set_links(vm, links.clone())?,
        Step::Unlock => network::give_root_back(vm)?,
        Step::SetMount(mount) => mount::set_mount(vm, mount.clone())?,

        Step::Rebuild(_) => system::rebuild(vm, supplies, progress)?,
        Step::Stop => power::stop(vm, false, progress)?,
        Step::Rest => power::stop(vm, true, progress)?,
        Step::Suspend => memory::suspend(vm, progress)?,
        Step::DropMemory => memory::drop_memory(vm)?,
        Step::Resize(size) => power::resize(vm, *size)?,
        Step::Start => power::start(vm, progress)?,
        Step::Connect => connect::connect(vm, progress)?,
        Step::ConnectIfDue => connect::connect_if_due(vm, progress)?,
        Step::StartToLook => remove::start_to_look(vm, progress)?,

        Step::UpdateItems => {
            vm.machines.tidy_trash(progress);
            trash::own_items(vm)?.iter().try_for_each(|item| trash::write_record_into(vm, item))?;
        }
        Step::Discard => effects.trashed = Some(trash::discard(vm, progress)?),
        Step::Destroy => remove::destroy(vm, progress)?,
        Step::Purge => remove::purge(vm, progress)?,

        Step::SaveSnapshot(tag, keep) => snapshot::save(vm, tag.clone(), *keep, progress)?,
        Step::Restore { tag, keeps_system, to_trash } => {
            effects.trashed = snapshot::restore_snapshot(vm, tag, *keeps_system, *to_trash, progress)?;
        }
        Step::RemoveSnapshot { tag, to_trash } => {
            effects.trashed = snapshot::remove_snapshot(vm, tag, *to_trash, progress)?;
        }
        Step::AdoptSnapshot { item, tag } => restore::adopt_snapshot(vm, item, tag, progress)?,
        Step::Fork { tag, grants, live, then } => {
            let warnings = Mutex::new(&mut effects.warnings);
            let then = |fork: &mut Locked, progress: &dyn Progress| {
                let mut own = Effects::default();
                let taken = take_all(fork, then, &mut own, progress);
                locked(&warnings).extend(own.warnings);
                taken
            };
            fork::make_forks(vm, names(vm.machines)?, (tag.as_deref(), *grants, *live), then, progress)?;
        }
        Step::FindUpdates => {
            effects.updates = packages::find_updates(vm, progress)?;
            effects.needs_boot = vm.guest()?.report()?.needs_boot;
        }
        Step::Upgrade => effects.needs_boot = packages::upgrade(vm, progress)?,

        Step::TakeGrants(source) => secrets::take_grants_of(vm, &vm.machines.named(source)?)?,
        Step::ApproveSecrets { named, grant, ssh_agent } => secrets::approve_secrets(vm, named, grant, *ssh_agent)?,
        Step::Grant { name, id } => secrets::grant(vm, name, id, progress)?,
        Step::Revoke(name) => secrets::revoke(vm, name, progress)?,
        Step::SetSshAgent(on) => {
            vm.update(|record| record.secrets.ssh_agent = *on)?;
            deliver::secrets_changed(vm, Refresh::None, progress)?;
        }
        Step::RenewSecrets(only) => {
            deliver::secrets_changed(vm, only.as_deref().map_or(Refresh::All, Refresh::Only), progress)?
        }
        Step::DeliverSecrets => effects.note(deliver::deliver_secrets(vm, Refresh::All)?),
        Step::DeliverFiles => effects.note(deliver::deliver_files(vm)?),

        Step::SetVars(vars) => {
            vm.guest()?.set_vars(vars)?;
            vm.update(|record| record.vars.clone_from(vars))?;
        }
        Step::SetPath(path) => agents::set_path(vm, path)?,
        Step::SetPorts(ports) => ports::set_ports(vm, ports)?,
        Step::Forward(port) => ports::forward(vm, *port)?,
        Step::EndForward(guest) => ports::end_forward(vm, *guest)?,
        Step::SetMarketplaces(marketplaces) => effects.note(agents::set_marketplaces(vm, marketplaces).err()),
        Step::Brief => agents::brief(vm),
        Step::DeliverCode(repo) => {
            let began = jiff::Timestamp::now();
            code::deliver(vm, repo.as_deref(), supplies, progress)
                .map_err(|error| network::blame_blocked(vm, error, began))?;
        }
        Step::Admit(admission) => {
            let checkout = checkout.ok_or_else(|| Error::failed("the step was given no checkout"))?;
            vm.without_sync(|| vm.guest()?.admit(checkout, admission))?;
        }
        Step::FastForward => {
            let (checkout, head) =
                checkout.zip(supplies.head.as_ref()).ok_or_else(|| Error::failed("the step was given no commit"))?;
            effects.warnings.extend(code::fast_forward(vm, checkout, head, progress)?);
        }
        Step::RunSetup(script) => setup::run_setup(vm, script, supplies, progress)?,
        Step::RenewSetup(script) => setup::renew_setup(vm, script, supplies, progress)?,
        Step::ReuseSetup(script) => setup::reuse_setup(vm, script, supplies, progress)?,
        Step::ApproveStart(start) => vm.update(|record| record.start.clone_from(start))?,
        Step::EndStart => vm.guest()?.end_start()?,
        Step::LaunchStart(script) => services::launch_start(vm, script)?,
        Step::AwaitPorts { of_start } => effects.warnings.extend(services::await_ports(vm, *of_start, progress)?),
        Step::ApproveServices(services) => vm.update(|record| record.services.clone_from(services))?,
        Step::EndServices(names) => vm.guest()?.end_services(names.iter().cloned().collect())?,
        Step::LaunchServices(names) => services::launch(vm, names)?,
        Step::AwaitWork { of_start } => {
            let mut warnings = services::await_work(vm, *of_start, progress)?;
            // A restart has waited for the services already.
            warnings.retain(|warning| !effects.warnings.contains(warning));
            effects.warnings.extend(warnings);
        }
        Step::AwaitServices(names) => effects.warnings.extend(services::await_ready(vm, names, progress)?),
    }
    Ok(())
}

/// For steps that need no supplies.
pub(super) fn take_all(vm: &mut Locked, steps: &[Step], effects: &mut Effects, progress: &dyn Progress) -> Result<()> {
    steps
        .iter()
        .try_for_each(|step| cancel::check().and_then(|()| take(vm, step, &Supplies::default(), effects, progress)))
}

fn rename(vm: &mut Locked, name: Reserved, progress: &dyn Progress) -> Result<()> {
    progress.step(&format!("Renaming {} to {}", vm.name, name.0));
    code::drop_remote(vm, progress);
    move_to(vm, name)?;
    ssh_config::write_ssh_config(vm)?;
    expiry::watch_expiry(vm)?;
    if vm.is_running() && !network::is_unconfined(vm) { connect::reconnect(vm, progress) } else { Ok(()) }
}

/// Gives its folder another name. It has to be connected anew, which also sets the hostname.
pub(super) fn move_to(vm: &mut Locked, (name, lock): Reserved) -> Result<()> {
    // It knows the keys by their old paths.
    vm.guest()?.end_helper()?;
    let folder = vm.machines.vm_dir(&name);
    crate::store::remove(&folder)?;
    // A sweep that listed the old name and read the new would take its disks for nobody's.
    let _no_sweep = vm.machines.store.lock_references()?;
    fs_err::rename(vm.dir(), folder)?;
    (vm.vm.name, vm.lock) = (name, lock);
    Ok(())
}
