//! Finds the guest's edits, and refuses those that are not safe to make on the host.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::{BackPlan, Edit};
use crate::error::{Context, Result};
use crate::host::git::Repository;
use crate::protocol::workspace::{Found, Step};
use crate::workspace::Workspace;
use crate::workspace::content::Content;
use crate::workspace::guest_copy::{GuestCopy, nonsense};
use crate::workspace::layout::shown;
use crate::workspace::safe_path::{is_plain, link_stays_inside, names_git};
use crate::workspace::scan::{metadata_if_present, obstacle};
use crate::workspace::sent::Sent;

impl Workspace<'_> {
    pub fn plan_back(&self, checkout: &Path) -> Result<BackPlan> {
        let sent = self.record(checkout)?;
        let top = sent.host_top(checkout)?;
        let mut plan = BackPlan { edits: Vec::new(), refusals: Vec::new(), downloads: self.scratch()? };
        let planned = self.visit(&self.guest_top(&sent), |guest| {
            let paths = plan.candidates(guest, &sent)?;
            for (in_guest, path) in guest.describe(&paths)?.into_iter().zip(paths) {
                plan.consider(&top, &sent, path, in_guest)?;
            }
            plan.refuse_unsafe(&top, &sent.subfolder)?;
            let files = plan.edits.iter().filter_map(|edit| match edit.in_guest {
                Found::File(content) => Some((edit.path.clone(), content.digest)),
                _ => None,
            });
            guest.download(&files.collect::<Vec<_>>(), plan.downloads.path())
        });
        planned.context("cannot read the VM's edits")?;
        Ok(plan)
    }
}

impl BackPlan {
    /// What git calls dirty, and what came untracked from the host, whose deletion git would not notice.
    fn candidates(&mut self, guest: &mut GuestCopy, sent: &Sent) -> Result<Vec<PathBuf>> {
        let repositories: BTreeSet<_> = sent.heads.keys().map(Path::new).chain([Path::new("")]).collect();
        let mut paths = BTreeSet::new();
        for &folder in &repositories {
            if folder != Path::new("") && guest.describe(&[folder.join(".git")])? != [Found::Folder] {
                continue;
            }
            let status = guest.within(folder).status()?;
            paths.extend(status.dirty.keys().map(|path| folder.join(path)));
            let nested = status.untracked_repositories.iter().map(|path| folder.join(path));
            for path in nested.filter(|path| !repositories.contains(path.as_path())) {
                self.refuse(&shown(&sent.subfolder, &path), "it is a repository of its own");
            }
            // After a commit in the guest, a missing file may be a committed deletion.
            if status.head.as_ref() == sent.heads.get(&folder.display().to_string()) {
                let tracked = guest.within(folder).list(Step::ListTracked)?;
                let tracked: BTreeSet<_> = tracked.into_iter().map(|path| folder.join(path)).collect();
                let is_own = |path: &Path| path.ancestors().find(|above| repositories.contains(above)) == Some(folder);
                paths.extend(
                    sent.files.keys().map(PathBuf::from).filter(|path| !tracked.contains(path) && is_own(path)),
                );
            }
        }
        if paths.iter().all(|path| is_plain(path)) { Ok(paths.into_iter().collect()) } else { Err(nonsense()) }
    }

    fn consider(&mut self, top: &Path, sent: &Sent, path: PathBuf, in_guest: Found) -> Result<()> {
        let as_sent = sent.content(&path);
        if in_guest.is(as_sent) {
            return Ok(());
        }
        let on_host = Content::read(top, &path)?;
        if !in_guest.is(on_host) {
            let name = shown(&sent.subfolder, &path);
            self.edits.push(Edit { path, name, in_guest, on_host, is_conflict: on_host != as_sent });
        }
        Ok(())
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
        let written: BTreeSet<_> = written;
        self.refuse_where(|edit| {
            let is_below_new_file = edit.path.ancestors().skip(1).any(|folder| written.contains(folder));
            Ok(match obstacle(top, &edit.path) {
                _ if edit.is_deletion() => None,
                _ if is_below_new_file => Some("a link or file is on its path"),
                Some(obstacle) => (!deleted.contains(obstacle)).then_some("a link or file is on its path on the host"),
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
