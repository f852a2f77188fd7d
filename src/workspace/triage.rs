//! Sorts the host's changes into those that the guest can take without loss, and conflicts.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::content::Content;
use super::decide::{Verdict, decide};
use super::guest_copy::{ALWAYS_READ_BYTES, GuestCopy};
use crate::error::Result;
use crate::protocol::workspace::{Expected, Found, Step};

pub struct Change {
    pub path: PathBuf,
    pub is_deletion: bool,
    /// The host's file. A guest that has the same needs nothing.
    pub on_host: Option<Content>,
    /// The version that may go: what the guest last got from the host, or has committed.
    pub base: Option<Content>,
    /// The larger of those two, as far as it is known.
    pub size: u64,
    /// The user agreed to lose what is there, even a folder.
    pub is_approved: bool,
}

#[derive(Default)]
pub struct Triage {
    pub already_there: Vec<Change>,
    /// Each with what was found there. They come first, since they may clear the way.
    pub to_delete: Vec<(PathBuf, Expected)>,
    pub to_write: Vec<(PathBuf, Expected)>,
    pub conflicts: Vec<PathBuf>,
    /// Files and links where an approved write needs a folder.
    pub obstacles: Vec<PathBuf>,
}

impl Triage {
    pub fn of(guest: &mut GuestCopy, changes: Vec<Change>) -> Result<Self> {
        let paths = Vec::from_iter(changes.iter().map(|change| &change.path));
        let found = guest.describe_up_to(&paths, |at, size| size <= ALWAYS_READ_BYTES + 2 * changes[at].size)?;
        let (deletions, writes): (Vec<_>, Vec<_>) =
            changes.into_iter().zip(found).partition(|(change, _)| change.is_deletion);
        let (mut triage, mut deleted) = (Self::default(), BTreeSet::new());
        for (change, found) in deletions.into_iter().chain(writes) {
            let verdict = if found == Found::Other {
                Verdict::Conflict
            } else {
                decide(change.base, change.on_host, found.content())
            };
            let expected = match found.content() {
                _ if change.is_approved => Expected::Anything,
                content => content.map_or(Expected::Nothing, Expected::File),
            };
            if verdict == Verdict::Agreed || (change.is_deletion && found.is(None)) {
                triage.already_there.push(Change { on_host: found.content(), ..change });
            } else if verdict != Verdict::ToGuest && !change.is_approved {
                triage.conflicts.push(change.path);
            } else if change.is_deletion {
                deleted.insert(change.path.clone());
                triage.to_delete.push((change.path, expected));
            } else if change.is_approved || has_room(guest, &change.path, &found, &deleted)? {
                if found == Found::Obstructed && change.is_approved {
                    triage.obstacles.extend(obstacle_above(guest, &change.path)?);
                }
                triage.to_write.push((change.path, expected));
            } else {
                triage.conflicts.push(change.path);
            }
        }
        Ok(triage)
    }

    /// Removes the folders that are now empty and that the host lacks. Others stay, with whoever watches them.
    pub fn tidy(&self, guest: &mut GuestCopy, host_top: &Path) -> Result<()> {
        let folders: BTreeSet<_> = self.to_delete.iter().flat_map(|(path, _)| path.ancestors().skip(1)).collect();
        let deepest_first = folders.into_iter().rev().filter(|folder| !host_top.join(folder).is_dir());
        guest.change(Step::RemoveIfEmpty, &deepest_first.map(Path::to_owned).collect::<Vec<_>>())
    }
}

fn has_room(guest: &mut GuestCopy, path: &Path, found: &Found, deleted: &BTreeSet<PathBuf>) -> Result<bool> {
    Ok(match found {
        Found::Folder => guest.list(Step::ListFiles(path.into()))?.iter().all(|file| deleted.contains(file)),
        Found::Obstructed => path.ancestors().any(|folder| deleted.contains(folder)),
        _ => true,
    })
}

fn obstacle_above(guest: &mut GuestCopy, path: &Path) -> Result<Option<PathBuf>> {
    let folders: Vec<_> = path.ancestors().skip(1).filter(|folder| !folder.as_os_str().is_empty()).collect();
    let found = guest.describe(&folders)?;
    let mut obstacles = folders.into_iter().zip(found).filter(|(_, found)| !found.is(None));
    Ok(obstacles.next().map(|(folder, _)| folder.to_owned()))
}
