//! How much the trash may hold, and its giving way.

use std::path::Path;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use super::Item;
use crate::error::Result;
use crate::machine::record::Snapshot;
use crate::machine::{Machines, Vm};
use crate::progress::Progress;
use crate::size::Bytes;
use crate::store::{self, lock};

/// The hidden command that runs [`Machines::watch_room`].
pub const TIDY_COMMAND: &str = "_tidy";
const WATCHER_LOCK: &str = "tidy";
const KEPT_FOR: SignedDuration = SignedDuration::from_hours(7 * 24);
/// What the trash leaves free on a disk, or a tenth of a smaller one. No guest writes that much between two looks.
const RESERVE: Bytes = Bytes::gib(5);
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// What becomes of something that is removed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fate {
    Trash,
    Deletion,
    /// It is deleted too, for this reason.
    CannotBeKept(String),
}

impl Fate {
    /// To be said before the question.
    pub fn warning(&self, what: &str) -> Option<String> {
        let Self::CannotBeKept(reason) = self else { return None };
        Some(format!("{what} cannot be kept in the trash, so this cannot be undone: {reason}"))
    }
}

impl Vm<'_> {
    pub fn fate(&self) -> Result<Fate> {
        if self.record.holds_no_work() {
            return Ok(Fate::Deletion);
        }
        self.fate_of(self.size_on_disk())
    }

    pub fn fate_of_snapshot(&self, snapshot: &Snapshot) -> Result<Fate> {
        self.fate_of(self.size_of(snapshot.disks()))
    }

    /// Of its disks as they are now, when a restore replaces them.
    pub fn fate_of_state(&self) -> Result<Fate> {
        self.fate_of(self.size_of([self.record.system.disk.clone(), self.record.data_disk.clone()]))
    }

    /// Without its image.
    pub fn size_on_disk(&self) -> Bytes {
        let disks = std::collections::BTreeSet::from_iter(self.record.disks());
        Bytes(self.size_of(&disks | &self.record.frozen).0 + store::disk_use(&self.dir()))
    }

    fn fate_of(&self, size: Bytes) -> Result<Fate> {
        let (machines, limit) = (self.machines, self.machines.settings.trash_limit);
        if size > limit {
            return Ok(Fate::CannotBeKept(format!("it takes more than `trash_limit`, which is {limit}")));
        }
        let lacking = shortfall(&self.backend().disk_path(&self.record.data_disk));
        if lacking > 0 && lacking > total(&machines.weigh(&machines.items()?)?) {
            return Ok(Fate::CannotBeKept("the host's disk is nearly full".to_owned()));
        }
        Ok(Fate::Trash)
    }
}

impl Machines {
    /// Deletes the items whose week is over, and those that have to give way.
    pub fn tidy_trash(&self, progress: &dyn Progress) {
        self.give_way(None, progress);
    }

    /// After an item has come. That one was promised its place.
    pub(in crate::machine) fn make_room(&self, newcomer: &str, progress: &dyn Progress) {
        self.give_way(Some(newcomer), progress);
        self.start_watching_room();
    }

    fn give_way(&self, newcomer: Option<&str>, progress: &dyn Progress) {
        let tidy = || -> Result<()> {
            let items = self.items()?;
            // Weighing reads every disk's header, and only a newcomer adds weight.
            let sizes = newcomer.map(|_| self.weigh(&items)).transpose()?.unwrap_or_default();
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
                if self.item(&item.id)?.is_some() {
                    self.release(&self.forget_item(&item.id, &held)?, progress);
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
        shortfall(&self.backends.get(item.record.backend).disk_path(&item.disks()[0])) > 0
    }

    /// A guest or a copy can fill the host's disk at any moment, so a process watches while there is trash to give way.
    pub(in crate::machine) fn start_watching_room(&self) {
        if self.has_trash() && !lock::is_held(&self.store.locks_dir().join(WATCHER_LOCK)) {
            // The next `up` tidies too.
            let _ = self.start_in_background(&[TIDY_COMMAND]);
        }
    }

    /// Returns once no VM runs and no command is at work, or the trash is empty.
    pub fn watch_room(&self, progress: &dyn Progress) -> Result<()> {
        while let Some(only_watcher) = self.store.try_lock(WATCHER_LOCK)? {
            std::thread::sleep(POLL_INTERVAL);
            while self.needs_watching() {
                self.tidy_trash(progress);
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

/// How many bytes the file system of this path lacks of its reserve.
fn shortfall(path: &Path) -> u64 {
    let Some(space) = path.ancestors().find_map(|path| rustix::fs::statvfs(path).ok()) else { return 0 };
    RESERVE.0.min(space.f_blocks * space.f_frsize / 10).saturating_sub(space.f_bavail * space.f_frsize)
}
