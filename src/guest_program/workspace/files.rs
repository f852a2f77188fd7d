//! Looks at and changes files, and starts no program.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::ErrorKind::{InvalidFilename, NotADirectory, NotFound};
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use sha2::{Digest, Sha256};

use crate::protocol::tree::{BUFFER_BYTES, Writer};
use crate::protocol::workspace::{Content, FileKind, Found, Measure};

pub fn describe(paths: &[OsString]) -> impl Iterator<Item = Found> {
    let (mut obstacles, mut buffer) = (HashMap::new(), vec![0; BUFFER_BYTES]);
    paths.iter().map(Path::new).map(move |path| {
        let is_obstacle = |folder: &Path| folder.symlink_metadata().is_ok_and(|found| !found.is_dir());
        if path.ancestors().skip(1).any(|folder| *obstacles.entry(folder).or_insert_with(|| is_obstacle(folder))) {
            return Found::Obstructed;
        }
        look_at(path, &mut buffer).unwrap_or_else(|error| if is_absence(&error) { Found::Absent } else { Found::Other })
    })
}

fn look_at(path: &Path, buffer: &mut [u8]) -> io::Result<Found> {
    let metadata = path.symlink_metadata()?;
    Ok(match FileKind::of(&metadata) {
        Some(FileKind::Link) => Found::Link(path.read_link()?.into()),
        Some(kind) => Found::File(Content { kind, digest: digest(path, buffer)? }),
        None if metadata.is_dir() => Found::Folder,
        None => Found::Other,
    })
}

fn digest(path: &Path, buffer: &mut [u8]) -> io::Result<[u8; 32]> {
    let (mut file, mut hasher) = (File::open(path)?, Sha256::new());
    loop {
        match file.read(buffer)? {
            0 => return Ok(hasher.finalize().into()),
            count => hasher.update(&buffer[..count]),
        }
    }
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

pub fn is_absence(error: &io::Error) -> bool {
    matches!(error.kind(), NotFound | NotADirectory | InvalidFilename)
}
