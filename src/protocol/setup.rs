//! Learning what `setup` takes from the checkout, and carrying what it has made to another copy.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

/// Has `/tmp`'s files while the disks are copied, since a boot empties that.
pub const KEPT_TMP: &str = "/var/lib/bothy/setup-tmp";

#[derive(Clone, Debug, Deserialize, Serialize)]
pub enum Request {
    /// Takes a list of the copy's files, and answers with an empty list once it watches. After another empty list it
    /// answers with the [`Sighting`]s, and then with one [`Remains`].
    Observe(Copy),
    /// On disks that were copied after an observation, wipes the checkout's own files and keeps the rest aside.
    Scrub,
    /// Puts what was kept aside into the copy at this path from the home folder.
    Adopt(String),
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Copy {
    /// Relative to the home folder.
    pub top: String,
    /// Relative to `top`. All in their `.git` counts among the copy's files.
    pub repositories: Vec<String>,
    /// In the home folder, those that hold files of the host's user.
    pub personal_folders: Vec<String>,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct Sighting {
    /// Relative to the top of the copy.
    pub path: OsString,
    pub kind: Use,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Use {
    /// Another program has looked for it, after which a look by `setup` is not seen.
    Glanced,
    /// Whether or not it was there.
    LookedFor,
    Listed,
    Opened,
    /// Or deleted.
    Changed,
}

/// What `setup` has left beside files.
#[derive(Debug, Default, Deserialize, Serialize)]
pub struct Remains {
    /// The names of programs that run on, outside any unit of their own.
    pub programs: Vec<String>,
    pub units: Vec<String>,
    pub has_changed_personal_files: bool,
    pub has_read_the_briefing: bool,
}
