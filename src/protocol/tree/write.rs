//! Writing a tree's stream.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{File, Metadata};
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, SeekFrom};

use super::{BUFFER_BYTES, Entry, FileHeader, about, splice, unbuffered};
use crate::protocol::message;

/// It has a buffer of its own, into which files are read.
pub struct Writer<W> {
    sink: W,
    /// The same as `sink`.
    pipe: Option<File>,
    buffer: Vec<u8>,
    filled: usize,
}

impl Writer<File> {
    pub fn to_stdout() -> io::Result<Self> {
        let stdout = unbuffered(io::stdout())?;
        Ok(Self { pipe: Some(stdout.try_clone()?), ..Self::new(stdout) })
    }
}

impl<W: Write> Writer<W> {
    pub fn new(sink: W) -> Self {
        Self { sink, pipe: None, buffer: vec![0; BUFFER_BYTES], filled: 0 }
    }

    /// For all entries but a file's.
    pub fn add(&mut self, entry: &Entry) -> io::Result<()> {
        self.message(entry)
    }

    /// Adds as many bytes as the header promises, even of a file that is being written.
    pub fn add_file(&mut self, header: FileHeader, bytes: impl Read) -> io::Result<()> {
        let size = header.size;
        self.message(&Entry::File(header))?;
        if size > 0 {
            self.message(&(0u64, size))?;
        }
        self.copy(bytes, size)
    }

    /// Adds what is at `source`: a file with its holes, a link, or a folder without its contents.
    pub fn add_path(&mut self, path: &Path, source: &Path) -> io::Result<()> {
        self.add_found(path.into(), source, &source.symlink_metadata().map_err(about(source))?)
    }

    /// Adds `source` and all that is in it, after their total size. Sockets and the like are left out.
    pub fn add_tree(&mut self, path: &Path, source: &Path) -> io::Result<()> {
        let (mut found, mut originals, mut hard_links) = (Vec::new(), HashMap::new(), Vec::new());
        let depth = source.iter().count();
        for entry in walkdir::WalkDir::new(source).follow_root_links(false) {
            let entry = entry?;
            let metadata = fs_err::symlink_metadata(entry.path())?;
            let path = PathBuf::from_iter(path.iter().chain(entry.path().iter().skip(depth))).into_os_string();
            if metadata.is_file() && metadata.nlink() > 1 {
                let original = originals.entry((metadata.dev(), metadata.ino())).or_insert_with(|| path.clone());
                if *original != path {
                    hard_links.push(Entry::HardLink { path, original: original.clone() });
                    continue;
                }
            }
            found.push((path, entry.into_path(), metadata));
        }
        self.add(&Entry::Total(found.iter().map(|(_, _, file)| file.len().min(file.blocks() * 512)).sum()))?;
        found.into_iter().try_for_each(|(path, source, metadata)| self.add_found(path, &source, &metadata))?;
        hard_links.iter().try_for_each(|link| self.add(link))
    }

    pub fn finish(mut self) -> io::Result<W> {
        self.add(&Entry::End)?;
        self.drain()?;
        self.sink.flush()?;
        Ok(self.sink)
    }

    fn add_found(&mut self, path: OsString, source: &Path, metadata: &Metadata) -> io::Result<()> {
        if metadata.is_dir() {
            self.add(&Entry::Folder { path, mode: metadata.mode() })
        } else if metadata.is_symlink() {
            self.add(&Entry::Link { path, target: fs_err::read_link(source)?.into() })
        } else if metadata.is_file() {
            // It may have become something else since it was listed.
            let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
            let file =
                rustix::fs::open(source, flags, Mode::empty()).map_err(io::Error::from).map_err(about(source))?;
            self.add_open_file(path, &file.into())
        } else {
            Ok(())
        }
    }

    fn add_open_file(&mut self, path: OsString, mut file: &File) -> io::Result<()> {
        let metadata = file.metadata()?;
        let (size, mut end) = (metadata.len(), 0);
        self.message(&Entry::File(FileHeader::of(path, &metadata)))?;
        while end < size {
            let mut start = end;
            end = size;
            if metadata.blocks() * 512 < size {
                (start, end) = next_run(file, start, size);
                file.seek(io::SeekFrom::Start(start))?;
            }
            let mut left = end - start;
            self.message(&(start, left))?;
            if self.pipe.is_some() && left > BUFFER_BYTES as u64 / 8 {
                self.drain()?;
                left -= self.pipe.as_ref().map_or(0, |pipe| splice(file, pipe, left));
            }
            self.copy(file, left)?;
        }
        Ok(())
    }

    fn message(&mut self, message: &impl serde::Serialize) -> io::Result<()> {
        let bytes = message::encode(message)?;
        self.copy(&bytes[..], bytes.len() as u64)
    }

    fn copy(&mut self, source: impl Read, mut left: u64) -> io::Result<()> {
        let mut source = source.chain(io::repeat(0));
        while left > 0 {
            if self.filled == self.buffer.len() {
                self.drain()?;
            }
            let count = left.min((self.buffer.len() - self.filled) as u64) as usize;
            source.read_exact(&mut self.buffer[self.filled..][..count])?;
            self.filled += count;
            left -= count as u64;
        }
        Ok(())
    }

    fn drain(&mut self) -> io::Result<()> {
        self.sink.write_all(&self.buffer[..std::mem::take(&mut self.filled)])
    }
}

impl FileHeader {
    pub fn of(path: impl Into<OsString>, metadata: &Metadata) -> Self {
        let modified = Some((metadata.mtime(), metadata.mtime_nsec() as u32));
        Self { path: path.into(), mode: metadata.mode(), modified, size: metadata.len() }
    }
}

/// Where the next data begins and ends. To a file system that cannot tell, all is data.
fn next_run(file: &File, from: u64, size: u64) -> (u64, u64) {
    match rustix::fs::seek(file, SeekFrom::Data(from)) {
        Ok(start) if start < size => {
            (start, rustix::fs::seek(file, SeekFrom::Hole(start)).map_or(size, |end| end.clamp(start + 1, size)))
        }
        Ok(_) | Err(rustix::io::Errno::NXIO) => (size, size),
        Err(_) => (from, size),
    }
}
