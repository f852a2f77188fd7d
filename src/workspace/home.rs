//! The host's repository that a guest's copy belongs to. It may outlive the checkout, as it does a linked worktree.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::Head;
use super::config::Config;
use super::history::lfs_store;
use super::layout::RECORD_ENDING;
use super::safe_path::is_plain;
use super::sent::Sent;
use crate::error::Result;
use crate::host::files::{names_in, replace};
use crate::host::git::Repository;
use crate::host::git_reach;
use crate::project::{Folder, Presence};

/// Holds the folder that all worktrees of the repository share.
const NOTE: &str = "repository.json";

/// Remembers the checkout's repository. It writes only what is new, and does not enter the guest.
pub fn note_repository(state_dir: &Path, checkout: &Path) -> Result<()> {
    let folder = Repository::of(checkout)?.and_then(|repository| Folder::at(&repository.common_dir).ok());
    match folder {
        Some(folder) if noted(state_dir).as_ref() != Some(&folder) => {
            replace(&state_dir.join(NOTE), &serde_json::to_vec(&folder)?)
        }
        _ => Ok(()),
    }
}

/// The checkout's repository or, without a checkout, the one that it had.
pub fn home_repository(state_dir: &Path, checkout: Option<&Path>) -> Result<Option<Repository>> {
    if let Some(checkout) = checkout.filter(|checkout| checkout.is_dir()) {
        return Repository::of(checkout);
    }
    let Some(folder) = noted(state_dir) else {
        return Ok(last_sent(state_dir).and_then(|(sent, head)| neighbour(&sent.first_top()?, &head)));
    };
    // One that has taken its place may be a new clone, or have nothing to do with it.
    let is_related = |repository: &Repository| {
        folder.presence() == Presence::Here || last_sent(state_dir).is_some_and(|(_, head)| has(repository, &head))
    };
    Ok(Repository::without_checkout(&folder.path).filter(is_related))
}

/// What `top` keeps of the submodule that was sent from `path`, whether or not that is checked out.
pub fn submodule(top: &Repository, sent: &Sent, path: &Path) -> Option<Repository> {
    let head_of = |path: &Path| sent.heads.get(path.to_str()?);
    head_of(path)?;
    let (above, head) = path.ancestors().skip(1).find_map(|above| Some((above, head_of(above)?)))?;
    let outer = if above.as_os_str().is_empty() { top.clone() } else { submodule(top, sent, above)? };
    let below = path.strip_prefix(above).ok()?;
    let listed = head.commit.as_ref().and_then(|commit| Config::of_submodules(&outer, commit).ok());
    let name = listed.as_ref().and_then(|listed| listed.submodule_at(below)).map_or(below, Path::new);
    let places = [&outer.git_dir, &outer.common_dir].map(|folder| folder.join("modules").join(name));
    places.iter().filter(|_| is_plain(name)).find_map(|place| Repository::without_checkout(place))
}

/// Whether all that would be sent of `repository` is the checkout's own. Whoever can write in the checkout can point a
/// `.git` at any other repository of the user's. `around` are those of the checkout, outermost first.
pub fn stays_at_home(state_dir: &Path, around: &[(PathBuf, Repository)], repository: &Repository) -> Result<bool> {
    let outer = around.iter().map(|(_, outer)| outer).filter(|outer| repository.top.starts_with(&outer.top));
    let mut own = outer.map(git_reach::own_folders).collect::<Result<Vec<_>>>()?.concat();
    own.extend(noted(state_dir).map(|folder| folder.path));
    let own = Vec::from_iter(own.iter().flat_map(|folder| folder.canonicalize()));
    let is_own = |path: &Path| own.iter().any(|folder| path.starts_with(folder));
    let lfs = lfs_store(repository, &Config::of(repository)?);
    Ok(git_reach::stays_within(repository, &is_own)? && !git_reach::leads_out(&lfs, &is_own))
}

/// A note that cannot be read is as good as none.
fn noted(state_dir: &Path) -> Option<Folder> {
    serde_json::from_slice(&std::fs::read(state_dir.join(NOTE)).ok()?).ok()
}

fn last_sent(state_dir: &Path) -> Option<(Sent, Head)> {
    let mut records = names_in(state_dir).ok()?.into_iter().filter(|name| name.ends_with(RECORD_ENDING));
    records.find_map(|name| {
        let sent = Sent::load(&state_dir.join(name)).ok()??;
        let head = sent.heads.get("")?.clone();
        Some((sent, head))
    })
}

fn has(repository: &Repository, head: &Head) -> bool {
    repository.present(head.commit.as_deref()).is_ok_and(|present| !present.is_empty())
}

/// The only repository around or beside `top` that has `head`, or else the only one of those with its branch.
fn neighbour(top: &Path, head: &Head) -> Option<Repository> {
    let parent = top.parent()?;
    let children = |folder: &Path| std::fs::read_dir(folder).into_iter().flatten().flatten();
    // Worktrees of `shop` are often kept in `shop.worktrees`.
    let parent_name = parent.file_name().unwrap_or_default().as_encoded_bytes();
    let namesakes = parent.parent().into_iter().flat_map(children);
    let namesakes = namesakes.filter(|entry| parent_name.starts_with(entry.file_name().as_encoded_bytes()));
    let beside = children(parent).chain(namesakes).map(|entry| entry.path());
    let found = parent.ancestors().map(Path::to_owned).chain(beside).filter_map(|folder| {
        let repository = Repository::without_checkout(&Repository::at(&folder).map_or(folder, |at| at.common_dir))?;
        Some((repository.git_dir.clone(), repository))
    });
    let mut related: Vec<_> = BTreeMap::from_iter(found).into_values().filter(|each| has(each, head)).collect();
    if related.len() > 1 {
        let branch = format!("refs/heads/{}", head.branch.as_ref()?);
        related.retain(|each| each.succeeds(&["show-ref", "--verify", "-q", &branch]).unwrap_or(false));
    }
    related.pop().filter(|_| related.is_empty())
}
