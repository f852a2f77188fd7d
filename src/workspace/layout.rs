//! Where things are kept, in the guest and on the host.

use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tempfile::TempDir;

use super::Workspace;
use super::sent::Sent;
use crate::error::{Context, Error, Result};

/// Begins the name of a folder that is still being filled.
pub const STAGING: &str = ".bothy-unfinished-";
const SCRATCH: &str = "scratch-";
/// A scratch folder this old was left by a bothy that was killed.
const ABANDONED_AFTER: Duration = Duration::from_secs(24 * 3600);
pub const RECORD_ENDING: &str = ".sent";
pub const WHOLE_REPOSITORY: &str = ".repository";

impl Workspace<'_> {
    pub(super) fn name(&self) -> &str {
        self.dir.rsplit_once('/').map_or(self.dir, |(_, name)| name)
    }

    /// The guest's path of a neighbour of the project's folder.
    pub(super) fn beside(&self, name: &str) -> String {
        format!("{}{name}", &self.dir[..self.dir.len() - self.name().len()])
    }

    /// The name of the folder that holds the copy. For a project in a `subfolder` of its repository, the project's
    /// own folder is a link into that one.
    pub(super) fn top_name(&self, subfolder: &str) -> String {
        if subfolder.is_empty() { self.name().to_owned() } else { format!(".{}{WHOLE_REPOSITORY}", self.name()) }
    }

    pub(super) fn record_path(&self) -> PathBuf {
        record_path(self.state_dir, self.dir)
    }

    /// The record of the guest's folder `top_name`, if that was copied from the host.
    pub(super) fn record_of(&self, top_name: &str) -> Result<Option<Sent>> {
        let linked = top_name.strip_prefix('.').and_then(|name| name.strip_suffix(WHOLE_REPOSITORY));
        Sent::load(&record_path(self.state_dir, linked.unwrap_or(top_name)))
    }

    pub(super) fn record_if_copied(&self, checkout: &Path) -> Result<Option<Sent>> {
        self.record_of(self.name())?.map(|sent| sent.seen_from(checkout)).transpose()
    }

    /// The record of the project's own folder, for what cannot be done without one.
    pub(super) fn record(&self, checkout: &Path) -> Result<Sent> {
        self.record_if_copied(checkout)?.ok_or_else(|| {
            Error::in_the_way(format!("~/{} in the VM is not a copy of this checkout", self.dir))
                .hint("move commits with git: `bothy remote` makes the VM a remote")
        })
    }

    /// The guest's folder that the record's paths start from.
    pub(super) fn guest_top(&self, sent: &Sent) -> PathBuf {
        self.beside(&self.top_name(&sent.subfolder)).into()
    }

    /// A temporary folder. It is not in `/tmp`, which may be too small for a repository.
    pub(super) fn scratch(&self) -> Result<TempDir> {
        let mut builder = std::fs::DirBuilder::new();
        builder.recursive(true).mode(0o700).create(self.state_dir).context(self.state_dir.display())?;
        for entry in fs_err::read_dir(self.state_dir)?.flatten() {
            let age =
                entry.metadata().and_then(|metadata| metadata.modified()).ok().and_then(|time| time.elapsed().ok());
            if entry.file_name().to_string_lossy().starts_with(SCRATCH) && age > Some(ABANDONED_AFTER) {
                let _ = std::fs::remove_dir_all(entry.path());
            }
        }
        tempfile::Builder::new().prefix(SCRATCH).tempdir_in(self.state_dir).context(self.state_dir.display())
    }
}

/// Of the guest's folder `dir`.
pub fn record_path(state_dir: &Path, dir: &str) -> PathBuf {
    state_dir.join(format!("{}{RECORD_ENDING}", dir.rsplit('/').next().unwrap_or(dir)))
}

/// A path of the copy on one line, as someone in its `subfolder` would write it.
pub fn shown(subfolder: &str, path: &Path) -> String {
    let path = path.to_string_lossy();
    let mut folders = subfolder.split('/').filter(|folder| !folder.is_empty()).peekable();
    let mut rest = path.as_ref();
    while let Some(below) = folders.peek().and_then(|folder| rest.strip_prefix(folder)?.strip_prefix('/')) {
        rest = below;
        folders.next();
    }
    let mut text = "../".repeat(folders.count());
    for letter in rest.chars() {
        if letter.is_control() { text.extend(letter.escape_default()) } else { text.push(letter) }
    }
    text
}

/// The first few of `names`, for a message.
pub fn some_of(names: &[String]) -> String {
    const MOST: usize = 5;
    match names.len().saturating_sub(MOST) {
        0 => names.join(", "),
        more => format!("{} and {more} more", names[..MOST].join(", ")),
    }
}
