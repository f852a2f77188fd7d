//! Taking an item out of the trash.

use super::{Item, LABEL_FILE, NOTES};
use crate::engine::record::{Record, Secrets, Snapshot};
use crate::engine::snapshot::{self, copy_notes_and_memory};
use crate::engine::{Effects, Locked, Machines, RECORD_FILE, Reserved, Vm, fork, ssh_config, step};
use crate::error::{Error, Result};
use crate::plan::{Place, Step};
use crate::progress::Progress;
use crate::secrets::Vault;
use crate::store::lock::Lock;
use crate::store::{self, record};

fn gone() -> Error {
    Error::not_found("it has left the trash meanwhile")
}

fn hold(machines: &Machines, item: &str, progress: &dyn Progress) -> Result<(Item, Lock)> {
    let held = machines.lock_item(item, progress)?;
    Ok((machines.read_item(item)?.ok_or_else(gone)?, held))
}

pub(in crate::engine) fn fork_item<'a>(
    machines: &'a Machines,
    name: Reserved,
    item: &str,
    (source, then): (&Record, &[Step]),
    effects: &mut Effects,
    progress: &dyn Progress,
) -> Result<Locked<'a>> {
    let (item, held) = hold(machines, item, progress)?;
    let snapshot = item.snapshot().ok_or_else(gone)?;
    let folder = machines.item_dir(&item.id);
    let origin =
        fork::Origin { source, snapshot, keys: &folder, notes: &folder.join(NOTES), grants: None, live: false };
    let mut fork = fork::fork_from(machines, name, &origin, progress)?;
    step::take_all(&mut fork, then, effects, progress)?;
    machines.forget_item(&item.id, &held)?;
    machines.release(progress);
    Ok(fork)
}

pub(in crate::engine) fn restore_vm<'a>(
    machines: &'a Machines,
    (name, lock): Reserved,
    item: &str,
    place: Place,
    progress: &dyn Progress,
) -> Result<Locked<'a>> {
    let (item, _held) = hold(machines, item, progress)?;
    let old = item.record.clone();
    // Being due a delivery removes the guest's links to the secrets that it had.
    let secrets =
        Secrets { due: old.secrets.are_in_play(), placeholders_of: old.secrets.placeholders_of, ..Secrets::default() };
    let mut record =
        Record { secrets, expiry: None, lease: None, forwards: Vec::new(), links: Default::default(), ..old.clone() };
    if record.lifecycle.is_stopping() {
        record.lifecycle.settle();
    }
    match place {
        Place::InItsFolder => record.secrets.named = old.secrets.named,
        Place::Apart => record = record.apart_as(&name),
        Place::AsItWas => {}
    }

    // The removal may have been cut short before it came to that.
    Vault::of(&machines.store, &record.id.to_string()).destroy()?;
    let (from, to) = (machines.item_dir(&item.id), machines.vm_dir(&name));
    record::write(&from.join(RECORD_FILE), &record)?;
    store::remove(&to)?;
    store::create_private_dir(&machines.store.vms_dir())?;
    let references = machines.store.lock_references()?;
    fs_err::rename(from, &to)?;
    drop(references);
    store::remove(&to.join(LABEL_FILE))?;
    let vm = Locked::new(Vm { machines, name, record }, lock);
    ssh_config::write_ssh_config(&vm).map(|()| vm)
}

pub fn adopt_snapshot(vm: &mut Locked, item: &str, tag: &str, progress: &dyn Progress) -> Result<()> {
    let (item, held) = hold(vm.machines, item, progress)?;
    let snapshot = item.snapshot().ok_or_else(gone)?;
    copy_notes_and_memory(&vm.machines.item_dir(&item.id).join(NOTES), &snapshot::notes_of(vm, snapshot))?;
    vm.update(|record| {
        record.snapshots.retain(|own| own.data_disk != snapshot.data_disk);
        record.snapshots.push(Snapshot { tag: Some(tag.to_owned()), replaced_by: None, ..snapshot.clone() });
        record.snapshots.sort_by_key(|snapshot| snapshot.created);
    })?;
    vm.machines.forget_item(&item.id, &held).map(|()| vm.machines.release(progress))
}
