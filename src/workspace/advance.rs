//! Moves a repository in the guest to a commit of the host. Working files are the caller's concern.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::Head;
use super::guest_copy::{GuestCopy, names, staged_name};
use super::guest_git::Status;
use super::history::{FETCHED_REFS, History};
use super::layout::{shown, some_of};
use super::sent::Sent;
use crate::error::{Error, Result};
use crate::host::git::{Repository, fields, output};
use crate::protocol::workspace::{Branch, Content, Found, IndexEntry, Move, Step, Tip};

/// A path that differs between the two commits.
pub struct Difference {
    pub path: PathBuf,
    was_file: bool,
    pub is_file: bool,
    /// Git in the guest has nothing to say of it.
    is_clean: bool,
    mode: String,
    id: String,
}

pub struct Advance {
    branch: Option<String>,
    pub commit: String,
    /// Where the guest has that branch now.
    branch_tip: Option<String>,
    /// Branches whose names rule that one's out.
    displaced: Vec<Tip>,
    differences: Vec<Difference>,
    pub new_commits: u32,
}

impl Advance {
    /// The inner error says why the guest must stay where it is. A guest that is still at `last_sent` follows the
    /// host anywhere; any other only fast-forwards.
    pub fn plan(
        guest: &mut GuestCopy,
        status: &Status,
        repository: &Repository,
        to: &Head,
        last_sent: Option<&Head>,
    ) -> Result<Result<Self, String>> {
        let Some(from) = &status.head else { return Ok(Err("the VM's copy is no git repository".into())) };
        let Some(commit) = to.commit.clone() else { return Ok(Err("the checkout has no commit".into())) };
        if status.is_busy {
            return Ok(Err("a merge, rebase or bisection is under way in the VM".into()));
        }
        let has_stayed = last_sent == Some(from);
        if !has_stayed && from.branch != to.branch {
            return Ok(Err("the VM is on another branch".into()));
        }
        let is_safe_to_leave = match from.commit.as_deref() {
            None => true,
            Some(old) if has_stayed => !repository.present([old])?.is_empty(),
            Some(old) => repository.is_ancestor(old, &commit)?,
        };
        if !is_safe_to_leave {
            return Ok(Err("the VM has commits of its own".into()));
        }

        let (mut branch_tip, mut displaced) = (from.commit.clone(), Vec::new());
        if let Some(wanted) = to.branch.as_ref().filter(|_| from.branch != to.branch) {
            branch_tip = None;
            for branch in guest.branches_in_the_way_of(wanted)? {
                if let Some(reason) = reason_to_keep(&branch, from, repository)? {
                    return Ok(Err(reason));
                } else if branch.name == *wanted {
                    branch_tip = Some(branch.commit);
                } else {
                    displaced.push(Tip { name: format!("refs/heads/{}", branch.name), commit: branch.commit });
                }
            }
        }

        let differences = differences(repository, from.commit.as_deref(), &commit, status)?;
        let staged =
            differences.iter().filter_map(|each| Some((&each.path, status.dirty.get(&each.path)?.as_deref()?)));
        let known = repository.present(staged.clone().map(|(_, id)| id))?;
        let at_risk: Vec<_> = staged.filter(|(_, id)| !known.contains(*id)).map(|(path, _)| shown("", path)).collect();
        if !at_risk.is_empty() {
            return Ok(Err(format!("the VM has staged changes to {}", some_of(&at_risk))));
        }
        let new_commits = repository.count_commits(from.commit.as_deref(), &commit)?;
        Ok(Ok(Self { branch: to.branch.clone(), commit, branch_tip, displaced, differences, new_commits }))
    }

    /// Leaves out submodules, which are repositories of their own.
    pub fn files(&self) -> impl Iterator<Item = &Difference> {
        self.differences.iter().filter(|difference| difference.was_file || difference.is_file)
    }

