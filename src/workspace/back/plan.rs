//! Finds the guest's edits, and refuses those that are not safe to make on the host.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::{BackPlan, Edit};
use crate::error::{Context, Result};
use crate::host::git::Repository;
use crate::protocol::workspace::{Found, Step};
use crate::workspace::Workspace;
use crate::workspace::content::Content;
use crate::workspace::decide::{Verdict, decide};
use crate::workspace::guest_copy::{ALWAYS_READ_BYTES, GuestCopy, nonsense};
use crate::workspace::ignoring::by_repository;
use crate::workspace::layout::shown;
use crate::workspace::on_disk::{metadata_if_present, obstacle};
use crate::workspace::safe_path::{is_plain, link_stays_inside, names_git};
use crate::workspace::scope::{MOST_PATHS_FOR_GIT, Scope};
use crate::workspace::tracker::Tracker;

impl Workspace<'_> {
    /// `known` are files that the guest was seen to change, which git there may take for clean.
    pub fn plan_back(&self, checkout: &Path, known: &[PathBuf]) -> Result<BackPlan> {
        let mut tracker = Tracker::open(self, checkout)?;
        let planned = self.visit(&tracker.guest_top(), |guest| {
            let plan = tracker.plan_back(guest, &Scope::Everything, known, false)?;
            plan.fetch(guest).map(|()| plan)
        });
        planned.context("cannot read the VM's edits")
    }
}

impl Tracker<'_> {
    /// A look that `is_unasked` reads no huge file.
    pub fn plan_back(
        &mut self,
        guest: &mut GuestCopy,
        scope: &Scope,
        known: &[PathBuf],
        is_unasked: bool,
    ) -> Result<BackPlan> {
        self.settle(guest)?;
        let mut plan = BackPlan {
            edits: Vec::new(),
            unread: Vec::new(),
            own_commit: None,
            refusals: Vec::new(),
            downloads: self.workspace.scratch()?,
        };
        let paths = plan.candidates(guest, self, scope, known, is_unasked)?;
        let allowed = |at: usize, size| !is_unasked || size <= ALWAYS_READ_BYTES || size == self.sent.size(&paths[at]);
        let found = guest.describe_up_to(&Vec::from_iter(&paths), allowed)?;
        let mut agreed = Vec::new();
        for (in_guest, path) in found.into_iter().zip(paths) {
            if is_unasked && in_guest == Found::Other {
                plan.unread.push(path);
                continue;
            }
            let base = self.sent.content(&path);
            if in_guest.is(base) {
                continue;
            }
            let on_host = Content::read(&self.top, &path)?;
            let verdict =
                if in_guest == Found::Other { Verdict::ToHost } else { decide(base, on_host, in_guest.content()) };
            let edit =
                Edit { name: self.shown(&path), path, in_guest, on_host, is_conflict: verdict == Verdict::Conflict };
            match verdict {
                Verdict::ToHost | Verdict::Conflict => plan.edits.push(edit),
                Verdict::Agreed => agreed.push(edit),
                Verdict::ToGuest => {}
            }
        }
        plan.take_renames(&self.top, agreed);
        plan.refuse_unsafe(&self.top, &self.sent.subfolder).map(|()| plan)
    }
}

impl BackPlan {
    /// The guest's versions have to outlast a power cut, or what is left of them would pass for a new edit.
    pub fn fetch(&self, guest: &mut GuestCopy) -> Result<()> {
        let files = self.edits.iter().filter_map(|edit| match edit.in_guest {
            Found::File(content) => Some((edit.path.clone(), content.digest)),
            _ => None,
        });
        guest.download(&files.collect::<Vec<_>>(), self.downloads.path())?;
        guest.change(Step::Flush, &Vec::from_iter(self.edits.iter().map(|edit| edit.path.clone())))
    }

