//! What a guest may reach, and the host proxy that holds it to that.

pub mod allowlist;
pub mod destination;
pub mod link;
pub mod log;
pub mod policy;
pub mod proxy;
pub mod rule;
pub mod scope;
