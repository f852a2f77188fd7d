//! Sends the host's commits and edits to the guest.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::advance::{Advance, send_objects};
use super::config::Config;
use super::content::Content;
use super::guest_copy::GuestCopy;
use super::history::History;
use super::scope::Scope;
use super::stamp::Stamp;
use super::tracker::{Edit, Tracker};
use super::triage::{Change, Triage};
use super::{Head, Workspace, note_repository};
use crate::error::{Context, Result};
use crate::host::git::Repository;
use crate::protocol::workspace::{Expected, Found, Step, Swap};

/// Where the host's commit waits when the guest cannot move to it.
const WAITING_REF: &str = "host/latest";
/// The guest holds this much twice for a moment. A larger file goes alone, so that it keeps no other out.
const BATCH_BYTES: u64 = 16 << 20;

#[derive(Debug, Default, Deserialize, PartialEq, Eq, Serialize)]
pub struct Synced {
    pub sent: Vec<String>,
    pub deleted: Vec<String>,
    pub commits: u32,
    /// Changed on both sides, and left as the guest has them.
    pub conflicts: Vec<String>,
    pub notes: Vec<String>,
}

/// A repository whose head has moved on the host.
pub struct Moved {
    pub path: PathBuf,
    pub repository: Repository,
    head: Head,
}

impl Workspace<'_> {
    /// `overwrite` names conflicts of an earlier run that the host's side shall win.
    pub fn sync(&self, checkout: &Path, overwrite: &[String]) -> Result<Synced> {
        let mut tracker = Tracker::open(self, checkout)?;
        note_repository(self.state_dir, checkout)?;
        tracker.check_root()?;
        tracker.look(&Scope::Everything)?;
        let (moved, mut synced) = (tracker.moved()?, Synced::default());
        if !moved.is_empty() || tracker.has_files_to_send() {
            synced = self
                .visit(&tracker.guest_top(), |guest| tracker.send(guest, &moved, overwrite))
                .context("cannot sync")?;
        }
        synced
            .notes
            .extend(tracker.unreadable.iter().map(|path| format!("skip {}: you may not read it", tracker.shown(path))));
        Ok(synced)
    }

    /// The files that a sync would send. It reads the whole checkout, and does not enter the guest.
    pub fn unsent(&self, checkout: &Path) -> Result<Vec<String>> {
        let mut tracker = Tracker::open(self, checkout)?;
        tracker.look_without_saving(&Scope::Everything)?;
        Ok(tracker.unsent.keys().map(|path| tracker.shown(path)).collect())
    }
}

impl Tracker<'_> {
    pub fn moved(&self) -> Result<Vec<Moved>> {
        let mut moved = Vec::new();
        for (path, repository) in self.repositories.iter().cloned() {
            let (head, key) = (repository.head()?, path.display().to_string());
            if self.sent.heads.get(&key) != Some(&head) || self.sent.waiting.contains_key(&key) {
                moved.push(Moved { path, repository, head });
            }
        }
        Ok(moved)
    }

    pub fn has_files_to_send(&self) -> bool {
        !self.sent.offered.is_empty() || self.unsent.values().any(|edit| !edit.is_conflict)
    }

    /// What has arrived stays on record even if the rest fails.
    pub fn send(&mut self, guest: &mut GuestCopy, moved: &[Moved], overwrite: &[String]) -> Result<Synced> {
        let mut delivery = Delivery { tracker: self, report: Synced::default() };
        let (outcome, report) = (delivery.run(guest, moved, overwrite), delivery.report);
        outcome.and(self.save(true))?;
        Ok(Synced { conflicts: self.conflicts().map(|path| self.shown(path)).collect(), ..report })
    }

    /// After a sync that was cut short, finds out which of its files have arrived.
    pub fn settle(&mut self, guest: &mut GuestCopy) -> Result<()> {
        let offered = Vec::from_iter(self.sent.offered.clone());
        let paths = Vec::from_iter(offered.iter().map(|(path, _)| path.clone()));
        let found = guest.describe(&paths)?;
        guest.change(Step::Flush, &paths)?;
        for ((path, content), found) in offered.into_iter().zip(found) {
            let base = if found.is(content) { content } else { self.sent.content(&path) };
            self.sent.agree(&path, base, Stamp { size: self.sent.size(&path), ..Stamp::default() });
        }
        if paths.is_empty() { Ok(()) } else { self.look(&Scope::Paths(paths.into_iter().collect())).map(drop) }
    }

    pub fn agree(&mut self, path: &Path, content: Option<Content>) {
        let edit = self.unsent.remove(path).filter(|edit| edit.content == content);
        self.sent.agree(path, content, edit.map(|edit| edit.stamp).unwrap_or_default());
    }
}

