//! Copying files and folders, as `tree` streams.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

/// Begins the name of a copy that is still arriving.
pub const STAGE_PREFIX: &str = ".bothy-cp.";
/// The exit code for a source or a destination that does not exist.
pub const NOT_FOUND: u8 = 4;
/// The line with which `Create` says that it is going to make the folder.
pub const ABSENT: &str = "absent\0";

#[derive(Clone, Debug, Deserialize, Serialize)]
pub enum Request {
    /// To stdout. A relative `path` starts in `project`, and `~` is the home folder.
    Send { project: String, path: String },
    /// From stdin, into `path` as `name` if that is a folder, and else as `path`.
    Receive { project: String, path: String, name: String },
    /// Makes the project's folder, unless it exists. A [`Seed`] comes on stdin.
    Create(Layout),
    /// Is the watcher of this stage.
    Watch(OsString),
}

/// Names within `parent`, which is relative to the home folder.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Layout {
    pub parent: String,
    pub name: String,
    /// The folder that holds the copy. If that is not `name`, then `name` is a link to its `subfolder`.
    pub top: String,
    pub subfolder: String,
    /// Begins the name of a folder that is still being filled.
    pub stage_prefix: String,
}

#[derive(Deserialize, Serialize)]
pub struct Seed {
    /// These two are for a user who has none yet.
    pub git_config: String,
    pub git_ignores: String,
    pub source: Source,
}

#[derive(Deserialize, Serialize)]
pub enum Source {
    Empty,
    Clone {
        url: String,
    },
    /// It follows on stdin.
    Tree,
}
