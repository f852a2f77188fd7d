//! How the checkout differs from what the guest last got. It does not enter the guest.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::Workspace;
use super::content::{Content, FileKind};
use super::gate::{self, Gate, Waiting};
use super::ignoring::ignored_among;
use super::layout::shown;
use super::on_disk::metadata_if_present;
use super::scan::Scan;
use super::scope::{MOST_PATHS_FOR_GIT, Scope, reaches};
use super::sent::Sent;
use super::stamp::Stamp;
use crate::error::{Error, Result};
use crate::host::git::Repository;

/// A host's file that differs from the record.
#[derive(Clone, Copy)]
pub struct Edit {
    /// `None` for a deleted one.
    pub content: Option<Content>,
    pub stamp: Stamp,
    /// The guest's was found changed too.
    pub is_conflict: bool,
}

/// Paths are relative to `top`.
pub struct Tracker<'a> {
    pub workspace: &'a Workspace<'a>,
    pub top: PathBuf,
    pub sent: Sent,
    pub gate: Gate,
    /// As of the last look at everything, outermost first.
    pub repositories: Vec<(PathBuf, Repository)>,
    pub unsent: BTreeMap<PathBuf, Edit>,
    /// For the next plan.
    pub waiting: BTreeSet<PathBuf>,
    /// They are closed to the user, as those that a container has made can be.
    pub unreadable: BTreeSet<PathBuf>,
    /// Files that follow again if they come back, even in a folder that is ignored.
    deleted: BTreeSet<PathBuf>,
    /// Of the record and the gate on disk, when this last read or wrote them.
    marks: [Option<(u64, u64, i64)>; 2],
}

impl<'a> Tracker<'a> {
    pub fn open(workspace: &'a Workspace, checkout: &Path) -> Result<Self> {
        let (marks, sent) = (marks(workspace), workspace.record(checkout)?);
        let (top, gate) = (sent.host_top(checkout)?, Gate::load(workspace.state_dir)?);
        let (repositories, unsent, waiting, unreadable, deleted) = Default::default();
        Ok(Self { workspace, top, sent, gate, repositories, unsent, waiting, unreadable, deleted, marks })
    }

    /// Whether another command has changed what it has read.
    pub fn is_outdated(&self) -> bool {
        marks(self.workspace) != self.marks
    }

    /// Only while no other command can sync.
    pub fn save(&mut self, must_last: bool) -> Result<()> {
        self.sent.write_out(&self.workspace.record_path(), must_last)?;
        self.marks = marks(self.workspace);
        Ok(())
    }

    /// A checkout that has vanished is no order to delete the guest's copy.
    pub fn check_root(&self) -> Result<()> {
        let has_vanished = fs_err::read_dir(&self.top)?.next().is_none() && !self.sent.files.is_empty();
        if has_vanished { Err(Error::in_the_way("the checkout is empty")) } else { Ok(()) }
    }

    /// Returns what it has kept out.
    pub fn look(&mut self, scope: &Scope) -> Result<Waiting> {
        let (waiting, has_new_lists) = self.look_without_saving(scope)?;
        if has_new_lists {
            self.gate.save(self.workspace.state_dir)?;
        }
        self.save(false).map(|()| waiting)
    }

    pub fn look_without_saving(&mut self, scope: &Scope) -> Result<(Waiting, bool)> {
        let scratch = self.workspace.scratch()?;
        let mut scan = Scan::empty(&self.top, scratch.path())?;
        let (waiting, mut has_new_lists) = match scope {
            Scope::Paths(paths) if self.add_without_git(&mut scan, paths)? => (Waiting::default(), false),
            Scope::Paths(paths) => {
                // Git spells some names otherwise than the disk does, and a file that is gone cannot tell how.
                if paths.len() > MOST_PATHS_FOR_GIT || paths.iter().any(|path| !path.as_os_str().is_ascii()) {
                    return self.look_without_saving(&Scope::Everything);
                }
                scan.add_paths(paths, &self.repositories)?;
                if !scan.repositories.is_empty() {
                    return self.look_without_saving(&Scope::Everything);
                }
                (self.gate.sift(&mut scan, scope, &self.sent, self.workspace.is_trusted)?, false)
            }
            Scope::Everything => {
                scan.add_everything()?;
                (self.gate.sift(&mut scan, scope, &self.sent, self.workspace.is_trusted)?, true)
            }
        };
        if has_new_lists {
            has_new_lists = self.gate.note_lists(&scan)?;
            self.repositories.clone_from(&scan.repositories);
        }
        self.waiting.retain(|path| !scope.covers(path));
        self.waiting.extend(waiting.named.iter().chain(&waiting.unignored).map(|path| path.components().collect()));
        self.compare(&scan, scope).map(|()| (waiting, has_new_lists))
    }

