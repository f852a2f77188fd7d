//! What `rm`, an expired time, a restore and `snapshot rm` drop, kept for a week.
//!
//! An item is a folder with a VM's record. Its disks stay where they are, and the sweep passes over them.

pub mod restore;
mod room;

use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::record::{Holdings, Record, Snapshot};
use super::snapshot::{self, copy_notes_and_memory};
use super::{Locked, Machines, RECORD_FILE, Vm, code, memory, power, remove};
use crate::error::{Error, Result, unknown_name};
use crate::host::cancel;
use crate::progress::Progress;
use crate::size::Bytes;
use crate::store::lock::Lock;
use crate::store::{self, record};

pub(super) use self::room::shortfall;
pub use self::room::{Fate, KEPT_FOR, TIDY_COMMAND};

/// A folder in the trash is an item for as long as it has this file.
const LABEL_FILE: &str = "item.json";
const WHOLE_VM: &str = "vm";
const NOTES: &str = "snapshot-notes";

#[derive(Clone, Deserialize, Serialize)]
struct Label {
    /// The VM's.
    name: String,
    removed: Timestamp,
    /// `None` for a whole VM.
    snapshot: Option<Snapshot>,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Item {
    pub id: String,
    label: Label,
    /// As it was then.
    pub record: Record,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct TrashRow {
    pub id: String,
    pub name: String,
    pub what: String,
    pub removed: Timestamp,
    /// What deleting it frees, once the older items are gone.
    pub size: Bytes,
}

impl TrashRow {
    pub fn is_a_vm(&self) -> bool {
        self.what == WHOLE_VM
    }
}

impl Item {
    pub fn name(&self) -> &str {
        &self.label.name
    }

    pub fn what(&self) -> String {
        match &self.label.snapshot {
            None => WHOLE_VM.to_owned(),
            Some(Snapshot { replaced_by: Some(tag), .. }) => format!("state before restoring {tag}"),
            Some(snapshot) => format!("snapshot {}", snapshot.tag.as_deref().unwrap_or_default()),
        }
    }

    /// `None` for a whole VM.
    pub fn snapshot(&self) -> Option<&Snapshot> {
        self.label.snapshot.as_ref()
    }

    pub(super) fn is_a_vm(&self) -> bool {
        self.label.snapshot.is_none()
    }

    pub(super) fn holdings(&self) -> Holdings {
        self.label.snapshot.as_ref().map_or_else(|| self.record.holdings(), Snapshot::holdings)
    }
}

impl Machines {
    pub(super) fn item_dir(&self, id: &str) -> PathBuf {
        self.store.trash_dir().join(id)
    }

    /// Held by whoever makes, restores or deletes it.
    pub(super) fn item_lock_name(id: &str) -> String {
        format!("trash-{id}")
    }

    fn lock_item(&self, id: &str, progress: &dyn Progress) -> Result<Lock> {
        self.store.lock(&Self::item_lock_name(id), "another bothy to finish with the trash", progress)
    }

    /// `None` for a folder that is being made into an item, or has ceased to be one.
    pub(super) fn read_item(&self, id: &str) -> Result<Option<Item>> {
        let read = || {
            let Some(label) = record::read(&self.item_dir(id).join(LABEL_FILE))? else { return Ok(None) };
            let record = record::read(&self.item_dir(id).join(RECORD_FILE))?;
            Ok(record.map(|record| Item { id: id.to_owned(), label, record }))
        };
        read().map_err(|error: Error| error.hint("`bothy trash empty` gives it up, with all else in the trash"))
    }

    /// Those that can be read, the oldest first.
    pub(super) fn items(&self) -> Result<Vec<Item>> {
        let ids = store::names_in(&self.store.trash_dir())?;
        let mut items: Vec<Item> = ids.iter().filter_map(|id| self.read_item(id).ok().flatten()).collect();
        items.sort_by_key(|item| item.label.removed);
        Ok(items)
    }

    /// The oldest first. It warns of those that cannot be read.
    pub(super) fn trash_rows(&self, progress: &dyn Progress) -> Result<Vec<TrashRow>> {
        for error in store::names_in(&self.store.trash_dir())?.iter().filter_map(|id| self.read_item(id).err()) {
            progress.warn(&error.message);
        }
        let items = self.items()?;
        let sizes = self.weigh(&items)?;
        let row = |(item, size): (Item, Bytes)| TrashRow {
            what: item.what(),
            id: item.id,
            name: item.label.name,
            removed: item.label.removed,
            size,
        };
        Ok(items.into_iter().zip(sizes).map(row).collect())
    }

    /// The one with this id, or else the newest of the VM with this name.
    pub(super) fn find_item(&self, wanted: &str) -> Result<Item> {
        if store::names_in(&self.store.trash_dir())?.iter().any(|id| id == wanted)
            && let Some(item) = self.read_item(wanted)?
        {
            return Ok(item);
        }
        let items = self.items()?;
        items.iter().rfind(|item| item.name() == wanted).cloned().ok_or_else(|| {
            let error = Error::not_found(format!("the trash holds no {wanted}"));
            let names = std::collections::BTreeSet::from_iter(items.iter().map(Item::name));
            if names.is_empty() { error } else { Error { hints: unknown_name("item", wanted, names).hints, ..error } }
        })
    }

    /// Every folder in it, also those that cannot be read.
    pub(super) fn trash_ids(&self) -> Result<Vec<String>> {
        store::names_in(&self.store.trash_dir())
    }

    pub(super) fn delete_items(&self, ids: &[String], progress: &dyn Progress) -> Result<()> {
        ids.iter().try_for_each(|id| self.forget_item(id, &self.lock_item(id, progress)?))?;
        self.release(progress);
        Ok(())
    }

    fn forget_item(&self, id: &str, _held: &Lock) -> Result<()> {
        let item = self.read_item(id).ok().flatten();
        let disks = item.iter().flat_map(|item| item.holdings().disks.into_iter().chain(item.record.frozen.clone()));
        self.let_go(&Vec::from_iter(disks), || store::remove(&self.item_dir(id).join(LABEL_FILE)))?;
        store::remove(&self.item_dir(id))
    }
}

/// Moves all of it but its secrets into the trash. Returns the item's id.
pub fn discard(vm: &mut Locked, progress: &dyn Progress) -> Result<String> {
    let (machines, id) = (vm.machines, store::new_id());
    power::park(vm)?;
    power::power_off_every_system(vm)?;
    if vm.record.rests {
        // It would only spare a boot.
        memory::drop_memory(vm)?;
    }
    let label = Label { name: vm.name.clone(), removed: Timestamp::now(), snapshot: None };
    record::write(&vm.dir().join(LABEL_FILE), &label)?;
    store::create_private_dir(&machines.store.trash_dir())?;
    cancel::shielded(|| {
        code::drop_remote(vm, progress);
        let references = machines.store.lock_references()?;
        fs_err::rename(vm.dir(), machines.item_dir(&id))?;
        drop(references);
        remove::destroy_vault(vm, progress);
        machines.make_room(&id, progress);
        Ok(id)
    })
}

/// Copies a snapshot's record into the trash, before the VM's own lets go of it. Safe to do again.
pub fn discard_snapshot(vm: &Vm, snapshot: &Snapshot, progress: &dyn Progress) -> Result<()> {
    let (machines, id) = (vm.machines, snapshot.item_id());
    machines.tidy_trash(progress);
    let (_held, folder) = (machines.lock_item(id, progress)?, machines.item_dir(id));
    copy_notes_and_memory(&snapshot::notes_of(vm, snapshot), &folder.join(NOTES))?;
    vm.guest()?.leave_access(&folder)?;
    write_record_into(vm, id)?;
    let label = Label { name: vm.name.clone(), removed: Timestamp::now(), snapshot: Some(snapshot.clone()) };
    let _references = machines.store.lock_references()?;
    record::write(&folder.join(LABEL_FILE), &label)
}

/// A VM that is made of the item gets this record's size and network policy.
pub fn write_record_into(vm: &Vm, item: &str) -> Result<()> {
    let record = Record { snapshots: Vec::new(), ..vm.record.clone() };
    record::write(&vm.machines.item_dir(item).join(RECORD_FILE), &record)
}

/// The ids of its snapshots and earlier states in the trash.
pub fn own_items(vm: &Vm) -> Result<Vec<String>> {
    let items = vm.machines.items()?.into_iter().filter(|item| item.record.id == vm.record.id);
    Ok(items.map(|item| item.id).collect())
}

impl Snapshot {
    pub(super) fn item_id(&self) -> &str {
        &self.data_disk
    }
}
