//! Looks at and changes files, and starts no program.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

pub use crate::protocol::swap::is_absence;
use crate::protocol::swap::look;
use crate::protocol::tree::Writer;
use crate::protocol::workspace::{Found, Measure};

pub fn describe(paths: &[OsString]) -> impl Iterator<Item = Found> {
    let mut obstacles = HashMap::new();
    paths.iter().map(Path::new).map(move |path| {
        let is_obstacle = |folder: &Path| folder.symlink_metadata().is_ok_and(|found| !found.is_dir());
        if path.ancestors().skip(1).any(|folder| *obstacles.entry(folder).or_insert_with(|| is_obstacle(folder))) {
            return Found::Obstructed;
        }
        look(path).unwrap_or(Found::Other)
    })
}

pub fn measure(path: &OsString) -> Option<Measure> {
    let file = fs::symlink_metadata(path).ok()?;
    Some(Measure { size: file.len(), stamp: (file.ino(), file.ctime(), file.ctime_nsec()) })
}

/// Each name with whether it is a link.
pub fn folders_in(parent: &Path) -> io::Result<Vec<(OsString, bool)>> {
    let mut folders = Vec::new();
    for entry in if_present(fs_err::read_dir(Path::new(".").join(parent)))?.into_iter().flatten() {
        let entry = entry?;
        if entry.path().is_dir() {
            folders.push((entry.file_name(), entry.file_type()?.is_symlink()));
        }
    }
    folders.sort_by(|one, other| (one.1, &one.0).cmp(&(other.1, &other.0)));
    Ok(folders)
}

pub fn below(folder: &Path, is_wanted: fn(walkdir::FileType) -> bool) -> io::Result<Vec<OsString>> {
    let mut paths = Vec::new();
    for entry in walkdir::WalkDir::new(folder) {
        paths.extend(Some(entry?).filter(|entry| is_wanted(entry.file_type())).map(|entry| entry.into_path().into()));
    }
    Ok(paths)
}

/// The way from `home`, which has no link in it, to `path`.
pub fn locate(home: &Path, path: &Path) -> io::Result<OsString> {
    let path = fs_err::canonicalize(path)?;
    let shared = home.components().zip(path.components()).take_while(|(one, other)| one == other).count();
    let up = home.components().skip(shared).map(|_| Component::ParentDir);
    let way = PathBuf::from_iter(up.chain(path.components().skip(shared)));
    Ok(if path == home { ".".into() } else { way.into() })
}

pub fn remove(path: &OsString) -> io::Result<()> {
    match if_present(fs_err::symlink_metadata(path))? {
        Some(found) if found.is_dir() => fs_err::remove_dir_all(path),
        Some(_) => fs_err::remove_file(path),
        None => Ok(()),
    }
}

pub fn pack(paths: &[OsString], out: &mut impl Write) -> io::Result<()> {
    let mut tree = Writer::new(out);
    paths.iter().try_for_each(|path| tree.add_path(path.as_ref(), path.as_ref()))?;
    tree.finish().map(drop)
}

pub fn if_present<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    outcome.map(Some).or_else(|error| if is_absence(&error) { Ok(None) } else { Err(error) })
}
