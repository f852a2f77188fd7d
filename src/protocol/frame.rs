//! The frames in which many streams share one link: a kind, a stream, a length, the payload and an end mark.

use std::io;

use bytes::{BufMut, Bytes};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

/// As much as a virtio port takes in one write.
pub const MAX_PAYLOAD: usize = 32 << 10;
/// A virtio port may not tell the guest that the host has changed. Without this, the next host's greeting would
/// complete a frame that the last one left unfinished.
const END_MARK: u8 = 0xb7;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Frame {
    Open,
    /// Never empty.
    Data(Bytes),
    /// The receiver has room for this much more.
    Grant(u32),
    /// No more data follows, though the sender still reads.
    End,
    Close,
}

pub async fn write(link: &mut (impl AsyncWrite + Unpin), stream: u32, frame: &Frame) -> io::Result<()> {
    let (kind, number, payload) = match frame {
        Frame::Open => (1, 0, &[][..]),
        Frame::Data(bytes) => (2, bytes.len() as u32, &bytes[..]),
        Frame::Grant(amount) => (3, *amount, &[][..]),
        Frame::End => (4, 0, &[][..]),
        Frame::Close => (5, 0, &[][..]),
    };
    let mut header = [kind; 9];
    header[1..5].copy_from_slice(&stream.to_le_bytes());
    header[5..].copy_from_slice(&number.to_le_bytes());
    for part in [&header, payload, &[END_MARK]] {
        link.write_all(part).await?;
    }
    Ok(())
}

pub async fn read(link: &mut (impl AsyncRead + Unpin)) -> io::Result<(u32, Frame)> {
    let (kind, stream, number) = (link.read_u8().await?, link.read_u32_le().await?, link.read_u32_le().await?);
    let frame = match (kind, number as usize) {
        (1, 0) => Frame::Open,
        (2, length @ 1..=MAX_PAYLOAD) => {
            let mut payload = Vec::with_capacity(length).limit(length);
            while payload.has_remaining_mut() {
                if link.read_buf(&mut payload).await? == 0 {
                    return Err(io::ErrorKind::UnexpectedEof.into());
                }
            }
            Frame::Data(payload.into_inner().into())
        }
        (3, _) => Frame::Grant(number),
        (4, 0) => Frame::End,
        (5, 0) => Frame::Close,
        _ => return Err(violation("a frame of no known shape")),
    };
    if link.read_u8().await? == END_MARK { Ok((stream, frame)) } else { Err(violation("a frame without its end")) }
}

pub fn violation(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("the other side sent {what}"))
}
