//! The user's home folder.

use std::path::PathBuf;

use crate::error::{Error, Result};

pub fn folder() -> Result<PathBuf> {
    std::env::home_dir().ok_or_else(|| Error::failed("there is no home folder"))
}

/// With links resolved, to compare other paths with.
pub fn canonical() -> Option<PathBuf> {
    std::env::home_dir()?.canonicalize().ok()
}
