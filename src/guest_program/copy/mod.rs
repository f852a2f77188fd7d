//! Copying files and folders.

use std::io;

use crate::protocol::copy::Request;

/// Returns the exit code.
pub fn run(request: Request) -> io::Result<u8> {
    match request {}
}
