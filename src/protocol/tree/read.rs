//! Reading a tree's stream, which is untrusted.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};

use serde::de::DeserializeOwned;

use super::{BUFFER_BYTES, Entry, FileHeader, invalid, splice, unbuffered};
use crate::protocol::message;

const MAX_PATH_BYTES: usize = 4096;

/// Takes no byte past the tree's end from `source`.
pub struct Reader<R> {
    pub source: R,
    /// What `source` reads from.
    pipe: Option<File>,
}

impl Reader<BufReader<File>> {
    pub fn from_stdin() -> io::Result<Self> {
        let stdin = unbuffered(io::stdin())?;
        Ok(Self { pipe: Some(stdin.try_clone()?), source: BufReader::with_capacity(BUFFER_BYTES, stdin) })
    }
}

impl<R: BufRead> Reader<R> {
    pub fn new(source: R) -> Self {
        Self { source, pipe: None }
    }

    /// After a file's entry, its contents have to be read.
    pub fn entry(&mut self) -> io::Result<Entry> {
        let entry = self.message()?;
        let longest = match &entry {
            Entry::Folder { path, .. } | Entry::File(FileHeader { path, .. }) => path.len(),
            Entry::Link { path, target: other } | Entry::HardLink { path, original: other } => {
                path.len().max(other.len())
            }
            Entry::Total(_) | Entry::End => 0,
        };
        if longest > MAX_PATH_BYTES { Err(invalid("a path of over 4 KiB")) } else { Ok(entry) }
    }

    /// Writes all the `size` bytes of a file, with zeros for its holes.
    pub fn contents(&mut self, size: u64, sink: &mut impl Write) -> io::Result<()> {
        let mut end = 0;
        while end < size {
            let (start, length) = self.run(end, size)?;
            if start > end {
                io::copy(&mut io::repeat(0).take(start - end), sink)?;
            }
            let mut left = length;
            while left > 0 {
                left -= self.pass_buffer(left, sink)?;
            }
            end = start + length;
        }
        Ok(())
    }

    /// The offset and the length of the run after the one that ended at `end`.
    pub(super) fn run(&mut self, end: u64, size: u64) -> io::Result<(u64, u64)> {
        let (start, length): (u64, u64) = self.message()?;
        let is_sane = (end..=size).contains(&start) && length <= size - start && (length > 0 || start == size);
        if is_sane { Ok((start, length)) } else { Err(invalid("data that lies outside its file")) }
    }

    pub(super) fn pass_run(&mut self, mut left: u64, mut file: &File) -> io::Result<()> {
        while left > 0 {
            left -= self.pass_buffer(left, &mut file)?;
            // If any is left, the buffer is empty.
            left -= self.pipe.as_ref().map_or(0, |pipe| splice(pipe, file, left));
        }
        Ok(())
    }

    fn pass_buffer(&mut self, most: u64, sink: &mut impl Write) -> io::Result<u64> {
        let bytes = match self.source.fill_buf() {
            Ok([]) => return Err(interrupted()),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => return Ok(0),
            bytes => bytes?,
        };
        let count = most.min(bytes.len() as u64);
        sink.write_all(&bytes[..count as usize])?;
        self.source.consume(count as usize);
        Ok(count)
    }

    fn message<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        message::read(&mut self.source)
            .map_err(|error| if error.kind() == io::ErrorKind::UnexpectedEof { interrupted() } else { error })
    }
}

fn interrupted() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "the copy was interrupted")
}
