//! Logs of what a guest's programs print. The guest masks secrets as it writes, since only it knows their values.
//!
//! A log is a row of pieces, each named for the offset of its first byte, and only the last two are kept. So a reader
//! can tell exactly what it missed.

#[cfg(all(test, target_os = "linux"))]
mod tests;

use crate::catalog::script::text;
use crate::error::Result;

pub(super) const PIECE_BYTES: u64 = crate::host::log::KEPT_BYTES;

/// The Perl program that runs a command and keeps its log.
pub(super) fn writer() -> Result<String> {
    Ok([text("guest/log/mask.pl")?, text("guest/log/write.pl")?].concat())
}

/// The Perl program that prints a log.
pub(super) fn reader() -> Result<String> {
    Ok([text("guest/log/mask.pl")?, text("guest/log/read.pl")?].concat())
}
