//! The record of what host and guest last had in common. It tells whose change a difference is.
//!
//! On disk it is one line of JSON, then for each file its kind, digest and stamp, its path and a zero byte. Every
//! `sync` reads and writes all of it, for which JSON would be too slow.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::io::{self, BufWriter, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Head;
use super::content::{Content, FileKind};
use super::scan::Stamp;
use crate::error::{Context, Error, Result};
use crate::host::git::Repository;
use crate::project::Folder;

const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SentFile {
    pub content: Content,
    /// Of the host's file when it held `content`.
    pub stamp: Stamp,
}

/// Paths are relative to the top of the copy.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Sent {
    version: u32,
    /// The folder that the files came from.
    checkout: Option<Folder>,
    /// Where the project is within the copy; usually empty.
    pub subfolder: String,
    /// The host's head of each repository, when the guest last took it.
    pub heads: BTreeMap<String, Head>,
    /// Later heads, whose commits the guest has but could not move to.
    pub waiting: BTreeMap<String, Head>,
    pub lfs_objects: BTreeSet<String>,
    /// What the last `sync` could not send, and a digest of the host's side of it.
    pub conflicts: Vec<String>,
    pub conflicts_digest: String,
    #[serde(skip)]
    pub files: BTreeMap<OsString, SentFile>,
}

impl Sent {
    pub fn new(checkout: &Path, subfolder: String) -> Result<Self> {
        Ok(Self { version: FORMAT_VERSION, checkout: Some(Folder::at(checkout)?), subfolder, ..Self::default() })
    }

    /// The record as it holds for `checkout`. If the files came from another folder, the guest may have the only copy
    /// of those that this one lacks, so they count as the guest's own.
    pub fn seen_from(mut self, checkout: &Path) -> Result<Self> {
        let folder = Folder::at(checkout)?;
        if self.checkout.as_ref().is_some_and(|known| known.same_identity(&folder)) {
            return Ok(self);
        }
        let top = self.host_top(checkout)?;
        for (path, file) in std::mem::take(&mut self.files) {
            if Content::read(&top, path.as_ref())? == Some(file.content) {
                self.agree(path.as_ref(), Some(file.content), file.stamp.size_only());
            }
        }
        Ok(Self { checkout: Some(folder), conflicts: Vec::new(), conflicts_digest: String::new(), ..self })
    }

    /// Notes that the guest's repository at `path` has taken the host's `head`.
    pub fn agree_on_head(&mut self, path: &Path, head: &Head) {
        self.waiting.remove(&path.display().to_string());
        self.heads.insert(path.display().to_string(), head.clone());
    }

    pub fn content(&self, path: &Path) -> Option<Content> {
        self.files.get(path.as_os_str()).map(|file| file.content)
    }

    /// Notes that both sides agree on `path`; `None` means that neither has it.
    pub fn agree(&mut self, path: &Path, content: Option<Content>, stamp: Stamp) {
        match content {
            Some(content) => self.files.insert(path.into(), SentFile { content, stamp }),
            None => self.files.remove(path.as_os_str()),
        };
    }

    /// The host's folder that the paths start from.
    pub fn host_top(&self, checkout: &Path) -> Result<PathBuf> {
        let checkout = fs_err::canonicalize(checkout)?;
        let top = checkout.ancestors().nth(Path::new(&self.subfolder).components().count());
        let is_in_place = |top: &&Path| {
            self.subfolder.is_empty() || (checkout.ends_with(&self.subfolder) && Repository::at(top).is_some())
        };
        top.filter(is_in_place).map(Path::to_owned).ok_or_else(|| {
            Error::in_the_way(format!(
                "{} is no longer the folder {} of a repository",
                checkout.display(),
                self.subfolder
            ))
        })
    }

    /// Where the paths started from when the files were sent. It may be gone.
    pub fn first_top(&self) -> Option<PathBuf> {
        let depth = Path::new(&self.subfolder).components().count();
        self.checkout.as_ref()?.path.ancestors().nth(depth).map(Path::to_owned)
    }

    pub fn save(&self, path: &Path) -> Result<()> {
        let file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path)).context(path.display())?;
        self.encode(BufWriter::new(&file)).and_then(|()| file.as_file().sync_data()).context(path.display())?;
        file.persist(path).map(drop).map_err(|error| error.error).context(path.display())
    }

    fn encode(&self, mut sink: impl Write) -> io::Result<()> {
        serde_json::to_writer(&mut sink, self)?;
        sink.write_all(b"\n")?;
        for (name, SentFile { content, stamp }) in &self.files {
            let numbers = [stamp.size, stamp.inode, stamp.changed_ns].map(u64::to_le_bytes);
            for field in [&[content.kind as u8][..], &content.digest, numbers.as_flattened(), name.as_bytes(), &[0]] {
                sink.write_all(field)?;
            }
        }
        sink.flush()
    }

    /// `None` if the folder was not copied from the host.
    pub fn load(path: &Path) -> Result<Option<Self>> {
        match fs_err::read(path) {
            Ok(bytes) => Self::decode(bytes).map(Some).ok_or_else(|| {
                Error::failed(format!("{} is damaged, or was written by a newer bothy", path.display()))
            }),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    fn decode(whole: Vec<u8>) -> Option<Self> {
        let mut bytes = &whole[..];
        let mut sent: Self = serde_json::from_slice(take_until(&mut bytes, b'\n')?).ok()?;
        if sent.version != FORMAT_VERSION {
            return None;
        }
        let mut files = Vec::new();
        while let Some([kind]) = take(&mut bytes) {
            let kind = *[FileKind::Plain, FileKind::Executable, FileKind::Link].get(usize::from(kind))?;
            let content = Content { kind, digest: take(&mut bytes)? };
            let mut number = || take(&mut bytes).map(u64::from_le_bytes);
            let stamp = Stamp { size: number()?, inode: number()?, changed_ns: number()? };
            files.push((OsStr::from_bytes(take_until(&mut bytes, 0)?).to_owned(), SentFile { content, stamp }));
        }
        // Building the map is the peak of a large checkout's memory.
        drop(whole);
        sent.files = files.into_iter().collect();
        Some(sent)
    }
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    let (taken, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    Some(*taken)
}

fn take_until<'a>(bytes: &mut &'a [u8], end: u8) -> Option<&'a [u8]> {
    let (taken, rest) = bytes.split_at(bytes.iter().position(|&byte| byte == end)?);
    *bytes = &rest[1..];
    Some(taken)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_of_format_1_opens() {
        let sent = Sent::load("tests/fixtures/state-1/vms/shop/workspace/shop.sent".as_ref()).unwrap().unwrap();
        assert_eq!(sent.heads[""].branch.as_deref(), Some("main"));
        let digest = Content::link("first\n").digest;
        assert_eq!(sent.content("README".as_ref()), Some(Content { kind: FileKind::Plain, digest }));
    }
}
