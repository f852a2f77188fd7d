//! Taking an item out of the trash.

use super::apply::carry_out;
use crate::engine::snapshot::free_tag;
use crate::engine::trash::{Item, restore};
use crate::engine::{Fate, Machines, Vm};
use crate::error::{Error, Result};
use crate::plan::{Operation, Step};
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
    let owner = machines.readable_vms()?.into_iter().find(|vm| vm.record.id == item.record.id);
    let as_a_vm = format!("or make a VM of it: bothy trash restore {} --as NEW", item.id);
    let (snapshot, mut owner) = match (item.snapshot(), new_name, owner) {
        (None, ..) => return restore::restore_vm(machines, item, new_name, progress).map(Box::new).map(Restored::Vm),
        (Some(snapshot), Some(name), owner) => {
            // Its VM's network may have been tightened since.
            let source = owner.map_or_else(|| item.record.clone(), |owner| owner.record);
            let then = source.work().steps();
            restore::fork_item(machines, (item, snapshot), &source, name, &then, progress)?;
            return machines.named(name).map(Box::new).map(Restored::Vm);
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
        carry_out(&mut owner, Operation::Only(Step::AdoptSnapshot { item, tag: tag.clone() }), progress)?;
        return Ok(Restored::Snapshot { vm, tag });
    }
    let fate = owner.fate_of_state(snapshot)?;
    ask(&owner, &fate)?;
    let operation = Operation::RestoreItem { item, is_locked: snapshot.system.locked, to_trash: fate.keeps() };
    Ok(Restored::State { vm, replaced: carry_out(&mut owner, operation, progress)?.trashed })
}
