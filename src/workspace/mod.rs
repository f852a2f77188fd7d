//! The guest's copy of a checkout: sending it, keeping it in step, and bringing work back.

mod advance;
mod archive;
mod back;
mod config;
mod content;
mod create;
mod decide;
mod editor_copy;
mod fast_forward;
mod follow;
mod gate;
mod guest_copy;
mod guest_git;
mod head;
mod history;
mod home;
mod ignoring;
mod inputs;
mod layout;
mod on_disk;
mod remote;
mod replace;
mod replaced;
mod rescue;
mod safe_path;
mod saved;
mod scan;
mod scope;
mod sent;
mod spelling;
mod stamp;
mod survey;
mod sync;
#[cfg(test)]
mod tests;
mod tracker;
mod triage;
mod uncommitted;
mod unsaved;

use std::path::Path;

pub use self::config::Config;
pub use self::fast_forward::FastForward;
pub use self::follow::{Differences, Follower};
pub use self::gate::admission;
pub use self::head::{Head, commits_ahead, host_head, is_missing, parse_head};
pub use self::home::{home_repository, note_repository};
pub use self::inputs::{
    INPUTS_FILE, Watch, changed_inputs, first_with_same_inputs, git_mark, may_have_packed_own_work, take_inputs,
};
pub use self::layout::some_of;
pub use self::remote::{add_remote, remove_remote};
pub use self::replaced::Bin;
pub use self::safe_path::names_git;
pub use self::scan::unignored_files;
pub use self::sync::Synced;
pub use self::unsaved::Unsaved;
use crate::guest::Shell;

/// A project's folder in one guest.
pub struct Workspace<'a> {
    pub shell: &'a dyn Shell,
    /// Relative to the guest's home, such as `code/shop`.
    pub dir: &'a str,
    /// A private folder on the host, for what is remembered about this guest.
    pub state_dir: &'a Path,
    /// No other gets an ignored file.
    pub is_trusted: bool,
}
