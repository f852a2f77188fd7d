//! Asking git which paths it ignores, also where there is no repository.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::editor_copy;
use super::on_disk::obstacle;
use crate::error::Result;
use crate::host::git::{BULK_LIMIT, Repository, fields, git_in};
use crate::host::process::run;

/// Those that stay behind if they are untracked: what git ignores, and an editor's copies of that. One that ends in a
/// slash is a folder, and need not exist.
pub fn ignored_among(top: &Path, scratch: &Path, paths: &[PathBuf]) -> Result<BTreeSet<PathBuf>> {
    let sources = Vec::from_iter(paths.iter().map(|path| [vec![path.clone()], editor_copy::originals(path)].concat()));
    let by_git = ignored_by_git(top, scratch, &sources.concat())?;
    let is_ignored =
        |names: &Vec<PathBuf>| editor_copy::is_nameless(&names[0]) || names.iter().any(|it| by_git.contains(it));
    Ok(sources.into_iter().filter(is_ignored).map(|mut names| names.swap_remove(0)).collect())
}

fn ignored_by_git(top: &Path, scratch: &Path, paths: &[PathBuf]) -> Result<BTreeSet<PathBuf>> {
    let mut ignored = BTreeSet::new();
    // Git refuses a path that leads through a link.
    let reachable =
        paths.iter().filter(|path| obstacle(top, &path.join(if is_folder(path) { "_" } else { "" })).is_none());
    let reachable = Vec::from_iter(reachable);
    let is_repository = |folder: &Path| Repository::at(&top.join(folder)).is_some();
    let folders = BTreeSet::from_iter(reachable.iter().filter(|path| is_folder(path)).map(|path| path.as_path()));
    for (folder, paths) in by_repository(reachable, is_repository) {
        let mut input = Vec::new();
        for path in paths {
            // With the slash, `dir/*` would match the folder too.
            let is_unseen = folders.contains(&*folder.join(path)) && !top.join(folder).join(path).is_dir();
            let end = if is_unseen { "/\0" } else { "\0" };
            input.extend(["./".as_bytes(), path.as_os_str().as_bytes(), end.as_bytes()].concat());
        }
        let mut command = git_for(&top.join(folder), scratch)?;
        command.args(["check-ignore", "--no-index", "-z", "--stdin"]);
        let finished = run(&mut command).input(input).limit(BULK_LIMIT).capture()?;
        if finished.status.code() != Some(1) {
            let names = finished.success()?;
            ignored.extend(fields(&names).filter_map(|name| Some(folder.join(OsStr::from_bytes(name.get(2..)?)))));
        }
    }
    Ok(ignored)
}

pub fn is_folder(path: &Path) -> bool {
    path.as_os_str().as_bytes().ends_with(b"/")
}

/// Each path as the innermost repository around it knows it.
pub fn by_repository<'a>(
    paths: impl IntoIterator<Item = &'a PathBuf>,
    is_repository: impl Fn(&Path) -> bool,
) -> BTreeMap<&'a Path, Vec<&'a Path>> {
    let (mut groups, mut known) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::new());
    for path in paths {
        let mut folders = path.ancestors().skip(1);
        let folder = folders.find(|&above| *known.entry(above).or_insert_with(|| is_repository(above)));
        let folder = folder.unwrap_or(Path::new(""));
        groups.entry(folder).or_default().extend(path.strip_prefix(folder));
    }
    groups
}

/// With a stand-in, git applies ignore rules to a folder that is no repository.
pub fn git_for(folder: &Path, scratch: &Path) -> Result<Command> {
    let mut command = git_in(folder)?;
    if Repository::at(folder).is_none() {
        let stand_in = std::path::absolute(scratch.join("stand-in.git"))?;
        make_stand_in(&stand_in)?;
        command.env("GIT_DIR", &stand_in).env("GIT_WORK_TREE", ".");
    }
    Ok(command)
}

pub fn make_stand_in(git_dir: &Path) -> Result<()> {
    ["objects", "refs"].iter().try_for_each(|folder| fs_err::create_dir_all(git_dir.join(folder)))?;
    Ok(fs_err::write(git_dir.join("HEAD"), "ref: refs/heads/main\n")?)
}
