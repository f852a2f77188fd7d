//! The work that exists only in a guest.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::Workspace;
use super::guest_copy::GuestCopy;
use super::guest_git::Status;
use super::layout::{shown, some_of};
use super::uncommitted::Uncommitted;
use crate::error::{Context, Result};
use crate::host::git::Repository;
use crate::protocol::workspace::Tip;

/// Beyond this many, the exact number helps nobody.
const MOST_COMMITS: usize = 10_000;

#[derive(Debug)]
pub struct Unsaved {
    pub(super) holdings: Vec<Holding>,
}

/// The unsaved work of one repository or plain folder.
#[derive(Debug)]
pub(super) struct Holding {
    /// Relative to the guest's home.
    pub folder: PathBuf,
    pub is_repository: bool,
    /// The host's repository that it is compared with, and would be rescued into.
    pub home: Option<Repository>,
    /// Where `home` is in the checkout, if this is the guest's copy of it.
    pub counterpart: Option<String>,
    /// All that git calls dirty, of which `uncommitted` exists only here.
    pub dirty: Vec<PathBuf>,
    pub uncommitted: Vec<Uncommitted>,
    pub stashes: Vec<Tip>,
    pub tips: Vec<Tip>,
    pub commits: usize,
    pub lfs_objects: BTreeSet<String>,
}

impl Unsaved {
    pub fn is_empty(&self) -> bool {
        self.holdings.is_empty()
    }

    pub fn lines(&self) -> Vec<String> {
        self.holdings.iter().flat_map(Holding::lines).collect()
    }

    /// Whether it holds any work that `earlier` did not.
    pub fn exceeds(&self, earlier: &Self) -> bool {
        let was_known = |now: &Holding| earlier.holdings.iter().any(|then| then.includes(now));
        !self.holdings.iter().all(was_known)
    }

    /// Whether [`Workspace::rescue`] can fetch all the work, which takes a repository on the host.
    pub fn can_be_fetched(&self) -> bool {
        !self.is_empty() && self.holdings.iter().all(|holding| holding.home.is_some() && holding.too_large().is_empty())
    }
}

impl Holding {
    pub fn too_large(&self) -> Vec<String> {
        self.uncommitted.iter().filter(|file| file.is_too_large()).map(|file| shown("", &file.path)).collect()
    }

    pub fn lines(&self) -> Vec<String> {
        let files: Vec<_> = self.uncommitted.iter().map(|file| shown("", &file.path)).collect();
        let tips: Vec<_> = self.tips.iter().map(|tip| shown("", short_name(&tip.name).as_ref())).collect();
        let large = self.too_large();
        let kinds = [
            (files.len(), "uncommitted change", "uncommitted changes", format!(" ({})", some_of(&files))),
            (large.len(), "file", "files", format!(" too large to fetch ({})", some_of(&large))),
            (self.stashes.len(), "stash", "stashes", String::new()),
            (self.commits, "commit", "commits", format!(" found nowhere else ({})", some_of(&tips))),
            (self.lfs_objects.len(), "git-lfs object", "git-lfs objects", " that the checkout lacks".to_owned()),
        ];
        let lines = kinds.into_iter().filter(|(count, ..)| *count > 0).map(|(count, one, many, rest)| {
            format!("~/{}: {count} {}{rest}", shown("", &self.folder), if count == 1 { one } else { many })
        });
        lines.collect()
    }

    fn includes(&self, other: &Self) -> bool {
        let has_file = |file: &Uncommitted| {
            self.uncommitted
                .binary_search_by_key(&&file.path, |own| &own.path)
                .is_ok_and(|at| self.uncommitted[at] == *file)
        };
        self.folder == other.folder
            && other.uncommitted.iter().all(has_file)
            && other.stashes.iter().all(|stash| self.stashes.contains(stash))
            && other.tips.iter().all(|tip| self.tips.contains(tip))
            && other.lfs_objects.is_subset(&self.lfs_objects)
    }

    /// A fetch brings only the pointers, so a commit can be on the host while its files are not.
    fn find_lfs_objects(&mut self, guest: &mut GuestCopy, tips: &[Tip]) -> Result<()> {
        let Some(home) = self.home.as_ref().filter(|_| !tips.is_empty()) else { return Ok(()) };
        let missing: BTreeSet<_> =
            guest.lfs_objects_not_in(home)?.iter().map(|(_, digest)| hex::encode(digest)).collect();
        if !missing.is_empty() {
            self.lfs_objects = &missing & &guest.unpublished_lfs_ids(tips)?;
        }
        Ok(())
    }

    fn kept_on_host<'a>(&self, commits: impl IntoIterator<Item = &'a str>) -> Result<BTreeSet<String>> {
        self.home.as_ref().map_or(Ok(BTreeSet::new()), |home| home.kept(commits))
    }

    pub fn find_commits(&mut self, guest: &mut GuestCopy, status: &Status) -> Result<()> {
        let Some(head) = &status.head else { return Ok(()) };
        let mut tips = guest.tips()?;
        let detached = head.commit.clone().filter(|_| head.branch.is_none());
        tips.extend(detached.map(|commit| Tip { name: "detached".into(), commit }).filter(|tip| !tips.contains(tip)));
        self.find_lfs_objects(guest, &tips)?;
        let kept = self.kept_on_host(tips.iter().map(|tip| tip.commit.as_str()))?;
        tips.retain(|tip| !kept.contains(&tip.commit));
        (self.stashes, self.tips) = tips.into_iter().partition(|tip| tip.name == "stash");

        let unpublished: BTreeSet<_> = guest.unpublished(&self.tips, MOST_COMMITS)?.into_iter().collect();
        if unpublished.len() < MOST_COMMITS {
            self.tips.retain(|tip| unpublished.contains(&tip.commit));
        }
        let kept = self.kept_on_host(unpublished.iter().map(String::as_str))?;
        self.commits = unpublished.difference(&kept).count().max(usize::from(!self.tips.is_empty()));
        Ok(())
    }
}

pub(super) fn short_name(name: &str) -> &str {
    name.strip_prefix("refs/heads/").or(name.strip_prefix("refs/")).unwrap_or(name)
}

impl Workspace<'_> {
    /// Looks at the project's folder and at all folders beside it. Without a `checkout`, only what the repository
    /// that it had still holds counts as saved.
    pub fn unsaved(&self, checkout: Option<&Path>) -> Result<Unsaved> {
        let holdings = self.visit(Path::new(""), |guest| self.holdings(guest, checkout));
        Ok(Unsaved { holdings: holdings.context("cannot look for unsaved work")? })
    }
}
