//! The files of a checkout that a guest has or would get, and what a program could learn of one.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::host::git::{Repository, output};
use crate::store;
use crate::workspace::Config;
use crate::workspace::content::{Content, FileKind};
use crate::workspace::gate::Gate;
use crate::workspace::history::FETCHED_REFS;
use crate::workspace::on_disk::metadata_if_present;
use crate::workspace::scan::Scan;
use crate::workspace::scope::Scope;
use crate::workspace::sent::Sent;

pub const ABSENT: &str = "absent";

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Aspect {
    /// What kind of thing is there, and whether it is empty.
    Presence,
    /// Git takes a file of another size for changed, without opening it.
    Size,
    /// Those in a folder, each with a slash after it.
    Names,
    Content,
    /// This and the next three are of the repository at the path.
    Commit,
    Branch,
    Settings,
    /// The other refs, and the index.
    Refs,
}

pub struct View<'a> {
    sent: &'a Sent,
    top: PathBuf,
    /// Without it, the files are those on record.
    scan: Option<Scan>,
}

impl<'a> View<'a> {
    pub fn of_record(sent: &'a Sent) -> Self {
        Self { sent, top: sent.first_top().unwrap_or_default(), scan: None }
    }

    /// For a VM with this record and gate.
    pub fn of_checkout(top: &Path, sent: &'a Sent, gate: &Gate, is_trusted: bool) -> Result<Self> {
        let scratch = tempfile::tempdir()?;
        let mut scan = Scan::of(top, scratch.path())?;
        gate.sift(&mut scan, &Scope::Everything, sent, is_trusted)?;
        Ok(Self { sent, top: top.to_owned(), scan: Some(scan) })
    }

    /// A guest may name any path, so the host reads only what it would send.
    pub fn value(&self, path: &Path, aspect: Aspect) -> Result<String> {
        let repository = || Repository::at(&self.top.join(path)).filter(|_| self.has_repository(path));
        Ok(match aspect {
            Aspect::Presence | Aspect::Content => match self.file(path, aspect == Aspect::Content)? {
                Some(file) => file,
                None if self.below(path).next().is_some() || self.is_git_folder(path) => "folder".to_owned(),
                None => ABSENT.to_owned(),
            },
            Aspect::Size => {
                let on_record = || self.sent.files.get(path.as_os_str()).map(|file| &file.stamp);
                let stamp = self.scan.as_ref().map_or_else(on_record, |scan| scan.files.get(path.as_os_str()));
                stamp.map(|stamp| stamp.size.to_string()).unwrap_or_default()
            }
            Aspect::Names => {
                let first = |below: &'_ [u8]| below.split(|&byte| byte == b'/').next().map(<[u8]>::to_vec);
                let mut names = BTreeSet::from_iter(self.below(path).filter_map(first));
                names.extend(self.has_repository(path).then(|| b".git".to_vec()));
                names.iter().map(|name| String::from_utf8_lossy(name) + "/").collect()
            }
            Aspect::Commit => self.head(path)?.and_then(|head| head.commit).unwrap_or_default(),
            // A detached `HEAD` holds the commit itself.
            Aspect::Branch => self.head(path)?.and_then(|head| head.branch.or(head.commit)).unwrap_or_default(),
            Aspect::Settings => {
                let config = repository().map(|it| Config::of(&it)).transpose()?;
                digest(config.map(|config| config.for_copy()).unwrap_or_default().as_bytes())
            }
            Aspect::Refs => repository().map(|it| refs_and_index(&it)).transpose()?.unwrap_or_default(),
        })
    }

    fn file(&self, path: &Path, with_content: bool) -> Result<Option<String>> {
        let known = self.sent.files.get(path.as_os_str());
        let (size, known) = match &self.scan {
            None if let Some(file) = known => (file.stamp.size, known),
            Some(scan) if let Some(&stamp) = scan.files.get(path.as_os_str()) => {
                (stamp.size, known.filter(|file| file.stamp.vouches_for(stamp)))
            }
            _ => return Ok(None),
        };
        let kind = match known {
            Some(file) => Some(file.content.kind),
            None => metadata_if_present(&self.top.join(path))?.as_ref().and_then(FileKind::of),
        };
        if !with_content && kind != Some(FileKind::Link) {
            return Ok(kind.map(|kind| format!("{kind:?}{}", if size == 0 { ", empty" } else { "" })));
        }
        Ok(known.map_or_else(|| Content::read(&self.top, path), |file| Ok(Some(file.content)))?.map(of_content))
    }

    /// The paths of the files in a folder, from there.
    fn below(&self, folder: &Path) -> impl Iterator<Item = &[u8]> {
        let start = folder.join("").into_os_string();
        let paths: Box<dyn Iterator<Item = &OsString>> = match &self.scan {
            Some(scan) => Box::new(scan.files.range(start.clone()..).map(|(path, _)| path)),
            None => Box::new(self.sent.files.range(start.clone()..).map(|(path, _)| path)),
        };
        paths.map_while(move |path| path.as_bytes().strip_prefix(start.as_bytes()))
    }

    fn is_git_folder(&self, path: &Path) -> bool {
        path.ends_with(".git") && path.parent().is_some_and(|folder| self.has_repository(folder))
    }

    fn has_repository(&self, folder: &Path) -> bool {
        match &self.scan {
            Some(scan) => scan.repositories.iter().any(|(path, _)| path == folder),
            None => self.sent.heads.contains_key(&folder.display().to_string()),
        }
    }

    fn head(&self, folder: &Path) -> Result<Option<crate::workspace::Head>> {
        match &self.scan {
            Some(scan) => {
                scan.repositories.iter().find(|(path, _)| path == folder).map(|(_, it)| it.head()).transpose()
            }
            None => Ok(self.sent.heads.get(&folder.display().to_string()).cloned()),
        }
    }
}

pub fn of_content(Content { kind, digest }: Content) -> String {
    format!("{kind:?} {}", hex::encode(&digest[..16]))
}

pub fn refs_and_index(repository: &Repository) -> Result<String> {
    let refs = repository.text(&["for-each-ref", "refs/heads", "refs/tags", "refs/remotes"])?;
    let refs = String::from_iter(refs.split_inclusive('\n').filter(|line| !line.contains(FETCHED_REFS)));
    Ok(digest(&[refs.into_bytes(), output(&mut repository.git(&["ls-files", "--stage", "-z"])?)?].concat()))
}

fn digest(bytes: &[u8]) -> String {
    store::digest(&[bytes])[..32].to_owned()
}
