//! The host's file events: inotify on Linux, FSEvents on macOS.

use std::path::{Path, PathBuf};

use crate::host::git::Repository;

pub use self::platform::HostWatch;

/// Those of git's own in which a change may move the head, or alter what is tracked or ignored. They are absolute.
pub fn folders_of(repository: &Repository) -> Vec<PathBuf> {
    let (own, common) = (&repository.git_dir, &repository.common_dir);
    let branch = repository.head().ok().and_then(|head| head.branch).unwrap_or_default();
    let of_branch = Path::new(&branch).ancestors().skip(1).map(|folder| common.join("refs/heads").join(folder));
    let fixed = [own.clone(), own.join("reftable"), common.clone(), common.join("reftable"), common.join("info")];
    fixed.into_iter().chain(of_branch).filter_map(|folder| folder.canonicalize().ok()).collect()
}

/// For a path among git's own.
pub fn may_move_a_head(path: &Path) -> bool {
    let is_branch =
        path.ancestors().any(|folder| folder.ends_with("refs/heads")) && path.extension().is_none_or(|it| it != "lock");
    is_branch
        || [".git", "HEAD", "index", "packed-refs", "tables.list", "exclude"].iter().any(|name| path.ends_with(name))
}

#[cfg(target_os = "linux")]
mod platform {
    use std::os::fd::{AsFd, BorrowedFd};
    use std::path::Path;

    use crate::error::{Error, Result};
    use crate::protocol::watch::{Changes, Watch};

    /// NFS, SMB, CIFS, SMB2, FUSE, 9P, Ceph, AFS and VirtualBox's, which tell nothing of what others write.
    const SHARED_FILE_SYSTEMS: [u32; 9] =
        [0x6969, 0x517b, 0xff53_4d42, 0xfe53_4d42, 0x6573_5546, 0x0102_1997, 0x00c3_6400, 0x6b41_4653, 0x786f_4256];

    pub struct HostWatch(Watch);

    impl HostWatch {
        pub fn new(top: &Path, _state_dir: &Path) -> Result<Self> {
            if rustix::fs::statfs(top).is_ok_and(|disk| SHARED_FILE_SYSTEMS.contains(&(disk.f_type as u32))) {
                return Err(Error::failed("the checkout's file system has no file events"));
            }
            Watch::new(top, true).map(Self).map_err(|_| used_up("instances"))
        }

        /// Says whether the folder is new to it.
        pub fn add(&mut self, folder: &Path) -> Result<bool> {
            self.0.add(folder).map_err(|_| used_up("watches"))
        }

        pub fn take(&mut self) -> Result<Changes> {
            Ok(self.0.take()?)
        }

        pub fn news(&self) -> BorrowedFd<'_> {
            self.0.as_fd()
        }
    }

    fn used_up(what: &str) -> Error {
        Error::failed(format!("the host's fs.inotify.max_user_{what} is used up"))
    }
}

#[cfg(target_os = "macos")]
mod platform {
    use std::io::{Read, Write};
    use std::os::fd::{AsFd, BorrowedFd};
    use std::os::unix::net::UnixStream;
    use std::path::{Path, PathBuf};
    use std::sync::mpsc;
    use std::time::Duration;

    use notify::{Event, RecommendedWatcher, RecursiveMode, Watcher};

    use crate::error::{Error, Result};
    use crate::protocol::swap::is_staged;
    use crate::protocol::watch::Changes;

    const MARK_LIMIT: Duration = Duration::from_secs(5);

    pub struct HostWatch {
        watcher: RecommendedWatcher,
        /// The first is the top. Each is watched with all that is below it.
        roots: Vec<PathBuf>,
        events: mpsc::Receiver<notify::Result<Event>>,
        bell: UnixStream,
        /// Events come late but in order, so all have come once that of a new file here has.
        marks: PathBuf,
        /// Adding a root starts the stream anew, and drops what it had not delivered.
        has_restarted: bool,
    }

    impl HostWatch {
        pub fn new(top: &Path, state_dir: &Path) -> Result<Self> {
            let disk = rustix::fs::statfs(top).map_err(std::io::Error::from)?;
            if disk.f_flags & libc::MNT_LOCAL as u32 == 0 {
                return Err(Error::failed("the checkout's file system has no file events"));
            }
            let ((sender, events), (bell, ringer)) = (mpsc::channel(), UnixStream::pair()?);
            bell.set_nonblocking(true).and(ringer.set_nonblocking(true))?;
            fs_err::create_dir_all(state_dir.join("marks"))?;
            let marks = state_dir.join("marks").canonicalize()?;
            let own = marks.clone();
            let watcher = notify::recommended_watcher(move |event: notify::Result<Event>| {
                let is_mark = event.as_ref().is_ok_and(|event| event.paths.iter().any(|path| path.starts_with(&own)));
                // One that is full rings already.
                let _ = sender.send(event).map(|()| is_mark || (&ringer).write(&[0]).is_ok());
            });
            let mut watch = Self {
                watcher: watcher.map_err(failure)?,
                roots: Vec::new(),
                events,
                bell,
                marks: marks.clone(),
                has_restarted: false,
            };
            watch.add(&top.canonicalize()?).and_then(|_| watch.add(&marks)).map(|_| watch)
        }

        pub fn add(&mut self, folder: &Path) -> Result<bool> {
            if folder.is_absolute() && !self.roots.iter().any(|root| folder.starts_with(root)) {
                self.watcher.watch(folder, RecursiveMode::Recursive).map_err(failure)?;
                self.roots.push(folder.to_owned());
                self.has_restarted = true;
            }
            Ok(false)
        }

        pub fn take(&mut self) -> Result<Changes> {
            while self.bell.read(&mut [0; 4096]).is_ok_and(|count| count > 0) {}
            let (mark, mut changes) = (tempfile::NamedTempFile::new_in(&self.marks)?, Changes::default());
            changes.has_gaps = std::mem::take(&mut self.has_restarted);
            loop {
                let event = self.events.recv_timeout(MARK_LIMIT).map_err(failure)?.map_err(failure)?;
                changes.has_gaps |= event.need_rescan();
                if event.paths.iter().any(|path| path == mark.path()) {
                    return Ok(changes);
                }
                for path in event.paths.iter().filter(|path| !path.starts_with(&self.marks)) {
                    let path = if path.is_dir() { path.join("") } else { path.clone() };
                    let below = path.strip_prefix(&self.roots[0]).map_or(path.clone(), |below| below.to_owned());
                    if !below.file_name().is_none_or(is_staged) {
                        changes.add(if path.is_dir() { below.join("") } else { below }.into());
                    }
                }
            }
        }

        pub fn news(&self) -> BorrowedFd<'_> {
            self.bell.as_fd()
        }
    }

    fn failure(error: impl std::fmt::Display) -> Error {
        Error::failed(format!("the host's file events fail: {error}"))
    }
}
