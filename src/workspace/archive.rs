//! Writes the trees that go to a guest.

use std::io::Write;
use std::path::Path;

use super::content::{Content, FileKind, Hashing};
use super::on_disk::metadata_if_present;
use crate::error::Result;
use crate::host::cancel;
use crate::protocol::tree::{Entry, FileHeader, Writer};

pub struct Archive<W: Write> {
    tree: Writer<W>,
    keeps_times: bool,
}

impl<W: Write> Archive<W> {
    pub fn new(sink: W) -> Self {
        Self { tree: Writer::new(sink), keeps_times: true }
    }

    /// Working files get the time of their arrival, so that build tools notice them.
    pub fn without_times(self) -> Self {
        Self { keeps_times: false, ..self }
    }

    /// Lets the guest refuse at once what would not fit.
    pub fn announce(&mut self, total_bytes: u64) -> Result<()> {
        Ok(self.tree.add(&Entry::Total(total_bytes))?)
    }

    pub fn add_folder(&mut self, name: &Path) -> Result<()> {
        Ok(self.tree.add(&Entry::Folder { path: name.into(), mode: 0o755 })?)
    }

    pub fn add_text(&mut self, name: &Path, text: &str) -> Result<()> {
        let header = FileHeader { path: name.into(), mode: 0o644, modified: None, size: text.len() as u64 };
        Ok(self.tree.add_file(header, text.as_bytes())?)
    }

    /// Adds one of git's own files, which nobody compares later.
    pub fn add_unhashed(&mut self, name: &Path, source: &Path) -> Result<()> {
        let (header, file) = open(name, source)?;
        Ok(self.tree.add_file(header, file)?)
    }

    /// Adds a file or a link, and says what was really sent. `None` if it has vanished.
    pub fn add_working_file(&mut self, name: &Path, source: &Path) -> Result<Option<Content>> {
        let Some(kind) = metadata_if_present(source)?.as_ref().and_then(FileKind::of) else { return Ok(None) };
        if kind == FileKind::Link {
            let target = fs_err::read_link(source)?;
            self.tree.add(&Entry::Link { path: name.into(), target: target.clone().into() })?;
            return Ok(Some(Content::link(target)));
        }
        let (mut header, file) = open(name, source)?;
        header.modified = header.modified.filter(|_| self.keeps_times);
        // The zeros that fill up a file that shrinks meanwhile are sent too.
        let mut bytes = Hashing::new(std::io::Read::chain(file, std::io::repeat(0)));
        self.tree.add_file(header, &mut bytes)?;
        Ok(Some(Content { kind, digest: bytes.digest() }))
    }

    pub fn finish(self) -> Result<W> {
        Ok(self.tree.finish()?)
    }
}

fn open(name: &Path, source: &Path) -> Result<(FileHeader, fs_err::File)> {
    cancel::check()?;
    let file = fs_err::File::open(source)?;
    let header = FileHeader::of(name, &file.metadata()?);
    Ok((FileHeader { mode: header.mode | 0o600, ..header }, file))
}
