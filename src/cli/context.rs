//! What every command starts from: the terminal, the folder that it was run in, and the user's VMs.

use std::path::PathBuf;

use super::Globals;
use super::ui::Ui;
use crate::client;
use crate::engine::{Machines, Vm};
use crate::error::{Error, Result};
use crate::project::{self, Checkout};
use crate::settings::Settings;
use crate::store::Store;

pub struct Context<'a> {
    pub ui: &'a Ui,
    pub machines: Machines,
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
        Ok(Self { ui, machines: Machines::new(store, settings), dir, outer_project: globals.parent })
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
            Some(name) => self.machines.named(name),
            None => client::of_checkout(&self.machines, &self.checkout()?),
        }
    }

    /// Fails unless `--yes` was given or the user agrees.
    pub fn approve(&self, yes: bool, question: &str) -> Result<()> {
        if yes || self.ui.confirm(question)? { Ok(()) } else { Err(Error::cancelled()) }
    }
}
