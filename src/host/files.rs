//! Making, replacing, listing and removing the user's private files and folders.

use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::Path;

use crate::error::{Context, Result};

/// Creates a folder and its parents, readable by this user alone.
pub fn create_private_dir(path: &Path) -> Result<()> {
    let created = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(path);
    created.context(format_args!("cannot create {}", path.display()))
}

/// After a crash or a power cut the file holds its old bytes or the new. Only this user can read it.
pub fn replace(path: &Path, bytes: &[u8]) -> Result<()> {
    let folder = path.parent().unwrap_or(Path::new("."));
    create_private_dir(folder)?;
    let write = || -> io::Result<()> {
        let mut staged = tempfile::NamedTempFile::new_in(folder)?;
        staged.write_all(bytes)?;
        staged.as_file().sync_all()?;
        staged.persist(path)?;
        std::fs::File::open(folder)?.sync_all()
    };
    write().context(format_args!("cannot write {}", path.display()))
}

/// Removes a file or a folder with all that it holds, if it exists.
pub fn remove(path: &Path) -> Result<()> {
    let is_dir = std::fs::symlink_metadata(path).is_ok_and(|found| found.is_dir());
    match if is_dir { fs_err::remove_dir_all(path) } else { fs_err::remove_file(path) } {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error.into()),
        _ => Ok(()),
    }
}

/// Makes a file, or a folder with all that is in it, outlast a power cut. So does its name.
pub fn flush(path: &Path) -> Result<()> {
    for entry in walkdir::WalkDir::new(path) {
        let entry = entry.map_err(io::Error::from)?;
        if entry.file_type().is_file() || entry.file_type().is_dir() {
            fs_err::File::open(entry.path())?.sync_all()?;
        }
    }
    Ok(path.parent().into_iter().try_for_each(|folder| fs_err::File::open(folder)?.sync_all())?)
}

/// The names in a folder, sorted, without hidden ones. A missing folder is empty.
pub fn names_in(folder: &Path) -> Result<Vec<String>> {
    let entries = match fs_err::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?,
    };
    let mut names = Vec::new();
    for entry in entries {
        names.extend(entry?.file_name().into_string().ok().filter(|name| !name.starts_with('.')));
    }
    names.sort();
    Ok(names)
}

/// The bytes that a file or folder really takes; disk images are sparse.
pub fn disk_use(path: &Path) -> u64 {
    let entries = walkdir::WalkDir::new(path).into_iter().flatten();
    entries.filter_map(|entry| std::fs::symlink_metadata(entry.path()).ok()).map(|found| found.blocks() * 512).sum()
}
