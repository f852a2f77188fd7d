//! Refs for work that has outlived its VM. No remote's fetch writes to them or prunes them.

use super::history::FETCHED_REFS;
use crate::error::{Error, Result};
use crate::host::git::Repository;

/// Follows the VM's name, which cannot hold a dot.
const SAVED: &str = ".saved";

/// Keeps what only the fetched branches of an earlier VM of this name hold, since the next fetch overwrites them.
pub fn keep_fetched(repository: &Repository, vm: &str) -> Result<()> {
    let prefix = format!("{FETCHED_REFS}{vm}/");
    let listing = repository.text(&["for-each-ref", "--format=%(objectname) %(refname)", &prefix])?;
    for (commit, name) in listing.lines().filter_map(|line| line.split_once(&format!(" {prefix}"))) {
        let others = format!("--exclude={prefix}*");
        if !repository.text(&["rev-list", "-1", commit, "--not", &others, "--all", "--"])?.is_empty() {
            keep(repository, vm, name, commit)?;
        }
    }
    Ok(())
}

/// Points a ref at `commit`, under another name if this one is invalid or holds other work.
pub fn keep(repository: &Repository, vm: &str, name: &str, commit: &str) -> Result<String> {
    // A fetch succeeds although a shallow source left the history incomplete.
    repository.text(&["rev-list", "--quiet", "--objects", commit, "--not", "--all", "--"])?;
    for name in [name.to_owned(), with_id(name, commit), format!("rescued-{commit}")] {
        let full = format!("{FETCHED_REFS}{vm}{SAVED}/{name}");
        // With an empty old value, only a ref that does not exist is written.
        let is_set = repository.succeeds(&["update-ref", &full, commit, ""])?
            || (repository.is_ancestor(&full, commit)? && repository.succeeds(&["update-ref", &full, commit])?);
        if is_set {
            return Ok(full.trim_start_matches("refs/remotes/").to_owned());
        }
    }
    Err(Error::failed(format!("cannot make a ref for {commit} under {FETCHED_REFS}{vm}{SAVED}")))
}

pub fn with_id(name: &str, commit: &str) -> String {
    format!("{name}-{}", &commit[..8])
}
