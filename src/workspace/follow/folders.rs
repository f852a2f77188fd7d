//! Finding the folders that are worth watching, on either side.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::PathBuf;

use super::Follower;
use crate::error::{Error, Result};
use crate::workspace::ignoring::ignored_among;
use crate::workspace::safe_path::{is_plain, names_git};

/// A guest could name folders without end.
const MOST_BYTES_OF_NAMES: usize = 32 << 20;
const MAX_PATH_BYTES: usize = 4096;
/// So that the answer fits a message.
const FOLDERS_AT_ONCE: usize = 500;

impl Follower<'_> {
    /// Level by level from `roots`, and not into what the host ignores. `watch` gives the folders in those that it gets.
    pub(super) fn descend(
        &mut self,
        roots: Vec<PathBuf>,
        mut watch: impl FnMut(&mut Self, &[PathBuf]) -> Result<Vec<OsString>>,
    ) -> Result<()> {
        let (mut level, mut bytes) = (Vec::from_iter(roots.iter().map(|folder| folder.join(""))), 0);
        while !level.is_empty() {
            self.drop_ignored(&mut level)?;
            for some in std::mem::take(&mut level).chunks(FOLDERS_AT_ONCE) {
                let asked = BTreeSet::from_iter(some.iter().map(PathBuf::as_path));
                for path in watch(self, some)?.into_iter().map(PathBuf::from) {
                    bytes += size_of::<PathBuf>() + path.as_os_str().len();
                    if bytes > MOST_BYTES_OF_NAMES {
                        return Err(Error::failed("there are too many folders that git does not ignore"));
                    }
                    let is_inside = path.parent().is_some_and(|parent| asked.contains(parent));
                    if is_inside && path.as_os_str().len() < MAX_PATH_BYTES && is_plain(&path) && !names_git(&path) {
                        level.push(path.join(""));
                    }
                }
            }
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
