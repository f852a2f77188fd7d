//! Where repositories are, and which files they have.

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};

use super::files::{below, is_absence, locate};
use super::git::{Git, fields, is_repository, path};

/// Of the repository around the current folder, or else that folder.
pub fn top() -> io::Result<PathBuf> {
    Ok(Path::new(".").join(Git::default().attempt(&["rev-parse", "--show-cdup"])?.unwrap_or_default()))
}

pub fn worktrees(home: &Path) -> io::Result<Vec<OsString>> {
    let listing = Git::default().output(&["worktree", "list", "--porcelain", "-z"], b"")?;
    let folders = fields(&listing).filter_map(|field| field.strip_prefix(b"worktree ")).map(path);
    only_repositories(folders)?.iter().map(|folder| locate(home, folder.as_ref())).collect()
}

/// Leaves out the folders that the user cannot enter.
pub fn nested() -> io::Result<Vec<OsString>> {
    let mut folders = Vec::new();
    let mut walk = walkdir::WalkDir::new(".").into_iter();
    while let Some(entry) = walk.next() {
        match entry.map_err(io::Error::from) {
            Ok(entry) if entry.file_name() == ".git" => {
                let folder = entry.path().parent().and_then(|folder| folder.strip_prefix(".").ok());
                folders.extend(folder.filter(|_| entry.depth() > 1).map(OsString::from));
                if entry.file_type().is_dir() {
                    walk.skip_current_dir();
                }
            }
            Err(error) if error.kind() != io::ErrorKind::PermissionDenied && !is_absence(&error) => return Err(error),
            _ => {}
        }
    }
    folders.sort();
    only_repositories(folders)
}

/// Caches and test data have things named `.git` which are no repository.
fn only_repositories(folders: impl IntoIterator<Item = OsString>) -> io::Result<Vec<OsString>> {
    let mut repositories = Vec::new();
    for folder in folders {
        let git_dir = Path::new(".").join(&folder).join(".git");
        let arguments = [OsStr::new("rev-parse"), "--resolve-git-dir".as_ref(), git_dir.as_ref()];
        repositories.extend(Git::default().attempt(&arguments)?.map(|_| folder));
    }
    Ok(repositories)
}

pub fn tracked() -> io::Result<Vec<OsString>> {
    let listing = if is_repository() { Git::default().output(&["ls-files", "-z"], b"")? } else { Vec::new() };
    Ok(fields(&listing).map(path).collect())
}

pub fn lfs_objects() -> io::Result<Vec<OsString>> {
    let common = is_repository().then(|| Git::default().common_folder()).transpose()?;
    let store = common.map(|common| common.join("lfs/objects")).filter(|store| store.is_dir());
    store.map_or(Ok(Vec::new()), |store| below(&store, |kind| kind.is_file()))
}

pub fn blob_ids(paths: &[OsString]) -> io::Result<Vec<String>> {
    // Git reads one path a line, quoted as in C, and from the top of whatever repository is around.
    let (here, mut input) = (std::env::current_dir()?, Vec::new());
    for path in paths {
        input.push(b'"');
        for &byte in here.join(path).as_os_str().as_encoded_bytes() {
            if matches!(byte, b'"' | b'\\' | b'\n') { input.extend(byte.escape_ascii()) } else { input.push(byte) }
        }
        input.extend(b"\"\n");
    }
    let ids = Git::default().text(&["hash-object", "--no-filters", "--stdin-paths"], &input)?;
    Ok(ids.lines().map(str::to_owned).collect())
}
