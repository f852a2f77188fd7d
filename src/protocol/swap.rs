//! Replacing a file whole, and only if it is still what was checked. Host and guest do it alike.

use std::fs::File;
use std::io::ErrorKind::{InvalidFilename, NotADirectory, NotFound};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;
use sha2::{Digest, Sha256};

use super::workspace::{Content, FileKind, Found};

/// Begins the name of what is on its way in or out.
pub const STAGED: &str = ".bothy-sync-";

pub fn is_staged(name: &std::ffi::OsStr) -> bool {
    name.as_bytes().starts_with(STAGED.as_bytes())
}

pub fn is_absence(error: &io::Error) -> bool {
    matches!(error.kind(), NotFound | NotADirectory | InvalidFilename)
}

/// A link on the way is followed, but none at the end.
pub fn look(path: &Path) -> io::Result<Found> {
    let found = path.symlink_metadata().and_then(|metadata| {
        Ok(match FileKind::of(&metadata) {
            Some(FileKind::Link) => Found::Link(path.read_link()?.into()),
            Some(kind) => Found::File(Content { kind, digest: digest(path, metadata.len())? }),
            None if metadata.is_dir() => Found::Folder,
            None => Found::Other,
        })
    });
    found.or_else(|error| if is_absence(&error) { Ok(Found::Absent) } else { Err(error) })
}

fn digest(path: &Path, size: u64) -> io::Result<[u8; 32]> {
    let (mut file, mut hasher) = (File::open(path)?, Sha256::new());
    let mut buffer = vec![0; size.clamp(512, 256 << 10) as usize];
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(hasher.finalize().into()),
            count => hasher.update(&buffer[..count]),
        }
    }
}

/// What is at `staged` takes the place of `target`, which is deleted if nothing is there. Unless `target` holds
/// `expected` up to the last moment, and nobody has it open to write, it stays, and the answer is no.
pub fn swap(
    staged: &Path,
    target: &Path,
    expected: Option<Content>,
    is_being_written: impl Fn(&Path) -> bool,
) -> io::Result<bool> {
    let rename = |from, to, flags| renameat_with(CWD, from, CWD, to, flags);
    let holds = |path: &Path| look(path).is_ok_and(|found| found != Found::Folder && found.is(expected));
    let has_successor = staged.symlink_metadata().is_ok();
    // Watchers hear of an exchange as two moves, and must hear of the arrival last.
    let (from, to, flags) = match (expected, has_successor) {
        (None, _) => (staged, target, RenameFlags::NOREPLACE),
        _ if !holds(target) => return Ok(false),
        (_, true) => (target, staged, RenameFlags::EXCHANGE),
        (_, false) => (target, staged, RenameFlags::NOREPLACE),
    };
    match rename(from, to, flags) {
        Ok(()) if expected.is_none() => Ok(true),
        Ok(()) if !is_being_written(staged) && holds(staged) => std::fs::remove_file(staged).map(|()| true),
        Ok(()) if has_successor => Ok(rename(from, to, flags).map(|()| false)?),
        // A file that has come meanwhile would have replaced this one anyway.
        Ok(()) => Ok(rename(to, from, flags)
            .or_else(|error| if error == Errno::EXIST { Ok(()) } else { Err(error) })
            .map(|()| false)?),
        Err(Errno::EXIST | Errno::NOTDIR) => Ok(false),
        Err(Errno::NOENT) if expected.is_some() => Ok(false),
        // Network file systems have only the plain rename.
        Err(Errno::INVAL | Errno::NOTSUP) if !holds(target) => Ok(false),
        Err(Errno::INVAL | Errno::NOTSUP) if has_successor => std::fs::rename(staged, target).map(|()| true),
        Err(Errno::INVAL | Errno::NOTSUP) => std::fs::remove_file(target).map(|()| true),
        Err(error) => Err(error.into()),
    }
}

#[cfg(test)]
mod tests {
    use std::fs::{read_to_string, write};

    use super::*;

    #[test]
    fn an_edit_between_the_check_and_the_move_stays() {
        for has_successor in [true, false] {
            let folder = tempfile::tempdir().unwrap();
            let [staged, target] = ["staged", "target"].map(|name| folder.path().join(name));
            write(&target, "checked").unwrap();
            has_successor.then(|| write(&staged, "new").unwrap());
            let expected = look(&target).unwrap().content();
            // The last thing that happens before the second look.
            let edits = |moved: &Path| write(moved, "edited").is_err();
            assert!(!swap(&staged, &target, expected, edits).unwrap());
            assert_eq!(read_to_string(&target).unwrap(), "edited");

            assert!(!swap(&staged, &target, expected, |_| false).unwrap());
            assert!(swap(&staged, &target, look(&target).unwrap().content(), |_| false).unwrap());
            assert_eq!((read_to_string(&target).ok(), staged.exists()), (has_successor.then(|| "new".into()), false));
        }
    }

    #[test]
    fn a_new_file_replaces_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let [staged, target] = ["staged", "target"].map(|name| folder.path().join(name));
        write(&staged, "new").and(write(&target, "came first")).unwrap();
        assert!(!swap(&staged, &target, None, |_| false).unwrap());
        assert_eq!(read_to_string(&target).unwrap(), "came first");
    }
}
