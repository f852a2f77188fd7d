//! The default network, allowlists, links, the lock and secrets.

mod allowlist;
pub mod confinement;
mod lock;
mod logs;
mod public;
mod secrets;
