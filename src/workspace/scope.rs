//! The part of a checkout that a look covers.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

/// Git compares each of its files with each path that it is given.
pub const MOST_PATHS_FOR_GIT: usize = 200;
const MOST_PATHS: usize = 50_000;

#[derive(Debug)]
pub enum Scope {
    Everything,
    /// From the top of the copy, each with all that is below it.
    Paths(BTreeSet<PathBuf>),
}

impl Default for Scope {
    fn default() -> Self {
        Self::Paths(BTreeSet::new())
    }
}

impl Scope {
    pub fn add(&mut self, path: &Path) {
        match self {
            Self::Paths(paths) if paths.len() < MOST_PATHS => drop(paths.insert(path.components().collect())),
            _ => *self = Self::Everything,
        }
    }

    pub fn is_empty(&self) -> bool {
        matches!(self, Self::Paths(paths) if paths.is_empty())
    }

    pub fn covers(&self, path: &Path) -> bool {
        match self {
            Self::Everything => true,
            Self::Paths(paths) => path.ancestors().any(|above| paths.contains(above)),
        }
    }
}

/// Whether the first of `from_there` is `path` or lies below it. They are the ordered paths from `path` on.
pub fn reaches<'a>(path: &Path, mut from_there: impl Iterator<Item = &'a PathBuf>) -> bool {
    from_there.next().is_some_and(|first| first.starts_with(path))
}
