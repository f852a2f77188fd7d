//! Logs in the host's files that a guest can fill: holding them to a cap, and reading what is left.
//!
//! QEMU keeps its own offset in one, so a log keeps its length, and its old part becomes a hole.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Cursor, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::error::Result;
use crate::protocol::task::{Last, length_of_last_lines};

/// This much of a log's end is always there. It takes up to twice as much disk.
pub const KEPT_BYTES: u64 = 8 << 20;
const TICK: Duration = Duration::from_secs(1);

/// For a log that bothy writes itself.
pub struct Writer {
    file: fs_err::File,
    dropped: u64,
}

impl Writer {
    pub fn create(log: &Path) -> Result<Self> {
        Ok(Self { file: fs_err::File::create(log)?, dropped: 0 })
    }

    pub fn append(&mut self, line: &str) -> Result<()> {
        self.file.write_all(format!("{line}\n").as_bytes())?;
        Ok(cap(self.file.path(), &mut self.dropped)?)
    }
}

/// Reads the part of a log that is sure to be there, and says what it skips. After its end it can be read again, for
/// what has come since.
pub struct Reader {
    file: File,
    position: u64,
    notice: Cursor<String>,
}

impl Reader {
    pub fn keep_to(&mut self, last: Last) -> Result<()> {
        let length = self.file.metadata()?.len();
        let wanted = match last {
            Last::Bytes(count) => count,
            Last::Lines(count) => {
                let mut text = vec![0; length.min(KEPT_BYTES) as usize];
                self.file.read_exact_at(&mut text, length.saturating_sub(KEPT_BYTES))?;
                length_of_last_lines(&text, count)
            }
        };
        self.position = length.saturating_sub(wanted);
        Ok(())
    }

    pub fn open(log: &Path) -> Result<Option<Self>> {
        match fs_err::File::open(log) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            file => Ok(Some(Self { file: file?.into_file(), position: 0, notice: Cursor::default() })),
        }
    }
}

impl Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.file.metadata()?.len();
        if length < self.position {
            // A new run has begun it again.
            self.position = 0;
        }
        // A log of up to twice the kept part is still whole.
        let first = length.saturating_sub(KEPT_BYTES);
        if first > KEPT_BYTES && first > self.position {
            self.notice =
                Cursor::new(format!("[bothy: {} bytes of output were dropped here]\n", first - self.position));
            self.position = first;
        }
        match self.notice.read(buffer)? {
            0 => self.file.read_at(buffer, self.position).inspect(|&count| self.position += count as u64),
            count => Ok(count),
        }
    }
}

/// Every log in these folders: a hypervisor may give the guest more ports than its console, each with a file.
pub fn keep_capped(folders: &[PathBuf]) {
    let mut dropped = BTreeMap::new();
    loop {
        cap_all(folders, &mut dropped);
        std::thread::sleep(TICK);
    }
}

/// `dropped` says how much of each log is gone.
fn cap_all(folders: &[PathBuf], dropped: &mut BTreeMap<PathBuf, u64>) {
    let files = folders.iter().flat_map(std::fs::read_dir).flatten().flatten().map(|entry| entry.path());
    for log in files.filter(|file| file.extension().is_some_and(|extension| extension == "log")) {
        // The next tick tries again.
        let _ = cap(&log, dropped.entry(log.clone()).or_default());
    }
}

fn cap(log: &Path, dropped: &mut u64) -> io::Result<()> {
    let old = log.metadata()?.len().saturating_sub(KEPT_BYTES);
    if old > *dropped + KEPT_BYTES {
        let file = File::options().read(true).write(true).open(log)?;
        punch_out(&file, old).or_else(|_| rewrite_from(&file, old))?;
        *dropped = old;
    }
    Ok(())
}

#[cfg(target_os = "linux")]
fn punch_out(file: &File, length: u64) -> io::Result<()> {
    use rustix::fs::{FallocateFlags, fallocate};

    Ok(fallocate(file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, 0, length)?)
}

#[cfg(not(target_os = "linux"))]
fn punch_out(_: &File, _: u64) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

/// Makes the same hole, but loses what is written between the read and the cut.
fn rewrite_from(file: &File, start: u64) -> io::Result<()> {
    let mut end = vec![0; usize::try_from(file.metadata()?.len().saturating_sub(start)).map_err(io::Error::other)?];
    file.read_exact_at(&mut end, start)?;
    file.set_len(0)?;
    file.write_all_at(&end, start)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::files::disk_use;

    const MIB: usize = 1 << 20;

    #[test]
    fn a_flood_is_capped_and_a_reader_gets_its_end_without_the_hole() {
        let folder = tempfile::tempdir().unwrap();
        let log = folder.path().join("setup.log");
        let mut writer = Writer::create(&log).unwrap();
        writer.append("begun").unwrap();
        let mut follower = Reader::open(&log).unwrap().unwrap();
        assert_eq!(io::read_to_string(&mut follower).unwrap(), "begun\n");
        let line = |letter: char| letter.to_string().repeat(2 * MIB - 1);
        ('a'..='z').for_each(|letter| writer.append(&line(letter)).unwrap());
        assert!(disk_use(&log) < 17 << 20, "{}", disk_use(&log));
        let end = String::from_iter(('w'..='z').map(|letter| line(letter) + "\n"));
        let notice = format!("[bothy: {} bytes of output were dropped here]\n", 44 * MIB);
        assert!(io::read_to_string(&mut follower).unwrap() == notice + &end);

        Writer::create(&log).unwrap().append("anew").unwrap();
        assert_eq!(io::read_to_string(follower).unwrap(), "anew\n");
    }

    #[test]
    fn the_last_lines_count_one_that_is_still_open() {
        let log = tempfile::NamedTempFile::new().unwrap();
        for (text, count, expected) in
            [("a\nb\nc\n", 2, "b\nc\n"), ("a\n\nc", 2, "\nc"), ("a\n", 9, "a\n"), ("a", 0, "")]
        {
            std::fs::write(&log, text).unwrap();
            let mut reader = Reader::open(log.path()).unwrap().unwrap();
            reader.keep_to(Last::Lines(count)).unwrap();
            assert_eq!(io::read_to_string(reader).unwrap(), expected);
        }
    }

    #[test]
    fn only_logs_are_capped() {
        let folder = tempfile::tempdir().unwrap();
        let files = ["console.log", "disk"].map(|name| folder.path().join(name));
        files.iter().for_each(|file| std::fs::write(file, vec![1; 20 * MIB]).unwrap());
        cap_all(&[folder.path().to_owned()], &mut BTreeMap::new());
        assert_eq!(files.map(|file| std::fs::read(file).unwrap()[0]), [0, 1]);
    }

    #[test]
    fn without_punching_the_writer_also_goes_on_where_it_was() {
        let mut log = tempfile::NamedTempFile::new().unwrap();
        log.write_all(&[vec![b'o'; 32 * MIB], vec![b'n'; 8 * MIB]].concat()).unwrap();
        rewrite_from(&log.reopen().unwrap(), 32 << 20).unwrap();
        log.write_all(b"end").unwrap();
        assert!(disk_use(log.path()) < 9 << 20, "{}", disk_use(log.path()));
        let text = io::read_to_string(Reader::open(log.path()).unwrap().unwrap()).unwrap();
        assert!(text.split_once('\n').unwrap().1 == "n".repeat(8 * MIB - 3) + "end");
    }
}
