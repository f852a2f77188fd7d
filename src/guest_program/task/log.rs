//! A log is a row of pieces, `LOG.OFFSET`, each named for the offset of its first byte, and only the last two are kept.
//! So a reader can tell exactly what it missed. `LOG` itself was written by a bothy without masking.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::BorrowedFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

use super::mask::{Mask, Stream};
use super::names_in;
use super::output::Output;
use crate::protocol::task::{Last, PIECE_BYTES, length_of_last_lines};

/// The offsets of a log's pieces, oldest first. `None` is `LOG` itself.
fn offsets(log: &Path) -> Vec<Option<u64>> {
    let name = log.file_name().unwrap_or_default().to_string_lossy();
    let offset = |entry: String| match entry.strip_prefix(&*name)? {
        "" => Some(None),
        suffix => suffix.strip_prefix('.')?.parse().ok().map(Some),
    };
    let mut offsets = Vec::from_iter(names_in(log.parent().unwrap_or(log)).filter_map(offset));
    offsets.sort_unstable();
    offsets
}

fn piece_path(log: &Path, offset: Option<u64>) -> PathBuf {
    offset.map_or_else(|| log.to_owned(), |offset| log.with_added_extension(offset.to_string()))
}

fn is_deleted(file: &File) -> bool {
    file.metadata().is_ok_and(|metadata| metadata.nlink() == 0)
}

pub struct Writer {
    log: PathBuf,
    piece: Option<File>,
    /// The offset at which that piece is full.
    limit: u64,
    offset: u64,
    /// What is still to be said of output that could not be written.
    loss: String,
}

impl Writer {
    /// Removes an earlier run's log.
    pub fn begin(log: PathBuf) -> Self {
        for offset in offsets(&log) {
            let _ = std::fs::remove_file(piece_path(&log, offset));
        }
        let mut writer = Self { log, piece: None, limit: 0, offset: 0, loss: String::new() };
        // Its first output tries again.
        let _ = writer.piece();
        writer
    }

    /// Goes on after what an earlier run has written.
    pub fn resume(log: PathBuf) -> Self {
        let Some(start) = offsets(&log).pop().flatten() else { return Self::begin(log) };
        let piece = File::options().append(true).open(piece_path(&log, Some(start))).ok();
        let Some(length) = piece.as_ref().and_then(|piece| Some(piece.metadata().ok()?.len())) else {
            return Self::begin(log);
        };
        Self { log, piece, limit: start + PIECE_BYTES, offset: start + length.min(PIECE_BYTES), loss: String::new() }
    }

    /// What cannot be written is dropped, since the task must go on.
    pub fn store(&mut self, text: &[u8]) {
        // A later run has the log now, or the job was pruned.
        if (text.is_empty() && self.loss.is_empty()) || self.piece.as_ref().is_some_and(is_deleted) {
            return;
        }
        let loss = std::mem::take(&mut self.loss);
        if let Err(error) = self.append(loss.as_bytes()).and_then(|()| self.append(text)) {
            let error = error.to_string();
            self.loss = format!("\n[bothy: output was dropped here: {}]\n", error.split(" (").next().unwrap_or(&error));
        }
    }

    fn append(&mut self, mut text: &[u8]) -> io::Result<()> {
        while !text.is_empty() {
            let room = (PIECE_BYTES - self.offset % PIECE_BYTES) as usize;
            let count = self.piece()?.write(&text[..text.len().min(room)])?;
            (self.offset, text) = (self.offset + count as u64, &text[count..]);
        }
        Ok(())
    }

    /// One that has room.
    fn piece(&mut self) -> io::Result<&File> {
        if self.offset == self.limit {
            if let Some(oldest) = self.offset.checked_sub(2 * PIECE_BYTES) {
                let _ = std::fs::remove_file(piece_path(&self.log, Some(oldest)));
            }
            self.piece =
                Some(File::options().append(true).create(true).open(piece_path(&self.log, Some(self.offset)))?);
            self.limit += PIECE_BYTES;
        }
        Ok(self.piece.as_ref().expect("the limit rises with each piece"))
    }
}

/// The offset at which that much of a log is left.
fn beginning_of(log: &Path, last: Last) -> io::Result<u64> {
    let open = |offset| Some((offset, File::open(piece_path(log, offset)).ok()?));
    let (mut end, mut text) = (0, Vec::new());
    for (offset, file) in offsets(log).into_iter().filter_map(open) {
        let length = file.metadata()?.len();
        end = offset.unwrap_or(0) + length;
        if matches!(last, Last::Lines(_)) {
            let (known, wanted) = (text.len(), length.min(2 * PIECE_BYTES));
            text.resize(known + wanted as usize, 0);
            file.read_exact_at(&mut text[known..], length - wanted)?;
        }
    }
    Ok(end.saturating_sub(match last {
        Last::Bytes(count) => count,
        Last::Lines(count) => length_of_last_lines(&text, count),
    }))
}

