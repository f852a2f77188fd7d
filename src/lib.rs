//! bothy gives each project its own Linux VM. `docs/internals.md` is the map of this crate.

// Public is only what the binary and the tests name, so that the compiler can tell dead code.
pub mod approvals;
pub mod cli;
pub mod error;
pub mod guest;
#[cfg(target_os = "linux")]
pub mod guest_program;
pub mod host;
pub mod network;
pub mod progress;
pub mod project;
pub mod protocol;
pub mod store;

mod backend;
mod catalog;
mod client;
mod container;
mod desktop;
mod draft;
mod engine;
mod helper;
mod image;
mod mcp;
mod plan;
mod remote;
mod safe;
mod sandbox;
mod secrets;
mod settings;
mod size;
mod workspace;
mod yaml;