    /// What git calls dirty, and files on record whose change git would not notice.
    fn candidates(
        &mut self,
        guest: &mut GuestCopy,
        Tracker { sent, top, .. }: &Tracker,
        scope: &Scope,
        known: &[PathBuf],
        is_unasked: bool,
    ) -> Result<Vec<PathBuf>> {
        let repositories: BTreeSet<_> = sent.heads.keys().map(Path::new).chain([Path::new("")]).collect();
        let is_repository = |folder: &Path| repositories.contains(folder);
        let (touched, has_huge_file) = match scope {
            Scope::Everything => (None, is_unasked),
            Scope::Paths(paths) => {
                let measures = guest.measure(&Vec::from_iter(paths))?;
                // Without the temporary files that have come and gone.
                let paths = paths.iter().filter(|path| measures.contains_key(*path) || sent.reaches(path)).cloned();
                (Some(Vec::from_iter(paths)), measures.values().any(|measure| measure.size > ALWAYS_READ_BYTES))
            }
        };
        let groups = touched.as_ref().map(|paths| by_repository(paths, is_repository));
        let mut paths = BTreeSet::new();
        for &folder in &repositories {
            let Some(only) = groups.as_ref().map_or(Some(&[][..]), |groups| groups.get(folder).map(|paths| &paths[..]))
            else {
                continue;
            };
            if folder != Path::new("") && guest.describe(&[folder.join(".git")])? != [Found::Folder] {
                continue;
            }
            let are_too_many = only.len() > MOST_PATHS_FOR_GIT;
            let status = match has_huge_file || are_too_many {
                true => guest.within(folder).status_gently()?,
                false => guest.within(folder).status_of(only)?,
            };
            paths.extend(status.dirty.keys().map(|path| folder.join(path)));
            let nested = status.untracked_repositories.iter().map(|path| folder.join(path));
            for path in nested.filter(|path| !is_repository(path)) {
                self.refuse(&shown(&sent.subfolder, &path), "it is a repository of its own");
            }
            // The files on record are those of a commit that waits.
            let key = folder.display().to_string();
            let got = sent.waiting.get(&key).or(sent.heads.get(&key));
            let commit = status.head.as_ref().and_then(|head| head.commit.as_ref());
            let own = commit.filter(|commit| got.is_some_and(|got| got.commit.as_ref() != Some(commit)));
            self.own_commit = self.own_commit.take().or(own.cloned());
            // After a commit in the guest, a clean file may hold what was committed.
            if status.head.as_ref() == got {
                let tracked = if groups.is_none() { guest.within(folder).list(Step::ListTracked)? } else { Vec::new() };
                let tracked: BTreeSet<_> = tracked.into_iter().map(|path| folder.join(path)).collect();
                let recorded = sent.within(scope).into_iter().map(|(path, _)| PathBuf::from(path));
                let unnoticed = recorded.filter(|path| !tracked.contains(path));
                let is_own = |path: &PathBuf| path.ancestors().find(|above| is_repository(above)) == Some(folder);
                paths.extend(unnoticed.chain(known.iter().filter(|path| sent.reaches(path)).cloned()).filter(is_own));
                // Git calls a file clean once the guest has undone the host's edit of it.
                if let Some(repository) = Repository::at(&top.join(folder)) {
                    let edited = repository.edited(if are_too_many { &[] } else { only })?;
                    paths.extend(edited.into_iter().map(|path| folder.join(path)));
                }
            }
        }
        paths.retain(|path| scope.covers(path) || !is_plain(path));
        if paths.iter().all(|path| is_plain(path)) { Ok(paths.into_iter().collect()) } else { Err(nonsense()) }
    }

    /// Where the host's names ignore case or accents, a file that the guest has renamed is found under its new name too.
    fn take_renames(&mut self, top: &Path, mut agreed: Vec<Edit>) {
        let deleted = self.deleted_files(top);
        let is_renamed =
            |edit: &Edit| !edit.is_deletion() && identity(top, &edit.path).is_some_and(|it| deleted.contains(&it));
        agreed.retain(is_renamed);
        self.edits.extend(agreed);
        self.edits
            .iter_mut()
            .filter(|edit| is_renamed(edit))
            .for_each(|edit| (edit.on_host, edit.is_conflict) = (None, false));
    }

