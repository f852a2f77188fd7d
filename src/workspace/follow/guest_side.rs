//! What the guest changes in its copy: noticing it, and bringing it home where the user has asked for that.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::Follower;
use crate::error::Result;
use crate::guest::connection::Connection;
use crate::protocol::request::Request;
use crate::protocol::watch::Changes;
use crate::protocol::workspace::Found;
use crate::workspace::back::BackPlan;
use crate::workspace::ignoring::is_folder;
use crate::workspace::replaced::Bin;
use crate::workspace::safe_path::{is_plain, names_git};
use crate::workspace::scope::Scope;

/// The guest's watch.
pub trait Lookout {
    /// Returns the folders in these. See [`Request::Watch`].
    fn watch(&self, anew_at: Option<&Path>, folders: &[PathBuf]) -> Result<Vec<OsString>>;
    fn take(&self) -> Result<Changes>;
}

impl Lookout for Connection {
    fn watch(&self, anew_at: Option<&Path>, folders: &[PathBuf]) -> Result<Vec<OsString>> {
        self.query(&Request::Watch {
            anew_at: anew_at.map(Into::into),
            folders: folders.iter().map(Into::into).collect(),
        })
    }

    fn take(&self) -> Result<Changes> {
        self.query(&Request::TakeChanges)
    }
}

