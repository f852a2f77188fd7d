//! Sorts the host's changes into those that the guest can take without loss, and conflicts.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::content::{Content, FileKind};
use super::guest_copy::GuestCopy;
use crate::error::Result;
use crate::protocol::workspace::{Found, Step};

pub struct Change {
    pub path: PathBuf,
    pub is_deletion: bool,
    /// The host's file. A guest that has the same needs nothing.
    pub on_host: Option<Content>,
    /// What the guest last got from the host.
    pub sent: Option<Content>,
    /// Whatever file is there may go: it is committed, say.
    pub is_expendable: bool,
    /// The user agreed to lose what is there, even a folder.
    pub is_approved: bool,
}

#[derive(Default)]
pub struct Triage {
    pub already_there: Vec<Change>,
    pub to_write: Vec<PathBuf>,
    pub to_delete: Vec<PathBuf>,
    pub conflicts: Vec<Change>,
    /// What cannot be written into, and so has to go first.
    in_the_way: Vec<PathBuf>,
}

impl Triage {
    pub fn of(guest: &mut GuestCopy, changes: Vec<Change>) -> Result<Self> {
        let found = guest.describe(&changes.iter().map(|change| &change.path).collect::<Vec<_>>())?;
        let (deletions, writes): (Vec<_>, Vec<_>) =
            changes.into_iter().zip(found).partition(|(change, _)| change.is_deletion);
        let mut triage = Self::default();
        // Deletions first, since they may clear the way.
        let mut deleted = BTreeSet::new();
        for (change, found) in deletions.into_iter().chain(writes) {
            let is_replaceable = found.is(change.sent) || (change.is_expendable && found != Found::Other);
            if found.is(change.on_host) || (change.is_deletion && found.is(None)) {
                triage.already_there.push(change);
            } else if !is_replaceable && !change.is_approved {
                triage.conflicts.push(change);
            } else if change.is_deletion {
                deleted.insert(change.path);
            } else {
                triage.plan_write(guest, change, &found, &deleted)?;
            }
        }
        triage.to_delete = deleted.into_iter().collect();
        Ok(triage)
    }

    /// Deletes, and removes what is in the way of the writes.
    pub fn clear(&self, guest: &mut GuestCopy) -> Result<()> {
        guest.change(Step::Remove, &[&self.to_delete[..], &self.in_the_way].concat())
    }

    /// Removes the folders that are now empty and that the host lacks. Others stay, with whoever watches them.
    pub fn tidy(&self, guest: &mut GuestCopy, host_top: &Path) -> Result<()> {
        let folders: BTreeSet<_> = self.to_delete.iter().flat_map(|path| path.ancestors().skip(1)).collect();
        let deepest_first = folders.into_iter().rev().filter(|folder| !host_top.join(folder).is_dir());
        guest.change(Step::RemoveIfEmpty, &deepest_first.map(Path::to_owned).collect::<Vec<_>>())
    }

    fn plan_write(
        &mut self,
        guest: &mut GuestCopy,
        change: Change,
        found: &Found,
        deleted: &BTreeSet<PathBuf>,
    ) -> Result<()> {
        let path = &change.path;
        let (obstacle, is_harmless) = match found {
            Found::Absent => (None, true),
            Found::File(_) if change.on_host.is_none_or(|content| content.kind != FileKind::Link) => (None, true),
            Found::File(_) | Found::Link(_) | Found::Other => (Some(path.clone()), true),
            Found::Folder => {
                let inside = guest.list(Step::ListFiles(path.into()))?;
                (Some(path.clone()), inside.iter().all(|file| deleted.contains(file)))
            }
            Found::Obstructed if path.ancestors().any(|folder| deleted.contains(folder)) => (None, true),
            Found::Obstructed => (obstacle_above(guest, path)?, false),
        };
        if is_harmless || change.is_approved {
            self.in_the_way.extend(obstacle);
            self.to_write.push(change.path);
        } else {
            self.conflicts.push(change);
        }
        Ok(())
    }
}

fn obstacle_above(guest: &mut GuestCopy, path: &Path) -> Result<Option<PathBuf>> {
    let folders: Vec<_> = path.ancestors().skip(1).filter(|folder| !folder.as_os_str().is_empty()).collect();
    let found = guest.describe(&folders)?;
    let mut obstacles = folders.into_iter().zip(found).filter(|(_, found)| !found.is(None));
    Ok(obstacles.next().map(|(folder, _)| folder.to_owned()))
}
