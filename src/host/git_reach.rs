//! Where a checkout's git folders lead. A VM is sent the history that they reach, and some of their files.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

use crate::error::{Error, Result};
use crate::host::files::names_in;
use crate::host::git::Repository;
use crate::host::process::run;
use crate::host::programs::Program;

/// What the names begin with of the parts of a git folder that reach a VM.
const SENT: [&str; 7] = ["index", "info", "lfs", "packed-refs", "refs", "shallow", "sharedindex."];
/// Settings that name a file or folder which is sent too.
const PATH_SETTINGS: &str = r"^(core\.excludesfile|lfs\.storage)$";

/// The folders that belong to a repository, wherever they lie.
pub fn own_folders(repository: &Repository) -> Result<Vec<PathBuf>> {
    let common = fs_err::canonicalize(&repository.common_dir)?;
    let shared = is_registered_worktree(repository, &common).then_some(common);
    Ok(shared.into_iter().chain([repository.top.clone()]).collect())
}

/// Only the other repository's own note of it makes a folder one of its worktrees.
fn is_registered_worktree(repository: &Repository, common: &Path) -> bool {
    let noted = || {
        let git_dir = repository.git_dir.canonicalize().ok()?;
        let note = Some(git_dir.join("gitdir")).filter(|_| git_dir.parent() == Some(&common.join("worktrees")))?;
        git_dir.join(std::fs::read_to_string(note).ok()?.trim_end_matches('\n')).parent()?.canonicalize().ok()
    };
    noted().is_some_and(|folder| folder == repository.top)
}

/// Whether `is_allowed` holds for the canonical path of all that would be read from it.
pub fn stays_within(repository: &Repository, is_allowed: &dyn Fn(&Path) -> bool) -> Result<bool> {
    let common = &repository.common_dir;
    for folder in BTreeSet::from([&repository.git_dir, common]) {
        let mut parts = names_in(folder)?;
        parts.retain(|name| SENT.iter().any(|sent| name.starts_with(sent)));
        if !is_allowed(&fs_err::canonicalize(folder)?)
            || parts.iter().any(|part| leads_out(&folder.join(part), is_allowed))
        {
            return Ok(false);
        }
    }
    // A store that lends objects may borrow in turn.
    let (mut stores, mut seen) = (vec![common.join("objects")], BTreeSet::new());
    while let Some(store) = stores.pop() {
        let Some(store) = store.canonicalize().ok().filter(|store| seen.insert(store.clone())) else { continue };
        if leads_out(&store, is_allowed) {
            return Ok(false);
        }
        let list = Some(store.join("info/alternates")).filter(|list| list.is_file());
        for line in list.map(fs_err::read_to_string).transpose()?.unwrap_or_default().split(['\n', '\0']) {
            // git unquotes such a line, so it could stand for any path.
            if line.starts_with('"') {
                return Ok(false);
            }
            stores.push(store.join(line));
        }
    }
    Ok(true)
}

/// Itself, or by a link anywhere in it.
pub fn leads_out(path: &Path, is_allowed: &dyn Fn(&Path) -> bool) -> bool {
    let entries = WalkDir::new(path).follow_links(true).into_iter().flatten();
    let mut ways = entries.filter(|entry| entry.depth() == 0 || entry.path_is_symlink());
    ways.any(|way| way.path().canonicalize().is_ok_and(|target| !is_allowed(&target)))
}

/// Each setting that is not the user's own and names a path, with every path that it may stand for.
pub fn named_by_settings(top: &Path) -> Result<Vec<(String, PathBuf)>> {
    let mut git = Program::Git.command()?;
    git.current_dir(top).args(["config", "--show-scope", "-z", "--get-regexp", PATH_SETTINGS]);
    // It exits with 1 if none is set.
    let listing = run(&mut git).capture()?.stdout;
    let listing = String::from_utf8_lossy(&listing);
    let git_dir = Repository::at(top).map_or_else(|| top.to_owned(), |repository| repository.common_dir);
    let (mut fields, mut named) = (listing.split('\0'), Vec::new());
    while let Some((scope, entry)) = fields.next().zip(fields.next()) {
        let (key, value) = entry.split_once('\n').unwrap_or((entry, "true"));
        let in_home = value.strip_prefix("~/").and_then(|below| Some(std::env::home_dir()?.join(below)));
        if matches!(scope, "local" | "worktree") {
            named.extend(
                [value.into(), git_dir.join(value)].into_iter().chain(in_home).map(|path| (key.to_owned(), path)),
            );
        }
    }
    Ok(named)
}

/// The submodules and other repositories that a copy of `top` would take along.
pub fn nested_in(top: &Path) -> Result<Vec<Repository>> {
    let Some(repository) = Repository::at(top) else {
        let is_folder = |entry: &DirEntry| entry.file_type().is_dir() && Repository::at(entry.path()).is_none();
        let folders = WalkDir::new(top).into_iter().filter_entry(is_folder).flatten();
        let entries = folders.flat_map(|folder| std::fs::read_dir(folder.path()).into_iter().flatten().flatten());
        return Ok(entries.filter_map(|entry| repository_at(&entry.path())).collect());
    };
    let mut list = repository.git(&["ls-files", "-z", "--cached", "--others", "--exclude-standard"])?;
    let listing = run(&mut list).capture()?.success()?;
    let names = listing.split(|&byte| byte == 0).filter(|name| !name.is_empty());
    let paths = BTreeSet::from_iter(names.map(|name| Path::new(OsStr::from_bytes(name)).components().as_path()));
    // git checks a path that is added to the index, but not one that it finds there.
    if paths.iter().flat_map(|path| path.components()).any(|step| !matches!(step, Component::Normal(_))) {
        return Err(Error::in_the_way(format!("the git index of {} names a file outside it", top.display())));
    }
    Ok(paths.iter().filter_map(|path| repository_at(&top.join(path))).collect())
}

/// A copy follows no link to a folder.
fn repository_at(path: &Path) -> Option<Repository> {
    let repository = path.is_dir().then(|| Repository::at(path))??;
    path.canonicalize().is_ok_and(|resolved| resolved == path).then_some(repository)
}
