//! Goes through the guest's folders, and compares each with what the host has.

use std::path::{Path, PathBuf};

use super::Workspace;
use super::content::Content;
use super::guest_copy::{Found, GuestCopy, NO_ARGUMENTS, nonsense};
use super::guest_git::Status;
use super::layout::{STAGING, shown};
use super::safe_path::{is_plain, names_git};
use super::scan::obstacle;
use super::sent::Sent;
use super::unsaved::{Holding, Uncommitted};
use crate::error::Result;
use crate::host::git::Repository;
use crate::project::FILE_NAMES;

impl Workspace<'_> {
    /// `guest` is the home folder.
    pub(super) fn holdings(&self, guest: &mut GuestCopy, checkout: Option<&Path>) -> Result<Vec<Holding>> {
        let checkout = checkout.filter(|checkout| checkout.is_dir());
        let repository = checkout.map(Repository::of).transpose()?.flatten();
        let parent = PathBuf::from(self.beside(""));
        let mut walk = Walk::default();
        for (listing, are_links) in [("list_folders", false), ("list_links_to_folders", true)] {
            for name in guest.list(listing, &[&parent])? {
                let text = name.to_string_lossy();
                if !is_plain(&name) || text.contains('/') {
                    return Err(nonsense());
                }
                // A record that cannot be read only makes more work count as unsaved.
                let sent = self.record_of(&text).ok().flatten();
                if text.starts_with(STAGING) || (are_links && sent.is_none() && text != self.name()) {
                    continue;
                }
                let origin =
                    sent.zip(checkout).and_then(|(sent, checkout)| Some((sent.host_top(checkout).ok()?, sent)));
                let is_project = text == self.top_name(origin.as_ref().map_or("", |(_, sent)| &sent.subfolder));
                let mut folder = parent.join(&name);
                if are_links {
                    folder =
                        guest.within(&folder).list("locate_repository", &NO_ARGUMENTS)?.pop().ok_or_else(nonsense)?;
                }
                let survey = Survey { origin, is_project, is_worktree: false, repository: repository.as_ref() };
                walk.add(guest, &folder, &survey)?;
            }
        }
        let survey = Survey { origin: None, is_project: false, is_worktree: true, repository: repository.as_ref() };
        for folder in std::mem::take(&mut walk.worktrees) {
            walk.add(guest, &folder, &survey)?;
        }
        walk.holdings.retain(|holding| !holding.lines().is_empty());
        Ok(walk.holdings)
    }
}

/// Paths lead from the home folder, through no link.
#[derive(Default)]
struct Walk {
    visited: Vec<PathBuf>,
    worktrees: Vec<PathBuf>,
    holdings: Vec<Holding>,
}

impl Walk {
    /// Inspects a folder and the repositories in it, unless it is part of an earlier one.
    fn add(&mut self, guest: &mut GuestCopy, folder: &Path, survey: &Survey) -> Result<()> {
        let place = guest.list("locate", &[folder])?.pop().ok_or_else(nonsense)?;
        if self.visited.iter().any(|earlier| place.starts_with(earlier)) {
            return Ok(());
        }
        self.visited.push(place);
        let mut top = guest.within(folder);
        for path in [PathBuf::new()].into_iter().chain(top.list("list_nested_repositories", &NO_ARGUMENTS)?) {
            let holding = survey.inspect(&mut top.within(&path), &path)?;
            if holding.is_repository {
                self.worktrees.extend(top.within(&path).list("list_worktrees", &NO_ARGUMENTS)?);
            }
            self.holdings.push(holding);
        }
        Ok(())
    }
}

/// What one of the guest's folders is compared with.
struct Survey<'a> {
    /// The host's folder that it was copied from, and what was sent.
    origin: Option<(PathBuf, Sent)>,
    is_project: bool,
    /// Its commits and stashes are those of a repository that was already inspected.
    is_worktree: bool,
    repository: Option<&'a Repository>,
}

impl Survey<'_> {
    /// `path` leads from the surveyed folder to `guest`.
    fn inspect(&self, guest: &mut GuestCopy, path: &Path) -> Result<Holding> {
        let status = guest.status()?;
        let is_top = path.as_os_str().is_empty();
        let nested = self.origin.as_ref().filter(|_| is_plain(path) && !names_git(path)).and_then(|(top, sent)| {
            let repository = Repository::at(&top.join(path)).filter(|_| obstacle(top, &path.join(".git")).is_none())?;
            Some((repository, shown(&sent.subfolder, path)))
        });
        let (home, counterpart) = match nested {
            Some((repository, place)) if self.is_project => (Some(repository), Some(place)),
            Some((repository, _)) => (Some(repository), None),
            None => (self.repository.cloned(), (self.is_project && is_top).then(String::new)),
        };
        let mut holding = Holding {
            folder: guest.folder.components().collect(),
            is_repository: status.head.is_some(),
            uncommitted: self.uncommitted(guest, path, &status, home.as_ref())?,
            home,
            counterpart,
            dirty: status.dirty.keys().cloned().collect(),
            stashes: Vec::new(),
            tips: Vec::new(),
            commits: 0,
            lfs_objects: Default::default(),
        };
        if !(self.is_worktree && is_top) {
            holding.find_commits(guest, &status)?;
        }
        Ok(holding)
    }

    /// In the order of their paths.
    fn uncommitted(
        &self,
        guest: &mut GuestCopy,
        folder: &Path,
        status: &Status,
        home: Option<&Repository>,
    ) -> Result<Vec<Uncommitted>> {
        let found = guest.describe(&status.dirty.keys().collect::<Vec<_>>())?;
        let files = status.dirty.clone().into_iter().zip(found);
        let files = files.map(|((path, staged), found)| Uncommitted { path, found, staged });
        let Some((top, sent)) = &self.origin else { return Ok(files.collect()) };

        // Each file with whether the checkout has it as it is. One that was sent may since have gone into git there.
        let (mut compared, mut superseded) = (Vec::new(), Vec::new());
        for file in files {
            let path = folder.join(&file.path);
            let is_as_sent = file.found.is(sent.content(&path));
            // People edit the project file and run `up`, which leaves the guest with an earlier draft of theirs.
            let is_old_draft = || FILE_NAMES.iter().any(|name| path.ends_with(name)) && top.join(&path).is_file();
            let is_saved = (is_as_sent && (file.found.is(None) || is_old_draft()))
                || (is_plain(&path) && file.found.is(Content::read(top, &path)?));
            if !is_saved && is_as_sent && matches!(file.found, Found::File(_)) {
                superseded.push(compared.len());
            }
            compared.push((file, is_saved));
        }
        let ids = guest.blob_ids(&superseded.iter().map(|&at| &compared[at].0.path).collect::<Vec<_>>())?;
        let sought = ids.iter().chain(status.dirty.values().flatten()).map(String::as_str);
        let kept = home.map(|home| home.kept_blobs(sought)).transpose()?.unwrap_or_default();
        for (at, id) in superseded.into_iter().zip(&ids) {
            compared[at].1 = kept.contains(id);
        }
        compared.retain(|(file, is_saved)| !is_saved || file.staged.as_ref().is_some_and(|id| !kept.contains(id)));
        Ok(compared.into_iter().map(|(file, _)| file).collect())
    }
}
