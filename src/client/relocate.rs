//! Moving a VM to another host.

use std::collections::BTreeSet;

use super::apply::carry_out;
use super::claim::{Claimed, Grip, claim, lock_folder, named};
use crate::engine::{self, Dropped, Fate, Machines, Manifest, Vm};
use crate::error::{Error, Result};
use crate::host::cancel;
use crate::plan::{Operation, State, Step};
use crate::progress::Progress;

pub struct Moved<'a> {
    pub vm: Vm<'a>,
    /// The id of the old one in its host's trash.
    pub trashed: Option<String>,
}

/// What the user has to agree to.
pub trait Mover {
    /// `fate` is that of the old one.
    fn ask(&self, vm: &Vm, state: State, fate: &Fate) -> Result<()>;
    /// A named host has said that its image takes packages from these, and the new host will let it reach them.
    fn ask_for_hosts(&self, hosts: &BTreeSet<String>) -> Result<()>;
}

/// A failure leaves it where it was. One that did not run is left stopped.
pub fn relocate<'a>(vm: Vm, to: &'a Machines, mover: &dyn Mover, progress: &dyn Progress) -> Result<Moved<'a>> {
    let _folder_lock = vm.record.folder.as_ref().map(|folder| lock_folder(to, folder, progress)).transpose()?;
    let mut old = vm.locked(progress)?;
    check_can_move(&old, to)?;
    // Claiming clears away one that an earlier attempt has left half made.
    if named(to, &old.name)?.map(|there| claim(&there, progress)).transpose()?.flatten().is_some() {
        return Err(Error::in_the_way(format!("that host already has a VM named {}", old.name)));
    }
    let name = Grip::on_name(to, &old.name, progress)?;
    let (state, fate) = (old.machines.engine().state(&old.name)?, old.fate(Dropped::Vm)?);
    mover.ask(&old, state, &fate)?;

    let approved = old.record.limits();
    old.only(Step::Rest, progress)?;
    if old.record.limits() != approved {
        return Err(Error::in_the_way(format!("the network policy of {} has changed meanwhile", old.name)));
    }
    let mut new = match carry(&old, (to, name), mover, progress) {
        Ok(new) => new,
        Err(error) => {
            if state == State::Running && !error.is_cancelled() {
                let started = old.only(Step::Start, progress);
                let started = started.and_then(|()| carry_out(&mut old, Operation::TakeUpWork, progress));
                started.err().inspect(|error| progress.warn(&error.message));
            }
            return Err(error.context(format_args!("cannot move {}", old.name)).hint("it stays where it was"));
        }
    };
    // From here the old one is never started again, since the new one may count.
    let removed = cancel::shielded(|| {
        new.only(Step::TakeOver, progress).map_err(|error| error.hint("`bothy up` finds out where it is"))?;
        progress.step("Moving the old one to the trash");
        let hint = format!("it has moved; `bothy --on HOST rm {}` removes the old one", old.name);
        let removal = Operation::Remove { purges: false, to_trash: fate.keeps() };
        carry_out(&mut old, removal, progress).map_err(|error| error.hint(hint))
    });
    let trashed = removed?.trashed;
    new.only(Step::WatchExpiry, progress)?;
    match state {
        State::Running => carry_out(&mut new, Operation::TakeUpWork, progress).map(drop)?,
        _ => new.only(Step::Rest, progress)?,
    }
    Ok(Moved { vm: new.vm, trashed })
}

fn check_can_move(vm: &Vm, to: &Machines) -> Result<()> {
    let (name, record) = (&vm.name, &vm.record);
    let obstacles = [
        (vm.machines.store.host == to.store.host, "is there already"),
        (record.mount.is_some(), "works in a folder of this machine"),
        (record.holds_no_work() || record.lease.is_some(), "belongs to a command or a lease"),
    ];
    if let Some((_, why)) = obstacles.into_iter().find(|(holds, _)| *holds) {
        return Err(Error::in_the_way(format!("{name} {why}")));
    }
    let [own, theirs] = [vm.machines, to].map(|machines| machines.engine().architecture(&record.backend));
    let (own, theirs) = (own?, theirs.map_err(|error| error.context("that host cannot run it"))?);
    if own != theirs {
        return Err(Error::in_the_way(format!("{name} is an {own} VM, and that host runs {theirs} ones"))
            .hint("make a new VM there, and bring your files with `bothy cp`"));
    }
    Ok(())
}

fn carry<'a>(
    old: &Claimed,
    (to, name): (&'a Machines, Grip<'a>),
    mover: &dyn Mover,
    progress: &dyn Progress,
) -> Result<Claimed<'a>> {
    progress.step(&format!("Reading the disks of {}", old.name));
    let manifest: Manifest = old.machines.engine().manifest(&old.grip.token, progress)?;
    let known = to.engine().mirrors(&None)?.into_values().flatten().map(|host| host.to_string()).collect();
    let hosts = &manifest.package_hosts() - &known;
    if old.machines.store.host.is_some() && !hosts.is_empty() {
        progress.finish();
        mover.ask_for_hosts(&hosts)?;
    }
    engine::carry((old.machines.engine(), &old.grip.token), (to.engine(), &name.token), &manifest, progress)?;
    let mut new = name.make(&Step::Arrive, &old.supplies_to_move(manifest, &to.store)?, progress)?;
    if let Err(error) = cancel::check().and_then(|()| old.vault().copy_to(&new.vault())) {
        // It counts as half made, so whatever stays now is cleared by the next command.
        let _ = cancel::shielded(|| new.only(Step::Destroy, progress));
        return Err(error);
    }
    Ok(new)
}
