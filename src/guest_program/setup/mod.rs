//! What `setup` takes from the checkout, and what it makes of it.

pub mod git_runs;
mod observe;
mod outputs;
mod trace;

use std::io;

use crate::protocol::setup::Request;

/// Returns the exit code.
pub fn run(request: Request) -> io::Result<u8> {
    let home = super::account::Account::user()?.home;
    match request {
        Request::Observe(copy) => observe::run(&home, &copy),
        Request::Scrub => outputs::scrub(&home),
        Request::Adopt(top) => outputs::adopt(&home.join(top)),
    }
    .map(|()| 0)
}
