//! Commits uncommitted work into a repository of its own, and leaves the folder's repository as it is.

use std::ffi::OsString;
use std::io;
use std::path::Path;

use super::files::if_present;
use super::git::{Git, init};
use super::scratch::Scratch;

/// The new repository is made in `folder`. What is staged becomes the commit's parent.
pub fn commit(scratch: &mut Scratch, folder: &Path, paths: &[OsString]) -> io::Result<String> {
    let (mut git, store) = (Git::for_any_folder(scratch)?, folder.join(".git"));
    let common = fs_err::canonicalize(git.common_folder()?)?;
    init(&store, &git.text(&["rev-parse", "--show-object-format"], b"")?)?;
    fs_err::write(store.join("objects/info/alternates"), common.join("objects\n").as_os_str().as_encoded_bytes())?;
    if_present(fs_err::copy(common.join("shallow"), store.join("shallow")))?;
    let index = git.use_own_index(scratch)?;
    git.export("GIT_OBJECT_DIRECTORY", store.join("objects"));
    // Whatever writes an index may run git-lfs's filter.
    git.configure("lfs.storage", store.join("lfs"));
    for (name, email) in [("GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL"), ("GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL")] {
        git.export(name, "bothy");
        git.export(email, "bothy@localhost");
    }

    let mut parent = git.attempt(&["rev-parse", "-q", "--verify", "HEAD"])?.and_then(|id| id.into_string().ok());
    let has_staged = git.attempt(&["diff", "--cached", "--quiet"])?.is_none();
    // An index with conflicts makes no tree.
    if has_staged && git.output(&["ls-files", "--unmerged"], b"")?.is_empty() {
        parent = Some(commit_index(&git, "Staged work", parent.as_deref())?);
    }
    if_present(fs_err::remove_file(index))?;
    git.output(&["read-tree", parent.as_deref().unwrap_or("--empty")], b"")?;
    git.apply_to(&["update-index", "--add", "--remove", "--replace"], paths)?;
    let commit = commit_index(&git, "Uncommitted work", parent.as_deref())?;
    // Git will not fetch from a repository that has no ref at all.
    fs_err::write(store.join("HEAD"), format!("{commit}\n"))?;
    Ok(commit)
}

fn commit_index(git: &Git, message: &str, parent: Option<&str>) -> io::Result<String> {
    let tree = git.text(&["write-tree"], b"")?;
    let mut arguments = vec!["commit-tree", "--no-gpg-sign", "-m", message, &tree];
    arguments.extend(parent.into_iter().flat_map(|parent| ["-p", parent]));
    git.text(&arguments, b"")
}
