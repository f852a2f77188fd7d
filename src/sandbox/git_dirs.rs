//! A checkout's git folders, and the parts of them that could make the host's git run a program.
//!
//! An earlier sandbox may have written all that is read here, so git itself is never run.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::error::{Error, Result};
use crate::host::git::Repository;
use crate::progress::Progress;
use crate::store;

/// Git takes its settings and hooks from the folder that this file names.
const REDIRECTION: &str = "commondir";

pub struct GitDirs {
    pub common_dir: PathBuf,
    pub read_only: BTreeSet<PathBuf>,
    pub warnings: Vec<String>,
}

impl GitDirs {
    pub fn of(top: &Path) -> Result<Self> {
        let entry = top.join(".git");
        refuse_redirection(&entry)?;
        let repository = Repository::at(top).ok_or_else(|| {
            Error::in_the_way(format!("{} leads to no git repository", entry.display()))
                .hint("restore it from a recovery copy, or remove it")
        })?;
        let git_dir = fs_err::canonicalize(repository.git_dir)?;
        let common_dir = fs_err::canonicalize(repository.common_dir)?;
        refuse_redirection(&common_dir)?;
        if !belongs_to(top, &git_dir, &common_dir) {
            let message = format!("{} leads to {}, which does not lead back", entry.display(), common_dir.display());
            return Err(Error::in_the_way(message)
                .hint("if you moved this worktree, run: git worktree repair")
                .hint("if you gave it a separate git folder, set core.worktree there"));
        }

        let mut dirs = Self { common_dir, read_only: BTreeSet::new(), warnings: Vec::new() };
        if entry != git_dir {
            dirs.protect(entry);
        }
        dirs.protect_settings(top)?;
        Ok(dirs)
    }

    fn protect_settings(&mut self, top: &Path) -> Result<()> {
        let common_dir = self.common_dir.clone();
        self.protect(common_dir.join("hooks"));
        self.protect(common_dir.join("config"));
        let per_worktree = text_of(&common_dir.join("config")).to_lowercase().contains("worktreeconfig");
        let own_config = per_worktree.then_some("config.worktree");
        own_config.into_iter().for_each(|name| self.protect(common_dir.join(name)));

        let worktrees = common_dir.join("worktrees");
        for folder in store::names_in(&worktrees)?.iter().map(|name| worktrees.join(name)) {
            if worktree_of(&folder).is_some_and(|worktree| worktree.starts_with(top)) {
                [REDIRECTION, "gitdir"].into_iter().chain(own_config).for_each(|name| self.protect(folder.join(name)));
            } else {
                self.protect(folder);
            }
        }
        Ok(())
    }

    /// A mount would follow a link, and could so uncover what is hidden.
    fn protect(&mut self, path: PathBuf) {
        match path.ancestors().find(|part| part.is_symlink()) {
            Some(link) => self.warnings.push(format!("{} is a link, so it cannot be read-only", link.display())),
            None => drop(self.read_only.insert(path)),
        }
    }

    /// Only what exists can be made read-only.
    pub fn create_missing(&self) -> Result<()> {
        for path in self.read_only.iter().filter(|path| !path.exists()) {
            if path.ends_with("hooks") { fs_err::create_dir(path)? } else { fs_err::write(path, "")? }
        }
        Ok(())
    }

    /// No mount can keep this file from being made, as git refuses an empty one.
    pub fn undo_redirection(&self, progress: &dyn Progress) -> Result<()> {
        let file = self.common_dir.join(REDIRECTION);
        if file.symlink_metadata().is_ok() {
            store::remove(&file)?;
            progress.warn(&format!("removed {}, which would have given git other settings and hooks", file.display()));
        }
        Ok(())
    }
}

fn refuse_redirection(folder: &Path) -> Result<()> {
    let file = folder.join(REDIRECTION);
    if file.symlink_metadata().is_err() {
        return Ok(());
    }
    Err(Error::in_the_way(format!("{} gives git the settings and hooks of another folder", file.display()))
        .hint("remove it before you run git here"))
}

/// A checkout can name any git folder, so one outside it has to name the checkout in turn.
fn belongs_to(top: &Path, git_dir: &Path, common_dir: &Path) -> bool {
    if git_dir.starts_with(top) {
        return common_dir == git_dir;
    }
    if git_dir != common_dir {
        return git_dir.parent() == Some(&common_dir.join("worktrees"))
            && worktree_of(git_dir).is_some_and(|worktree| worktree == top);
    }
    let settings = text_of(&git_dir.join("config")) + &text_of(&git_dir.join("config.worktree"));
    let mut named = settings.lines().filter_map(|line| line.trim().strip_prefix("worktree = "));
    named.any(|path| git_dir.join(path.trim_matches('"')).canonicalize().is_ok_and(|path| path == top))
}

fn worktree_of(git_dir: &Path) -> Option<PathBuf> {
    let entry = text_of(&git_dir.join("gitdir"));
    git_dir.join(entry.strip_suffix('\n')?).parent()?.canonicalize().ok()
}

/// Empty unless it is a plain file: opening a pipe would hang.
fn text_of(file: &Path) -> String {
    let bytes = file.is_file().then(|| std::fs::read(file).ok()).flatten();
    String::from_utf8_lossy(&bytes.unwrap_or_default()).into_owned()
}
