//! Hearing of changed files, in the checkout and in its copy.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::Path;

use serde::{Deserialize, Serialize};

/// With more, it is quicker to look at all.
const MOST_PATHS: usize = 20_000;

#[derive(Debug, Default, Deserialize, Serialize)]
pub struct Changes {
    /// From the root. One that is known to be a folder ends in a slash.
    pub paths: BTreeSet<OsString>,
    /// Anything else may have changed too.
    pub has_gaps: bool,
}

impl Changes {
    pub fn add(&mut self, path: OsString) {
        self.has_gaps |= self.paths.len() >= MOST_PATHS;
        if !self.has_gaps {
            self.paths.insert(path);
        }
    }
}

/// The paths of the folders in this one, but for git's own.
pub fn subfolders(root: &Path, folder: &Path) -> impl Iterator<Item = OsString> {
    let entries = std::fs::read_dir(root.join(folder)).into_iter().flatten().flatten();
    let names = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|it| it.file_name());
    names.filter(|name| name != ".git").map(move |name| folder.join(name).into())
}

#[cfg(target_os = "linux")]
pub use self::linux::Watch;

#[cfg(target_os = "linux")]
mod linux {
    use std::collections::{BTreeMap, BTreeSet};
    use std::ffi::OsStr;
    use std::io;
    use std::mem::MaybeUninit;
    use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
    use std::os::unix::ffi::OsStrExt;
    use std::path::{Path, PathBuf};

    use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
    use rustix::io::Errno;

    use super::Changes;
    use crate::protocol::swap::is_staged;

    /// Readable while it has news. An event is queued before the call that caused it returns.
    pub struct Watch {
        inotify: OwnedFd,
        root: PathBuf,
        events: WatchFlags,
        folders: BTreeMap<i32, PathBuf>,
    }

    impl Watch {
        /// Unless it hears `each_write`, a file that is being written counts once it is closed.
        pub fn new(root: &Path, each_write: bool) -> io::Result<Self> {
            let mut events = WatchFlags::CLOSE_WRITE | WatchFlags::ATTRIB | WatchFlags::CREATE | WatchFlags::DELETE;
            events |= WatchFlags::MOVE | WatchFlags::MOVE_SELF | WatchFlags::ONLYDIR | WatchFlags::EXCL_UNLINK;
            events.set(WatchFlags::MODIFY, each_write);
            let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
            Ok(Self { inotify, root: root.to_owned(), events, folders: BTreeMap::new() })
        }

        /// Says whether the folder is new to it. With `..`, what is moved from or to a staged name there is no news.
        pub fn add(&mut self, folder: &Path) -> io::Result<bool> {
            match inotify::add_watch(&self.inotify, self.root.join(folder), self.events) {
                Ok(id) => Ok(self.folders.insert(id, folder.to_owned()).as_deref() != Some(folder)),
                Err(Errno::NOENT | Errno::NOTDIR | Errno::ACCESS | Errno::LOOP | Errno::NAMETOOLONG) => Ok(false),
                Err(error) => Err(error.into()),
            }
        }

        pub fn take(&mut self) -> io::Result<Changes> {
            let (mut buffer, mut changes) = ([MaybeUninit::uninit(); 16 << 10], Changes::default());
            let (mut events, mut own_moves, mut moves) =
                (inotify::Reader::new(&self.inotify, &mut buffer), BTreeSet::new(), Vec::new());
            // A busy writer must not keep it here. What came before the call is read all the same.
            let mut left = rustix::io::ioctl_fionread(&self.inotify)? as usize;
            while left > 0 || !events.is_buffer_empty() {
                let event = match events.next() {
                    Err(Errno::AGAIN) => break,
                    event => event?,
                };
                left = left.saturating_sub(size_of::<[u32; 4]>());
                changes.has_gaps |= event.events().contains(ReadFlags::QUEUE_OVERFLOW);
                let Some(folder) = self.folders.get(&event.wd()) else { continue };
                let end = if event.events().contains(ReadFlags::ISDIR) { "/" } else { "" };
                let path = |name: &OsStr| [folder.join(name).as_os_str(), end.as_ref()].join(OsStr::new(""));
                match event.file_name().map(|name| OsStr::from_bytes(name.to_bytes())) {
                    // Only the root has no parent that tells of it.
                    None => changes.has_gaps |= folder == "" && !event.events().contains(ReadFlags::ATTRIB),
                    Some(name) if folder == ".." => own_moves.extend(is_staged(name).then(|| event.cookie())),
                    Some(name) if is_staged(name) => {}
                    Some(name) if event.cookie() != 0 => moves.push((event.cookie(), path(name))),
                    Some(name) => changes.add(path(name)),
                }
                if event.events().contains(ReadFlags::IGNORED) {
                    self.folders.remove(&event.wd());
                }
            }
            moves.retain(|(cookie, _)| !own_moves.contains(cookie));
            moves.into_iter().for_each(|(_, path)| changes.add(path));
            Ok(changes)
        }
    }

    impl AsFd for Watch {
        fn as_fd(&self) -> BorrowedFd<'_> {
            self.inotify.as_fd()
        }
    }
}