    /// The files that the guest has as its own commit has them, where that is not what `sent` says of them.
    /// `folder` is the repository's.
    pub fn committed(
        &self,
        guest: &mut GuestCopy,
        folder: &Path,
        sent: &Sent,
    ) -> Result<BTreeMap<PathBuf, Option<Content>>> {
        let is_on_record = |file: &Difference| sent.content(&folder.join(&file.path)).is_some();
        let clean = Vec::from_iter(self.files().filter(|file| file.is_clean && (file.was_file || is_on_record(file))));
        let found = guest.describe(&Vec::from_iter(clean.iter().map(|file| &file.path)))?;
        // A file at a new path is not committed although git is silent about it: it is an ignored one.
        let versions = clean.into_iter().zip(found).filter(|(file, found)| file.was_file || found.is(None));
        let mut versions = Vec::from_iter(versions.map(|(file, found)| (&file.path, found)));
        versions.retain(|(path, found)| *found != Found::Other && !found.is(sent.content(&folder.join(path))));
        // Git is asked again after the look, or an edit since its first answer would pass for committed.
        let dirty = if versions.is_empty() { BTreeMap::new() } else { guest.status()?.dirty };
        versions.retain(|(path, _)| !dirty.contains_key(*path));
        Ok(versions.into_iter().map(|(path, found)| (folder.join(path), found.content())).collect())
    }

    /// Moves the index and the head, and has git stage the files in `check_out`. Returns the folder that holds them.
    pub fn apply(&self, guest: &mut GuestCopy, check_out: &[&PathBuf]) -> Result<PathBuf> {
        let stage = staged_name();
        let entry = |Difference { mode, id, path, .. }: &Difference| IndexEntry {
            mode: mode.clone(),
            id: id.clone(),
            path: path.into(),
        };
        guest.tell(Step::Advance(Move {
            branch: self.branch.clone(),
            branch_tip: self.branch_tip.clone(),
            displaced: self.displaced.clone(),
            commit: self.commit.clone(),
            index: self.differences.iter().map(entry).collect(),
            check_out: (stage.clone(), names(check_out)),
        }))?;
        Ok(stage.into())
    }
}

/// Why this branch of the guest, whose head is `own_head`, may neither move nor go.
fn reason_to_keep(branch: &Branch, own_head: &Head, repository: &Repository) -> Result<Option<String>> {
    let Branch { name, commit, is_checked_out, is_as_sent } = branch;
    if *is_checked_out && own_head.branch.as_ref() != Some(name) {
        return Ok(Some(format!("another worktree in the VM is on {name}")));
    }
    // What was only fetched from the guest would go with the next fetch.
    let is_the_hosts = match is_as_sent {
        true => !repository.kept([commit.as_str()])?.is_empty(),
        false => repository.has_taken(commit, FETCHED_REFS)?,
    };
    Ok((!is_the_hosts).then(|| format!("the VM has commits of its own on {name}")))
}

/// Sends the objects of `commit`. The guest is taken to have the first of `known` that the host has too.
pub fn send_objects(
    guest: &mut GuestCopy,
    repository: &Repository,
    commit: &str,
    known: &[Option<&Head>],
    sent: &mut Sent,
    scratch: &Path,
) -> Result<()> {
    let mut known = known.iter().flatten().filter_map(|head| head.commit.as_deref());
    let present = repository.present(known.clone())?;
    let known = known.find(|commit| present.contains(*commit));
    let history = History::since(repository, (known, &guest.shallow_boundary()?), commit, &sent.lfs_objects, scratch)?;
    guest.upload(".git".as_ref(), &history)?;
    sent.lfs_objects.extend(history.lfs_objects);
    Ok(())
}

fn differences(repository: &Repository, old: Option<&str>, new: &str, status: &Status) -> Result<Vec<Difference>> {
    let old =
        old.map_or_else(|| repository.text(&["hash-object", "-t", "tree", "--stdin"]), |old| Ok(old.to_owned()))?;
    let arguments = ["diff-tree", "-r", "-z", "--no-renames", "--ignore-submodules=none", &old, new, "--"];
    let listing = output(&mut repository.git(&arguments)?)?;
    let is_file = |mode: &str| !matches!(mode, "000000" | "160000");
    let mut fields = fields(&listing);
    let mut differences = Vec::new();
    while let (Some(summary), Some(path)) = (fields.next(), fields.next()) {
        let summary = String::from_utf8_lossy(summary);
        let [old_mode, mode, _, id, _] = summary.trim_start_matches(':').split(' ').collect::<Vec<_>>()[..] else {
            return Err(Error::failed(format!("git described a change as {summary:?}")));
        };
        let path = PathBuf::from(OsStr::from_bytes(path));
        let is_clean = !status.dirty.contains_key(&path);
        let (was_file, is_file) = (is_file(old_mode), is_file(mode));
        differences.push(Difference { path, was_file, is_file, is_clean, mode: mode.to_owned(), id: id.to_owned() });
    }
    Ok(differences)
}
