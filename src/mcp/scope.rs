//! The folders that the server was started for, and the checkouts and VMs that lie in them.

use std::path::{Component, Path, PathBuf};

use crate::engine::{Machines, Vm};
use crate::error::{Error, Result};
use crate::host::git::Repository;
use crate::host::git_reach;
use crate::host::home;
use crate::project::{self, Checkout};

pub struct Scope {
    /// Canonical, and at least one.
    folders: Vec<PathBuf>,
}

impl Scope {
    pub fn of(folders: impl IntoIterator<Item = PathBuf>) -> Result<Self> {
        let resolve = |folder: PathBuf| {
            let resolved = folder.canonicalize().ok().filter(|resolved| resolved.is_dir());
            resolved.ok_or_else(|| Error::usage(format!("{} is not a folder", folder.display())))
        };
        let folders = folders.into_iter().map(resolve).collect::<Result<Vec<_>>>()?;
        if folders.is_empty() { Err(Error::usage("there is no folder to serve")) } else { Ok(Self { folders }) }
    }

    /// For a folder that nobody named. Some clients start their servers in `/` or in the home folder.
    pub fn implied(folder: &Path) -> Result<Self> {
        let scope = Self::of([folder.to_owned()])?;
        let home = home::canonical();
        if scope.covers(home.as_deref().unwrap_or(Path::new("/"))) {
            let message = format!("{} is too broad to serve unasked", scope.describe());
            return Err(Error::usage(message).hint("name the folders: bothy mcp DIR"));
        }
        Ok(scope)
    }

    pub fn describe(&self) -> String {
        Vec::from_iter(self.folders.iter().map(|folder| folder.display().to_string())).join(", ")
    }

    fn covers(&self, canonical: &Path) -> bool {
        self.folders.iter().any(|folder| canonical.starts_with(folder))
    }

    fn covers_with(&self, further: &[PathBuf], canonical: &Path) -> bool {
        self.covers(canonical) || further.iter().any(|folder| canonical.starts_with(folder))
    }

    /// The same words for a path that is absent and one that is outside, so that the host cannot be probed.
    pub fn folder(&self, path: Option<&Path>) -> Result<PathBuf> {
        let asked = path.map_or_else(|| self.folders[0].clone(), |path| self.folders[0].join(path));
        let climbs = asked.components().any(|step| step == Component::ParentDir);
        let found = asked.canonicalize().ok().filter(|found| !climbs && self.covers(found) && found.is_dir());
        found.ok_or_else(|| {
            Error::not_found(format!("{} is not a served folder", asked.display()))
                .hint(format!("name a folder in {}, without `..`", self.describe()))
        })
    }

    pub fn find_checkout(&self, path: Option<&Path>) -> Result<Option<Checkout>> {
        let Some(checkout) = project::find(&self.folder(path)?, false)? else { return Ok(None) };
        if !self.covers(&checkout.root) {
            return Err(Error::not_found("that folder's project begins above the served folders")
                .hint("the user can start `bothy mcp` for the whole project"));
        }
        self.check_repository(&checkout.root)?;
        Ok(Some(checkout))
    }

    /// Those at the top of the folders.
    pub fn checkouts(&self) -> impl Iterator<Item = Checkout> {
        self.folders.iter().filter_map(|folder| self.find_checkout(Some(folder)).ok().flatten())
    }

    pub fn checkout(&self, path: Option<&Path>) -> Result<Checkout> {
        self.find_checkout(path)?.ok_or_else(|| {
            Error::not_found("there is no project in that folder")
                .hint("set `path` to a git repository, or to a folder with a .project.yaml")
        })
    }

    pub fn vms<'a>(&self, machines: &'a Machines) -> Result<Vec<Vm<'a>>> {
        let mut vms = machines.readable_vms()?;
        vms.retain(|vm| vm.checkout_root().is_some_and(|root| self.covers(root)));
        Ok(vms)
    }

    pub fn vm<'a>(&self, machines: &'a Machines, name: &str) -> Result<Vm<'a>> {
        let vm = self.vms(machines)?.into_iter().find(|vm| vm.name == name).ok_or_else(|| {
            Error::not_found(format!("the served folders have no VM named {name}")).hint("vm_list lists them")
        })?;
        vm.checkout_root().map(|root| self.check_repository(root)).transpose()?;
        Ok(vm)
    }

    /// A VM is sent its checkout's history, so `.git` must not lead to a repository that is not served.
    fn check_repository(&self, root: &Path) -> Result<()> {
        Repository::of(root)?.map_or(Ok(()), |repository| self.check_history(&repository, &[]).map(drop))
    }

    /// Before a checkout is sent, as the repositories in it go along. It lists every file, too slow for each call.
    pub fn check_contents(&self, root: &Path) -> Result<()> {
        let (top, own) = match Repository::of(root)? {
            Some(repository) => (repository.top.clone(), self.check_history(&repository, &[])?),
            None => (root.to_owned(), Vec::new()),
        };
        self.check_tree(&top, &own)
    }

    fn check_tree(&self, top: &Path, own: &[PathBuf]) -> Result<()> {
        let leads_out = |path: &Path| git_reach::leads_out(path, &|path| self.covers_with(own, path));
        if let Some((key, _)) = git_reach::named_by_settings(top)?.iter().find(|(_, path)| leads_out(path)) {
            let message = format!("the git setting {key} of {} leads out of the served folders", top.display());
            return Err(Error::in_the_way(message).hint("the user can move it to their global git settings"));
        }
        let check = |nested: &Repository| self.check_tree(&nested.top, &self.check_history(nested, own)?);
        git_reach::nested_in(top)?.iter().try_for_each(check)
    }

    /// It may use the folders of the repositories around it, as a submodule does. Gives those with its own.
    fn check_history(&self, repository: &Repository, outer: &[PathBuf]) -> Result<Vec<PathBuf>> {
        let own = [outer, &git_reach::own_folders(repository)?].concat();
        if git_reach::stays_within(repository, &|path| self.covers_with(&own, path))? {
            return Ok(own);
        }
        Err(Error::in_the_way(format!("the .git of {} leads out of the served folders", repository.top.display()))
            .hint("the user can start `bothy mcp` for that repository's folder too"))
    }
}
