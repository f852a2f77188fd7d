//! `from`: pulling a project's images, and packing them with its Dockerfile for the VM that builds its root.
//!
//! All of it runs on the client, which has the checkout and the logins. No layer is unpacked here.

mod bundle;
mod context;
mod dockerfile;
mod gate;
mod ignore;
mod places;
mod registry;
mod release;

pub use self::bundle::{Blueprint, Grants};
pub use self::dockerfile::{Instruction, instructions};
pub use self::places::{Grant, repository_of};

use crate::error::Result;
use crate::store::{self, Store};

/// The layers that were pulled in the last week, which spare a download when a Dockerfile changes.
fn pulled_dir(store: &Store) -> std::path::PathBuf {
    store.state_dir.join("pulled")
}

pub fn forget_pulled(store: &Store) -> Result<()> {
    store.on(None).try_lock("pull")?.map_or(Ok(()), |_only_puller| store::remove(&pulled_dir(store)))
}
