//! How a link begins. A virtio port outlives its users, so either side may first find what an earlier one left.

use std::io::{self, BufRead, Read};

use super::frame::{MAX_PAYLOAD, violation};

/// How far a reader of frames may read ahead.
pub const READ_AHEAD: usize = 4 << 10;
/// Enough to spoil any unfinished frame, with a run left over that is longer than a payload.
pub static PADDING: [u8; 2 * (MAX_PAYLOAD + READ_AHEAD)] = [b' '; _];
const MAX_LINE: u64 = 256;
/// More than all of an earlier link's streams had under way.
const MAX_LEFTOVER: u64 = 256 << 20;

/// It is also an empty request to the shell agent of a format 1 guest, which answers with the bare token.
pub fn hello(token: &str) -> Vec<u8> {
    [&PADDING[..], format!("\n{token} 1\n\n").as_bytes()].concat()
}

/// Returns the token. The padding proves that the host wrote it, and not a user whose download is left over.
pub fn await_hello(link: &mut impl BufRead) -> io::Result<String> {
    let mut run = 0;
    loop {
        let bytes = link.fill_buf()?;
        let (spaces, length) = (count_spaces(bytes), bytes.len());
        if length == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        link.consume(length.min(spaces + 1));
        run += spaces;
        if spaces < length && std::mem::take(&mut run) > MAX_PAYLOAD + 16 {
            let mut line = String::new();
            link.take(MAX_LINE).read_line(&mut line)?;
            link.read_exact(&mut [0])?;
            return line.strip_suffix(" 1\n").map(str::to_owned).ok_or_else(|| violation("no greeting"));
        }
    }
}

fn count_spaces(bytes: &[u8]) -> usize {
    bytes.iter().position(|&byte| byte != b' ').unwrap_or(bytes.len())
}

/// `build` names the guest program that answers.
pub fn answer(token: &str, build: &str) -> String {
    format!("\n{token} {build}\n")
}

/// Returns the build, which is empty for the shell agent.
pub fn await_answer(link: &mut impl BufRead, token: &str) -> io::Result<String> {
    let mut link = link.take(MAX_LEFTOVER);
    loop {
        let mut line = Vec::new();
        if link.by_ref().take(MAX_LINE).read_until(b'\n', &mut line)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        if let Some(build) = line.strip_prefix(token.as_bytes()) {
            return Ok(String::from_utf8_lossy(build).trim().to_owned());
        }
    }
}
