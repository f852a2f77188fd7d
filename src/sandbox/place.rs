//! Which folder a sandbox may write to.

use std::path::{Path, PathBuf};

use super::git_dirs::GitDirs;
use crate::error::{Error, Result};
use crate::host::home;
use crate::project::Checkout;
use crate::store::Store;

/// Neither these nor the folders around them can be made writable.
const SHARED_FOLDERS: [&str; 9] =
    ["/home", "/media", "/mnt", "/opt", "/run/user", "/srv", "/tmp", "/usr/local/src", "/var/tmp"];
const SHARED_IN_HOME: [&str; 4] = [".cache", ".config", ".local/bin", ".local/share"];
/// Nor anything in these.
const SYSTEM_FOLDERS: [&str; 11] =
    ["/bin", "/boot", "/dev", "/etc", "/lib", "/proc", "/sbin", "/sys", "/usr/bin", "/usr/lib", "/usr/sbin"];

/// Every path is canonical.
pub struct Place {
    /// The top of the repository, or else of the project, or else the folder that was named.
    pub root: PathBuf,
    /// The folder that has the project file.
    pub(super) project: PathBuf,
    /// Where the command starts.
    pub(super) start: PathBuf,
    pub(super) home: PathBuf,
    pub(super) git: Option<GitDirs>,
}

impl Place {
    pub fn find(start: &Path, checkout: Option<&Checkout>, store: &Store) -> Result<Self> {
        let home = home::canonical();
        let home = home.filter(|home| home.parent().is_some());
        let home = home.ok_or_else(|| Error::failed("there is no home folder").hint("set HOME to one"))?;
        let start = fs_err::canonicalize(start)?;
        let project = checkout.map_or(&start, |checkout| &checkout.root).clone();
        let mut candidates = project.ancestors().take_while(|folder| !home.starts_with(folder));
        let top = candidates.find(|folder| folder.join(".git").symlink_metadata().is_ok());
        let git = top.map(GitDirs::of).transpose()?;
        let place = Self { root: top.unwrap_or(&project).to_owned(), project, start, home, git };
        place.writable().into_iter().try_for_each(|folder| place.refuse_broad(folder, store))?;
        Ok(place)
    }

    /// The root, and the git folder if that lies elsewhere.
    pub fn writable(&self) -> Vec<&Path> {
        let common_dir = self.git.as_ref().map(|git| git.common_dir.as_path());
        [self.root.as_path()].into_iter().chain(common_dir.filter(|folder| !folder.starts_with(&self.root))).collect()
    }

    pub(super) fn can_write(&self, path: &Path) -> bool {
        self.writable().iter().any(|folder| path.starts_with(folder))
    }

    fn refuse_broad(&self, folder: &Path, store: &Store) -> Result<()> {
        let mut shared = SHARED_FOLDERS.iter().chain(&SHARED_IN_HOME).map(|shared| self.home.join(shared));
        let mut own = [&store.config_dir, &store.state_dir].into_iter().map(|own| resolved(own));
        let reason = if shared.any(|shared| shared.starts_with(folder)) {
            "is too broad to be writable in a sandbox"
        } else if SYSTEM_FOLDERS.iter().any(|system| folder.starts_with(system)) {
            "belongs to the system, and cannot be writable in a sandbox"
        } else if own.any(|own| own.starts_with(folder) || folder.starts_with(own)) {
            "overlaps bothy's own settings or state, which a sandbox must not change"
        } else {
            return Ok(());
        };
        Err(Error::usage(format!("{} {reason}", folder.display())).hint("name one project: bothy sandbox DIR"))
    }
}

/// Canonical as far as it exists.
pub(super) fn resolved(path: &Path) -> PathBuf {
    let through = |part: &Path| Some(part.canonicalize().ok()?.join(path.strip_prefix(part).ok()?));
    path.ancestors().find_map(through).unwrap_or_else(|| path.to_owned())
}
