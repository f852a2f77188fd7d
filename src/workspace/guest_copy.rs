//! Looks at and changes files in the guest, through the guest program's workspace tool.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

use super::Workspace;
use super::archive::Archive;
use super::content::{Content, Hashing};
use super::history::History;
use crate::error::{Context, Error, Result};
use crate::guest::tool::Conversation;
use crate::host::cancel;
use crate::protocol::Tool;
use crate::protocol::swap::STAGED;
use crate::protocol::tree::stage::TOP;
use crate::protocol::tree::{Entry, Reader};
use crate::protocol::workspace::{Found, Measure, Request, Step, Swap, read_answer, write_step};
use crate::store;

/// A larger file is read unasked only if the host has had one like it. A sparse one may have any size.
pub const ALWAYS_READ_BYTES: u64 = 64 << 20;

type OnPaths = fn(Vec<OsString>) -> Step;

/// One run of the tool.
pub struct Session(BufReader<Box<dyn Conversation>>);

impl Session {
    pub fn at(&mut self, folder: &Path) -> GuestCopy<'_> {
        GuestCopy { session: self, folder: folder.to_owned() }
    }

    /// Ends the tool, which has to have succeeded too. An error gets the tool's own account.
    pub fn end<T>(mut self, outcome: Result<T>) -> Result<T> {
        match (outcome, self.0.get_mut().finish()) {
            (Err(_), _) if cancel::requested() => Err(Error::cancelled()),
            (Err(error), Err(Error { detail: Some(complaint), .. })) => Err(error.detail(complaint)),
            (outcome, finished) => outcome.and_then(|value| finished.map(|()| value)),
        }
    }
}

impl Write for Session {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.get_mut().write(bytes).map_err(|error| io::Error::new(error.kind(), "a step failed in the VM"))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// One folder of the guest, in a running session.
pub struct GuestCopy<'a> {
    session: &'a mut Session,
    /// Relative to the guest's home.
    pub folder: PathBuf,
}

impl Workspace<'_> {
    pub(super) fn session(&self) -> Result<Session> {
        Ok(Session(BufReader::new(self.shell.converse(&Tool::Workspace(Request::Serve))?)))
    }

    pub(super) fn visit<T>(&self, folder: &Path, work: impl FnOnce(&mut GuestCopy) -> Result<T>) -> Result<T> {
        let mut session = self.session()?;
        let outcome = work(&mut session.at(folder));
        session.end(outcome)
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

    /// A file is read only if `allowed` holds for its position and size. Any other counts as [`Found::Other`].
    pub fn describe_up_to(&mut self, paths: &[&PathBuf], allowed: impl Fn(usize, u64) -> bool) -> Result<Vec<Found>> {
        let measures = self.ask_each::<Option<Measure>>(Step::Measure, paths)?.into_iter().enumerate();
        let are_read = Vec::from_iter(measures.map(|(at, measure)| measure.is_none_or(|it| allowed(at, it.size))));
        let read = Vec::from_iter(paths.iter().zip(&are_read).filter(|(_, is_read)| **is_read).map(|(path, _)| path));
        let mut found = self.describe(&read)?.into_iter();
        Ok(are_read
            .into_iter()
            .map(|is_read| is_read.then(|| found.next()).flatten().unwrap_or(Found::Other))
            .collect())
    }

    /// Of those of `paths` that exist.
    pub fn measure(&mut self, paths: &[&PathBuf]) -> Result<BTreeMap<PathBuf, Measure>> {
        let measures = paths.iter().zip(self.ask_each::<Option<Measure>>(Step::Measure, paths)?);
        Ok(measures.filter_map(|(&path, measure)| Some((path.clone(), measure?))).collect())
    }

    pub fn upload(&mut self, git_dir: &Path, history: &History) -> Result<()> {
        self.request(Step::Unpack(git_dir.into()))?;
        let mut archive = Archive::new(&mut *self.session);
        archive.announce(history.size_bytes())?;
        history.write(&mut archive, TOP.as_ref())?;
        archive.finish()?;
        self.answer::<()>().map(drop)
    }

    /// Sends these files of the host for the next [`Self::swap`]. Each comes back with its staged name and what was
    /// really sent, unless it has vanished.
    pub fn stage(&mut self, sources: &[PathBuf], bytes: u64) -> Result<Vec<Option<(String, Content)>>> {
        self.request(Step::Stage)?;
        let (stem, mut archive) = (staged_name(), Archive::new(&mut *self.session).without_times());
        archive.announce(bytes)?;
        let staged = sources.iter().enumerate().map(|(number, source)| {
            let name = format!("{stem}-{number}");
            Ok(archive.add_working_file(name.as_ref(), source)?.map(|content| (name, content)))
        });
        let staged = staged.collect::<Result<_>>()?;
        archive.finish().map(|_| staged)
    }

    /// Whether each has taken place.
    pub fn swap(&mut self, swaps: Vec<Swap>) -> Result<Vec<bool>> {
        let count = swaps.len();
        let outcomes = if swaps.is_empty() { Vec::new() } else { self.ask(Step::Swap(swaps))? };
        if outcomes.len() == count { Ok(outcomes) } else { Err(nonsense()) }
    }

    /// Saves each file in `into` under its digest in hex. No name in the guest's tree is ever read.
    pub fn download(&mut self, files: &[(PathBuf, [u8; 32])], into: &Path) -> Result<()> {
        if files.is_empty() {
            return Ok(());
        }
        self.request(Step::Pack(files.iter().map(|(path, _)| path.into()).collect()))?;
        let mut tree = Reader::new(&mut self.session.0);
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
        read_answer(&mut self.session.0).map_err(misheard)
    }
}

/// One that no earlier sync can still be using.
pub fn staged_name() -> String {
    format!("{STAGED}{}", store::new_id())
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
