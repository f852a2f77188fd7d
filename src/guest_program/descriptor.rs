//! A pipe, a terminal or a virtio port, for tokio.

use std::io;
use std::os::fd::OwnedFd;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use rustix::io::Errno;
use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::kernel;

pub struct Descriptor(AsyncFd<OwnedFd>);

impl Descriptor {
    pub fn new(file: impl Into<OwnedFd>) -> io::Result<Self> {
        let file = file.into();
        rustix::io::ioctl_fionbio(&file, true)?;
        kernel::watch(file).map(Self)
    }

    pub fn file(&self) -> &OwnedFd {
        self.0.get_ref()
    }

    pub fn has_writer(&self) -> bool {
        rustix::io::read(self.file(), &mut [0]) != Ok(0)
    }

    /// Up to `most` of the bytes that are there now.
    pub fn read_now(&self, most: usize) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(most);
        let _ = rustix::io::read(self.file(), rustix::buffer::spare_capacity(&mut bytes));
        bytes
    }
}

// A port that has hung up may carry on for another host. tokio remembers the hang-up, and would spin.
impl AsyncRead for &Descriptor {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        loop {
            let mut ready = ready!(self.0.poll_read_ready(context))?;
            match kernel::read(self.file(), buffer) {
                Err(Errno::AGAIN) if !ready.ready().is_read_closed() => ready.clear_ready(),
                // The second is the end of a terminal.
                Ok(()) | Err(Errno::AGAIN | Errno::IO) => return Poll::Ready(Ok(())),
                Err(error) => return Poll::Ready(Err(error.into())),
            }
        }
    }
}

impl AsyncWrite for &Descriptor {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        loop {
            let mut ready = ready!(self.0.poll_write_ready(context))?;
            match rustix::io::write(self.file(), bytes) {
                Err(Errno::AGAIN) if !ready.ready().is_write_closed() => ready.clear_ready(),
                written => return Poll::Ready(Ok(written?)),
            }
        }
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
