//! Reads and moves branches, and finds the commits behind them.

use std::collections::BTreeSet;
use std::io::{self, BufRead};
use std::path::{Path, PathBuf};

use super::files::if_present;
use super::git::Git;
use super::incoming::staged;
use crate::protocol::workspace::{Branch, IndexEntry, Move, Tip};

const REFLOG_MESSAGE: &str = "bothy: from the host";

pub fn tips() -> io::Result<Vec<Tip>> {
    let git = Git::default();
    let tip = |commit: &str, name: &str| Tip { name: name.to_owned(), commit: commit.to_owned() };
    let format = "--format=%(if)%(*objectname)%(then)%(*objecttype) %(*objectname)\
        %(else)%(objecttype) %(objectname)%(end) %(refname)";
    let refs = git.text(&["for-each-ref", format, "refs/heads", "refs/tags"], b"")?;
    let refs = refs.lines().filter_map(|line| line.strip_prefix("commit ")?.split_once(' '));
    let mut tips = Vec::from_iter(refs.map(|(commit, name)| tip(commit, name)));
    let stashes = git.text(&["rev-list", "--walk-reflogs", "--ignore-missing", "refs/stash", "--"], b"")?;
    tips.extend(stashes.lines().map(|commit| tip(commit, "stash")));

    let common = git.common_folder()?;
    let linked = std::fs::read_dir(common.join("worktrees")).into_iter().flatten().flatten();
    for folder in BTreeSet::from_iter(linked.map(|entry| entry.path()).chain([common])) {
        for file in ["rebase-merge/autostash", "rebase-apply/autostash", "MERGE_AUTOSTASH"] {
            tips.extend(lines_in(folder.join(file))?.iter().map(|commit| tip(commit, "stash")));
        }
        // A worktree that is being made has a head of zeros.
        let is_commit = |head: &&String| hex::decode(head).is_ok_and(|id| id.iter().any(|&byte| byte != 0));
        tips.extend(lines_in(folder.join("HEAD"))?.iter().filter(is_commit).map(|commit| tip(commit, "detached")));
    }
    Ok(tips)
}

pub fn branches_in_the_way(wanted: &str) -> io::Result<Vec<Branch>> {
    let (git, mut branches) = (Git::default(), Vec::new());
    let format = "--format=%(objectname) %(refname:lstrip=2)%(if)%(worktreepath)%(then) in use%(end)";
    for line in git.text(&["for-each-ref", format, "refs/heads"], b"")?.lines() {
        if let [commit, name, ref mark @ ..] = Vec::from_iter(line.split(' '))[..]
            && (Path::new(name).starts_with(wanted) || Path::new(wanted).starts_with(name))
        {
            let last_move = git.text(
                &["log", "-g", "-1", "--no-show-signature", "--format=%gs", &format!("refs/heads/{name}"), "--"],
                b"",
            )?;
            let is_as_sent = ["", REFLOG_MESSAGE].contains(&last_move.trim_end());
            branches.push(Branch {
                name: name.into(),
                commit: commit.into(),
                is_checked_out: !mark.is_empty(),
                is_as_sent,
            });
        }
    }
    Ok(branches)
}

pub fn shallow() -> io::Result<Vec<String>> {
    lines_in(".git/shallow".into())
}

pub fn unpublished(tips: &[String], most: usize) -> io::Result<Vec<String>> {
    walk_unpublished(tips, &[&format!("--max-count={most}")])?.lines().collect()
}

pub fn unpublished_lfs_ids(tips: &[String]) -> io::Result<BTreeSet<String>> {
    // A pointer is smaller than 1 KiB.
    let options = ["--objects", "--no-object-names", "--filter=blob:limit=1k", "--missing=allow-any"];
    Git::default().stream(&["cat-file", "--batch", "--buffer"], &walk_unpublished(tips, &options)?, |objects| {
        let mut ids = BTreeSet::new();
        for line in objects.split(b'\n') {
            let id = line?.strip_prefix(b"oid sha256:").and_then(|id| hex::decode(id).ok());
            ids.extend(id.filter(|id| id.len() == 32).map(hex::encode));
        }
        Ok(ids)
    })
}

/// Leaves out what a remote has.
fn walk_unpublished(tips: &[String], options: &[&str]) -> io::Result<Vec<u8>> {
    let cloned = [lines_in(".git/cloned-tags".into())?, shallow()?].concat();
    let lines = tips.iter().map(|tip| format!("{tip}\n")).chain(cloned.iter().map(|id| format!("^{id}\n")));
    let arguments = [&["rev-list", "--ignore-missing"], options, &["--stdin", "--not", "--remotes"]].concat();
    Git::default().output(&arguments, String::from_iter(lines).as_bytes())
}

fn lines_in(file: PathBuf) -> io::Result<Vec<String>> {
    let bytes = if_present(fs_err::read(file))?.unwrap_or_default();
    Ok(String::from_utf8_lossy(&bytes).lines().map(str::to_owned).collect())
}

pub fn has_merged(branch: &str, commit: &str) -> io::Result<bool> {
    let git = Git::default();
    Ok(git.attempt(&["symbolic-ref", "-q", "HEAD"])? == Some(format!("refs/heads/{branch}").into())
        && git.attempt(&["merge-base", "--is-ancestor", commit, "HEAD"])?.is_some())
}

/// Takes the arguments of `git update-ref`.
pub fn set(arguments: &[&str]) -> io::Result<()> {
    without_hooks(&[&["update-ref", "-m", REFLOG_MESSAGE], arguments].concat())
}

pub fn advance(to: &Move) -> io::Result<()> {
    let mut git = Git::default();
    let entries = to.index.iter().flat_map(|IndexEntry { mode, id, path }| {
        [mode.as_bytes(), b" ", id.as_bytes(), b"\t", path.as_encoded_bytes(), b"\0"]
    });
    git.output(&["update-index", "-z", "--index-info"], &Vec::from_iter(entries).concat())?;
    git.configure("lfs.skipDownloadErrors", "true");
    let (stage, paths) = &to.check_out;
    git.apply_to(&["checkout-index", "--force", &format!("--prefix={}/", staged(stage).display())], paths)?;
    let Some(branch) = &to.branch else { return set(&["--no-deref", "HEAD", &to.commit]) };
    let name = format!("refs/heads/{branch}");
    to.displaced.iter().try_for_each(|tip| set(&["-d", &tip.name, &tip.commit]))?;
    set(&[&name, &to.commit, to.branch_tip.as_deref().unwrap_or_default()])?;
    without_hooks(&["symbolic-ref", "HEAD", &name])
}

fn without_hooks(arguments: &[&str]) -> io::Result<()> {
    let mut git = Git::default();
    git.configure("core.hooksPath", "/dev/null");
    git.output(arguments, b"").map(drop)
}
