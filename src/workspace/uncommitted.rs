//! Which of a guest's dirty files the host has in no form.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::config::Config;
use super::content::Content;
use super::guest_copy::GuestCopy;
use super::guest_git::Status;
use super::history::{lfs_path, lfs_store};
use super::safe_path::is_plain;
use super::sent::Sent;
use crate::error::Result;
use crate::host::git::Repository;
use crate::project::{FILE_NAMES, LOCAL_FILE_NAMES};
use crate::protocol::workspace::{Found, Measure};

/// A larger file is read only if the host has or had one of its size there.
const ALWAYS_READ_BYTES: u64 = 4 << 20;
/// Git would take very long over a larger file, and keep it for ever.
const MOST_FETCHED_BYTES: u64 = 2 << 30;
/// A secret that is a file lies in the project's folder as a link to here.
const SECRETS: &str = "/run/bothy/user/secrets";

#[derive(Debug, PartialEq, Eq)]
pub struct Uncommitted {
    pub path: PathBuf,
    found: Found,
    /// Stands in for the digest of a file that was not read.
    unread: Option<Measure>,
    /// The id of what is staged, if that differs from the file.
    staged: Option<String>,
}

impl Uncommitted {
    pub fn is_too_large(&self) -> bool {
        self.unread.as_ref().is_some_and(|measure| measure.size > MOST_FETCHED_BYTES)
    }
}

/// What the host has of one repository or plain folder.
pub struct HostSide<'a> {
    /// Leads to it from where the paths of `sent` and `top` start.
    pub folder: &'a Path,
    pub sent: Option<&'a Sent>,
    pub top: Option<&'a Path>,
    pub home: Option<&'a Repository>,
}

impl HostSide<'_> {
    /// In the order of their paths.
    pub fn lacks(&self, guest: &mut GuestCopy, status: &Status) -> Result<Vec<Uncommitted>> {
        let measures = guest.measure(&status.dirty.keys().collect::<Vec<_>>())?;
        let unread = |path: &Path| measures.get(path).filter(|measure| !self.is_worth_reading(path, measure.size));
        let read: Vec<_> = status.dirty.keys().filter(|path| unread(path).is_none()).collect();
        let mut described = guest.describe(&read)?.into_iter();

        // Each file with whether the checkout has it as it is. One that was sent may since have gone into git there.
        let (mut compared, mut superseded) = (Vec::new(), Vec::new());
        for (path, staged) in status.dirty.clone() {
            let unread = unread(&path).cloned();
            let found = if unread.is_none() { described.next() } else { None }.unwrap_or(Found::Other);
            let is_as_sent = self.sent.is_some_and(|sent| found.is(sent.content(&self.folder.join(&path))));
            let is_saved = (is_as_sent && (found.is(None) || self.is_old_draft(&path)))
                || matches!(&found, Found::Link(target) if Path::new(target).starts_with(SECRETS))
                || self.is_in_checkout(&path, &found, measures.get(&path).map(|measure| measure.size))?;
            if !is_saved && is_as_sent {
                superseded.push(compared.len());
            }
            compared.push((Uncommitted { path, found, unread, staged }, is_saved));
        }

        let ids = self.blob_ids(guest, &superseded.iter().map(|&at| &compared[at].0).collect::<Vec<_>>())?;
        let sought = ids.iter().flatten().chain(status.dirty.values().flatten()).map(String::as_str);
        let kept = self.home.map(|home| home.kept_blobs(sought)).transpose()?.unwrap_or_default();
        for (at, ids) in superseded.into_iter().zip(&ids) {
            compared[at].1 = ids.iter().any(|id| kept.contains(id));
        }
        compared.retain(|(file, is_saved)| !is_saved || file.staged.as_ref().is_some_and(|id| !kept.contains(id)));
        Ok(compared.into_iter().map(|(file, _)| file).collect())
    }

    fn is_worth_reading(&self, path: &Path, size: u64) -> bool {
        let sent = || self.sent?.files.get(self.folder.join(path).as_os_str()).map(|file| file.stamp.size);
        size <= ALWAYS_READ_BYTES || sent() == Some(size) || self.size_in_checkout(path) == Some(size)
    }

    fn size_in_checkout(&self, path: &Path) -> Option<u64> {
        let top = self.top.filter(|_| is_plain(path))?;
        top.join(self.folder).join(path).symlink_metadata().ok().filter(|file| file.is_file()).map(|file| file.len())
    }

    fn is_in_checkout(&self, path: &Path, found: &Found, size: Option<u64>) -> Result<bool> {
        let place = self.folder.join(path);
        let may_be_equal = *found != Found::Other && self.size_in_checkout(path).is_none_or(|own| Some(own) == size);
        match self.top {
            Some(top) if may_be_equal && is_plain(&place) => Ok(found.is(Content::read(top, &place)?)),
            _ => Ok(false),
        }
    }

    /// People edit the project file and run `up`, which leaves the guest with an earlier draft of theirs.
    fn is_old_draft(&self, path: &Path) -> bool {
        let path = self.folder.join(path);
        FILE_NAMES.iter().chain(&LOCAL_FILE_NAMES).any(|name| path.ends_with(name))
            && self.top.is_some_and(|top| top.join(path).is_file())
    }

    /// For each file, the ids under which the host's repository could hold it.
    fn blob_ids(&self, guest: &mut GuestCopy, files: &[&Uncommitted]) -> Result<Vec<Vec<String>>> {
        let Some(home) = self.home.filter(|_| !files.is_empty()) else { return Ok(Vec::new()) };
        let store = lfs_store(home, &Config::of(home)?);
        let regular = files.iter().filter(|file| matches!(file.found, Found::File(_))).map(|file| &file.path);
        let mut own_ids = guest.blob_ids(&regular.collect::<Vec<_>>())?.into_iter();
        let ids = files.iter().map(|file| match &file.found {
            Found::Link(target) => Ok(vec![home.blob_id(target.as_bytes())?]),
            Found::File(content) => {
                let digest = hex::encode(content.digest);
                let stored = store.join(lfs_path(&digest)).metadata().ok();
                let pointer = stored.map(|object| home.blob_id(lfs_pointer(&digest, object.len()).as_bytes()));
                Ok(own_ids.next().into_iter().chain(pointer.transpose()?).collect())
            }
            _ => Ok(Vec::new()),
        });
        ids.collect()
    }
}

fn lfs_pointer(digest: &str, size: u64) -> String {
    format!("version https://git-lfs.github.com/spec/v1\noid sha256:{digest}\nsize {size}\n")
}
