//! A command on the host's own kernel and tools, confined by Bubblewrap to one repository.

mod bridge;
mod bubblewrap;
mod environment;
mod events;
mod git_dirs;
mod hidden;
mod home;
pub mod inside;
mod launch;
mod mounts;
mod network;
mod place;
mod presets;
mod proxy;
mod recovery;
mod run_dir;
mod shell;
mod terminal;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use self::bubblewrap::Bubblewrap;
use self::hidden::Hidden;
pub use self::network::{Network, NetworkOptions};
pub use self::place::Place;
use crate::catalog::Catalog;
use crate::error::{Error, Result};
use crate::progress::Progress;
use crate::project::Project;
use crate::store::Store;

/// Where a sandbox finds what bothy gives it.
const SHARED_DIR: &str = "/run/bothy";

/// What the user asked for.
pub struct Options {
    /// Empty for the user's shell.
    pub argv: Vec<OsString>,
    pub network: NetworkOptions,
    pub save_git: bool,
    pub allow_git_push: bool,
    pub disk_tmp: bool,
    pub ssh_agent: bool,
    pub exposed: Vec<PathBuf>,
    pub kept_variables: Vec<String>,
}

/// A sandbox that is decided on. Nothing is written until it runs.
pub struct Sandbox<'a> {
    store: &'a Store,
    bubblewrap: Bubblewrap,
    hidden: Hidden,
    pub place: Place,
    pub network: Network,
    pub options: Options,
}

impl<'a> Sandbox<'a> {
    pub fn plan(
        store: &'a Store,
        catalog: &Catalog,
        place: Place,
        project: Project,
        mut options: Options,
    ) -> Result<Self> {
        if !cfg!(target_os = "linux") {
            return Err(Error::failed("the sandbox needs Linux").hint("`bothy up` gives the project a VM"));
        }
        if options.ssh_agent {
            let missing = || Error::not_found("no ssh agent is running: SSH_AUTH_SOCK is not set");
            options.exposed.push(std::env::var_os("SSH_AUTH_SOCK").ok_or_else(missing)?.into());
        }
        let hidden = Hidden::find(&place, store, &options.exposed)?;
        let network = Network::decide(store, catalog, &place, project, &options.network)?;
        Ok(Self { store, bubblewrap: Bubblewrap::find(&place, store)?, hidden, place, network, options })
    }

    pub fn hidden_paths(&self) -> Vec<&Path> {
        self.hidden.masked.iter().map(PathBuf::as_path).collect()
    }

    pub fn read_only_git_paths(&self) -> Vec<&Path> {
        self.place.git.iter().flat_map(|git| &git.read_only).map(PathBuf::as_path).collect()
    }

    pub fn saves_git(&self) -> bool {
        self.options.save_git && self.place.git.is_some()
    }

    pub fn warnings(&self) -> impl Iterator<Item = &String> {
        self.place.git.iter().flat_map(|git| &git.warnings).chain(&self.network.warnings)
    }

    /// Gives the command's exit code.
    pub fn run(&self, progress: &dyn Progress) -> Result<u8> {
        self.bubblewrap.remember(self.store)?;
        self.network.remember(self.store, &self.place)?;
        let Some(git) = &self.place.git else { return launch::launch(self, progress) };
        if self.options.save_git {
            let copy = recovery::save(self.store, &git.common_dir, progress)?;
            progress.note(&format!("the git metadata is saved in {}", copy.display()));
        }
        git.create_missing()?;
        let code = launch::launch(self, progress);
        git.undo_redirection(progress)?;
        code
    }
}
