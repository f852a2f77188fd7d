//! What a file holds, in a form that host and guest can compare without git.

use std::io::{self, Read, Write};
use std::path::Path;

use sha2::{Digest, Sha256};

use super::on_disk::obstacle;
use crate::error::{Context, Result};
use crate::protocol::swap::look;
pub use crate::protocol::workspace::{Content, FileKind};

impl Content {
    /// Of a file on the host. `None` if there is none, or a link is on the way to it.
    pub fn read(top: &Path, path: &Path) -> Result<Option<Self>> {
        if obstacle(top, path).is_some() {
            return Ok(None);
        }
        let path = top.join(path);
        Ok(look(&path).context(path.display())?.content())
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
