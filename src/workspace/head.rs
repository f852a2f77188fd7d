//! Which branch and commit a repository is on, found out cheaply on either side.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::host::git::{Repository, is_object_id};
use crate::host::process::run;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Head {
    /// `None` when detached.
    pub branch: Option<String>,
    /// `None` before the first commit.
    pub commit: Option<String>,
}

/// `None` if the checkout is in no repository.
pub fn host_head(checkout: &Path) -> Result<Option<Head>> {
    Repository::of(checkout)?.map(|repository| repository.head()).transpose()
}

/// Whether the head line of a guest's report says that the project's folder is gone.
pub fn is_missing(line: &str) -> bool {
    line.trim_end_matches('\n') == "missing"
}

/// `None` if the guest has no repository, or talks nonsense.
pub fn parse_head(line: &str) -> Option<Head> {
    let rest = line.trim_end_matches('\n').strip_prefix("head ")?;
    let (commit, branch) = rest.split_once(' ').unwrap_or((rest, ""));
    let head = Head {
        branch: (!branch.is_empty()).then(|| branch.to_owned()),
        commit: (commit != "-").then(|| commit.to_owned()),
    };
    head.if_sane()
}

impl Head {
    /// For one that a guest has named.
    pub fn if_sane(self) -> Option<Self> {
        let branch = self.branch.as_deref().unwrap_or_default();
        let is_sane = self.commit.as_deref().map_or(!branch.is_empty(), is_object_id)
            && branch.len() <= 1024
            && !branch.contains(|letter: char| letter.is_control() || letter == ' ');
        is_sane.then_some(self)
    }
}

/// How many commits a fast-forward would bring the guest. `None` if there are none, or it would be no fast-forward.
pub fn commits_ahead(checkout: &Path, guest: &Head, host: &Head) -> Result<Option<u32>> {
    let (old, Some(new)) = (guest.commit.as_deref(), host.commit.as_deref()) else { return Ok(None) };
    if guest.branch != host.branch || old == Some(new) || !old.into_iter().chain([new]).all(is_object_id) {
        return Ok(None);
    }
    let Some(repository) = Repository::of(checkout)? else { return Ok(None) };
    match old {
        Some(old) if !repository.is_ancestor(old, new)? => Ok(None),
        _ => repository.count_commits(old, new).map(Some),
    }
}

impl Repository {
    pub fn head(&self) -> Result<Head> {
        self.head_from_files().map_or_else(|| self.head_from_git(), Ok)
    }

    /// The usual cases, without the cost of starting git.
    fn head_from_files(&self) -> Option<Head> {
        let read = |path: &Path| std::fs::read_to_string(path).ok().map(|text| text.trim_end().to_owned());
        let head = read(&self.git_dir.join("HEAD"))?;
        let (branch, commit) = match head.strip_prefix("ref: ") {
            None => (None, head.clone()),
            Some(name) => {
                let commit = read(&self.common_dir.join(name)).or_else(|| {
                    let packed = read(&self.common_dir.join("packed-refs"))?;
                    packed.lines().find_map(|line| Some(line.strip_suffix(name)?.strip_suffix(' ')?.to_owned()))
                })?;
                (Some(name.strip_prefix("refs/heads/")?.to_owned()), commit)
            }
        };
        is_object_id(&commit).then_some(Head { branch, commit: Some(commit) })
    }

    fn head_from_git(&self) -> Result<Head> {
        let answer = |arguments: &[&str]| -> Result<Option<String>> {
            let finished = run(&mut self.git(arguments)?).capture()?;
            if finished.status.code() == Some(1) {
                return Ok(None);
            }
            Ok(Some(String::from_utf8_lossy(&finished.success()?).trim_end().to_owned()))
        };
        let name = answer(&["symbolic-ref", "-q", "HEAD"])?;
        Ok(Head {
            branch: name.and_then(|name| Some(name.strip_prefix("refs/heads/")?.to_owned())),
            commit: answer(&["rev-parse", "-q", "--verify", "HEAD"])?,
        })
    }
}
