//! Keeping a guest's copy in step from file events, without reading the whole checkout each time.

mod folders;
mod guest_side;
mod host_watch;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

pub(super) use self::guest_side::Lookout;
use self::host_watch::HostWatch;
use super::guest_copy::{GuestCopy, Session};
use super::ignoring::is_folder;
use super::inputs::Due;
use super::on_disk::obstacle;
use super::scan::{IGNORE_LIST, INCLUDE_LIST};
use super::scope::Scope;
use super::sync::Moved;
use super::tracker::Tracker;
use super::{Synced, Workspace, home};
use crate::error::{Error, Result};
use crate::protocol::watch::subfolders;
use crate::protocol::workspace::Found;

/// More at once are a branch switch, a build or the like, which is worth waiting out.
const MOST_PATHS_OF_A_SAVE: usize = 16;
const MOST_LISTED: usize = 10_000;
/// A burst of ignored files is not remembered beyond this.
const MOST_IGNORED: usize = 100_000;

/// How the two sides differ. Files are named as the user would.
#[derive(Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Differences {
    pub unsent: Vec<String>,
    pub conflicts: Vec<String>,
    /// Ignored files that the next plan will offer.
    pub waiting: Vec<String>,
    pub unreadable: Vec<String>,
    pub changed_in_vm: Vec<String>,
    /// The same, from the top of the copy.
    pub changed_paths: Vec<OsString>,
    pub notes: Vec<String>,
}

pub struct Follower<'a> {
    tracker: Tracker<'a>,
    checkout: &'a Path,
    lookout: &'a dyn Lookout,
    /// Without one, each look has to cover everything.
    watch: Result<HostWatch>,
    /// The host's paths that have yet to be looked at.
    due: Scope,
    commits_are_due: bool,
    commit_notes: Vec<String>,
    /// Files and folders, so that their events cost no run of git.
    ignored: BTreeSet<PathBuf>,
    session: Option<Session>,
    /// The guest's paths that have yet to be looked at.
    touched: Scope,
    touched_folders: BTreeSet<PathBuf>,
    has_seen_the_guest: bool,
    /// The guest's own edits, each with whether the user has been told.
    changed: BTreeMap<PathBuf, (Found, bool)>,
    /// The same for a commit that it has gone to by itself.
    own_commit: Option<(String, bool)>,
    setup: Due,
}

impl<'a> Follower<'a> {
    pub fn begin(workspace: &'a Workspace, checkout: &'a Path, lookout: &'a dyn Lookout) -> Result<Self> {
        let tracker = Tracker::open(workspace, checkout)?;
        let (commit_notes, ignored, touched, touched_folders, changed) = Default::default();
        let mut follower = Self {
            watch: HostWatch::new(&tracker.top, workspace.state_dir),
            due: Scope::Everything,
            commits_are_due: true,
            session: None,
            has_seen_the_guest: false,
            own_commit: None,
            setup: Due::default(),
            tracker,
            checkout,
            lookout,
            commit_notes,
            ignored,
            touched,
            touched_folders,
            changed,
        };
        follower.watch_guest_anew().map(|()| follower)
    }

