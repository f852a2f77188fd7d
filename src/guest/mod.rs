//! All that is done inside a VM, the same for every backend. Whatever a guest answers is untrusted.

pub mod activity;
pub mod agents;
pub mod copy;
pub mod jobs;
pub mod keys;
pub mod log;
pub mod program;
pub mod root;
pub mod secrets;
pub mod ssh;
mod tasks;
pub mod user;
pub mod wake;

use std::process::Command;

use crate::protocol::Tool;

/// The account in which the user works.
pub const USER: &str = "dev";

/// Where the host's proxy appears in a guest. It is above the ports that Linux hands out by itself.
pub const PROXY_ADDRESS: &str = "127.0.0.1:61080";

/// A way to run scripts as the guest's user.
pub trait Shell: Sync {
    /// A command that runs `script` with bash, in the user's home folder, with the command's own streams.
    ///
    /// The script travels in a command line, so bulk data and the project file's text belong on stdin.
    fn command(&self, script: &str) -> Command;

    /// The same for one of the guest program's tools.
    fn tool(&self, tool: &Tool) -> Command {
        self.command(&format!("exec {} tool '{}'", crate::protocol::PROGRAM, tool.argument().replace('\'', r"'\''")))
    }
}
