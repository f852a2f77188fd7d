//! What a file holds, in a form that host and guest can compare without git.

use std::fs::Metadata;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use sha2::{Digest, Sha256};

use super::scan::{metadata_if_present, obstacle};
use crate::error::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
    Plain = 0,
    Executable = 1,
    Link = 2,
}

impl FileKind {
    /// `None` for folders, sockets and the like.
    pub fn of(metadata: &Metadata) -> Option<Self> {
        if metadata.is_symlink() {
            Some(Self::Link)
        } else {
            metadata.is_file().then(|| Self::of_mode(metadata.mode()))
        }
    }

    fn of_mode(mode: u32) -> Self {
        if mode & 0o100 == 0 { Self::Plain } else { Self::Executable }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Content {
    pub kind: FileKind,
    /// SHA-256 of the bytes, or of a link's target.
    pub digest: [u8; 32],
}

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

/// Hashes all that is read through it.
pub struct Hashing<R> {
    source: R,
    hasher: Sha256,
}

impl<R: Read> Hashing<R> {
    pub fn new(source: R) -> Self {
        Self { source, hasher: Sha256::new() }
    }

    pub fn digest(self) -> [u8; 32] {
        self.hasher.finalize().into()
    }
}

impl<R: Read> Read for Hashing<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.source.read(buffer)?;
        self.hasher.update(&buffer[..count]);
        Ok(count)
    }
}
