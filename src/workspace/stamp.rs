//! Telling that a file is unchanged without reading it.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;

/// The coarsest clock that a file system keeps.
const CLOCK_STEP_SECONDS: i64 = 2;

/// Changes whenever a file does, so that an untouched file need not be read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stamp {
    pub size: u64,
    pub inode: u64,
    /// Zero if unknown, or so recent that a further change could get the same time.
    pub changed_ns: u64,
}

impl Stamp {
    pub fn of(metadata: &Metadata, now_seconds: i64) -> Self {
        let (seconds, nanoseconds) =
            (metadata.ctime(), metadata.ctime_nsec()).max((metadata.mtime(), metadata.mtime_nsec()));
        let is_settled = seconds < now_seconds - CLOCK_STEP_SECONDS;
        let changed_ns =
            if is_settled { seconds.unsigned_abs() * 1_000_000_000 + nanoseconds.unsigned_abs() } else { 0 };
        Self { size: metadata.len(), inode: metadata.ino(), changed_ns }
    }

    /// Whether a file that has `now` is sure to be unchanged.
    pub fn vouches_for(self, now: Self) -> bool {
        self == now && self.changed_ns != 0
    }

    /// Vouches for no file, so the next sync reads it.
    pub fn size_only(self) -> Self {
        Self { size: self.size, ..Self::default() }
    }
}
