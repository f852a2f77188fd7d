//! VMs that last as long as the command that has made them.

use super::claim::Grip;
use super::expiry::expire_if_due;
use super::propose::Proposal;
use crate::engine::{Machines, Vm};
use crate::error::{Error, Result};
use crate::host::cancel;
use crate::progress::Progress;
use crate::project::{MAX_NAME_LENGTH, Project, Workspace};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// With `grants`, it has those of the checkout's own VM.
    Command {
        grants: bool,
    },
    Lease,
    /// For a job that brings its own code, which may be a stranger's.
    Runner,
}

/// What the GitHub Actions runner needs beyond `core`. Only this name is the same in every release of Debian.
const RUNNER_PACKAGE: &str = "libicu-dev";

impl Purpose {
    /// What is left of a project, under a name of its own. None gets a mount or ports.
    pub(super) fn cut_down(self, project: Project) -> Project {
        let word = match self {
            Self::Command { .. } => "run",
            Self::Lease => "lease",
            Self::Runner => "runner",
        };
        let suffix = format!("-{word}-{}", &crate::store::new_id()[..6]);
        let stem = project.name[..project.name.len().min(MAX_NAME_LENGTH - suffix.len())].trim_end_matches('-');
        let mut project =
            Project { name: format!("{stem}{suffix}"), workspace: Workspace::Copy, ports: Vec::new(), ..project };
        if self != (Self::Command { grants: true }) {
            project.secrets.clear();
        }
        if self != Self::Lease {
            (project.start, project.services) = Default::default();
        }
        if self == Self::Runner {
            (project.setup, project.repo, project.vars, project.path, project.claude) = Default::default();
            project.apt.push(RUNNER_PACKAGE.to_owned());
            project.apt.sort();
            project.apt.dedup();
        }
        project
    }
}

/// The VM goes when this is dropped, unless it has been given a time by then. After a kill, its watcher removes it.
pub struct Throwaway<'a> {
    machines: &'a Machines,
    pub name: String,
    owner: Option<Grip<'a>>,
}

impl<'a> Throwaway<'a> {
    /// For a proposal with a throwaway as its target. It has no VM before [`Self::apply`].
    pub fn of(proposal: &mut Proposal<'a>) -> Self {
        Self { machines: proposal.machines, name: proposal.plan.vm.clone(), owner: proposal.owner.take() }
    }

    pub fn make(mut proposal: Proposal<'a>, progress: &dyn Progress) -> Result<Self> {
        let throwaway = Self::of(&mut proposal);
        throwaway.apply(proposal, progress).map(|()| throwaway)
    }

    /// After a failure the VM may be there, to be looked into.
    pub fn apply(&self, proposal: Proposal, progress: &dyn Progress) -> Result<()> {
        for change in &proposal.plan.withheld {
            progress.warn(&format!("withheld: {} {}", change.key, change.summary));
        }
        let applied = proposal.apply(progress).map_err(|error| {
            // They speak of a VM that is about to go.
            let hints = error.hints.iter().filter(|hint| !hint.contains("bothy ssh") && !hint.contains(&self.name));
            Error { hints: hints.cloned().collect(), ..error }
        })?;
        applied.warnings.iter().for_each(|warning| progress.warn(warning));
        Ok(())
    }

    pub fn vm(&self) -> Result<Vm<'a>> {
        super::claim::named(self.machines, &self.name)?.ok_or_else(|| self.machines.no_such_vm(&self.name))
    }
}

impl Drop for Throwaway<'_> {
    fn drop(&mut self) {
        self.owner = None;
        if let Ok(vm) = self.vm() {
            cancel::shielded(|| expire_if_due(&vm, &self.machines.notices()));
        }
    }
}
