//! bothy's own files in the user's account.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// It is only ever in the guest's memory.
pub const SECRETS: &str = "/run/bothy/user/secrets";
/// The folders in it.
pub const KINDS: [&str; 3] = ["vars", "files", "git"];

#[derive(Clone, Debug, Deserialize, Serialize)]
pub enum Request {
    /// Answers with a [`Status`]. The project's folder is relative to the home folder.
    Report { project: String },
    /// Takes a string, with each as `NAME=VALUE` and a zero byte.
    SetVars,
    /// Takes a [`Brief`].
    Brief,
    /// Takes a [`Parcel`], and answers with those paths of its links that other files have taken.
    Secrets { project: String },
    /// Claude Code's, to stdout.
    ReadSettings,
    /// Takes them as a string.
    WriteSettings,
    /// Takes a tree of files for the home folder. Those that exist stay.
    AddFiles,
    /// Answers with those of the folders that hold anything.
    Filled(Vec<String>),
}

#[derive(Default, Deserialize, Serialize)]
pub struct Status {
    pub start_is_running: bool,
    pub setup_is_running: bool,
    /// Those that have been launched.
    pub services: BTreeMap<String, super::service::Status>,
    /// `head COMMIT BRANCH`, `none` or `missing`.
    pub head_line: String,
    /// As they were set.
    pub vars: String,
    /// The version of a kernel that was installed after the one that runs.
    pub new_kernel: Option<String>,
    /// An update has asked for a boot.
    pub needs_boot: bool,
    /// Since it started, someone has run a command in it or changed its files.
    pub was_entered: bool,
}

/// What the guest, and the agents in it, are told of it.
#[derive(Deserialize, Serialize)]
pub struct Brief {
    pub text: String,
    pub json: String,
    pub status: String,
    /// What comes before the usual `PATH`.
    pub path: String,
    /// A further name for the project's folder, beside it, and the real one.
    pub link: Option<(String, String)>,
    /// For the agents' own instructions.
    pub block: String,
    /// Claude Code's, for a user who has none.
    pub settings: String,
}

/// All the secrets that a guest is to hold.
#[derive(Default, Deserialize, Serialize)]
pub struct Parcel {
    /// By their paths in [`SECRETS`]. A value of `None` leaves the guest the one that it has.
    pub entries: BTreeMap<String, Option<Vec<u8>>>,
    /// Names of files, each with its path in the project.
    pub links: Vec<(String, String)>,
    pub git_config: String,
    /// Lines of a `known_hosts` file.
    pub known_hosts: String,
}