    pub(super) fn deleted_files(&self, top: &Path) -> BTreeSet<(u64, u64)> {
        self.edits.iter().filter(|edit| edit.is_deletion()).filter_map(|edit| identity(top, &edit.path)).collect()
    }

    fn refuse_unsafe(&mut self, top: &Path, subfolder: &str) -> Result<()> {
        let git_dirs = Repository::at(top).into_iter().flat_map(|found| [found.git_dir, found.common_dir]);
        let git_dirs = git_dirs.map(fs_err::canonicalize).collect::<Result<Vec<_>, _>>()?;
        self.refuse_where(|edit| {
            let Ok(below) = edit.path.strip_prefix(subfolder) else { return Ok(Some("it is outside the project")) };
            // A repository may keep its own files in a folder of any name.
            let is_gits = names_git(&edit.path) || git_dirs.iter().any(|dir| top.join(&edit.path).starts_with(dir));
            Ok(match &edit.in_guest {
                _ if is_gits => Some("it would be inside .git"),
                Found::Other => Some("it is no readable file"),
                Found::Link(target) if !link_stays_inside(below, target.as_ref()) => {
                    Some("it links to outside the project")
                }
                _ => None,
            })
        })?;

        let paths = |deleted| self.edits.iter().filter(move |edit| edit.is_deletion() == deleted);
        let [deleted, written] = [true, false].map(|deleted| paths(deleted).map(|edit| edit.path.clone()).collect());
        let (written, deleted_files): (BTreeSet<_>, _) = (written, self.deleted_files(top));
        self.refuse_where(|edit| {
            let is_below_new_file = edit.path.ancestors().skip(1).any(|folder| written.contains(folder));
            Ok(match obstacle(top, &edit.path) {
                _ if edit.is_deletion() => None,
                _ if is_below_new_file => Some("a link or file is on its path"),
                Some(obstacle) => (!deleted.contains(obstacle)).then_some("a link or file is on its path on the host"),
                None if identity(top, &edit.path).is_some_and(|it| deleted_files.contains(&it)) => None,
                None if edit.on_host.is_some() || is_cleared(top, &edit.path, &deleted)? => None,
                None => Some("something else is in its place on the host"),
            })
        })
    }

    fn refuse_where(&mut self, reason_against: impl Fn(&Edit) -> Result<Option<&'static str>>) -> Result<()> {
        for edit in std::mem::take(&mut self.edits) {
            match reason_against(&edit)? {
                Some(reason) => self.refuse(&edit.name, reason),
                None => self.edits.push(edit),
            }
        }
        Ok(())
    }

    fn refuse(&mut self, name: &str, reason: &str) {
        self.refusals.push(format!("skip {name}: {reason}"));
    }
}

/// Of a file that has no other name.
pub(super) fn identity(top: &Path, path: &Path) -> Option<(u64, u64)> {
    let file = top.join(path).symlink_metadata().ok().filter(|file| !file.is_dir() && file.nlink() == 1)?;
    Some((file.dev(), file.ino()))
}

/// Whether nothing is at `path` once the `deleted` files and the folders that they leave empty are gone.
fn is_cleared(top: &Path, path: &Path, deleted: &BTreeSet<PathBuf>) -> Result<bool> {
    let Some(metadata) = metadata_if_present(&top.join(path))? else { return Ok(true) };
    if !metadata.is_dir() {
        return Ok(deleted.contains(path));
    }
    let mut is_emptied = false;
    for entry in fs_err::read_dir(top.join(path))? {
        is_emptied = is_cleared(top, &path.join(entry?.file_name()), deleted)?;
        if !is_emptied {
            break;
        }
    }
    Ok(is_emptied)
}
