//! What a file holds, in a form that host and guest can compare without git.

use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use sha2::{Digest, Sha256};

use super::scan::{metadata_if_present, obstacle};
use crate::error::Result;
pub use crate::protocol::workspace::{Content, FileKind};

impl Content {
    /// Of a file on the host. `None` if there is none, or a link is on the way to it.
    pub fn read(top: &Path, path: &Path) -> Result<Option<Self>> {
        if obstacle(top, path).is_some() {
            return Ok(None);
        }
        let path = top.join(path);
        match metadata_if_present(&path)?.as_ref().and_then(FileKind::of) {
            None => Ok(None),
            Some(FileKind::Link) => Ok(Some(Self::link(fs_err::read_link(path)?))),
            Some(kind) => {
                let mut bytes = Hashing::new(fs_err::File::open(path)?);
                io::copy(&mut bytes, &mut io::sink())?;
                Ok(Some(Self { kind, digest: bytes.digest() }))
            }
        }
    }

    pub fn link(target: impl AsRef<std::ffi::OsStr>) -> Self {
        Self { kind: FileKind::Link, digest: Sha256::digest(target.as_ref().as_bytes()).into() }
    }
}

/// Hashes all that is read or written through it.
pub struct Hashing<S> {
    stream: S,
    hasher: Sha256,
}

impl<S> Hashing<S> {
    pub fn new(stream: S) -> Self {
        Self { stream, hasher: Sha256::new() }
    }

    pub fn digest(self) -> [u8; 32] {
        self.hasher.finalize().into()
    }
}

impl<S: Read> Read for Hashing<S> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.stream.read(buffer)?;
        self.hasher.update(&buffer[..count]);
        Ok(count)
    }
}

impl<S: Write> Write for Hashing<S> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.stream.write(bytes)?;
        self.hasher.update(&bytes[..count]);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stream.flush()
    }
}
