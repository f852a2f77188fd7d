//! A tree of files as a stream of [`Entry`] messages.
//!
//! A file's data follows its entry in runs, each an offset and a length and then the bytes. What lies between two runs
//! is a hole, and the last one ends at the file's size.

mod folders;
mod read;
pub mod stage;
#[cfg(test)]
mod tests;
mod unpack;
mod write;

use std::ffi::OsString;
use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};

pub use self::read::Reader;
pub use self::write::Writer;

/// A good size for the buffer that a [`Reader`] reads from.
pub const BUFFER_BYTES: usize = 256 << 10;

/// Paths are relative, and the folders on the way need no entries.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub enum Entry {
    /// About how much data is to come.
    Total(u64),
    Folder {
        path: OsString,
        mode: u32,
    },
    File(FileHeader),
    Link {
        path: OsString,
        target: OsString,
    },
    HardLink {
        path: OsString,
        original: OsString,
    },
    /// Without it, a stream that was cut between two files would look whole.
    End,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct FileHeader {
    pub path: OsString,
    pub mode: u32,
    /// Seconds and nanoseconds. Without them it gets the present time.
    pub modified: Option<(i64, u32)>,
    pub size: u64,
}

fn about(path: impl AsRef<Path>) -> impl FnOnce(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.as_ref().to_string_lossy().escape_debug()))
}

fn invalid(message: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, message)
}

/// Moves up to `count` bytes between a file and a pipe within the kernel, and returns how many. Whatever stops it is
/// left for ordinary reads and writes to meet.
#[cfg(target_os = "linux")]
fn splice(from: &std::fs::File, to: &std::fs::File, count: u64) -> u64 {
    let mut left = count;
    while left > 0 {
        match rustix::pipe::splice(from, None, to, None, left.min(1 << 30) as usize, rustix::pipe::SpliceFlags::empty())
        {
            Ok(0) | Err(_) => break,
            Ok(moved) => left -= moved as u64,
        }
    }
    count - left
}

#[cfg(not(target_os = "linux"))]
fn splice(_: &std::fs::File, _: &std::fs::File, _: u64) -> u64 {
    0
}

/// One of this process's streams, without std's buffer, and with room for big reads and writes if it is a pipe.
fn unbuffered(stream: impl std::os::fd::AsFd) -> io::Result<std::fs::File> {
    #[cfg(target_os = "linux")]
    let _ = rustix::pipe::fcntl_setpipe_size(&stream, 1 << 20);
    Ok(stream.as_fd().try_clone_to_owned()?.into())
}
