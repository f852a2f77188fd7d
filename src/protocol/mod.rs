//! What the host and the guest program say to each other. Both are built from this code.

pub mod copy;
pub mod frame;
pub mod gateway;
pub mod greeting;
pub mod home;
pub mod message;
pub mod mux;
pub mod request;
pub mod run;
pub mod service;
pub mod setup;
pub mod stream;
pub mod swap;
pub mod task;
#[cfg(test)]
mod tests;
pub mod tree;
pub mod watch;
pub mod workspace;

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

/// Goes up with any change of a message. A helper that speaks another is replaced, and with it the guest program.
pub const VERSION: u32 = 8;
/// The account in which the user works.
pub const USER: &str = "dev";
/// Names the build of the guest program, and of the settings that go with it.
pub const BUILD_FILE: &str = "/usr/lib/bothy/guest.build";
/// Where the guest program lies in a guest.
pub const PROGRAM: &str = "/usr/lib/bothy/guest";
/// Names a folder that stands for `/` where a test runs a tool outside a VM.
pub const TEST_ROOT_VARIABLE: &str = "BOTHY_TEST_ROOT";

/// Work that the guest program does in a process of its own, as the user, in the home folder.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub enum Tool {
    Task(task::Request),
    Service(service::Request),
    Copy(copy::Request),
    Home(home::Request),
    Workspace(workspace::Request),
    /// The one tool that runs as root.
    Setup(setup::Request),
}

impl Tool {
    /// Any process in the guest can read it, so secrets and bulk data belong on stdin.
    pub fn argument(&self) -> String {
        serde_json::to_string(self).expect("its maps have text as keys")
    }
}

/// Where a command begins.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Place {
    /// The project's folder, relative to the home folder.
    pub project: String,
    /// Below that. If the guest lacks it, a command fails and a shell starts further up.
    pub subfolder: Option<String>,
    /// Must exist; a relative one is taken from there.
    pub cwd: Option<String>,
}

/// A command of the user's, which gets the environment of a login.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Entry {
    pub place: Place,
    /// Empty for a login shell.
    pub argv: Vec<String>,
    /// These win over the login's.
    pub variables: Vec<(String, OsString)>,
}
