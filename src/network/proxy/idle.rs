//! Noticing that a connection has gone quiet.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::UnixStream;

/// Looking a few times per limit is cheaper than moving a timer for every read and write.
const CHECKS_PER_LIMIT: u32 = 4;

pub struct Watched {
    stream: UnixStream,
    moved: Arc<AtomicBool>,
    may_rest: Arc<AtomicBool>,
}

/// The stream, and a future that ends once nothing has moved on it for `limit`. One that `may_rest` does so until the
/// guest has ended its half.
pub fn watch(stream: UnixStream, limit: Duration, may_rest: bool) -> (Watched, impl Future<Output = ()>) {
    let (moved, may_rest) = (Arc::new(AtomicBool::new(false)), Arc::new(AtomicBool::new(may_rest)));
    let watched = Watched { stream, moved: moved.clone(), may_rest: may_rest.clone() };
    let gone_quiet = async move {
        let mut quiet_checks = 0;
        while quiet_checks < CHECKS_PER_LIMIT {
            tokio::time::sleep(limit / CHECKS_PER_LIMIT).await;
            let is_in_use = moved.swap(false, Ordering::Relaxed) || may_rest.load(Ordering::Relaxed);
            quiet_checks = if is_in_use { 0 } else { quiet_checks + 1 };
        }
    };
    (watched, gone_quiet)
}

impl Watched {
    fn note<T>(&mut self, operation: impl FnOnce(Pin<&mut UnixStream>) -> Poll<T>) -> Poll<T> {
        let poll = operation(Pin::new(&mut self.stream));
        self.moved.fetch_or(poll.is_ready(), Ordering::Relaxed);
        poll
    }
}

impl AsyncRead for Watched {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let room = buffer.remaining();
        let poll = self.note(|stream| stream.poll_read(context, buffer));
        self.may_rest.fetch_and(poll.is_pending() || buffer.remaining() < room, Ordering::Relaxed);
        poll
    }
}

impl AsyncWrite for Watched {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.note(|stream| stream.poll_write(context, bytes))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        self.note(|stream| stream.poll_write_vectored(context, slices))
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
