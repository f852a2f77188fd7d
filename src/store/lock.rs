//! File locks, and the only module that touches fs2. A held lock proves that a process is alive; a pid does not.

use std::fs::{File, OpenOptions};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::create_private_dir;
use crate::error::{Context, Result};
use crate::host::wait;

/// The holder may be building a large image under emulation, or waiting for an answer.
const LONGEST_WAIT: Duration = Duration::from_secs(6 * 3600);
/// Shorter waits pass without a word.
const QUIET_WAIT: Duration = Duration::from_millis(500);

/// An exclusive lock. Its file goes when it is dropped.
#[derive(Debug)]
pub struct Lock {
    file: File,
    /// `None` once another process owns the lock.
    path: Option<PathBuf>,
}

impl Lock {
    pub fn acquire(path: &Path, on_wait: impl FnOnce()) -> Result<Self> {
        let began = std::time::Instant::now();
        let mut on_wait = Some(on_wait);
        wait::until(&format!("the lock {}", path.display()), LONGEST_WAIT, || {
            let lock = Self::try_acquire(path)?;
            if let Some(on_wait) = on_wait.take_if(|_| lock.is_none() && began.elapsed() > QUIET_WAIT) {
                on_wait();
            }
            Ok(lock)
        })
    }

    pub fn try_acquire(path: &Path) -> Result<Option<Self>> {
        create_private_dir(path.parent().unwrap_or(path))?;
        let describe = || format!("cannot lock {}", path.display());
        loop {
            let file = OpenOptions::new().read(true).append(true).create(true).open(path).context(describe())?;
            match fs2::FileExt::try_lock_exclusive(&file) {
                Err(error) if error.kind() == fs2::lock_contended_error().kind() => return Ok(None),
                locked => locked.context(describe())?,
            }
            // The last holder may have removed the file after we opened it.
            let locked = file.metadata()?.ino();
            if std::fs::metadata(path).is_ok_and(|current| current.ino() == locked) {
                return Ok(Some(Self { file, path: Some(path.to_owned()) }));
            }
        }
    }

    /// A copy for a child's stdin, so that the lock outlasts this process if the child does.
    pub fn share(&self) -> Result<File> {
        Ok(self.file.try_clone()?)
    }

    /// Leaves the lock to the children that it was shared with.
    pub fn hand_over(mut self) {
        self.path = None;
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        if let Some(path) = &self.path {
            let _ = std::fs::remove_file(path);
        }
    }
}

pub fn is_held(path: &Path) -> bool {
    File::open(path).is_ok_and(|file| fs2::FileExt::try_lock_shared(&file).is_err())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lock_excludes_and_leaves_no_file() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("one");
        let lock = Lock::try_acquire(&path).unwrap().unwrap();
        assert!(Lock::try_acquire(&path).unwrap().is_none() && is_held(&path));
        drop(lock);
        assert!(!path.exists());
    }
}