impl Follower<'_> {
    pub(super) fn watch_guest_anew(&mut self) -> Result<()> {
        self.watch_in_guest(Some(self.tracker.guest_top()), vec![PathBuf::new()])
    }

    fn watch_in_guest(&mut self, mut anew_at: Option<PathBuf>, roots: Vec<PathBuf>) -> Result<()> {
        self.descend(roots, |follower, some| follower.lookout.watch(anew_at.take().as_deref(), some))
    }

    /// Those of `folders` that a sync has just made hold nothing of the guest's own.
    pub(super) fn watch_own_folders(&mut self, folders: BTreeSet<PathBuf>) -> Result<()> {
        if folders.is_empty() {
            return Ok(());
        }
        let mut changes = self.lookout.take()?;
        let own = changes.paths.extract_if(.., |path| is_folder(path.as_ref()) && folders.contains(Path::new(path)));
        let own = own.map(PathBuf::from).collect();
        self.take_in(changes);
        self.watch_in_guest(None, own)
    }

    /// Says whether any of it may matter.
    pub fn hear_guest(&mut self) -> Result<bool> {
        Ok(self.take_in(self.lookout.take()?))
    }

    fn take_in(&mut self, changes: Changes) -> bool {
        let mut news = if changes.has_gaps { Scope::Everything } else { Scope::default() };
        if changes.has_gaps {
            self.touched = Scope::Everything;
        }
        for marked in changes.paths.into_iter().map(PathBuf::from) {
            let path = PathBuf::from_iter(marked.components());
            if is_plain(&path) && !names_git(&path) && !self.is_ignored(&marked) {
                news.add(&path);
                self.touched.add(&path);
                if is_folder(&marked) && matches!(self.touched, Scope::Paths(_)) {
                    self.touched_folders.insert(path);
                }
            }
        }
        // The guest may have given its side up.
        let conflicts = self.tracker.unsent.iter_mut().filter(|(path, _)| news.covers(path));
        conflicts.for_each(|(_, edit)| edit.is_conflict = false);
        !news.is_empty()
    }

    /// The next review covers what no event tells of: all from before the watch began, and commits.
    pub fn doubt_the_guest(&mut self) {
        self.commits_are_due |= !self.tracker.sent.waiting.is_empty();
        if !self.has_seen_the_guest {
            self.touched = Scope::Everything;
        }
        self.changed.keys().for_each(|path| self.touched.add(path));
    }

    /// A guest whose files have changed may be back where it can take the commits that wait.
    pub fn reconsider_commits(&mut self) {
        self.commits_are_due |= self.has_to_review() && !self.tracker.sent.waiting.is_empty();
    }

    pub fn has_to_review(&self) -> bool {
        !self.touched.is_empty()
    }

    /// Finds the guest's own edits. With a `bin`, it brings home those that need no question, and names them. `None`
    /// if the bin has no room.
    pub fn review(&mut self, bin: Option<(&Bin, &str)>) -> Result<Option<Vec<String>>> {
        let (mut scope, folders) = (std::mem::take(&mut self.touched), std::mem::take(&mut self.touched_folders));
        let reviewed = self.narrow(&mut scope, &folders).and_then(|()| self.review_within(&scope, bin));
        if !matches!(reviewed, Ok(Some(_))) {
            (self.touched, self.touched_folders) = (scope, folders);
        }
        reviewed
    }

    /// Watches the new folders, and leaves out what the host ignores.
    fn narrow(&mut self, scope: &mut Scope, folders: &BTreeSet<PathBuf>) -> Result<()> {
        let Scope::Paths(paths) = scope else { return self.watch_guest_anew() };
        let mut marked =
            Vec::from_iter(paths.iter().map(|path| if folders.contains(path) { path.join("") } else { path.clone() }));
        self.drop_ignored(&mut marked)?;
        *paths = marked.iter().map(|path| path.components().collect()).collect();
        self.watch_in_guest(None, marked.into_iter().filter(|path| is_folder(path)).collect())
    }

    fn review_within(&mut self, scope: &Scope, bin: Option<(&Bin, &str)>) -> Result<Option<Vec<String>>> {
        if scope.is_empty() {
            return Ok(Some(Vec::new()));
        }
        let known = Vec::from_iter(self.changed.keys().cloned());
        let mut plan = self.in_guest(|tracker, guest| tracker.plan_back(guest, scope, &known, true))?;
        self.has_seen_the_guest |= matches!(scope, Scope::Everything);
        if self.own_commit.as_ref().map(|(commit, _)| commit) != plan.own_commit.as_ref() {
            self.own_commit = plan.own_commit.take().map(|commit| (commit, false));
        }
        let mut earlier = BTreeMap::from_iter(self.changed.extract_if(.., |path, _| scope.covers(path)));
        let edits = plan.edits.iter().map(|edit| (&edit.path, edit.in_guest.clone()));
        for (path, in_guest) in edits.chain(plan.unread.iter().map(|path| (path, Found::Other))) {
            let is_told = earlier.remove(path).is_some_and(|(found, is_told)| is_told && found == in_guest);
            self.changed.insert(path.clone(), (in_guest, is_told));
        }
        match bin.filter(|_| plan.has_edits()) {
            Some((bin, vm)) => self.bring_home(&mut plan, bin, vm),
            None => Ok(Some(Vec::new())),
        }
    }

    fn bring_home(&mut self, plan: &mut BackPlan, bin: &Bin, vm: &str) -> Result<Option<Vec<String>>> {
        plan.keep_harmless(&self.tracker)?;
        if !bin.has_room_for(&self.tracker.top, &Vec::from_iter(plan.edits.iter().map(|edit| &*edit.path)))? {
            return Ok(None);
        }
        self.in_guest(|_, guest| plan.fetch(guest))?;
        let brought = self.tracker.apply_back(plan, bin, vm)?;
        self.changed.retain(|path, (found, _)| !found.is(self.tracker.sent.content(path)));
        Ok(Some(brought.files))
    }

    /// Whether the guest has left the checkout's commit, and the user has not heard of that yet.
    pub fn has_left_untold(&mut self) -> bool {
        self.own_commit.as_mut().is_some_and(|(_, is_told)| !std::mem::replace(is_told, true))
    }

    /// The guest's edits that the user has not heard of yet.
    pub fn untold(&mut self) -> Vec<String> {
        let untold = self
            .changed
            .iter_mut()
            .filter_map(|(path, (_, is_told))| (!std::mem::replace(is_told, true)).then_some(path));
        untold.map(|path| self.tracker.shown(path)).collect()
    }
}
