//! Typed messages on a byte stream: a length of four bytes, then that much postcard.

use std::io::{self, Read, Write};

use serde::Serialize;
use serde::de::DeserializeOwned;

/// Room for the longest command line. A guest must not be able to fill the host's memory.
pub const MAX_BYTES: usize = 8 << 20;

pub fn encode(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut bytes = postcard::to_extend(message, vec![0; 4]).map_err(io::Error::other)?;
    let length = (bytes.len() as u32 - 4).to_le_bytes();
    checked_length(length)?;
    bytes[..4].copy_from_slice(&length);
    Ok(bytes)
}

pub fn write(sink: &mut (impl Write + ?Sized), message: &impl Serialize) -> io::Result<()> {
    sink.write_all(&encode(message)?)
}

/// Reads no byte past the message, so raw data may follow it. Fails with `UnexpectedEof` at the stream's end.
pub fn read<T: DeserializeOwned>(source: &mut (impl Read + ?Sized)) -> io::Result<T> {
    let mut length = [0; 4];
    source.read_exact(&mut length)?;
    let mut bytes = vec![0; checked_length(length)?];
    source.read_exact(&mut bytes)?;
    decode(&bytes)
}

pub fn checked_length(prefix: [u8; 4]) -> io::Result<usize> {
    let length = Some(u32::from_le_bytes(prefix) as usize).filter(|&length| length <= MAX_BYTES);
    length
        .ok_or_else(|| io::Error::new(io::ErrorKind::InvalidData, format!("a message of over {} MiB", MAX_BYTES >> 20)))
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    postcard::from_bytes(bytes).map_err(|_| io::Error::new(io::ErrorKind::InvalidData, "a message that makes no sense"))
}
