//! Brings the guest's uncommitted edits to the checkout: first a plan that holds their bytes, then exactly that.

mod apply;
mod consent;
mod plan;

use std::path::PathBuf;

use tempfile::TempDir;

use super::content::Content;
use crate::protocol::workspace::Found;

pub struct BackPlan {
    pub(super) edits: Vec<Edit>,
    /// They are too large for a look that nobody has asked for.
    pub(super) unread: Vec<PathBuf>,
    /// The one that the guest is on, if it is not the one that it last got.
    pub(super) own_commit: Option<String>,
    /// Lines about what stays in the guest.
    refusals: Vec<String>,
    /// The files' bytes, by digest.
    downloads: TempDir,
}

pub(super) struct Edit {
    /// Relative to the top of the copy.
    pub path: PathBuf,
    name: String,
    pub in_guest: Found,
    /// When the plan was made.
    on_host: Option<Content>,
    pub is_conflict: bool,
}

/// What came of a plan.
#[derive(Debug, Default)]
pub struct Brought {
    pub files: Vec<String>,
    /// They changed on the host in the last moment, and stay as they are.
    pub passed_over: Vec<String>,
    /// The item in the trash with the host's versions.
    pub trashed: Option<String>,
}

impl Edit {
    fn is_deletion(&self) -> bool {
        self.in_guest.is(None)
    }
}

impl BackPlan {
    /// Nothing to apply, and nothing to tell.
    pub fn is_empty(&self) -> bool {
        self.edits.is_empty() && self.refusals.is_empty()
    }

    pub fn has_edits(&self) -> bool {
        !self.edits.is_empty()
    }

    pub fn lines(&self) -> Vec<String> {
        let edits = self.edits.iter().map(|edit| {
            let verb = match edit.on_host {
                _ if edit.is_deletion() => "delete",
                Some(_) => "change",
                None => "add",
            };
            format!("{verb} {}{}", edit.name, if edit.is_conflict { " (changed on the host too)" } else { "" })
        });
        edits.chain(self.refusals.iter().cloned()).collect()
    }
}
