//! Taking an item out of the trash.

use super::{Item, LABEL_FILE, NOTES};
use crate::engine::record::{Record, Secrets, Snapshot};
use crate::engine::snapshot::{self, copy_notes};
use crate::engine::{Effects, Locked, Machines, RECORD_FILE, Vm, fork, ssh_config, step};
use crate::error::{Error, Result};
use crate::plan::Step;
use crate::progress::Progress;
use crate::secrets::Vault;
use crate::store::lock::Lock;
use crate::store::{self, record};

impl Machines {
    fn hold(&self, item: &Item, progress: &dyn Progress) -> Result<Lock> {
        let held = self.lock_item(&item.id, progress)?;
        self.item(&item.id)?.map(|_| held).ok_or_else(|| Error::not_found("it has left the trash meanwhile"))
    }
}

/// Makes a VM of a snapshot or a state, and takes the steps `then` on it.
pub fn fork_item(
    machines: &Machines,
    (item, snapshot): (&Item, &Snapshot),
    source: &Record,
    name: &str,
    then: &[Step],
    progress: &dyn Progress,
) -> Result<()> {
    source.check_lock_allows_fork(snapshot)?;
    let (name, held) = (machines.reserve_name(name)?, machines.hold(item, progress)?);
    let (folder, mut effects) = (machines.item_dir(&item.id), Effects::default());
    let mut fork = fork::fork_from(machines, name, source, (snapshot, &folder, &folder.join(NOTES)), None, progress)?;
    step::take_all(&mut fork, then, &mut effects, progress)?;
    effects.warnings.iter().for_each(|warning| progress.warn(warning));
    machines.release(&machines.forget_item(&item.id, &held)?, progress);
    Ok(())
}

pub fn restore_vm<'a>(
    machines: &'a Machines,
    item: &Item,
    new_name: Option<&str>,
    progress: &dyn Progress,
) -> Result<Vm<'a>> {
    let folder = item.record.folder.as_ref().filter(|_| new_name.is_none());
    let _folder_lock = folder.map(|folder| machines.lock_folder(folder, progress)).transpose()?;
    let (name, lock) = machines.reserve_name(new_name.unwrap_or(item.name())).map_err(|error| match new_name {
        None => {
            Error { hints: vec![format!("give it another name: bothy trash restore {} --as NEW", item.id)], ..error }
        }
        Some(_) => error,
    })?;
    let _held = machines.hold(item, progress)?;

    let old = item.record.clone();
    // Being due a delivery removes the guest's links to the secrets that it had.
    let secrets = Secrets { due: old.secrets.are_in_play(), ..Secrets::default() };
    let mut record = Record { secrets, expiry: None, forwards: Vec::new(), ..old.clone() };
    if record.lifecycle.is_stopping() {
        record.lifecycle.settle();
    }
    if folder.is_some_and(|folder| matches!(machines.of_folder(folder), Ok(None))) {
        record.secrets.named = old.secrets.named;
    } else if new_name.is_some() || folder.is_some() {
        record = record.apart_as(&name);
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
    let vm = Locked { vm: Vm { machines, name, record }, lock };
    ssh_config::write_ssh_config(&vm).map(|()| vm.vm)
}

pub fn adopt_snapshot(vm: &mut Locked, item: &str, tag: &str, progress: &dyn Progress) -> Result<()> {
    let (item, gone) = (vm.machines.item(item)?, || Error::not_found("it has left the trash meanwhile"));
    let (item, snapshot) = item.as_ref().and_then(|item| Some((item, item.snapshot()?))).ok_or_else(gone)?;
    let held = vm.machines.hold(item, progress)?;
    copy_notes(&vm.machines.item_dir(&item.id).join(NOTES), &snapshot::notes_of(vm, snapshot))?;
    vm.update(|record| {
        record.snapshots.retain(|own| own.data_disk != snapshot.data_disk);
        record.snapshots.push(Snapshot { tag: Some(tag.to_owned()), replaced_by: None, ..snapshot.clone() });
        record.snapshots.sort_by_key(|snapshot| snapshot.created);
    })?;
    vm.machines.forget_item(&item.id, &held).map(drop)
}
