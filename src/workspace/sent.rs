//! The record of what host and guest last had in common. It tells whose change a difference is.
//!
//! On disk it is one line of JSON, then for each file its kind, digest and stamp, its path and a zero byte. Changes
//! are appended in the same form, so that one edit costs the same in a checkout of any size.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::io::{self, BufWriter, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Head;
use super::content::{Content, FileKind};
use super::scope::Scope;
use super::stamp::Stamp;
use crate::error::{Context, Error, Result};
use crate::host::git::Repository;
use crate::project::Folder;

const FORMAT_VERSION: u32 = 1;
/// In place of a [`FileKind`].
const NO_FILE: u8 = 3;
/// Added to a kind.
const OFFERED: u8 = 128;
/// The record is written anew once it has this many more entries than twice its files.
const SPARE_ENTRIES: usize = 1000;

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
    #[serde(skip)]
    pub files: BTreeMap<OsString, SentFile>,
    /// On their way, or were when a sync was cut short. `None` is a deletion.
    #[serde(skip)]
    pub offered: BTreeMap<PathBuf, Option<Content>>,
    /// The first line on disk, if entries can be appended there, and how many it has.
    #[serde(skip)]
    on_disk: Option<(Vec<u8>, usize)>,
    #[serde(skip)]
    unwritten: Vec<Vec<u8>>,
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
        Ok(Self { checkout: Some(folder), offered: BTreeMap::new(), ..self })
    }

    /// Notes that the guest's repository at `path` has taken the host's `head`.
    pub fn agree_on_head(&mut self, path: &Path, head: &Head) {
        self.waiting.remove(&path.display().to_string());
        self.heads.insert(path.display().to_string(), head.clone());
    }

    pub fn content(&self, path: &Path) -> Option<Content> {
        self.files.get(path.as_os_str()).map(|file| file.content)
    }

    /// Zero if it is not known.
    pub fn size(&self, path: &Path) -> u64 {
        self.files.get(path.as_os_str()).map_or(0, |file| file.stamp.size)
    }

    /// Whether `path` is a file on record, or holds one.
    pub fn reaches(&self, path: &Path) -> bool {
        self.at_and_below(path).next().is_some()
    }

    /// In the order of `files`.
    pub fn within(&self, scope: &Scope) -> Vec<(&OsString, &SentFile)> {
        match scope {
            Scope::Everything => self.files.iter().collect(),
            Scope::Paths(paths) => {
                BTreeMap::from_iter(paths.iter().flat_map(|path| self.at_and_below(path))).into_iter().collect()
            }
        }
    }

    fn at_and_below(&self, path: &Path) -> impl Iterator<Item = (&OsString, &SentFile)> + use<'_> {
        let path = PathBuf::from_iter(path.components());
        let folder = path.join("").into_os_string();
        let below = self
            .files
            .range(folder.clone()..)
            .take_while(move |(name, _)| name.as_bytes().starts_with(folder.as_bytes()));
        self.files.get_key_value(path.as_os_str()).into_iter().chain(below)
    }

    /// Notes that both sides agree on `path`; `None` means that neither has it.
    pub fn agree(&mut self, path: &Path, content: Option<Content>, stamp: Stamp) {
        self.unwritten.push(entry(path.as_os_str(), content, stamp, 0));
        self.take_in(path, content, stamp);
    }

    /// Before the guest may come to hold `content`, which must then not pass for its own edit.
    pub fn offer(&mut self, path: &Path, content: Option<Content>) {
        self.unwritten.push(entry(path.as_os_str(), content, Stamp::default(), OFFERED));
        self.offered.insert(path.to_owned(), content);
    }

    /// For a file that was only touched.
    pub fn restamp(&mut self, path: &Path, stamp: Stamp) {
        if let Some(file) = self.files.get(path.as_os_str()).filter(|file| file.stamp != stamp)
            && !self.offered.contains_key(path)
        {
            self.agree(path, Some(file.content), stamp);
        }
    }

    fn take_in(&mut self, path: &Path, content: Option<Content>, stamp: Stamp) {
        self.offered.remove(path);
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

    /// What has changed. Unless it `must_last`, a power cut may take it back.
    pub fn write_out(&mut self, path: &Path, must_last: bool) -> Result<()> {
        let (head, unwritten) = (serde_json::to_vec(self)?, std::mem::take(&mut self.unwritten));
        let room = 2 * self.files.len() + SPARE_ENTRIES;
        // After a failure, it is written anew.
        let entries = match self.on_disk.take().map(|(line, entries)| (line == head, entries + unwritten.len())) {
            Some((true, entries)) if unwritten.is_empty() => entries,
            Some((true, entries)) if entries <= room => {
                let mut file = fs_err::OpenOptions::new().append(true).open(path)?;
                file.write_all(&unwritten.concat())?;
                must_last.then(|| file.sync_data()).transpose()?;
                entries
            }
            _ => self.write_anew(path, &head).context(path.display())?,
        };
        self.on_disk = Some((head, entries));
        Ok(())
    }

    fn write_anew(&self, path: &Path, head: &[u8]) -> io::Result<usize> {
        let folder = path.parent().unwrap_or(path);
        let file = tempfile::NamedTempFile::new_in(folder)?;
        let mut sink = BufWriter::new(file.as_file());
        sink.write_all(head).and_then(|()| sink.write_all(b"\n"))?;
        let files = self.files.iter().map(|(name, file)| entry(name, Some(file.content), file.stamp, 0));
        let offers =
            self.offered.iter().map(|(name, content)| entry(name.as_os_str(), *content, Stamp::default(), OFFERED));
        files.chain(offers).try_for_each(|entry| sink.write_all(&entry))?;
        sink.into_inner()?.sync_data()?;
        file.persist(path)?;
        std::fs::File::open(folder)?.sync_all().map(|()| self.files.len() + self.offered.len())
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
        let head = take_until(&mut bytes, b'\n')?.to_vec();
        let mut sent = serde_json::from_slice(&head).ok().filter(|sent: &Self| sent.version == FORMAT_VERSION)?;
        let (mut ordered, mut appended) = (Vec::<(OsString, _)>::new(), Vec::new());
        while let Some((name, content, stamp, is_offer)) = take_entry(&mut bytes) {
            let is_next =
                appended.is_empty() && !is_offer && ordered.last().is_none_or(|(last, _)| last.as_os_str() < name);
            match content.filter(|_| is_next) {
                Some(content) => ordered.push((name.to_owned(), SentFile { content, stamp })),
                None => appended.push((PathBuf::from(name), content, stamp, is_offer)),
            }
        }
        // What is left over was being appended at a crash.
        sent.on_disk = bytes.is_empty().then_some((head, ordered.len() + appended.len()));
        // Building the map is the peak of a large checkout's memory.
        drop(whole);
        sent.files = ordered.into_iter().collect();
        for (path, content, stamp, is_offer) in appended {
            if is_offer {
                sent.offered.insert(path, content);
            } else {
                sent.take_in(&path, content, stamp);
            }
        }
        Some(sent)
    }
}

