//! A folder in which a copy is put together. It goes when it is dropped, and also when this process is killed.

use std::io::{self, Read};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::UNIX_EPOCH;

use super::{about, invalid};

/// What a stream calls the one file or folder that it brings. The receiver chooses its real name.
pub const TOP: &str = "copy";

pub struct Stage {
    pub folder: PathBuf,
    watcher: Child,
}

impl Stage {
    /// `watcher` is a program that prints a byte once it is safe from this process's signals, and removes the given
    /// folder when its stdin ends.
    pub fn new(parent: &Path, prefix: &str, watcher: impl FnOnce(&Path) -> Command) -> io::Result<Self> {
        let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        let folder = std::path::absolute(parent.join(format!("{prefix}{}-{now:x}", std::process::id())))?;
        let watcher = watcher(&folder).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let mut stage = Self { folder, watcher };
        stage.watcher.stdout.take().map_or(Ok(()), |mut ready| ready.read_exact(&mut [0]))?;
        let made = std::fs::DirBuilder::new().mode(0o700).create(&stage.folder);
        made.map_err(about(format!("cannot write in {}", parent.display()))).map(|()| stage)
    }

    /// The path of what has arrived, which must be all that has.
    pub fn top(&self) -> io::Result<PathBuf> {
        match fs_err::read_dir(&self.folder)?.take(2).collect::<io::Result<Vec<_>>>()?.as_slice() {
            [only] if only.file_name() == TOP => Ok(only.path()),
            [] => Err(invalid("it is no file, folder or link")),
            _ => Err(invalid("something came that lies outside the copy")),
        }
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        if std::fs::remove_dir_all(&self.folder).is_ok() {
            let _ = self.watcher.kill();
        }
        // This ends its stdin.
        let _ = self.watcher.wait();
    }
}

/// As for `cp -r`, `name` goes into `destination` if that is a folder, and else becomes it.
pub fn target(destination: &Path, name: &str) -> io::Result<PathBuf> {
    match destination.is_dir() {
        true => std::path::absolute(destination.join(name)),
        false if destination.as_os_str().as_encoded_bytes().ends_with(b"/") => {
            Err(io::Error::new(io::ErrorKind::NotFound, format!("there is no folder {}", destination.display())))
        }
        false => std::path::absolute(destination),
    }
}

/// Folders are merged and files replaced. A link at `target`, perhaps from an earlier copy, is never followed: a file
/// replaces it, and so does a folder if `folders_replace_links`.
pub fn merge(staged: &Path, target: &Path, folders_replace_links: bool) -> io::Result<()> {
    if let Ok(found) = target.symlink_metadata()
        && !found.is_file()
        && fs_err::symlink_metadata(staged)?.is_dir()
    {
        if found.is_dir() {
            let entries = fs_err::read_dir(staged)?.collect::<io::Result<Vec<_>>>()?;
            let each =
                |entry: &fs_err::DirEntry| merge(&entry.path(), &target.join(entry.file_name()), folders_replace_links);
            return entries.iter().try_for_each(each);
        } else if found.is_symlink() && folders_replace_links {
            fs_err::remove_file(target)?;
        }
    }
    std::fs::rename(staged, target).map_err(about(target))
}
