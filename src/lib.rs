//! bothy gives each project its own Linux VM. `docs/architecture.md` is the map of this crate.

// Public is only what the binary and the tests name, so that the compiler can tell dead code.
pub mod approvals;
pub mod cli;
pub mod error;
pub mod guest;
pub mod host;
pub mod network;
pub mod progress;
pub mod project;
pub mod store;

mod backend;
mod catalog;
mod draft;
mod helper;
mod image;
mod machine;
mod mcp;
mod plan;
mod safe;
mod sandbox;
mod secrets;
mod settings;
mod size;
mod workspace;
mod yaml;
