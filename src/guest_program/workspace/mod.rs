//! The guest's copy of a checkout.

use std::io;

use crate::protocol::workspace::Request;

/// Returns the exit code.
pub fn run(request: Request) -> io::Result<u8> {
    match request {}
}
