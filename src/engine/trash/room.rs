//! How much the trash may hold, and its giving way.

use std::path::Path;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::Item;
use crate::engine::{Dropped, Machines, Vm};
use crate::error::Result;
use crate::progress::Progress;
use crate::size::Bytes;
use crate::store::{self, lock};

/// The hidden command that runs [`Machines::watch_room`].
pub const TIDY_COMMAND: &str = "_tidy";
const WATCHER_LOCK: &str = "tidy";
pub const KEPT_FOR: SignedDuration = SignedDuration::from_hours(7 * 24);
/// What the trash leaves free on a disk, or a tenth of a smaller one. No guest writes that much between two looks.
const RESERVE: Bytes = Bytes::gib(5);
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// What becomes of something that is removed.
#[derive(Clone, Debug, Deserialize, PartialEq, Eq, Serialize)]
pub enum Fate {
    Trash,
    Deletion,
    /// It goes to the trash, but the copy that replaces it may take its room.
    AtRisk,
    /// It is deleted too, for this reason.
    CannotBeKept(String),
}

impl Fate {
    pub fn keeps(&self) -> bool {
        matches!(self, Self::Trash | Self::AtRisk)
    }

    /// To be said before the question.
    pub fn warning(&self, what: &str) -> Option<String> {
        match self {
            Self::Trash | Self::Deletion => None,
            Self::AtRisk => Some(format!("{what} may have to leave the trash at once: the host's disk is nearly full")),
            Self::CannotBeKept(reason) => {
                Some(format!("{what} cannot be kept in the trash, so this cannot be undone: {reason}"))
            }
        }
    }
}

impl Vm<'_> {
    pub(in crate::engine) fn fate_of_dropping(&self, dropped: &Dropped) -> Result<Fate> {
        let mut remaining = self.record.clone();
        match dropped {
            Dropped::Vm if self.record.holds_no_work() => Ok(Fate::Deletion),
            Dropped::Vm => self.fate_of(self.size_on_disk()?, Bytes(0)),
            Dropped::Snapshot(snapshot) => {
                remaining.snapshots.retain(|other| other != snapshot);
                let notes = store::disk_use(&crate::engine::snapshot::notes_of(self, snapshot));
                self.fate_of(Bytes(self.freed_by(snapshot.holdings(), Some(remaining))?.0 + notes), Bytes(0))
            }
            Dropped::StateFor(snapshot) => {
                (remaining.system, remaining.data_disk) = (snapshot.system.clone(), snapshot.data_disk.clone());
                // Whether the file system can share the blocks of a copy shows only once it is made.
                let copied = if self.backend().layers().is_some() { Bytes(0) } else { self.size_of(snapshot.disks()) };
                self.fate_of(self.freed_by(self.record.as_snapshot().holdings(), Some(remaining))?, copied)
            }
        }
    }

    fn fate_of(&self, size: Bytes, copied: Bytes) -> Result<Fate> {
        let (machines, limit) = (self.machines, self.machines.settings.trash_limit);
        if size > limit {
            return Ok(Fate::CannotBeKept(format!("it takes more than `trash_limit`, which is {limit}")));
        }
        let (disk, older) =
            (self.backend().disk_path(&self.record.data_disk), total(&machines.weigh(&machines.items()?)?));
        Ok(if shortfall(&disk, Bytes(0)) > older {
            Fate::CannotBeKept("the host's disk is nearly full".to_owned())
        } else if shortfall(&disk, copied) > older {
            Fate::AtRisk
        } else {
            Fate::Trash
        })
    }
}

impl Machines {
    /// Deletes the items whose week is over, and those that have to give way.
    pub(in crate::engine) fn tidy_trash(&self, progress: &dyn Progress) {
        self.give_way(None, true, progress);
    }

    /// After an item has come. That one was promised its place.
    pub(in crate::engine) fn make_room(&self, newcomer: &str, progress: &dyn Progress) {
        self.give_way(Some(newcomer), true, progress);
        self.start_watching_room();
    }

