//! The ignored files of a checkout that ask to enter its VM.

use serde::{Deserialize, Serialize};

/// Paths are relative to the top of the repository.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Eq, Serialize)]
pub struct Admission {
    /// All that `.worktreeinclude` names.
    pub named: Vec<String>,
    /// Those of them that no plan has shown.
    pub newly_named: Vec<String>,
    /// They were ignored, and are no longer.
    pub unignored: Vec<String>,
}
