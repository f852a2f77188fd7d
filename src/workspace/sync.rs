//! Sends the host's commits and edits to the guest.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use super::advance::{Advance, send_objects};
use super::config::Config;
use super::content::Content;
use super::guest_copy::GuestCopy;
use super::history::History;
use super::layout::shown;
use super::scan::{Scan, Stamp};
use super::sent::Sent;
use super::triage::{Change, Triage};
use super::{Head, Workspace, note_repository};
use crate::error::{Context, Result};
use crate::host::git::Repository;
use crate::protocol::workspace::{Found, Step};

/// Where the host's commit waits when the guest cannot move to it.
const WAITING_REF: &str = "host/latest";

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Synced {
    pub sent: Vec<String>,
    pub deleted: Vec<String>,
    pub commits: u32,
    /// Changed on both sides, and left as the guest has them.
    pub conflicts: Vec<String>,
    pub notes: Vec<String>,
}

/// Files that differ from the record; `None` for a deleted one.
type Edits = BTreeMap<PathBuf, Option<Content>>;

/// A repository whose head has moved on the host.
struct Moved<'a> {
    path: &'a Path,
    repository: &'a Repository,
    head: Head,
}

impl Workspace<'_> {
    /// `overwrite` names conflicts of an earlier run that the host's side shall win.
    pub fn sync(&self, checkout: &Path, overwrite: &[String]) -> Result<Synced> {
        let mut sent = self.record(checkout)?;
        let scratch = self.scratch()?;
        note_repository(self.state_dir, checkout)?;
        let scan = Scan::of(&sent.host_top(checkout)?, scratch.path())?;
        let (edits, has_new_stamps) = find_edits(&scan, &mut sent)?;
        let mut moved = Vec::new();
        for (path, repository) in &scan.repositories {
            let head = repository.head()?;
            if sent.heads.get(&path.display().to_string()) != Some(&head) {
                moved.push(Moved { path, repository, head });
            }
        }

        let is_known_conflict = overwrite.is_empty() && digest_of(&edits) == sent.conflicts_digest;
        if moved.is_empty() && (edits.is_empty() || is_known_conflict) {
            if has_new_stamps {
                sent.save(&self.record_path(self.name()))?;
            }
            let conflicts = if edits.is_empty() { Vec::new() } else { sent.conflicts };
            return Ok(Synced { conflicts, ..Synced::default() });
        }

        let top = self.guest_top(&sent);
        let mut delivery = Delivery { scan: &scan, sent, scratch: scratch.path(), report: Synced::default() };
        self.visit(&top, |guest| delivery.run(guest, edits, &moved, overwrite)).context("cannot sync")?;
        delivery.sent.save(&self.record_path(self.name()))?;
        Ok(delivery.report)
    }

    /// Whether a sync would find files to send. It reads the whole checkout, and does not enter the guest.
    pub fn has_unsent_edits(&self, checkout: &Path) -> Result<bool> {
        let Some(mut sent) = self.record_if_copied(checkout)? else { return Ok(false) };
        let scan = Scan::of(&sent.host_top(checkout)?, self.scratch()?.path())?;
        Ok(!find_edits(&scan, &mut sent)?.0.is_empty())
    }
}

/// Also renews the stamps of files that were only touched, and says whether there were any.
fn find_edits(scan: &Scan, sent: &mut Sent) -> Result<(Edits, bool)> {
    let (mut edits, mut has_new_stamps) = (Edits::new(), false);
    // Both are in the same order, so one pass serves.
    let mut recorded = sent.files.iter_mut().peekable();
    for (path, stamp) in &scan.files {
        while let Some((gone, _)) = recorded.next_if(|(name, _)| *name < path) {
            edits.insert(gone.into(), None);
        }
        let known = recorded.next_if(|(name, _)| *name == path).map(|(_, known)| known);
        if known.as_ref().is_some_and(|known| known.stamp == *stamp && stamp.changed_ns != 0) {
            continue;
        }
        let content = Content::read(&scan.top, path.as_ref())?;
        match known {
            Some(known) if Some(known.content) == content => {
                has_new_stamps |= known.stamp != *stamp;
                known.stamp = *stamp;
            }
            _ => drop(edits.insert(path.into(), content)),
        }
    }
    edits.extend(recorded.map(|(gone, _)| (gone.into(), None)));
    Ok((edits, has_new_stamps))
}

fn digest_of(edits: &Edits) -> String {
    let mut hasher = Sha256::new();
    for (path, content) in edits {
        hasher.update(path.as_os_str().as_bytes());
        hasher.update(format!("\0{content:?}\0"));
    }
    hex::encode(hasher.finalize())
}

/// One sync that has something for the guest.
struct Delivery<'a> {
    scan: &'a Scan,
    sent: Sent,
    scratch: &'a Path,
    report: Synced,
}

