//! Allowlists, the lock and secrets.

mod allowlist;
mod confinement;
mod lock;
mod logs;
mod secrets;
