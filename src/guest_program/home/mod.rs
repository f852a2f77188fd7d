//! bothy's own files in the user's account.

use std::io;

use crate::protocol::home::Request;

/// Returns the exit code.
pub fn run(request: Request) -> io::Result<u8> {
    match request {}
}