    /// Weighing reads every disk's header, which is too much for each second.
    fn give_way(&self, newcomer: Option<&str>, weighs: bool, progress: &dyn Progress) {
        let tidy = || -> Result<()> {
            let items = self.items()?;
            let sizes = if weighs && !items.is_empty() { self.weigh(&items)? } else { Vec::new() };
            for (position, item) in items.iter().enumerate().filter(|(_, item)| Some(&*item.id) != newcomer) {
                let limit = self.settings.trash_limit;
                let reason = if Timestamp::now().duration_since(item.label.removed) > KEPT_FOR {
                    "its week is over".to_owned()
                } else if total(sizes.get(position..).unwrap_or_default()) > limit.0 {
                    format!("the trash holds {limit} at most")
                } else if self.is_short_of_room(item) {
                    "the host's disk is nearly full".to_owned()
                } else {
                    continue;
                };
                // One that is being restored stays.
                let Some(held) = self.store.try_lock(&Self::item_lock_name(&item.id))? else { continue };
                if self.read_item(&item.id)?.is_some() {
                    // While nothing can be deleted, giving an item up would free nothing.
                    self.try_to_release(&[])?;
                    self.forget_item(&item.id, &held).and_then(|()| self.try_to_release(&[]))?;
                    progress.note(&format!("deleted {} ({}) from the trash: {reason}", item.name(), item.what()));
                }
            }
            Ok(())
        };
        if let Err(error) = tidy() {
            progress.warn(&format!("cannot tidy the trash: {error}"));
        }
    }

    fn is_short_of_room(&self, item: &Item) -> bool {
        shortfall(&self.host.backend(item.record.backend).disk_path(&item.holdings().disks[0]), Bytes(0)) > 0
    }

    /// A guest or a copy can fill the host's disk at any moment, so a process watches while there is trash to give way.
    pub(in crate::engine) fn start_watching_room(&self) {
        if self.has_trash() && !lock::is_held(&self.store.locks_dir().join(WATCHER_LOCK)) {
            // The next `up` tidies too.
            let _ = self.host.start_in_background(&self.store, &[TIDY_COMMAND]);
        }
    }

    /// Returns once no VM runs and no command is at work, or the trash is empty.
    pub fn watch_room(&self, progress: &dyn Progress) -> Result<()> {
        while let Some(only_watcher) = self.store.try_lock(WATCHER_LOCK)? {
            std::thread::sleep(POLL_INTERVAL);
            while self.needs_watching() {
                self.give_way(None, false, progress);
                std::thread::sleep(POLL_INTERVAL);
            }
            drop(only_watcher);
            // A command may have begun since the last look, and counted on this process.
            if !self.needs_watching() {
                break;
            }
        }
        Ok(())
    }

    fn has_trash(&self) -> bool {
        self.trash_ids().is_ok_and(|ids| !ids.is_empty())
    }

    fn needs_watching(&self) -> bool {
        let locks = self.store.locks_dir();
        let is_work = |name: &String| {
            (name.starts_with("vm-") || name.starts_with("making-")) && lock::is_held(&locks.join(name))
        };
        self.has_trash()
            && (store::names_in(&locks).is_ok_and(|names| names.iter().any(is_work))
                || self.readable_vms().is_ok_and(|vms| vms.iter().any(Vm::is_running)))
    }
}

fn total(sizes: &[Bytes]) -> u64 {
    sizes.iter().map(|size| size.0).sum()
}

/// How many bytes the file system of this path lacks of its reserve, once `coming` has been written.
pub(in crate::engine) fn shortfall(path: &Path, coming: Bytes) -> u64 {
    let Some(space) = path.ancestors().find_map(|path| rustix::fs::statvfs(path).ok()) else { return 0 };
    (RESERVE.0.min(space.f_blocks * space.f_frsize / 10) + coming.0).saturating_sub(space.f_bavail * space.f_frsize)
}
