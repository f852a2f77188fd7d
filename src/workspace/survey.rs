//! Goes through the guest's folders, and compares each with what the host has.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::Workspace;
use super::guest_copy::{GuestCopy, nonsense};
use super::home::{home_repository, submodule};
use super::layout::{STAGING, shown};
use super::on_disk::obstacle;
use super::safe_path::{is_plain, names_git};
use super::sent::Sent;
use super::uncommitted::HostSide;
use super::unsaved::Holding;
use crate::error::Result;
use crate::host::git::Repository;
use crate::protocol::workspace::Step;

impl Workspace<'_> {
    /// `guest` is the home folder.
    pub(super) fn holdings(&self, guest: &mut GuestCopy, checkout: Option<&Path>) -> Result<Vec<Holding>> {
        let checkout = checkout.filter(|checkout| checkout.is_dir());
        let repository = home_repository(self.state_dir, checkout)?;
        let parent = PathBuf::from(self.beside(""));
        let mut walk = Walk::default();
        for (name, is_link) in guest.ask::<(OsString, bool)>(Step::ListFolders(parent.clone().into()))? {
            let text = name.to_string_lossy();
            if !is_plain(name.as_ref()) || text.contains('/') {
                return Err(nonsense());
            }
            // A record that cannot be read only makes more work count as unsaved.
            let sent = self.record_of(&text).ok().flatten();
            if text.starts_with(STAGING) || (is_link && sent.is_none() && text != self.name()) {
                continue;
            }
            let top = sent.as_ref().zip(checkout).and_then(|(sent, checkout)| sent.host_top(checkout).ok());
            let is_project = text == self.top_name(sent.as_ref().map_or("", |sent| &sent.subfolder));
            let mut folder = parent.join(&name);
            if is_link {
                folder = guest.within(&folder).ask_one::<OsString>(Step::LocateRepository)?.into();
            }
            let survey = Survey { sent, top, is_project, is_worktree: false, repository: repository.as_ref() };
            walk.add(guest, &folder, &survey)?;
        }
        let survey =
            Survey { sent: None, top: None, is_project: false, is_worktree: true, repository: repository.as_ref() };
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
        let place = PathBuf::from(guest.within(folder).ask_one::<OsString>(Step::Locate)?);
        if self.visited.iter().any(|earlier| place.starts_with(earlier)) {
            return Ok(());
        }
        self.visited.push(place);
        let mut top = guest.within(folder);
        for path in [PathBuf::new()].into_iter().chain(top.list(Step::ListNestedRepositories)?) {
            let holding = survey.inspect(&mut top.within(&path), &path)?;
            if holding.is_repository {
                self.worktrees.extend(top.within(&path).list(Step::ListWorktrees)?);
            }
            self.holdings.push(holding);
        }
        Ok(())
    }
}

/// What one of the guest's folders is compared with.
struct Survey<'a> {
    /// What was sent, if it is a copy.
    sent: Option<Sent>,
    /// The host's folder that it was copied from, while that exists.
    top: Option<PathBuf>,
    is_project: bool,
    /// Its commits and stashes are those of a repository that was already inspected.
    is_worktree: bool,
    repository: Option<&'a Repository>,
}

impl Survey<'_> {
    /// `path` leads from the surveyed folder to `guest`.
    fn inspect(&self, guest: &mut GuestCopy, path: &Path) -> Result<Holding> {
        let status = guest.status_gently()?;
        let is_top = path.as_os_str().is_empty();
        let nested = self.sent.as_ref().filter(|_| is_plain(path) && !names_git(path)).and_then(|sent| {
            let top = self.top.as_ref().filter(|top| obstacle(top, &path.join(".git")).is_none());
            let checked_out = top.and_then(|top| Repository::at(&top.join(path)));
            let repository = checked_out.or_else(|| submodule(self.repository?, sent, path))?;
            Some((repository, shown(&sent.subfolder, path)))
        });
        let (home, counterpart) = match nested {
            Some((repository, place)) if self.is_project => (Some(repository), Some(place)),
            Some((repository, _)) => (Some(repository), None),
            None => (self.repository.cloned(), (self.is_project && is_top).then(String::new)),
        };
        let host = HostSide { folder: path, sent: self.sent.as_ref(), top: self.top.as_deref(), home: home.as_ref() };
        let mut holding = Holding {
            folder: guest.folder.components().collect(),
            is_repository: status.head.is_some(),
            uncommitted: host.lacks(guest, &status)?,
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
}
