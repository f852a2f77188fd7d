//! Handles of the folders below a root. Each is opened from its parent's, so no link can lead outside.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Component, Path};
use std::sync::Arc;

use rustix::fs::{Mode, OFlags, mkdirat, openat};
use rustix::io::Errno;

use super::invalid;

const FOLDER: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

pub struct Folders {
    pub root: Arc<OwnedFd>,
    /// Those on the way to the last path.
    open: Vec<(OsString, Arc<OwnedFd>)>,
    /// How many it has made.
    pub made: u64,
}

impl Folders {
    pub fn below(root: &Path) -> io::Result<Self> {
        Ok(Self { root: rustix::fs::open(root, FOLDER, Mode::empty())?.into(), open: Vec::new(), made: 0 })
    }

    /// The folder that `path` lies in, made if need be, and its name there.
    pub fn place<'a>(&mut self, path: &'a OsStr) -> io::Result<(Arc<OwnedFd>, &'a OsStr)> {
        let path = Path::new(path);
        let (parent, name) = path.parent().zip(path.file_name()).ok_or_else(outside)?;
        Ok((self.enter(parent, 0o777)?, name))
    }

    /// Makes what is missing of `path`, with `mode` for its last folder.
    pub fn enter(&mut self, path: &Path, mode: u32) -> io::Result<Arc<OwnedFd>> {
        let mut folder = self.root.clone();
        let mut parts = path.components().filter(|part| *part != Component::CurDir).enumerate().peekable();
        while let Some((depth, part)) = parts.next() {
            let Component::Normal(name) = part else { return Err(outside()) };
            if self.open.get(depth).is_none_or(|(known, _)| known != name) {
                self.open.truncate(depth);
                // One that its owner cannot write in could not be filled, moved or cleared away.
                match mkdirat(&folder, name, permissions(if parts.peek().is_some() { 0o777 } else { mode | 0o700 })) {
                    Ok(()) => self.made += 1,
                    Err(Errno::EXIST) => {}
                    Err(error) => return Err(error.into()),
                }
                self.open.push((name.into(), openat(&folder, name, FOLDER | OFlags::NOFOLLOW, Mode::empty())?.into()));
            }
            folder = self.open[depth].1.clone();
        }
        Ok(folder)
    }
}

/// Without setuid and the like.
pub fn permissions(mode: u32) -> Mode {
    Mode::from_raw_mode((mode & 0o777) as _)
}

fn outside() -> io::Error {
    invalid("it leads outside the copy")
}
