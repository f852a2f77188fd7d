//! Unpacking a stream into a folder: nothing lands outside it, and no link is followed.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, BufRead, Seek, SeekFrom, Write};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender, SyncSender, TrySendError};
use std::thread;

use rustix::fs::{self, AtFlags, OFlags, Timespec, Timestamps};

use super::folders::{Folders, permissions};
use super::{BUFFER_BYTES, Entry, FileHeader, Reader, about};

/// The least that a file, a folder or a run of data takes on a disk.
const BLOCK_BYTES: u64 = 4096;
/// Making a file up to this size costs more than copying its bytes once more.
const SMALL_BYTES: u64 = 16 << 10;
const BATCH_FILES: usize = 128;
/// Their paths are kept in memory.
const MAX_HARD_LINK_BYTES: usize = 256 << 20;

impl<R: BufRead> Reader<R> {
    /// Unpacks all up to the tree's end. It replaces nothing, and refuses what would not fit.
    pub fn unpack(&mut self, root: &Path) -> io::Result<()> {
        let folders = Folders::below(root).map_err(about(root))?;
        let disk = fs::fstatvfs(&folders.root)?;
        // Some file systems give no sizes. Of the others, a little stays free for everybody else.
        let room = if disk.f_blocks > 0 { disk.f_bavail.saturating_mul(disk.f_frsize) / 50 * 49 } else { u64::MAX };
        self.unpack_within(folders, room)
    }

    pub(super) fn unpack_within(&mut self, folders: Folders, room: u64) -> io::Result<()> {
        let mut unpacker = Unpacker { reader: self, folders, room, used: 0 };
        let (to_helper, batches) = mpsc::sync_channel::<Batch>(2);
        let hard_links = thread::scope(|scope| {
            let helper = scope.spawn(|| batches.into_iter().try_for_each(Batch::write));
            let outcome = unpacker.entries(to_helper);
            helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).and(outcome)
        })?;
        // Only now are all their originals there.
        hard_links.iter().try_for_each(|(path, original)| unpacker.hard_link(path, original).map_err(about(path)))
    }
}

struct Unpacker<'a, R> {
    reader: &'a mut Reader<R>,
    folders: Folders,
    room: u64,
    used: u64,
}

impl<R: BufRead> Unpacker<'_, R> {
    /// Returns the hard links, which are still to be made.
    fn entries(&mut self, helper: SyncSender<Batch>) -> io::Result<Vec<(OsString, OsString)>> {
        let spares = mpsc::channel();
        let (mut batch, mut hard_links, mut hard_link_bytes) =
            (Batch::new(self.folders.root.clone(), &spares), Vec::new(), 0);
        loop {
            match self.reader.entry()? {
                Entry::Total(bytes) => self.check_room(bytes)?,
                Entry::Folder { path, mode } => drop(self.folders.enter(path.as_ref(), mode).map_err(about(&path))?),
                Entry::File(header) if header.size <= SMALL_BYTES => {
                    self.take_room(header.size.max(1))?;
                    let (folder, _) = self.folders.place(&header.path).map_err(about(&header.path))?;
                    if !Arc::ptr_eq(&folder, &batch.folder) || batch.is_full() {
                        std::mem::replace(&mut batch, Batch::new(folder, &spares)).share(&helper)?;
                    }
                    self.reader.contents(header.size, &mut batch.bytes)?;
                    batch.files.push(header);
                }
                Entry::File(header) => self.file(&header).map_err(about(&header.path))?,
                Entry::Link { path, target } => self.link(&path, &target).map_err(about(&path))?,
                Entry::HardLink { path, original } => {
                    hard_link_bytes += 64 + path.len() + original.len();
                    if hard_link_bytes > MAX_HARD_LINK_BYTES {
                        return Err(super::invalid("too many hard links"));
                    }
                    hard_links.push((path, original));
                }
                Entry::End => return batch.write().map(|()| hard_links),
            }
            self.check_room(0)?;
        }
    }

    fn file(&mut self, header: &FileHeader) -> io::Result<()> {
        let (folder, name) = self.folders.place(&header.path)?;
        let mut file = create(&folder, name, header.mode)?;
        self.take_room(1)?;
        let mut end = 0;
        while end < header.size {
            let (start, length) = self.reader.run(end, header.size)?;
            self.take_room(length)?;
            if length == 0 {
                file.set_len(start)?;
            } else if start > end {
                file.seek(SeekFrom::Start(start))?;
            }
            self.reader.pass_run(length, &file)?;
            end = start + length;
        }
        set_time(&file, header)
    }

    fn link(&mut self, path: &OsStr, target: &OsStr) -> io::Result<()> {
        let (folder, name) = self.vacant(path)?;
        Ok(fs::symlinkat(target, folder, name)?)
    }

    fn hard_link(&mut self, path: &OsStr, original: &OsStr) -> io::Result<()> {
        let ((from, original), (to, name)) = (self.folders.place(original)?, self.vacant(path)?);
        Ok(fs::linkat(from, original, to, name, AtFlags::empty())?)
    }

    fn vacant<'a>(&mut self, path: &'a OsStr) -> io::Result<(Arc<OwnedFd>, &'a OsStr)> {
        self.take_room(1)?;
        self.folders.place(path)
    }

    fn take_room(&mut self, bytes: u64) -> io::Result<()> {
        self.check_room(bytes)?;
        self.used = self.used.saturating_add(bytes.div_ceil(BLOCK_BYTES).saturating_mul(BLOCK_BYTES));
        Ok(())
    }

    fn check_room(&self, bytes: u64) -> io::Result<()> {
        let needed = bytes.saturating_add(self.used).saturating_add(self.folders.made * BLOCK_BYTES);
        if needed <= self.room {
            return Ok(());
        }
        let (needed, room) = (needed.div_ceil(1 << 20), self.room >> 20);
        let message = format!("no space left: the copy takes at least {needed} MiB, and there is room for {room} MiB");
        Err(io::Error::new(io::ErrorKind::StorageFull, message))
    }
}