/// One sync that has something for the guest.
struct Delivery<'a, 'b> {
    tracker: &'a mut Tracker<'b>,
    report: Synced,
}

impl Delivery<'_, '_> {
    fn run(&mut self, guest: &mut GuestCopy, moved: &[Moved], overwrite: &[String]) -> Result<()> {
        self.tracker.settle(guest)?;
        let (mut advances, mut newcomers) = (Vec::new(), Vec::new());
        for moved in moved {
            if guest.describe(&[moved.path.join(".git")])? == [Found::Folder] {
                let scratch = self.tracker.workspace.scratch()?;
                let advance = self.send_commits(&mut guest.within(&moved.path), moved, scratch.path())?;
                advances.extend(advance.map(|each| (moved, each)));
            } else {
                newcomers.push(moved);
            }
        }
        let mut committed = BTreeMap::new();
        for (Moved { path, .. }, advance) in &advances {
            committed.extend(advance.committed(&mut guest.within(path), path, &self.tracker.sent)?);
        }
        self.send_files(guest, &committed, overwrite)?;
        for (moved, advance) in advances {
            advance.apply(&mut guest.within(&moved.path), &[])?;
            self.tracker.sent.agree_on_head(&moved.path, &moved.head);
            self.report.commits += advance.new_commits;
        }
        for newcomer in newcomers {
            self.send_repository(guest, newcomer, self.tracker.workspace.scratch()?.path())?;
            self.tracker.sent.agree_on_head(&newcomer.path, &newcomer.head);
        }
        Ok(())
    }

    /// Sends the objects, and returns the move if the guest can make it. One that it cannot make is tried again by
    /// every sync.
    fn send_commits(&mut self, guest: &mut GuestCopy, moved: &Moved, scratch: &Path) -> Result<Option<Advance>> {
        let Moved { path, repository, head } = moved;
        let status = guest.status()?;
        let Some(commit) = head.commit.as_deref().filter(|_| status.head.as_ref() != Some(head)) else {
            self.tracker.sent.agree_on_head(path, head);
            return Ok(None);
        };
        let key = path.display().to_string();
        let (taken, waiting) =
            (self.tracker.sent.heads.get(&key).cloned(), self.tracker.sent.waiting.get(&key).cloned());
        let last_sent = if waiting.is_some() && waiting == status.head { &waiting } else { &taken };
        let planned = Advance::plan(guest, &status, repository, head, last_sent.as_ref())?;
        let is_new = waiting.as_ref() != Some(head);
        if is_new || planned.is_ok() {
            let known = [status.head.as_ref(), taken.as_ref()];
            send_objects(guest, repository, commit, &known, &mut self.tracker.sent, scratch)?;
        }
        match planned {
            Err(reason) if !guest.has_merged(head)? => {
                if is_new {
                    guest.tell(Step::SetRef { name: format!("refs/{WAITING_REF}"), commit: commit.to_owned() })?;
                    self.tracker.sent.waiting.insert(key, head.clone());
                }
                self.note(path, &format!("{reason}, so the checkout's commits wait there as {WAITING_REF}"));
                Ok(None)
            }
            Err(_) => {
                self.tracker.sent.agree_on_head(path, head);
                Ok(None)
            }
            Ok(advance) => Ok(Some(advance)),
        }
    }

    /// For a submodule that was added, or a folder that became a repository.
    fn send_repository(&mut self, guest: &mut GuestCopy, moved: &Moved, scratch: &Path) -> Result<()> {
        let Moved { path, repository, head } = moved;
        let git_dir = path.join(".git");
        if guest.describe(&[&git_dir])? != [Found::Absent] {
            self.note(path, "something else is in the repository's place in the VM, so no commits were sent");
            return Ok(());
        }
        let history = History::whole(repository, head, &Config::of(repository)?, scratch)?;
        guest.upload(&git_dir, &history)?;
        self.tracker.sent.lfs_objects.extend(history.lfs_objects);
        self.note(path, "sent the repository with its history");
        Ok(())
    }

