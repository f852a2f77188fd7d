//! Which project a folder belongs to.

use std::path::{Path, PathBuf};

use crate::error::{Error, Result};
use crate::host::home;

pub const FILE_NAMES: [&str; 2] = [".project.yaml", ".project.yml"];
/// One person's overrides.
pub const LOCAL_FILE_NAMES: [&str; 2] = [".project.local.yaml", ".project.local.yml"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Checkout {
    /// Canonical.
    pub root: PathBuf,
    /// `None` for a git repository that has no project file.
    pub file: Option<PathBuf>,
}

impl Checkout {
    pub fn local_file(&self) -> Result<Option<PathBuf>> {
        one_of(LOCAL_FILE_NAMES, &self.root)
    }
}

/// The nearest folder, from `start` upward, that has a project file or is the root of a repository, submodule or
/// worktree. With `outer`, the next one out.
pub fn find(start: &Path, outer: bool) -> Result<Option<Checkout>> {
    let home = home::canonical();
    find_below(home.as_deref(), start, outer)
}

fn find_below(home: Option<&Path>, start: &Path, outer: bool) -> Result<Option<Checkout>> {
    let start = start.canonicalize().map_err(|error| {
        Error::usage(format!("cannot open the current folder: {error}")).hint("if it was deleted, `cd` to another")
    })?;
    // A repository of dotfiles must not make all of the home folder one project.
    let candidates = start.ancestors().take_while(|&folder| Some(folder) != home && folder.parent().is_some());
    let is_root = |folder: &&Path| FILE_NAMES.iter().chain(&[".git"]).any(|name| has_entry(&folder.join(name)));
    let Some(root) = candidates.filter(is_root).nth(usize::from(outer)) else { return Ok(None) };
    Ok(Some(Checkout { root: root.to_owned(), file: one_of(FILE_NAMES, root)? }))
}

fn one_of(names @ [usual, other]: [&str; 2], folder: &Path) -> Result<Option<PathBuf>> {
    let mut files = Vec::from_iter(names.iter().map(|name| folder.join(name)).filter(|file| has_entry(file)));
    if files.len() > 1 {
        let error = Error::usage(format!("{} has both {usual} and {other}", folder.display()));
        return Err(error.hint("remove one of them"));
    }
    Ok(files.pop())
}

/// A broken link counts, so that it is reported instead of an outer project being used.
fn has_entry(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tree(files: &[&str]) -> (tempfile::TempDir, PathBuf) {
        let dir = tempfile::tempdir().unwrap();
        let home = dir.path().canonicalize().unwrap();
        for file in files.iter().map(|file| home.join(file)) {
            std::fs::create_dir_all(file.parent().unwrap()).unwrap();
            std::fs::write(file, "").unwrap();
        }
        (dir, home)
    }

    fn found(home: &Path, start: &str, outer: bool) -> Option<Checkout> {
        find_below(Some(home), &home.join(start), outer).unwrap()
    }

    #[test]
    fn a_subfolder_uses_the_nearest_file_also_through_a_link() {
        let (_dir, home) = tree(&["shop/.git/HEAD", "shop/.project.yaml", "shop/api/.project.yml", "shop/api/src/a"]);
        std::os::unix::fs::symlink("shop/api/src", home.join("link")).unwrap();
        let api = Checkout { root: home.join("shop/api"), file: Some(home.join("shop/api/.project.yml")) };
        assert_eq!(found(&home, "shop/api/src", false), Some(api.clone()));
        assert_eq!(found(&home, "link", false), Some(api));
    }

    #[test]
    fn a_nested_repository_is_its_own_project_and_outer_reaches_past_it() {
        let (_dir, home) = tree(&["shop/.project.yaml", "shop/nested/.git/HEAD", "shop/submodule/.git"]);
        for inner in ["shop/nested", "shop/submodule"] {
            assert_eq!(found(&home, inner, false), Some(Checkout { root: home.join(inner), file: None }));
            assert_eq!(found(&home, inner, true).unwrap().root, home.join("shop"));
        }
        assert_eq!(found(&home, "shop", true), None);
    }

    #[test]
    fn the_home_folder_and_the_root_are_never_projects() {
        let (_dir, home) = tree(&[".git/HEAD", ".project.yaml", "notes/a"]);
        assert_eq!(
            [found(&home, "", false), found(&home, "notes", false), found(&home, "/", false)],
            [None, None, None]
        );
    }

    #[test]
    fn both_spellings_at_once_are_an_error() {
        let (_dir, home) = tree(&["shop/.project.yaml", "shop/.project.yml"]);
        assert!(find_below(Some(&home), &home.join("shop"), false).unwrap_err().message.contains("has both"));
    }
}