/// Small files of one folder, which a second thread can make.
struct Batch {
    folder: Arc<OwnedFd>,
    files: Vec<FileHeader>,
    bytes: Vec<u8>,
    /// Takes `bytes` back for another batch, since fresh memory is slow in a guest.
    spares: Sender<Vec<u8>>,
}

impl Batch {
    fn new(folder: Arc<OwnedFd>, (spares, spare): &(Sender<Vec<u8>>, Receiver<Vec<u8>>)) -> Self {
        let mut bytes = spare.try_recv().unwrap_or_default();
        bytes.clear();
        Self { folder, files: Vec::new(), bytes, spares: spares.clone() }
    }

    fn is_full(&self) -> bool {
        self.files.len() >= BATCH_FILES || self.bytes.len() >= BUFFER_BYTES
    }

    /// Writes it here if the helper has enough to do.
    fn share(self, helper: &SyncSender<Self>) -> io::Result<()> {
        match helper.try_send(self) {
            Ok(()) => Ok(()),
            Err(TrySendError::Full(batch)) => batch.write(),
            // The helper has the reason.
            Err(TrySendError::Disconnected(_)) => Err(io::ErrorKind::BrokenPipe.into()),
        }
    }

    fn write(self) -> io::Result<()> {
        let mut rest = &self.bytes[..];
        self.files.iter().try_for_each(|header| {
            let bytes;
            (bytes, rest) = rest.split_at(header.size as usize);
            let name = Path::new(&header.path).file_name().unwrap_or_default();
            let written = create(&self.folder, name, header.mode)
                .and_then(|mut file| file.write_all(bytes).and_then(|()| set_time(&file, header)));
            written.map_err(about(&header.path))
        })?;
        let _ = self.spares.send(self.bytes);
        Ok(())
    }
}

fn create(folder: &OwnedFd, name: &OsStr, mode: u32) -> io::Result<File> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    Ok(fs::openat(folder, name, flags, permissions(mode))?.into())
}

fn set_time(file: &File, header: &FileHeader) -> io::Result<()> {
    let Some((tv_sec, nanoseconds)) = header.modified else { return Ok(()) };
    let time = Timespec { tv_sec, tv_nsec: nanoseconds.min(999_999_999) as _ };
    Ok(fs::futimens(file, &Timestamps { last_access: time, last_modification: time })?)
}
