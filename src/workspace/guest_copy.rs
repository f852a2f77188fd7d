//! Looks at and changes files in the guest, through the guest program's workspace tool.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::{self, BufRead, ErrorKind, Seek};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

use super::Workspace;
use super::archive::Archive;
use super::content::{Content, Hashing};
use super::session::{Session, converse};
use crate::error::{Context, Error, Result};
use crate::protocol::Tool;
use crate::protocol::tree::{Entry, Reader};
use crate::protocol::workspace::{Found, Measure, Request, Step, read_answer, write_step};

impl Found {
    pub fn content(&self) -> Option<Content> {
        match self {
            Self::File(content) => Some(*content),
            Self::Link(target) => Some(Content::link(target)),
            _ => None,
        }
    }

    /// Whether this is `content`; `None` stands for no file.
    pub fn is(&self, content: Option<Content>) -> bool {
        *self != Self::Other && self.content() == content
    }
}

type OnPaths = fn(Vec<OsString>) -> Step;
pub type Spool = Archive<std::fs::File>;

/// One folder of the guest, in a running session.
pub struct GuestCopy<'a> {
    session: &'a mut Session,
    /// Relative to the guest's home.
    pub folder: PathBuf,
}

impl Workspace<'_> {
    pub(super) fn visit<T>(&self, folder: &Path, work: impl FnOnce(&mut GuestCopy) -> Result<T>) -> Result<T> {
        let tool = self.shell.tool(&Tool::Workspace(Request::Serve));
        converse(tool, |session| work(&mut GuestCopy { session, folder: folder.to_owned() }))
    }
}

impl GuestCopy<'_> {
    pub fn within(&mut self, path: &Path) -> GuestCopy<'_> {
        GuestCopy { session: self.session, folder: self.folder.join(path) }
    }

    pub fn ask<T: DeserializeOwned>(&mut self, step: Step) -> Result<Vec<T>> {
        self.request(step)?;
        self.answer()
    }

    pub fn ask_one<T: DeserializeOwned>(&mut self, step: Step) -> Result<T> {
        let [item] = self.ask(step)?.try_into().map_err(|_| nonsense())?;
        Ok(item)
    }

    /// For the steps that say one thing about each path.
    pub fn ask_each<T: DeserializeOwned>(&mut self, step: OnPaths, paths: &[impl AsRef<OsStr>]) -> Result<Vec<T>> {
        let items = if paths.is_empty() { Vec::new() } else { self.ask(step(names(paths)))? };
        if items.len() == paths.len() { Ok(items) } else { Err(nonsense()) }
    }

    /// For the steps that answer with paths.
    pub fn list(&mut self, step: Step) -> Result<Vec<PathBuf>> {
        Ok(self.ask::<OsString>(step)?.into_iter().map(PathBuf::from).collect())
    }

    /// For the steps that answer with nothing.
    pub fn tell(&mut self, step: Step) -> Result<()> {
        self.ask::<()>(step).map(drop)
    }

    /// For those that have nothing to do without paths.
    pub fn change(&mut self, step: OnPaths, paths: &[PathBuf]) -> Result<()> {
        if paths.is_empty() { Ok(()) } else { self.tell(step(names(paths))) }
    }

    pub fn describe(&mut self, paths: &[impl AsRef<OsStr>]) -> Result<Vec<Found>> {
        self.ask_each(Step::Describe, paths)
    }

    /// Of those of `paths` that exist.
    pub fn measure(&mut self, paths: &[&PathBuf]) -> Result<BTreeMap<PathBuf, Measure>> {
        let measures = paths.iter().zip(self.ask_each::<Option<Measure>>(Step::Measure, paths)?);
        Ok(measures.filter_map(|(&path, measure)| Some((path.clone(), measure?))).collect())
    }

    /// Unpacks what `fill` adds. The archive is finished first, so that a host's error cannot leave half a file.
    pub fn upload<T>(&mut self, scratch: &Path, fill: impl FnOnce(&mut Spool) -> Result<T>) -> Result<T> {
        let mut archive = Archive::new(tempfile::tempfile_in(scratch).context(scratch.display())?);
        let filled = fill(&mut archive)?;
        let mut file = archive.finish()?;
        self.request(Step::Unpack)?;
        file.rewind()?;
        io::copy(&mut file, self.session)?;
        self.answer::<()>().map(|_| filled)
    }

    /// Saves each file in `into` under its digest in hex. No name in the guest's tree is ever read.
    pub fn download(&mut self, files: &[(PathBuf, [u8; 32])], into: &Path) -> Result<()> {
        if files.is_empty() {
            return Ok(());
        }
        self.request(Step::Pack(files.iter().map(|(path, _)| path.into()).collect()))?;
        let mut tree = Reader::new(&mut self.session.from_guest);
        for (path, digest) in files {
            let Entry::File(header) = tree.entry().map_err(misheard)? else { return Err(nonsense()) };
            save(header.size, &mut tree, digest, into).context(path.display().to_string().escape_debug())?;
        }
        let Entry::End = tree.entry().map_err(misheard)? else { return Err(nonsense()) };
        self.answer::<()>().map(drop)
    }

    fn request(&mut self, step: Step) -> Result<()> {
        Ok(write_step(self.session, self.folder.clone().into(), step)?)
    }

    fn answer<T: DeserializeOwned>(&mut self) -> Result<Vec<T>> {
        read_answer(&mut self.session.from_guest).map_err(misheard)
    }
}

pub fn names(paths: &[impl AsRef<OsStr>]) -> Vec<OsString> {
    paths.iter().map(OsString::from).collect()
}

pub fn nonsense() -> Error {
    Error::failed("the VM's answer makes no sense")
}

fn misheard(error: io::Error) -> Error {
    match error.kind() {
        ErrorKind::UnexpectedEof => Error::failed("a step failed in the VM"),
        ErrorKind::QuotaExceeded => Error::failed("the VM's answer is too long"),
        _ => nonsense(),
    }
}

fn save(size: u64, tree: &mut Reader<impl BufRead>, digest: &[u8; 32], into: &Path) -> Result<()> {
    let disk = rustix::fs::statvfs(into).map_err(io::Error::from).context(into.display())?;
    if size > disk.f_bavail.saturating_mul(disk.f_frsize) / 2 {
        return Err(Error::failed("it would take more than half of the host's free disk space"));
    }
    let mut bytes = Hashing::new(fs_err::File::create(into.join(hex::encode(digest)))?);
    tree.contents(size, &mut bytes)?;
    if bytes.digest() == *digest { Ok(()) } else { Err(Error::failed("it is damaged, or changed while it was read")) }
}