    /// `committed` are the guest's versions of files that the new commits change.
    fn send_files(
        &mut self,
        guest: &mut GuestCopy,
        committed: &BTreeMap<PathBuf, Option<Content>>,
        overwrite: &[String],
    ) -> Result<()> {
        let tracker = &mut *self.tracker;
        // The record is no guide to a file that the guest changed in a commit which the host has since built on.
        for path in committed.keys() {
            // One that the host has but does not send, as it is ignored now, is no deletion.
            if tracker.sent.content(path).is_none() && !tracker.unsent.contains_key(path) && tracker.has_file(path) {
                continue;
            }
            let edit = Edit { content: tracker.sent.content(path), stamp: Stamp::default(), is_conflict: false };
            tracker.unsent.entry(path.clone()).or_insert(edit).is_conflict = false;
        }
        let approved: BTreeSet<_> = overwrite.iter().collect();
        let changes = tracker.unsent.iter().filter(|(_, edit)| !edit.is_conflict).map(|(path, edit)| Change {
            is_deletion: edit.content.is_none(),
            on_host: edit.content,
            base: committed.get(path).copied().unwrap_or_else(|| tracker.sent.content(path)),
            size: edit.stamp.size.max(tracker.sent.size(path)),
            is_approved: approved.contains(&tracker.shown(path)),
            path: path.clone(),
        });
        let mut triage = Triage::of(guest, changes.collect())?;
        triage.conflicts.iter().for_each(|path| self.leave_alone(path));
        guest.change(Step::Remove, &triage.obstacles)?;
        let deletions = triage.to_delete.iter().map(|(path, expected)| (Swap::deleting(path, *expected), None));
        self.swap(guest, deletions.collect())?;

        let size = |path: &Path| self.tracker.unsent[path].stamp.size;
        triage.to_write.sort_by_key(|(path, _)| size(path) > BATCH_BYTES);
        let mut batches = Vec::<(u64, Vec<_>)>::new();
        for write in &triage.to_write {
            match batches.last_mut().filter(|(bytes, _)| bytes + size(&write.0) <= BATCH_BYTES) {
                Some((bytes, batch)) => {
                    *bytes += size(&write.0);
                    batch.push(write);
                }
                None => batches.push((size(&write.0), vec![write])),
            }
        }
        batches.into_iter().try_for_each(|(bytes, batch)| self.write(guest, &batch, bytes))?;
        triage.tidy(guest, &self.tracker.top)?;

        guest.change(Step::Flush, &Vec::from_iter(triage.already_there.iter().map(|change| change.path.clone())))?;
        triage.already_there.iter().for_each(|change| self.tracker.agree(&change.path, change.on_host));
        Ok(())
    }

    fn write(&mut self, guest: &mut GuestCopy, files: &[&(PathBuf, Expected)], bytes: u64) -> Result<()> {
        let sources = Vec::from_iter(files.iter().map(|(path, _)| self.tracker.top.join(path)));
        let mut swaps = Vec::new();
        for (&(path, expected), staged) in files.iter().zip(guest.stage(&sources, bytes)?) {
            match staged {
                Some((name, content)) => swaps.push((Swap::writing(path, name, *expected), Some(content))),
                // It has vanished meanwhile, which the next look will see.
                None => drop(self.tracker.unsent.remove(path)),
            }
        }
        self.swap(guest, swaps)
    }

    fn swap(&mut self, guest: &mut GuestCopy, swaps: Vec<(Swap, Option<Content>)>) -> Result<()> {
        let offers = Vec::from_iter(swaps.iter().map(|(swap, content)| (PathBuf::from(&swap.path), *content)));
        offers.iter().for_each(|(path, content)| self.tracker.sent.offer(path, *content));
        self.tracker.save(false)?;
        let outcomes = guest.swap(swaps.into_iter().map(|(swap, _)| swap).collect())?;
        for ((path, content), has_arrived) in offers.into_iter().zip(outcomes) {
            if has_arrived {
                self.tracker.agree(&path, content);
                let told = if content.is_some() { &mut self.report.sent } else { &mut self.report.deleted };
                told.push(self.tracker.shown(&path));
            } else {
                let sent = &mut self.tracker.sent;
                sent.agree(&path, sent.content(&path), Stamp { size: sent.size(&path), ..Stamp::default() });
                self.leave_alone(&path);
            }
        }
        Ok(())
    }

    fn leave_alone(&mut self, path: &Path) {
        self.tracker.unsent.get_mut(path).into_iter().for_each(|edit| edit.is_conflict = true);
    }

    fn note(&mut self, repository: &Path, text: &str) {
        let named = || format!("{}: {text}", self.tracker.shown(repository));
        self.report.notes.push(if repository.as_os_str().is_empty() { text.to_owned() } else { named() });
    }
}
