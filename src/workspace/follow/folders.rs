//! Finding the folders that are worth watching, on either side.

use std::ffi::OsString;
use std::path::PathBuf;

use super::Follower;
use crate::error::{Error, Result};
use crate::workspace::safe_path::{is_plain, names_git};
use crate::workspace::scan::ignored_among;

/// A guest could name folders without end.
const MOST_FOLDERS: usize = 500_000;

impl Follower<'_> {
    /// Level by level from `roots`, and not into what the host ignores. `watch` gives the folders in those that it gets.
    pub(super) fn descend(
        &mut self,
        roots: Vec<PathBuf>,
        mut watch: impl FnMut(&mut Self, &[PathBuf]) -> Result<Vec<OsString>>,
    ) -> Result<()> {
        let (mut level, mut count) = (roots, 0);
        while !level.is_empty() {
            count += level.len();
            if count > MOST_FOLDERS {
                return Err(Error::failed(format!("there are over {MOST_FOLDERS} folders that git does not ignore")));
            }
            let mut as_folders = Vec::from_iter(level.iter().map(|folder| folder.join("")));
            self.drop_ignored(&mut as_folders)?;
            let below = if as_folders.is_empty() { Vec::new() } else { watch(self, &as_folders)? };
            level = below.into_iter().map(PathBuf::from).filter(|path| is_plain(path) && !names_git(path)).collect();
        }
        Ok(())
    }

    /// A folder has to end in a slash.
    pub(super) fn drop_ignored(&mut self, paths: &mut Vec<PathBuf>) -> Result<()> {
        paths.retain(|path| !self.is_ignored(path));
        let unknown = Vec::from_iter(paths.iter().filter(|path| *path != "" && !self.tracker.knows(path)).cloned());
        if !unknown.is_empty() {
            let ignored = ignored_among(&self.tracker.top, self.tracker.workspace.scratch()?.path(), &unknown)?;
            paths.retain(|path| !ignored.contains(path));
            self.remember_ignored(unknown.into_iter().filter(|path| ignored.contains(path)).collect());
        }
        Ok(())
    }
}
