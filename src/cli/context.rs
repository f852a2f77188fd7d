//! What every command starts from: the terminal, the folder that it was run in, and the user's VMs.

use std::path::PathBuf;

use super::Globals;
use super::ui::Ui;
use crate::client;
use crate::engine::{Machines, Vm, mirror};
use crate::error::{Error, Result};
use crate::project::{self, Checkout, Folder};
use crate::remote::{self, hosts};
use crate::settings::Settings;
use crate::store::Store;

pub struct Context<'a> {
    pub ui: &'a Ui,
    /// Those of the host that was named, or that has the checkout's VM, or else of the usual one.
    pub machines: Machines,
    /// Those of all other hosts, this machine among them.
    others: Vec<Machines>,
    pub is_host_named: bool,
    /// The current folder, or that of `-C`.
    pub dir: PathBuf,
    outer_project: bool,
}

impl<'a> Context<'a> {
    pub(super) fn new(globals: &Globals, ui: &'a Ui) -> Result<Self> {
        let dir = globals.dir.clone().unwrap_or_else(|| ".".into());
        if globals.dir.is_some() && !dir.is_dir() {
            return Err(Error::usage(format!("-C: {} is not a folder", dir.display())));
        }
        let store = Store::locate()?;
        let mut settings = Settings::load(&store.config_dir)?;
        if let Some(backend) = globals.backend {
            settings.set_backend_from_flag(backend);
        }
        let (hosts, is_host_named) = (store.host_names()?, globals.on.is_some());
        let of_the_checkout = || {
            let checkout = project::find(&dir, globals.parent).ok().flatten()?;
            mirror::host_of(&store, &Folder::at(&checkout.root).ok()?).ok().flatten()
        };
        let wanted = match globals.on.clone() {
            None if let Some(store) = (!hosts.is_empty()).then(of_the_checkout).flatten() => store.host,
            None => std::env::var("BOTHY_ON").ok().filter(|name| !name.is_empty()).or(hosts::usual(&store)?),
            named => named,
        };
        let chosen = hosts::named(&store, wanted.as_deref().unwrap_or(hosts::LOCAL))?;
        let others = hosts.into_iter().map(Some).chain([None]).filter(|host| *host != chosen.host);
        let others = others.map(|host| remote::machines(store.on(host.as_deref()), settings.clone())).collect();
        let machines = remote::machines(chosen, settings);
        Ok(Self { ui, machines, others, is_host_named, dir, outer_project: globals.parent })
    }

    pub fn every_host(&self) -> impl Iterator<Item = &Machines> {
        std::iter::once(&self.machines).chain(&self.others)
    }

    /// The VMs of the host that is known to have this name, or else of the command's own.
    pub fn host_of(&self, name: &str) -> Result<&Machines> {
        let is_open = !self.is_host_named && !self.others.is_empty();
        let hosts = if is_open { mirror::hosts_with(&self.machines.store, name)? } else { Vec::new() };
        Ok(self.every_host().find(|machines| hosts.last() == Some(&machines.store.host)).unwrap_or(&self.machines))
    }

    /// The VMs of the host that the user has called this.
    pub fn on(&self, host: &str) -> Result<&Machines> {
        let store = hosts::named(&self.machines.store, host)?;
        Ok(self.every_host().find(|machines| machines.store.host == store.host).unwrap_or(&self.machines))
    }

    pub fn named(&self, name: &str) -> Result<Vm<'_>> {
        self.host_of(name)?.named(name)
    }

    pub fn find_checkout(&self) -> Result<Option<Checkout>> {
        project::find(&self.dir, self.outer_project)
    }

    pub fn checkout(&self) -> Result<Checkout> {
        self.find_checkout()?.ok_or_else(|| {
            let place = if self.outer_project { "around this one" } else { "here" };
            Error::not_found(format!("there is no project {place}"))
                .hint("a project is a git repository, or a folder with a .project.yaml")
                .hint("to make this folder one: bothy init --project")
                .hint("for a VM without a project, name it: bothy up NAME")
        })
    }

    /// The VM with this name, or else the checkout's.
    pub fn vm(&self, name: Option<&str>) -> Result<Vm<'_>> {
        match name {
            Some(name) => self.named(name),
            None => client::of_checkout(&self.machines, &self.checkout()?),
        }
    }

    /// Fails unless `--yes` was given or the user agrees.
    pub fn approve(&self, yes: bool, question: &str) -> Result<()> {
        if yes || self.ui.confirm(question)? { Ok(()) } else { Err(Error::cancelled()) }
    }
}
