//! Folders that last as long as the tool. Each is locked, so that a later run can tell what a killed one has left.

use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use tempfile::TempDir;

use super::files::if_present;
use crate::guest_program::system_path;

const PREFIX: &str = ".bothy-scratch-";

pub struct Scratch {
    /// With their locks. The first is in memory.
    folders: Vec<(TempDir, File)>,
}

impl Scratch {
    pub fn new(home: &Path) -> Self {
        let parents = small_parents().into_iter().chain([home.to_owned()]);
        for entry in parents.flat_map(std::fs::read_dir).flatten().flatten() {
            if entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes())
                && let Ok(lock) = open(&entry.path())
                && lock.try_lock().is_ok()
            {
                // The next run tries again.
                let _ = std::fs::remove_dir_all(entry.path());
            }
        }
        Self { folders: Vec::new() }
    }

    /// Always the same one. It is in memory, since the disks may be full.
    pub fn small(&mut self) -> io::Result<PathBuf> {
        let [first, second, last] = small_parents();
        match self.folders.first() {
            Some((folder, _)) => Ok(folder.path().to_owned()),
            None => self.add(&first).or_else(|_| self.add(&second)).or_else(|_| self.add(&last)),
        }
    }

    /// A new one, where there is more room.
    pub fn roomy(&mut self, home: &Path) -> io::Result<PathBuf> {
        let small = self.small()?;
        let room = |folder| rustix::fs::statvfs(folder).map(|disk| disk.f_bavail.saturating_mul(disk.f_frsize));
        let parent = if room(home)? > room(&small)? { home } else { &small };
        self.add(parent).or_else(|_| self.add(&small))
    }

    fn add(&mut self, parent: &Path) -> io::Result<PathBuf> {
        loop {
            let private = Permissions::from_mode(0o700);
            let folder = tempfile::Builder::new().prefix(PREFIX).permissions(private).tempdir_in(parent)?;
            let path = folder.path().to_owned();
            // Until it is locked, another run may take it for a leftover.
            let Some(lock) = if_present(open(&path))? else { continue };
            lock.lock()?;
            if path.exists() {
                self.folders.push((folder, lock));
                return Ok(path);
            }
        }
    }
}

fn small_parents() -> [PathBuf; 3] {
    [system_path("/dev/shm"), system_path("/run/bothy/user"), std::env::temp_dir()]
}

fn open(folder: &Path) -> io::Result<File> {
    Ok(rustix::fs::open(folder, OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?.into())
}