fn entry(name: &OsStr, content: Option<Content>, stamp: Stamp, flag: u8) -> Vec<u8> {
    let (kind, digest) = content.map_or((NO_FILE, [0; 32]), |content| (content.kind as u8, content.digest));
    let numbers = [stamp.size, stamp.inode, stamp.changed_ns].map(u64::to_le_bytes);
    [&[kind + flag][..], &digest, numbers.as_flattened(), name.as_bytes(), &[0]].concat()
}

/// Takes nothing unless it is whole.
fn take_entry<'a>(bytes: &mut &'a [u8]) -> Option<(&'a OsStr, Option<Content>, Stamp, bool)> {
    const KINDS: [Option<FileKind>; 4] =
        [Some(FileKind::Plain), Some(FileKind::Executable), Some(FileKind::Link), None];

    let mut rest = *bytes;
    let ([kind], digest) = (take(&mut rest)?, take(&mut rest)?);
    let content = KINDS.get(usize::from(kind % OFFERED))?.map(|kind| Content { kind, digest });
    let mut number = || take(&mut rest).map(u64::from_le_bytes);
    let stamp = Stamp { size: number()?, inode: number()?, changed_ns: number()? };
    let name = take_until(&mut rest, 0).filter(|name| !name.is_empty())?;
    *bytes = rest;
    Some((OsStr::from_bytes(name), content, stamp, kind >= OFFERED))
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

    #[test]
    fn a_record_that_is_cut_in_what_was_appended_keeps_all_before() {
        let folder = tempfile::tempdir().unwrap();
        let (file, mut sent) = (folder.path().join("a.sent"), Sent::new(folder.path(), String::new()).unwrap());
        let (mut states, version) = (Vec::new(), |text| Some(Content::link(text)));
        let steps =
            [("b", version("1"), false), ("a", version("2"), true), ("a", version("2"), false), ("b", None, false)];
        for (name, content, is_offer) in steps {
            if is_offer {
                sent.offer(name.as_ref(), content)
            } else {
                sent.agree(name.as_ref(), content, Stamp::default())
            }
            sent.write_out(&file, false).unwrap();
            states.push((file.metadata().unwrap().len() as usize, sent.files.clone(), sent.offered.clone()));
        }
        let whole = fs_err::read(&file).unwrap();
        for length in states[0].0..=whole.len() {
            fs_err::write(&file, &whole[..length]).unwrap();
            let (_, files, offered) = states.iter().rfind(|(end, ..)| *end <= length).unwrap();
            let mut cut = Sent::load(&file).unwrap().unwrap();
            assert_eq!((&cut.files, &cut.offered), (files, offered));
            cut.agree("c".as_ref(), version("3"), Stamp::default());
            cut.write_out(&file, false).unwrap();
            assert_eq!(Sent::load(&file).unwrap().unwrap().files, cut.files);
        }
    }
}