    /// Whether it is, or holds, a file that follows.
    pub fn knows(&self, path: &Path) -> bool {
        self.sent.reaches(path)
            || self.gate.admits_within(path)
            || reaches(path, self.deleted.range::<Path, _>(from(path)))
            || reaches(path, self.unsent.range::<Path, _>(from(path)).map(|(path, _)| path))
    }

    /// Whether the checkout has a file or a link there, be it ignored.
    pub fn has_file(&self, path: &Path) -> bool {
        self.top.join(path).symlink_metadata().is_ok_and(|it| FileKind::of(&it).is_some())
    }

    /// The usual save: files that follow already, and an editor's temporary ones that are gone.
    fn add_without_git(&self, scan: &mut Scan, paths: &BTreeSet<PathBuf>) -> Result<bool> {
        for path in paths {
            let is_recorded = self.sent.files.contains_key(path.as_os_str());
            let is_simple = match metadata_if_present(&self.top.join(path))? {
                Some(found) => is_recorded && !found.is_dir(),
                None => is_recorded || path.as_os_str().is_ascii(),
            };
            if !is_simple {
                scan.files.clear();
                return Ok(false);
            }
            // Any other may be an ignored one that has only just come.
            if is_recorded {
                scan.add_file(path)?;
            }
        }
        Ok(true)
    }

    fn compare(&mut self, scan: &Scan, scope: &Scope) -> Result<()> {
        let mut earlier = BTreeMap::from_iter(self.unsent.extract_if(.., |path, _| scope.covers(path)));
        let (mut differing, mut unlisted) = (Vec::new(), Vec::new());
        // Both are in the same order, so one pass serves.
        let mut recorded = self.sent.within(scope).into_iter().peekable();
        for (path, &stamp) in &scan.files {
            while let Some((gone, _)) = recorded.next_if(|(name, _)| *name < path) {
                unlisted.push(PathBuf::from(gone));
            }
            let known = recorded.next_if(|(name, _)| *name == path).map(|(_, known)| known);
            if !known.is_some_and(|known| known.stamp.vouches_for(stamp)) {
                differing.push((PathBuf::from(path), stamp));
            }
        }
        unlisted.extend(recorded.map(|(gone, _)| PathBuf::from(gone)));

        // A file that has become ignored stops following, and the guest keeps what it has.
        let still_there = Vec::from_iter(unlisted.iter().filter(|path| self.has_file(path)).cloned());
        let ignored = ignored_among(&self.top, &scan.scratch, &still_there)?;
        ignored.iter().for_each(|path| self.sent.agree(path, None, Stamp::default()));
        let deleted = unlisted.into_iter().filter(|path| !ignored.contains(path));
        let mut edits = Vec::from_iter(deleted.map(|path| (path, None, Stamp::default())));
        if matches!(scope, Scope::Everything) {
            self.deleted = scan.deleted.iter().cloned().collect();
        } else {
            self.deleted.extend(edits.iter().map(|(path, ..)| path).chain(&scan.deleted).cloned());
        }
        self.unreadable.retain(|path| !scope.covers(path));
        for (path, stamp) in differing {
            let content = match earlier.get(&path) {
                Some(edit) if edit.stamp.vouches_for(stamp) => edit.content,
                _ => match Content::read(&self.top, &path) {
                    Err(_) if is_closed(&self.top.join(&path)) => {
                        self.unreadable.insert(path);
                        continue;
                    }
                    content => content?,
                },
            };
            match content == self.sent.content(&path) {
                true => self.sent.restamp(&path, stamp),
                false => edits.push((path, content, stamp)),
            }
        }
        for (path, content, stamp) in edits {
            let is_conflict = earlier.remove(&path).is_some_and(|edit| edit.is_conflict && edit.content == content);
            self.unsent.insert(path, Edit { content, stamp, is_conflict });
        }
        Ok(())
    }

    pub fn guest_top(&self) -> PathBuf {
        self.workspace.guest_top(&self.sent)
    }

    pub fn shown(&self, path: &Path) -> String {
        shown(&self.sent.subfolder, path)
    }

    pub fn conflicts(&self) -> impl Iterator<Item = &PathBuf> {
        self.unsent.iter().filter(|(_, edit)| edit.is_conflict).map(|(path, _)| path)
    }
}

fn is_closed(file: &Path) -> bool {
    rustix::fs::access(file, rustix::fs::Access::READ_OK) == Err(rustix::io::Errno::ACCESS)
}

fn from(path: &Path) -> (std::ops::Bound<&Path>, std::ops::Bound<&Path>) {
    (std::ops::Bound::Included(path), std::ops::Bound::Unbounded)
}

fn marks(workspace: &Workspace) -> [Option<(u64, u64, i64)>; 2] {
    let mark = |file: PathBuf| file.metadata().ok().map(|file| (file.ino(), file.len(), file.mtime_nsec()));
    [workspace.record_path(), workspace.state_dir.join(gate::FILE)].map(mark)
}
