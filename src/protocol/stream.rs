//! What travels on a stream of the link: messages, or the bytes of a socket.

use std::io;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::frame::{MAX_PAYLOAD, violation};
use super::message;
use super::mux::{Receiver, Sender, Stream};

impl Sender {
    pub async fn send_message(&mut self, message: &(impl Serialize + Sync)) -> io::Result<()> {
        self.send(message::encode(message)?.into()).await
    }
}

impl Receiver {
    pub async fn message<T: DeserializeOwned>(&mut self, most_bytes: usize) -> io::Result<T> {
        let length = message::checked_length(self.exactly(4).await?.try_into().expect("four bytes"))?;
        if length > most_bytes {
            return Err(violation("too long a message"));
        }
        message::decode(&self.exactly(length).await?)
    }

    async fn exactly(&mut self, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(length);
        while bytes.len() < length {
            bytes.extend_from_slice(&self.receive(length - bytes.len()).await?.ok_or(io::ErrorKind::UnexpectedEof)?);
        }
        Ok(bytes)
    }
}

/// Reads no further than the message.
pub async fn read_message<T: DeserializeOwned>(
    source: &mut (impl AsyncRead + Unpin),
    most_bytes: usize,
) -> io::Result<T> {
    let mut prefix = [0; 4];
    source.read_exact(&mut prefix).await?;
    let length = message::checked_length(prefix)?;
    if length > most_bytes {
        return Err(violation("too long a message"));
    }
    let mut bytes = vec![0; length];
    source.read_exact(&mut bytes).await?;
    message::decode(&bytes)
}

/// The size of the next read: thousands of idle connections hold little, and a busy one makes few calls.
pub fn next_read_size(last_count: usize) -> usize {
    (last_count * 4).clamp(2 << 10, 2 * MAX_PAYLOAD)
}

impl Stream {
    /// Joins it to a socket until both directions have ended.
    pub async fn splice(self, socket: impl AsyncRead + AsyncWrite) -> io::Result<()> {
        let (Self { mut sender, mut receiver }, (mut source, mut sink)) = (self, tokio::io::split(socket));
        let outward = async {
            let mut count = 0;
            loop {
                // What cannot be sent yet stays with the socket's own sender.
                let mut bytes = Vec::with_capacity(next_read_size(count).min(sender.room().await));
                count = tokio::select! {
                    // What the socket has not taken yet may still be on its way there.
                    () = sender.closed() => return Ok(()),
                    count = source.read_buf(&mut bytes) => count?,
                };
                if count == 0 {
                    return sender.end().await;
                }
                if sender.send(bytes.into()).await.is_err() {
                    return Ok(());
                }
            }
        };
        let inward = async {
            while let Some(bytes) = receiver.receive(usize::MAX).await? {
                sink.write_all(&bytes).await?;
            }
            sink.shutdown().await
        };
        tokio::try_join!(outward, inward).map(drop)
    }
}
