//! The account in which the user's commands run.

use super::connection::Connection;
use crate::protocol::{self, Entry};

/// The user's account in a running guest.
pub struct User {
    pub connection: Connection,
    /// The guest's copy of the project, relative to the home folder.
    pub project_dir: String,
}

/// Where a shell or command begins.
#[derive(Clone, Copy, Default)]
pub struct Place<'a> {
    /// Below the project's folder. If the guest lacks it, a command fails and a shell starts further up.
    pub subfolder: Option<&'a str>,
    /// Must exist; a relative one is taken from there.
    pub cwd: Option<&'a str>,
}

impl User {
    /// `argv` with a login's environment, or a login shell if it is empty.
    pub fn entry(&self, Place { subfolder, cwd }: Place, argv: &[String]) -> Entry {
        let (project, subfolder, cwd) = (self.project_dir.clone(), subfolder.map(Into::into), cwd.map(Into::into));
        Entry { place: protocol::Place { project, subfolder, cwd }, argv: argv.into(), variables: Vec::new() }
    }
}
