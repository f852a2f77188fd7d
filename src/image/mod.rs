//! Images: chains of layers that are keyed by their content, built once, and never changed.

mod base;
mod builder;
mod cache;
mod container;
mod log;
mod memory;
mod order;
mod proof;
mod recipe;
mod refresh;
mod setup;
mod tools;

pub use self::builder::Builder;
pub use self::cache::{Build, Cache};
pub use self::container::end_bundle;
pub use self::memory::{ImageMemory, fit_of};
pub use self::proof::Verdict;
pub use self::recipe::{Contents, Recipe};
pub use self::refresh::{COMMAND as REFRESH_COMMAND, refresh_in_background, stale_before};
pub use self::setup::{CACHES_FILE, KeptSetup};