    /// Readable when [`Self::hear_host`] has something to take. The error says why there are no events.
    pub fn host_news(&self) -> Result<BorrowedFd<'_>, &Error> {
        self.watch.as_ref().map(HostWatch::news)
    }

    /// Takes in all that was saved before now. Says whether any of it may matter.
    pub fn hear_host(&mut self) -> bool {
        let changes = self.watch.as_mut().ok().and_then(|watch| watch.take().ok()).filter(|changes| !changes.has_gaps);
        let Some(changes) = changes else {
            self.due = Scope::Everything;
            return true;
        };
        let mut matters = false;
        for path in changes.paths.iter().map(Path::new) {
            let name = path.file_name().unwrap_or_default();
            let is_gits = path.is_absolute() || path.iter().any(|part| part == ".git");
            if is_gits && !host_watch::may_move_a_head(path) || !is_gits && self.is_ignored(path) {
                continue;
            }
            matters = true;
            if is_gits || name == IGNORE_LIST || name == INCLUDE_LIST {
                self.due = Scope::Everything;
            }
            self.due.add(path);
        }
        matters
    }

    /// Whether what is due looks like more than a save, of which the rest is still to come.
    pub fn is_mid_burst(&self) -> bool {
        let Scope::Paths(paths) = &self.due else { return true };
        let is_deleted =
            |path: &PathBuf| self.tracker.sent.reaches(path) && self.tracker.top.join(path).symlink_metadata().is_err();
        paths.len() > MOST_PATHS_OF_A_SAVE || paths.iter().any(is_deleted)
    }

    pub fn has_to_look(&self) -> bool {
        !self.due.is_empty() || self.tracker.is_outdated()
    }

    /// This and all below need the workspace's lock.
    pub fn look(&mut self) -> Result<()> {
        if self.tracker.is_outdated() {
            let tracker = Tracker::open(self.tracker.workspace, self.checkout)?;
            let earlier = std::mem::replace(&mut self.tracker, tracker);
            (self.due, self.tracker.repositories) = (Scope::Everything, earlier.repositories);
            self.hear_guest()?;
            self.watch_guest_anew()?;
        }
        while !self.due.is_empty() {
            let due = std::mem::take(&mut self.due);
            self.look_at(&due).inspect_err(|_| self.due = Scope::Everything)?;
        }
        let sent = &self.tracker.sent;
        self.changed.retain(|path, (found, _)| !found.is(sent.content(path)));
        Ok(())
    }

    fn look_at(&mut self, due: &Scope) -> Result<()> {
        let top = self.tracker.top.clone();
        self.tracker.check_root()?;
        // Through a link, a folder would be watched under a name that git does not know.
        let is_real_folder = |path: &Path| top.join(path).is_dir() && obstacle(&top, &path.join("_")).is_none();
        let folders = match due {
            Scope::Everything => {
                self.ignored.clear();
                self.commits_are_due = true;
                vec![PathBuf::new()]
            }
            Scope::Paths(paths) => paths.iter().filter(|path| is_real_folder(path)).cloned().collect(),
        };
        // Watched before they are read, so that nothing falls in between.
        self.descend(folders, |follower, level| {
            for folder in level {
                follower.watch_on_host(folder);
            }
            Ok(level.iter().flat_map(|folder| subfolders(&top, folder)).collect())
        })?;
        self.tracker.look(due)?;

        let unsent = self.tracker.unsent.keys().filter(|path| due.covers(path));
        // Those of files that follow although their folder is ignored.
        let mut folders = BTreeSet::from_iter(unsent.flat_map(|path| path.ancestors().skip(1)).map(Path::to_owned));
        folders.retain(|folder| is_real_folder(folder));
        match due {
            Scope::Everything => {
                folders.extend(self.tracker.repositories.iter().flat_map(|(_, it)| host_watch::folders_of(it)))
            }
            Scope::Paths(paths) => {
                let is_waiting = |path: &Path| path.ancestors().any(|above| self.tracker.waiting.contains(above));
                let unlisted = paths
                    .iter()
                    .filter(|path| !self.tracker.knows(path) && !is_waiting(path) && self.tracker.has_file(path));
                let mut unlisted = unlisted.cloned().collect();
                self.drop_ignored(&mut unlisted)?;
                // It has only just come, or git has it under another spelling.
                if !unlisted.is_empty() {
                    self.due = Scope::Everything;
                }
            }
        }
        for folder in folders {
            if self.watch_on_host(&folder) && folder.is_relative() {
                self.due.add(&folder);
            }
        }
        Ok(())
    }

    /// Says whether the folder is new to the watch.
    fn watch_on_host(&mut self, folder: &Path) -> bool {
        let Ok(watch) = &mut self.watch else { return false };
        // Giving all watches back leaves them to the user's editor.
        watch.add(folder).map_err(|error| self.watch = Err(error)).unwrap_or(false)
    }

    fn is_ignored(&self, path: &Path) -> bool {
        // A file and a folder of one name may fare differently, and only a folder is stored with its slash.
        let is_same_kind = |known: &PathBuf| is_folder(known) == is_folder(path);
        (self.ignored.get(path).is_some_and(is_same_kind)
            || path.ancestors().skip(1).any(|above| self.ignored.get(above).is_some_and(|it| is_folder(it))))
            && !self.tracker.knows(path)
    }

    fn remember_ignored(&mut self, paths: Vec<PathBuf>) {
        let room = MOST_IGNORED.saturating_sub(self.ignored.len());
        paths.into_iter().take(room).for_each(|path| drop(self.ignored.replace(path)));
    }

    pub fn has_to_send(&self) -> Result<bool> {
        Ok(self.tracker.has_files_to_send() || (self.commits_are_due && !self.tracker.moved()?.is_empty()))
    }

    pub fn send(&mut self) -> Result<Synced> {
        let (mut moved, mut notes) = (Vec::new(), Vec::new());
        if self.commits_are_due {
            for each in self.tracker.moved()? {
                let stays_at_home = home::stays_at_home(
                    self.tracker.workspace.state_dir,
                    &self.tracker.repositories,
                    &each.repository,
                )?;
                if stays_at_home { moved.push(each) } else { notes.push(leads_out(&self.tracker, &each)) }
            }
        }
        let writes = self.tracker.unsent.iter().filter(|(_, edit)| edit.content.is_some()).map(|(path, _)| path);
        let writes = writes.filter(|path| !self.tracker.sent.files.contains_key(path.as_os_str()));
        let folders = BTreeSet::from_iter(writes.flat_map(|path| path.ancestors().skip(1)).map(Path::to_owned));
        let mut synced = self.in_guest(|tracker, guest| tracker.send(guest, &moved, &[]))?;
        if std::mem::take(&mut self.commits_are_due) {
            synced.notes.extend(notes);
            self.commit_notes.clone_from(&synced.notes);
        }
        let sent = BTreeSet::from_iter(synced.sent.iter().chain(&synced.deleted));
        self.changed.retain(|path, _| !sent.contains(&self.tracker.shown(path)));
        self.watch_own_folders(folders).map(|()| synced)
    }

    fn in_guest<T>(&mut self, work: impl FnOnce(&mut Tracker, &mut GuestCopy) -> Result<T>) -> Result<T> {
        let (mut session, top) =
            (self.session.take().map_or_else(|| self.tracker.workspace.session(), Ok)?, self.tracker.guest_top());
        match work(&mut self.tracker, &mut session.at(&top)) {
            Ok(value) => {
                self.session = Some(session);
                Ok(value)
            }
            failed => session.end(failed),
        }
    }

    /// The inputs of `setup` that have been sent in another version since it ran.
    pub fn setup_changes(&mut self) -> Vec<String> {
        let Workspace { state_dir, dir, .. } = self.tracker.workspace;
        self.setup.changed((state_dir, dir), &self.tracker.sent)
    }

    pub fn differences(&self) -> Differences {
        let tracker = &self.tracker;
        let names = |paths: &mut dyn Iterator<Item = &PathBuf>| {
            paths.take(MOST_LISTED).map(|path| tracker.shown(path)).collect()
        };
        let own = self.changed.keys().filter(|path| !tracker.unsent.contains_key(*path));
        let mut notes = self.commit_notes.clone();
        notes.retain(|_| !tracker.moved().is_ok_and(|moved| moved.is_empty()));
        notes.extend(
            self.watch.as_ref().err().map(|error| format!("{error}, so each command reads the whole checkout")),
        );
        Differences {
            unsent: names(&mut tracker.unsent.iter().filter(|(_, edit)| !edit.is_conflict).map(|(path, _)| path)),
            conflicts: names(&mut tracker.conflicts()),
            waiting: names(&mut tracker.waiting.iter()),
            unreadable: names(&mut tracker.unreadable.iter()),
            changed_in_vm: names(&mut own.clone()),
            changed_paths: self.changed.keys().take(MOST_LISTED).map(Into::into).collect(),
            notes,
        }
    }
}

fn leads_out(tracker: &Tracker, moved: &Moved) -> String {
    let git_dir = tracker.shown(&moved.path.join(".git"));
    format!("{git_dir} leads out of the checkout, so its commits wait for `bothy sync`")
}