impl Delivery<'_> {
    fn run(&mut self, guest: &mut GuestCopy, edits: Edits, moved: &[Moved], overwrite: &[String]) -> Result<()> {
        let (mut advances, mut newcomers) = (Vec::new(), Vec::new());
        for moved in moved {
            if guest.describe(&[moved.path.join(".git")])? == [Found::Folder] {
                advances
                    .extend(self.send_commits(&mut guest.within(moved.path), moved)?.map(|each| (moved.path, each)));
            } else {
                newcomers.push(moved);
            }
        }
        let files = advances.iter().flat_map(|(path, advance)| advance.files().map(move |file| (path, file)));
        let clean = files.filter(|(_, file)| file.is_clean).map(|(path, file)| path.join(&file.path)).collect();
        self.send_files(guest, edits, &clean, overwrite)?;
        for (path, advance) in advances {
            advance.apply(&mut guest.within(path), &[])?;
            self.report.commits += advance.new_commits;
        }
        for newcomer in newcomers {
            self.send_repository(guest, newcomer)?;
            self.sent.agree_on_head(newcomer.path, &newcomer.head);
        }
        Ok(())
    }

    /// Sends the objects, and returns the move if the guest can make it. One that it cannot make is tried again by
    /// every sync.
    fn send_commits(&mut self, guest: &mut GuestCopy, moved: &Moved) -> Result<Option<Advance>> {
        let Moved { path, repository, head } = moved;
        let status = guest.status()?;
        let Some(commit) = head.commit.as_deref().filter(|_| status.head.as_ref() != Some(head)) else {
            self.sent.agree_on_head(path, head);
            return Ok(None);
        };
        let key = path.display().to_string();
        let (taken, waiting) = (self.sent.heads.get(&key).cloned(), self.sent.waiting.get(&key).cloned());
        let last_sent = if waiting.is_some() && waiting == status.head { &waiting } else { &taken };
        let planned = Advance::plan(guest, &status, repository, head, last_sent.as_ref())?;
        let is_new = waiting.as_ref() != Some(head);
        if is_new || planned.is_ok() {
            let known = [status.head.as_ref(), taken.as_ref()];
            send_objects(guest, repository, commit, &known, &mut self.sent, self.scratch)?;
        }
        match planned {
            Err(reason) if !guest.has_merged(head)? => {
                if is_new {
                    guest.tell(Step::SetRef { name: format!("refs/{WAITING_REF}"), commit: commit.to_owned() })?;
                    self.sent.waiting.insert(key, head.clone());
                }
                self.note(path, &format!("{reason}, so the checkout's commits wait there as {WAITING_REF}"));
                Ok(None)
            }
            planned => {
                self.sent.agree_on_head(path, head);
                Ok(planned.ok())
            }
        }
    }

    /// For a submodule that was added, or a folder that became a repository.
    fn send_repository(&mut self, guest: &mut GuestCopy, moved: &Moved) -> Result<()> {
        let Moved { path, repository, head } = moved;
        let git_dir = path.join(".git");
        if guest.describe(&[&git_dir])? != [Found::Absent] {
            self.note(path, "something else is in the repository's place in the VM, so no commits were sent");
            return Ok(());
        }
        let history = History::whole(repository, head, &Config::of(repository)?, self.scratch)?;
        guest.upload(self.scratch, |archive| history.write(archive, &git_dir))?;
        self.sent.lfs_objects.extend(history.lfs_objects);
        self.note(path, "sent the repository with its history");
        Ok(())
    }

    /// `clean` are the files that the new commits change and that the guest has not edited.
    fn send_files(
        &mut self,
        guest: &mut GuestCopy,
        mut edits: Edits,
        clean: &BTreeSet<PathBuf>,
        overwrite: &[String],
    ) -> Result<()> {
        // The record is no guide to a file that the guest changed in a commit which the host has since built on.
        for path in clean {
            edits.entry(path.clone()).or_insert_with(|| self.sent.content(path));
        }
        let approved: BTreeSet<_> = overwrite.iter().collect();
        let changes = edits.into_iter().map(|(path, on_host)| Change {
            is_deletion: on_host.is_none(),
            on_host,
            sent: self.sent.content(&path),
            is_expendable: clean.contains(&path),
            is_approved: approved.contains(&self.shown(&path)),
            path,
        });
        let triage = Triage::of(guest, changes.collect())?;

        triage.clear(guest)?;
        for path in &triage.to_delete {
            self.agree(path, None);
            self.report.deleted.push(self.shown(path));
        }
        if !triage.to_write.is_empty() {
            let contents = guest.upload(self.scratch, |archive| {
                let added =
                    triage.to_write.iter().map(|path| archive.add_working_file(path, &self.scan.top.join(path)));
                added.collect::<Result<Vec<_>>>()
            })?;
            // A file that vanished meanwhile is a deletion for the next run.
            for (path, content) in triage.to_write.iter().zip(contents).filter(|(_, content)| content.is_some()) {
                self.agree(path, content);
                self.report.sent.push(self.shown(path));
            }
        }
        triage.tidy(guest, &self.scan.top)?;
        triage.already_there.iter().for_each(|change| self.agree(&change.path, change.on_host));

        let conflicts: Edits = triage.conflicts.into_iter().map(|change| (change.path, change.on_host)).collect();
        self.report.conflicts = conflicts.keys().map(|path| self.shown(path)).collect();
        self.sent.conflicts = self.report.conflicts.clone();
        self.sent.conflicts_digest = digest_of(&conflicts);
        Ok(())
    }

    fn agree(&mut self, path: &Path, content: Option<Content>) {
        let stamp: Stamp = self.scan.files.get(path.as_os_str()).copied().unwrap_or_default();
        self.sent.agree(path, content, stamp);
    }

    fn shown(&self, path: &Path) -> String {
        shown(&self.sent.subfolder, path)
    }

    fn note(&mut self, repository: &Path, text: &str) {
        let is_top = repository.as_os_str().is_empty();
        self.report.notes.push(if is_top { text.to_owned() } else { format!("{}: {text}", self.shown(repository)) });
    }
}