fn await_any(sources: &mut [PollFd], limit: Option<Duration>) -> io::Result<usize> {
    let limit = limit.and_then(|limit| limit.try_into().ok());
    Ok(rustix::io::retry_on_intr(|| poll(sources, limit.as_ref()))?)
}

/// Which of them can be read, or have ended.
pub fn await_input<const N: usize>(sources: [Option<BorrowedFd>; N], limit: Option<Duration>) -> io::Result<[bool; N]> {
    let mut polled = Vec::from_iter(sources.iter().flatten().map(|source| PollFd::new(source, PollFlags::IN)));
    await_any(&mut polled, limit)?;
    let mut ready = polled.iter().map(|source| !source.revents().is_empty());
    Ok(sources.map(|source| source.is_some() && ready.next() == Some(true)))
}

pub struct Reader {
    log: PathBuf,
    /// The piece that was read last, with its offset.
    current: Option<(Option<u64>, File)>,
    position: u64,
    mask: Mask,
    buffer: Vec<u8>,
    output: Output,
}

impl Reader {
    pub fn new(log: PathBuf, last: Option<Last>, output: Output) -> io::Result<Self> {
        let position = last.map_or(Ok(0), |last| beginning_of(&log, last))?;
        Ok(Self { log, current: None, position, mask: Mask::default(), buffer: vec![0; 1 << 18], output })
    }

    pub fn print(mut self) -> io::Result<()> {
        self.catch_up()?;
        self.finish()
    }

    /// Prints the log as it grows, until `await_end` has returned or nobody reads.
    pub fn follow<T: Send + 'static>(mut self, await_end: impl FnOnce() -> T + Send + 'static) -> io::Result<T> {
        let (ended, ending) = io::pipe()?;
        let waiter = std::thread::spawn(move || (await_end(), drop(ending)).0);
        let changes = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok().filter(|changes| {
            let events = WatchFlags::MODIFY | WatchFlags::CREATE | WatchFlags::DELETE;
            inotify::add_watch(changes, self.log.parent().unwrap_or(&self.log), events).is_ok()
        });
        // The user's own programs may have taken all the watches.
        let limit = changes.is_none().then_some(Duration::from_millis(500));
        let mut has_ended = false;
        loop {
            while self.catch_up()? {}
            if has_ended {
                self.finish()?;
                return Ok(waiter.join().expect("it only waits"));
            }
            let mut sources =
                vec![PollFd::new(&ended, PollFlags::IN), PollFd::new(&self.output.file, PollFlags::empty())];
            sources.extend(changes.as_ref().map(|changes| PollFd::new(changes, PollFlags::IN)));
            await_any(&mut sources, limit)?;
            if !sources[1].revents().is_empty() {
                return Err(io::ErrorKind::BrokenPipe.into());
            }
            has_ended = !sources[0].revents().is_empty();
            if let Some(changes) = &changes {
                let _ = rustix::io::read(changes, &mut self.buffer[..]);
            }
        }
    }

    /// Returns whether a new run has begun the log again.
    fn catch_up(&mut self) -> io::Result<bool> {
        let was_deleted = self.current.as_ref().is_some_and(|(_, file)| is_deleted(file));
        // Listed first: a piece is whole once it has a successor.
        let mut later = offsets(&self.log);
        later.retain(|offset| {
            self.current.as_ref().is_none_or(|(current, _)| offset.unwrap_or(0) > current.unwrap_or(0))
        });
        let open = |offset| Some((offset, File::open(piece_path(&self.log, offset)).ok()?));
        let later = Vec::from_iter(later.into_iter().filter_map(open));
        let has_begun_again = was_deleted && later.is_empty();
        for (offset, file) in self.current.take().into_iter().chain(later) {
            self.show(offset, &file)?;
            self.current = Some((offset, file));
        }
        if has_begun_again {
            self.finish()?;
            (self.current, self.position) = (None, 0);
        }
        Ok(has_begun_again)
    }

    fn show(&mut self, offset: Option<u64>, file: &File) -> io::Result<()> {
        let start = offset.unwrap_or(0);
        if start > self.position {
            let (line_end, count) = (if self.position > 0 { "\n" } else { "" }, start - self.position);
            self.output.print(format!("{line_end}[bothy: {count} bytes of output were dropped here]\n").as_bytes())?;
            self.position = start;
        }
        while let count @ 1.. = file.read_at(&mut self.buffer, self.position - start)? {
            self.position += count as u64;
            let mut text = &self.buffer[..count];
            if offset.is_none() {
                self.mask.learn(false);
                // Only a short read has reached the end.
                text = self.mask.pass(text, if count < self.buffer.len() { Stream::Paused } else { Stream::Flowing });
            }
            self.output.print(text)?;
        }
        Ok(())
    }

    fn finish(&mut self) -> io::Result<()> {
        self.output.print(self.mask.pass(&[], Stream::Ended))?;
        self.output.end_line()
    }
}
