//! What a tool works with during one call, and how it ends early.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Mutex;

use super::Scope;
use super::question::Question;
use super::report::Report;
use crate::client;
use crate::engine::{Machines, Vm};
use crate::error::{Error, Result};
use crate::host::locked;
use crate::settings::Settings;
use crate::store::Store;

/// What lasts as long as the server.
pub struct Shared {
    store: Store,
    settings: Settings,
    pub scope: Scope,
    /// The questions about a VM's secrets to which the user has said yes.
    entrusted: Mutex<BTreeSet<String>>,
}

impl Shared {
    pub fn new(machines: &Machines, scope: Scope) -> Self {
        Self { store: machines.store.clone(), settings: machines.settings.clone(), scope, entrusted: Mutex::default() }
    }

    /// Whether a served project or VM has a desktop. It asks no other host.
    pub fn serves_a_desktop(&self) -> bool {
        let machines = Machines::new(self.store.clone(), self.settings.clone());
        let projects = self.scope.checkouts().filter_map(|checkout| client::project_of(&machines, &checkout).ok());
        let vms = self.scope.vms(&machines).unwrap_or_default().into_iter().map(|vm| vm.record.system.contents.packs);
        projects.map(|project| project.packs).chain(vms).any(|packs| client::has_desktop(&packs, &machines.catalog))
    }
}

pub enum Halt {
    Failed(Error),
    /// The tool lets go of its locks, and runs anew once the user has said yes.
    Ask(Question),
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

pub type Outcome<T = serde_json::Value> = Result<T, Halt>;

pub struct Call<'a> {
    pub machines: Machines,
    pub scope: &'a Scope,
    pub progress: &'a Report,
    shared: &'a Shared,
    /// The key of the question that the user has just said yes to.
    approved: Option<String>,
}

impl<'a> Call<'a> {
    pub fn new(shared: &'a Shared, progress: &'a Report, approved: Option<String>) -> Self {
        let machines = crate::remote::machines(shared.store.clone(), shared.settings.clone());
        Self { machines, scope: &shared.scope, progress, shared, approved }
    }

    pub fn vm(&self, name: &str) -> Result<Vm<'_>> {
        self.scope.vm(&self.machines, name)
    }

    /// The named VM, or else that of the checkout at `path`.
    pub fn vm_of(&self, path: Option<&Path>, name: Option<&str>) -> Result<Vm<'_>> {
        match (path, name) {
            (Some(_), Some(_)) => Err(Error::usage("give `path` or `vm`, not both")),
            (_, Some(name)) => self.vm(name),
            (path, None) => self.vm(&client::of_checkout(&self.machines, &self.scope.checkout(path)?)?.name),
        }
    }

    pub fn confirm(&self, question: Question) -> Outcome<()> {
        if self.approved.as_ref() == Some(&question.key) { Ok(()) } else { Err(Halt::Ask(question)) }
    }

    /// A command can print the secrets that its VM holds, and a log may have them. The user is asked once.
    pub fn confirm_access(&self, vm: &Vm) -> Outcome<()> {
        let exposed = client::exposed_grants(vm)?;
        let text = format!(
            "Programs in {} can use {}. Let the agent run commands and read logs there, until it disconnects?",
            vm.name,
            exposed.join(", ")
        );
        let question = Question::about(vm, &text);
        let key = question.key.clone();
        if !exposed.is_empty() && !locked(&self.shared.entrusted).contains(&key) {
            self.confirm(question)?;
            locked(&self.shared.entrusted).insert(key);
        }
        Ok(())
    }
}
