//! Taking an item out of the trash.

use super::apply::carry_out;
use super::claim::{Grip, find, lock_folder, of_folder};
use crate::engine::snapshot::free_tag;
use crate::engine::trash::Item;
use crate::engine::{Dropped, Fate, Key, Machines, Supplies, Vm};
use crate::error::{Error, Result};
use crate::plan::{Operation, Step, Work, plan_return};
use crate::progress::Progress;

pub enum Restored<'a> {
    Vm(Box<Vm<'a>>),
    Snapshot {
        vm: String,
        tag: String,
    },
    /// The VM is as it was before a restore. `replaced` is the item with what it held until now.
    State {
        vm: String,
        replaced: Option<String>,
    },
}

/// With a `new_name`, any item becomes a VM that stands beside the others, as a fork does. `ask` comes before the
/// present state of a VM is replaced.
pub fn restore_item<'a>(
    machines: &'a Machines,
    item: &Item,
    new_name: Option<&str>,
    progress: &dyn Progress,
    ask: impl FnOnce(&Vm, &Fate) -> Result<()>,
) -> Result<Restored<'a>> {
    let as_a_vm = format!("or make a VM of it: bothy trash restore {} --as NEW", item.id);
    let (snapshot, mut owner) = match (item.snapshot(), new_name, find(machines, Key::Id(item.record.id))?) {
        (None, ..) => return restore_vm(machines, item, new_name, progress).map(Box::new).map(Restored::Vm),
        (Some(snapshot), Some(name), owner) => {
            // Its VM's network may have been tightened since.
            let source = owner.map_or_else(|| item.record.clone(), |owner| owner.record);
            source.check_lock_allows_fork(snapshot)?;
            // That of a VM with a mount has no code to run.
            let without_code = Work { start: None, services: Default::default(), ..source.work() };
            let work = if snapshot.code.delivered { source.work() } else { without_code };
            let step = Step::ForkItem { item: item.id.clone(), then: work.steps() };
            let supplies = Supplies { like: Some(source), ..Supplies::default() };
            let fork = Grip::on_new_name(machines, name)?.make(&step, &supplies, progress)?;
            return Ok(Restored::Vm(Box::new(fork.vm)));
        }
        (Some(snapshot), None, Some(owner)) => (snapshot, owner.locked(progress)?),
        (Some(_), None, None) => {
            let error = Error::in_the_way(format!("it is part of {}, which is gone", item.name()));
            return Err(error.hint(format!("restore that first, {as_a_vm}")));
        }
    };
    let (vm, item) = (owner.name.clone(), item.id.clone());
    if let Some(tag) = snapshot.tag.clone() {
        if !owner.snapshot(&tag).is_ok_and(|own| own.data_disk == snapshot.data_disk) {
            free_tag(&owner, Some(&tag)).map_err(|error| error.hint(as_a_vm))?;
        }
        owner.only(Step::AdoptSnapshot { item, tag: tag.clone() }, progress)?;
        return Ok(Restored::Snapshot { vm, tag });
    }
    let fate = owner.fate(Dropped::StateFor(snapshot.clone()))?;
    ask(&owner, &fate)?;
    let operation = Operation::RestoreItem { item, is_locked: snapshot.system.locked, to_trash: fate.keeps() };
    Ok(Restored::State { vm, replaced: carry_out(&mut owner, operation, progress)?.trashed })
}

fn restore_vm<'a>(
    machines: &'a Machines,
    item: &Item,
    new_name: Option<&str>,
    progress: &dyn Progress,
) -> Result<Vm<'a>> {
    let folder = item.record.folder.as_ref().filter(|_| new_name.is_none());
    let _folder_lock = folder.map(|folder| lock_folder(machines, folder, progress)).transpose()?;
    let name = Grip::on_new_name(machines, new_name.unwrap_or(item.name())).map_err(|error| match new_name {
        None => {
            Error { hints: vec![format!("give it another name: bothy trash restore {} --as NEW", item.id)], ..error }
        }
        Some(_) => error,
    })?;
    let is_free = folder.map(|folder| {
        matches!(of_folder(machines, folder), Ok(None))
            && crate::engine::mirror::refuse_a_second_vm(&machines.store, folder).is_ok()
    });
    let step = plan_return(item.id.clone(), new_name.is_some(), is_free);
    Ok(name.make(&step, &Supplies::default(), progress)?.vm)
}
