//! Jobs, `setup` and `start`, and their logs.

use std::io;

use crate::protocol::task::Request;

/// Returns the exit code.
pub fn run(request: Request) -> io::Result<u8> {
    match request {}
}
