//! Waiting for signals and sockets at once. A thread for each would slow every start and exit.

use std::io;
use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;

use rustix::event::{PollFd, PollFlags, poll};
use signal_hook::iterator::backend::SignalDelivery;
use signal_hook::iterator::exfiltrator::SignalOnly;

/// Its socket is readable while a signal is pending.
pub type Signals = SignalDelivery<UnixStream, SignalOnly>;

pub fn catch(signals: &[i32]) -> io::Result<Signals> {
    let (reader, writer) = UnixStream::pair()?;
    SignalDelivery::with_pipe(reader, writer, SignalOnly, signals)
}

/// Waits until one of them can be read or has closed, and says that of each.
pub fn await_readable<'a>(sources: impl IntoIterator<Item = BorrowedFd<'a>>) -> io::Result<Vec<bool>> {
    let mut polled = Vec::from_iter(sources.into_iter().map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN)));
    rustix::io::retry_on_intr(|| poll(&mut polled, None))?;
    Ok(polled.iter().map(|source| !source.revents().is_empty()).collect())
}
