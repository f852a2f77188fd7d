//! Taking an item out of the trash.

use super::{Fate, Item, LABEL_FILE, NOTES};
use crate::engine::record::{Intent, Record, Secrets, Snapshot};
use crate::engine::snapshot::copy_notes;
use crate::engine::{Machines, RECORD_FILE, Vm};
use crate::error::{Error, Result};
use crate::progress::Progress;
use crate::secrets::Vault;
use crate::store::lock::Lock;
use crate::store::{self, record};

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

impl Machines {
    /// With a `new_name`, any item becomes a VM that stands beside the others, as a fork does. `approve` is asked
    /// before the present state of a VM is replaced.
    pub fn restore_item(
        &self,
        item: &Item,
        new_name: Option<&str>,
        progress: &dyn Progress,
        approve: impl FnOnce(&Vm, &Fate) -> Result<()>,
    ) -> Result<Restored<'_>> {
        let owner = self.readable_vms()?.into_iter().find(|vm| vm.record.id == item.record.id);
        match (&item.label.snapshot, new_name, owner) {
            (None, ..) => self.restore_vm(item, new_name, progress).map(Box::new).map(Restored::Vm),
            (Some(snapshot), Some(name), owner) => {
                // Its VM's network may have been tightened since.
                let source = owner.map_or_else(|| item.record.clone(), |owner| owner.record);
                source.check_lock_allows_fork(snapshot)?;
                let (name, held) = (self.reserve_name(name)?, self.hold(item, progress)?);
                let folder = self.item_dir(&item.id);
                let fork = self.fork_from(name, source, (snapshot, &folder, &folder.join(NOTES)), None, progress)?;
                self.release(&self.forget_item(&item.id, &held)?, progress);
                Ok(Restored::Vm(Box::new(fork)))
            }
            (Some(snapshot), None, Some(owner)) => owner.locked(progress)?.take_back(item, snapshot, progress, approve),
            (Some(_), None, None) => Err(Error::in_the_way(format!("it is part of {}, which is gone", item.name()))
                .hint(format!("restore that first, or make a VM of it: bothy trash restore {} --as NEW", item.id))),
        }
    }

    fn hold(&self, item: &Item, progress: &dyn Progress) -> Result<Lock> {
        let held = self.lock_item(&item.id, progress)?;
        self.item(&item.id)?.map(|_| held).ok_or_else(|| Error::not_found("it has left the trash meanwhile"))
    }

    fn restore_vm(&self, item: &Item, new_name: Option<&str>, progress: &dyn Progress) -> Result<Vm<'_>> {
        let folder = item.record.folder.as_ref().filter(|_| new_name.is_none());
        let _folder_lock = folder.map(|folder| self.lock_folder(folder, progress)).transpose()?;
        let (name, lock) = self.reserve_name(new_name.unwrap_or(item.name())).map_err(|error| match new_name {
            None => Error {
                hints: vec![format!("give it another name: bothy trash restore {} --as NEW", item.id)],
                ..error
            },
            Some(_) => error,
        })?;
        let _held = self.hold(item, progress)?;

        let old = item.record.clone();
        // Being due a delivery removes the guest's links to the secrets that it had.
        let secrets = Secrets { due: old.secrets.are_in_play(), ..Secrets::default() };
        let intent = old.intent.clone().filter(|intent| *intent != Intent::Stop);
        let mut record = Record { secrets, intent, expiry: None, forwards: Vec::new(), ..old.clone() };
        if folder.is_some_and(|folder| matches!(self.of_folder(folder), Ok(None))) {
            record.secrets.named = old.secrets.named;
        } else if new_name.is_some() || folder.is_some() {
            record = record.apart_as(&name);
        }

        // The removal may have been cut short before it came to that.
        Vault::of(&self.store, &record.id.to_string()).destroy()?;
        let (from, to) = (self.item_dir(&item.id), self.vm_dir(&name));
        record::write(&from.join(RECORD_FILE), &record)?;
        store::remove(&to)?;
        store::create_private_dir(&self.store.vms_dir())?;
        let references = self.store.lock_references()?;
        fs_err::rename(from, &to)?;
        drop(references);
        store::remove(&to.join(LABEL_FILE))?;
        let vm = Vm { machines: self, name, record, lock: Some(lock) };
        vm.write_ssh_config().map(|()| vm)
    }
}

impl<'a> Vm<'a> {
    /// An earlier state is first made a snapshot, so that an interruption leaves it in plain sight.
    fn take_back(
        mut self,
        item: &Item,
        snapshot: &Snapshot,
        progress: &dyn Progress,
        approve: impl FnOnce(&Self, &Fate) -> Result<()>,
    ) -> Result<Restored<'a>> {
        let vm = self.name.clone();
        if let Some(tag) = &snapshot.tag {
            if !self.snapshot(tag).is_ok_and(|own| own.data_disk == snapshot.data_disk) {
                let as_a_vm = format!("or make a VM of it: bothy trash restore {} --as NEW", item.id);
                self.free_tag(Some(tag)).map_err(|error| error.hint(as_a_vm))?;
            }
            return self
                .adopt_snapshot(item, snapshot, tag, progress)
                .map(|()| Restored::Snapshot { vm, tag: tag.clone() });
        }
        let (fate, tag) = (self.fate_of_state(snapshot)?, format!("trash-{}", item.id));
        approve(&self, &fate)?;
        self.adopt_snapshot(item, snapshot, &tag, progress)?;
        let replaced = self.restore_snapshot(&tag, &fate, progress)?;
        self.remove_snapshot(&tag, &Fate::Deletion, progress)?;
        Ok(Restored::State { vm, replaced })
    }

    fn adopt_snapshot(&mut self, item: &Item, snapshot: &Snapshot, tag: &str, progress: &dyn Progress) -> Result<()> {
        let held = self.machines.hold(item, progress)?;
        copy_notes(&self.machines.item_dir(&item.id).join(NOTES), &self.notes_of(snapshot))?;
        self.update(|record| {
            record.snapshots.retain(|own| own.data_disk != snapshot.data_disk);
            record.snapshots.push(Snapshot { tag: Some(tag.to_owned()), replaced_by: None, ..snapshot.clone() });
            record.snapshots.sort_by_key(|snapshot| snapshot.created);
        })?;
        self.machines.forget_item(&item.id, &held).map(drop)
    }
}
