//! Holding the logs that a guest can fill to a few MiB of disk, and reading what is left of one.
//!
//! Their writers each keep an offset, so a log keeps its length, and its old part becomes a hole.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// This much of a log's end is always there. It takes up to twice as much disk.
const KEPT_BYTES: u64 = 2 << 20;
const TICK: Duration = Duration::from_secs(1);

/// Reads the part of a log that is sure to be there. One that falls behind the writer skips ahead.
pub struct NewestOutput {
    file: File,
    position: u64,
}

impl NewestOutput {
    pub fn open(log: &Path) -> io::Result<Self> {
        Ok(Self { file: fs_err::File::open(log)?.into_file(), position: 0 })
    }
}

impl Read for NewestOutput {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.position = self.position.max(self.file.metadata()?.len().saturating_sub(KEPT_BYTES));
        self.file.read_at(buffer, self.position).inspect(|&count| self.position += count as u64)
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
    use std::io::Write;
    use std::os::unix::fs::MetadataExt;

    use super::*;

    const MIB: usize = 1 << 20;

    fn disk_use(file: &Path) -> u64 {
        file.metadata().unwrap().blocks() * 512
    }

    #[test]
    fn a_flood_is_capped_and_a_reader_gets_its_end_without_the_hole() {
        let folder = tempfile::tempdir().unwrap();
        let (log, disk) = (folder.path().join("console.log"), folder.path().join("disk"));
        std::fs::write(&disk, vec![b'd'; 5 * MIB]).unwrap();
        let (mut writer, mut dropped) = (File::create(&log).unwrap(), BTreeMap::new());
        writer.write_all(b"boot").unwrap();
        let mut follower = NewestOutput::open(&log).unwrap();
        assert_eq!(io::read_to_string(&mut follower).unwrap(), "boot");
        for letter in b'a'..=b'z' {
            writer.write_all(&vec![letter; MIB]).unwrap();
            cap_all(&[folder.path().to_owned()], &mut dropped);
        }
        assert!(disk_use(&log) < 5 << 20, "{}", disk_use(&log));
        for reader in [follower, NewestOutput::open(&log).unwrap()] {
            assert!(io::read_to_string(reader).unwrap() == "y".repeat(MIB) + &"z".repeat(MIB));
        }
        assert!(std::fs::read(disk).unwrap() == vec![b'd'; 5 * MIB]);
    }

    #[test]
    fn without_punching_the_writer_also_goes_on_where_it_was() {
        let mut log = tempfile::NamedTempFile::new().unwrap();
        log.write_all(&[vec![b'o'; 32 * MIB], vec![b'n'; 2 * MIB]].concat()).unwrap();
        rewrite_from(&log.reopen().unwrap(), 32 << 20).unwrap();
        log.write_all(b"end").unwrap();
        assert!(disk_use(log.path()) < 3 << 20, "{}", disk_use(log.path()));
        assert!(
            io::read_to_string(NewestOutput::open(log.path()).unwrap()).unwrap() == "n".repeat(2 * MIB - 3) + "end"
        );
    }
}
