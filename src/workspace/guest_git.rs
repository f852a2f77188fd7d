//! What git in the guest says about a repository there.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use super::guest_copy::{GuestCopy, NO_ARGUMENTS, nonsense};
use super::{Head, parse_head};
use crate::error::Result;
use crate::host::git::is_object_id;

pub struct Status {
    /// `None` for a folder that is no repository. All of its files then count as dirty.
    pub head: Option<Head>,
    /// A merge, a rebase or the like is under way.
    pub is_busy: bool,
    /// Changed and untracked files. One that is staged and then changed again has the staged object's id.
    pub dirty: BTreeMap<PathBuf, Option<String>>,
    pub untracked_repositories: Vec<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tip {
    /// A full ref, `stash` or `detached`.
    pub name: String,
    pub commit: String,
}

impl GuestCopy<'_> {
    pub fn status(&mut self) -> Result<Status> {
        parse_status(&self.call("status", &NO_ARGUMENTS)?).ok_or_else(nonsense)
    }

    /// Needs no room on a disk and reads no huge file, but leaves git no faster for the next time.
    pub fn status_gently(&mut self) -> Result<Status> {
        parse_status(&self.call("status", &["gently"])?).ok_or_else(nonsense)
    }

    /// Branches, tags, stashes and detached heads, of all worktrees.
    pub fn tips(&mut self) -> Result<Vec<Tip>> {
        let text = self.text("list_tips", &NO_ARGUMENTS)?;
        let tips = text.lines().filter_map(|line| line.strip_prefix("commit ")).map(|line| {
            let (commit, name) = line.split_once(' ').filter(|(commit, _)| is_object_id(commit))?;
            Some(Tip { name: name.to_owned(), commit: commit.to_owned() })
        });
        tips.collect::<Option<_>>().ok_or_else(nonsense)
    }

    /// Up to `most` of the commits behind `tips` that no remote-tracking branch has.
    pub fn unpublished(&mut self, tips: &[Tip], most: usize) -> Result<Vec<String>> {
        if tips.is_empty() {
            return Ok(Vec::new());
        }
        let arguments: Vec<_> =
            [most.to_string()].into_iter().chain(tips.iter().map(|tip| tip.commit.clone())).collect();
        let text = self.text("list_unpublished", &arguments)?;
        let commits = text.split_whitespace().take(most).map(|commit| is_object_id(commit).then(|| commit.to_owned()));
        commits.collect::<Option<_>>().ok_or_else(nonsense)
    }

    /// The git-lfs objects that the commits behind `tips` point to, but for those of remote-tracking branches.
    pub fn unpublished_lfs_ids(&mut self, tips: &[Tip]) -> Result<BTreeSet<String>> {
        let commits: Vec<_> = tips.iter().map(|tip| &tip.commit).collect();
        Ok(self.text("list_unpublished_lfs_ids", &commits)?.lines().map(str::to_owned).collect())
    }

    /// Whether the guest is on the same branch, at this commit or beyond it.
    pub fn has_merged(&mut self, head: &Head) -> Result<bool> {
        let (Some(branch), Some(commit)) = (&head.branch, &head.commit) else { return Ok(false) };
        Ok(self.text("is_in_current_branch", &[commit, &format!("refs/heads/{branch}")])? == "yes")
    }

    /// The id that git would give to each of these files.
    pub fn blob_ids(&mut self, files: &[&PathBuf]) -> Result<Vec<String>> {
        let ids: Vec<_> = self.text("list_blob_ids", files)?.lines().map(str::to_owned).collect();
        if ids.len() == files.len() && ids.iter().all(|id| is_object_id(id)) { Ok(ids) } else { Err(nonsense()) }
    }

    /// A new commit that holds these paths as they are now, and the way from the home folder to the repository that
    /// has it for the rest of the session.
    pub fn snapshot(&mut self, paths: &[PathBuf]) -> Result<(String, PathBuf)> {
        let [commit, store] = self.list("snapshot", paths)?.try_into().map_err(|_| nonsense())?;
        let commit = commit.to_str().filter(|commit| is_object_id(commit)).ok_or_else(nonsense)?;
        Ok((commit.to_owned(), store))
    }

    fn text(&mut self, function: &str, arguments: &[impl AsRef<OsStr>]) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.call(function, arguments)?.concat()).trim_end().to_owned())
    }
}

/// Git's porcelain format 2, after two headers of our own and `g ID PATH` for each grown file that git was kept from.
fn parse_status(fields: &[Vec<u8>]) -> Option<Status> {
    let header = |name: &str| {
        fields
            .iter()
            .find_map(|field| field.strip_prefix(b"# ")?.strip_prefix(name.as_bytes()))
            .map(String::from_utf8_lossy)
    };
    let commit = header("branch.oid ")?.replace("(initial)", "-");
    let branch = header("branch.head ").filter(|branch| branch != "(detached)").unwrap_or_default();
    let mut status = Status {
        head: if header("plain").is_some() { None } else { Some(parse_head(&format!("head {commit} {branch}"))?) },
        is_busy: header("busy").is_some(),
        dirty: BTreeMap::new(),
        untracked_repositories: Vec::new(),
    };
    for field in fields {
        let columns = match field.first()? {
            b'#' | b'g' => continue,
            b'?' => 2,
            b'1' => 9,
            b'u' => 11,
            _ => return None,
        };
        let words: Vec<_> = field.splitn(columns, |&byte| byte == b' ').collect();
        let path = *words.get(columns - 1)?;
        if let Some(folder) = path.strip_suffix(b"/") {
            status.untracked_repositories.push(OsStr::from_bytes(folder).into());
            continue;
        }
        let staged = match words[..] {
            [b"1", [index, worktree], .., id, _] if !b".D".contains(index) && *worktree != b'.' => {
                Some(str::from_utf8(id).ok().filter(|id| is_object_id(id))?.to_owned())
            }
            _ => None,
        };
        status.dirty.insert(OsStr::from_bytes(path).into(), staged);
    }
    for grown in fields.iter().filter_map(|field| field.strip_prefix(b"g ")) {
        let mut words = grown.splitn(2, |&byte| byte == b' ');
        let id = str::from_utf8(words.next()?).ok().filter(|id| is_object_id(id))?;
        // If git has listed it, that was for what is staged.
        let entry = status.dirty.entry(OsStr::from_bytes(words.next()?).into());
        entry.and_modify(|staged| *staged = Some(id.to_owned())).or_default();
    }
    Some(status)
}
