//! All that is done inside a VM, the same for every backend. Whatever a guest answers is untrusted.

pub mod activity;
pub mod agents;
pub mod connection;
pub mod copy;
pub mod dotfiles;
pub mod home;
pub mod jobs;
pub mod keys;
pub mod lines;
pub mod link;
pub mod log;
pub mod packages;
pub mod program;
pub mod run;
pub mod secrets;
pub mod setup;
pub mod ssh;
mod tasks;
pub mod tool;
pub mod user;
pub mod wake;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::process::Command;

use self::tool::Conversation;
use crate::error::Result;
use crate::protocol::Tool;
pub use crate::protocol::USER;

/// Where the host's proxy appears in a guest. It is above the ports that Linux hands out by itself.
pub const PROXY_ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 61080);

/// A way to run scripts as the guest's user.
pub trait Shell: Sync {
    /// A command that runs `script` with bash, in the user's home folder, with the command's own streams.
    ///
    /// The script travels in a command line, so bulk data and the project file's text belong on stdin.
    fn command(&self, script: &str) -> Command;

    /// The same for one of the guest program's tools.
    fn tool(&self, tool: &Tool) -> Command;

    #[cfg(not(test))]
    fn converse(&self, tool: &Tool) -> Result<Box<dyn Conversation>>;

    #[cfg(test)]
    fn converse(&self, tool: &Tool) -> Result<Box<dyn Conversation>> {
        Ok(Box::new(tool::OverPipes::begin(self.tool(tool))?))
    }
}
