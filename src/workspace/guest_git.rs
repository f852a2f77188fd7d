//! What git in the guest says about a repository there.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::Head;
use super::guest_copy::{GuestCopy, names, nonsense};
use crate::error::Result;
use crate::host::git::is_object_id;
use crate::protocol::workspace::{Branch, Fact, Step, Tip};

#[derive(Default)]
pub struct Status {
    /// `None` for a folder that is no repository. All of its files then count as dirty.
    pub head: Option<Head>,
    /// A merge, a rebase or the like is under way.
    pub is_busy: bool,
    /// Changed and untracked files. One that is staged and then changed again has the staged object's id.
    pub dirty: BTreeMap<PathBuf, Option<String>>,
    pub untracked_repositories: Vec<PathBuf>,
}

impl GuestCopy<'_> {
    pub fn status(&mut self) -> Result<Status> {
        self.status_of(&[])
    }

    /// Of these paths alone, unless there are none.
    pub fn status_of(&mut self, paths: &[&Path]) -> Result<Status> {
        status_from(self.ask(Step::Status { gently: false, within: names(paths) })?)
    }

    /// Needs no room on a disk and reads no huge file, but leaves git no faster for the next time.
    pub fn status_gently(&mut self) -> Result<Status> {
        status_from(self.ask(Step::Status { gently: true, within: Vec::new() })?)
    }

    /// Branches, tags, stashes and detached heads, of all worktrees.
    pub fn tips(&mut self) -> Result<Vec<Tip>> {
        let tips = self.ask(Step::ListTips)?.into_iter();
        tips.map(|Tip { name, commit }| Ok(Tip { name, commit: object_id(commit)? })).collect()
    }

    /// That of this name, and those that git cannot have beside it.
    pub fn branches_in_the_way_of(&mut self, name: &str) -> Result<Vec<Branch>> {
        let branches: Vec<Branch> = self.ask(Step::ListBranchesInTheWay(name.to_owned()))?;
        let is_sane =
            |it: &Branch| Head { branch: Some(it.name.clone()), commit: Some(it.commit.clone()) }.if_sane().is_some();
        if branches.iter().all(is_sane) { Ok(branches) } else { Err(nonsense()) }
    }

    /// The commits whose parents it lacks.
    pub fn shallow_boundary(&mut self) -> Result<Vec<String>> {
        self.ask(Step::ListShallow)?.into_iter().map(object_id).collect()
    }

    /// Up to `most` of the commits behind `tips` that no remote-tracking branch has.
    pub fn unpublished(&mut self, tips: &[Tip], most: usize) -> Result<Vec<String>> {
        if tips.is_empty() {
            return Ok(Vec::new());
        }
        self.ask(Step::ListUnpublished { tips: commits(tips), most })?.into_iter().take(most).map(object_id).collect()
    }

    /// The git-lfs objects that the commits behind `tips` point to, but for those of remote-tracking branches.
    pub fn unpublished_lfs_ids(&mut self, tips: &[Tip]) -> Result<BTreeSet<String>> {
        self.ask(Step::ListUnpublishedLfsIds { tips: commits(tips) })?.into_iter().map(object_id).collect()
    }

    /// Whether the guest is on the same branch, at this commit or beyond it.
    pub fn has_merged(&mut self, head: &Head) -> Result<bool> {
        let Head { branch: Some(branch), commit: Some(commit) } = head.clone() else { return Ok(false) };
        self.ask_one(Step::HasMerged { branch, commit })
    }

    /// The id that git would give to each of these files.
    pub fn blob_ids(&mut self, files: &[&PathBuf]) -> Result<Vec<String>> {
        self.ask_each(Step::ListBlobIds, files)?.into_iter().map(object_id).collect()
    }

    /// A new commit that holds these paths as they are now, and the way from the home folder to the repository that
    /// has it for the rest of the session.
    pub fn snapshot(&mut self, paths: &[PathBuf]) -> Result<(String, PathBuf)> {
        let (commit, store): (_, OsString) = self.ask_one(Step::Snapshot(names(paths)))?;
        Ok((object_id(commit)?, store.into()))
    }
}

fn status_from(facts: Vec<Fact>) -> Result<Status> {
    let mut status = Status::default();
    for fact in facts {
        match fact {
            Fact::Head { branch, commit } => {
                status.head = Some(Head { branch, commit }.if_sane().ok_or_else(nonsense)?)
            }
            Fact::Busy => status.is_busy = true,
            Fact::Dirty { path, staged } => drop(status.dirty.insert(path.into(), staged.map(object_id).transpose()?)),
            Fact::UntrackedRepository(path) => status.untracked_repositories.push(path.into()),
        }
    }
    Ok(status)
}

fn commits(tips: &[Tip]) -> Vec<String> {
    tips.iter().map(|tip| tip.commit.clone()).collect()
}

fn object_id(text: String) -> Result<String> {
    if is_object_id(&text) { Ok(text) } else { Err(nonsense()) }
}
