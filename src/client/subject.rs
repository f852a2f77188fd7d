//! Which project and which VM an `up` is about, with the locks that keep it so.

use super::checkout;
use super::claim::{self, Grip};
use super::propose::{Access, Hold, Overrides, Target};
use crate::engine::{Machines, Vm, mirror};
use crate::error::{Error, Result};
use crate::progress::Progress;
use crate::project::{Checkout, Folder, Project};
use crate::store::lock::Lock;

/// A project with its VM, if it has one.
pub(super) struct Subject<'a> {
    pub project: Project,
    pub vm: Option<Hold<'a>>,
    pub folder: Option<Folder>,
    pub folder_lock: Option<Lock>,
    /// For a VM that must get exactly this name.
    pub name_lock: Option<Grip<'a>>,
}

pub(super) fn subject<'a>(
    machines: &'a Machines,
    target: Target,
    access: Access,
    progress: &dyn Progress,
) -> Result<Subject<'a>> {
    match target {
        Target::Checkout(checkout) => subject_of_checkout(machines, &checkout, access, progress),
        Target::Throwaway(checkout, purpose) => {
            let project = purpose.cut_down(checkout::project_of(machines, &checkout)?);
            subject_of_throwaway(machines, project, Some(Folder::at(&checkout.root)?))
        }
        Target::Bare(purpose) => {
            let project = purpose.cut_down(Project::with_defaults("bothy", &machines.settings.defaults));
            subject_of_throwaway(machines, project, None)
        }
        Target::AsItIs(name) => subject_without_file(machines, &name, Overrides::default(), access, progress),
        Target::Named(name, overrides) => {
            match claim::named(machines, &name)?.map(|vm| checkout::checkout_of(&vm)).transpose()?.flatten() {
                Some(checkout) if overrides == Overrides::default() => {
                    subject_of_checkout(machines, &checkout, access, progress)
                }
                Some(checkout) => {
                    let message =
                        format!("{name} is described by the project in {}, not by flags", checkout.root.display());
                    Err(Error::usage(message).hint("edit its .project.yaml"))
                }
                None => subject_without_file(machines, &name, overrides, access, progress),
            }
        }
    }
}

fn subject_of_checkout<'a>(
    machines: &'a Machines,
    checkout: &Checkout,
    access: Access,
    progress: &dyn Progress,
) -> Result<Subject<'a>> {
    let project = checkout::project_of(machines, checkout)?;
    let folder = Folder::at(&checkout.root)?;
    let changes = access == Access::Change;
    let folder_lock = changes.then(|| claim::lock_folder(machines, &folder, progress)).transpose()?;
    let take_hold = |vm: Option<Vm<'a>>| match vm {
        Some(vm) if changes => claim::claim(&vm, progress).map(|vm| vm.map(Hold::Locked)),
        vm => Ok(vm.map(Hold::Seen)),
    };
    // A named host is asked only for a VM that this machine does not know of, since claiming one asks it anyway.
    let vm = match take_hold(changes.then(|| machines.recall_of(&folder)).flatten())? {
        None => take_hold(claim::of_folder(machines, &folder)?)?,
        known => known,
    };
    if vm.is_none() {
        mirror::refuse_a_second_vm(&machines.store, &folder)?;
    }
    Ok(Subject { project, vm, folder: Some(folder), folder_lock, name_lock: None })
}

fn subject_of_throwaway(machines: &Machines, project: Project, folder: Option<Folder>) -> Result<Subject<'_>> {
    let name_lock = Grip::unless_busy(machines, &project.name)?;
    Ok(Subject { project, vm: None, folder, folder_lock: None, name_lock })
}

fn subject_without_file<'a>(
    machines: &'a Machines,
    name: &str,
    overrides: Overrides,
    access: Access,
    progress: &dyn Progress,
) -> Result<Subject<'a>> {
    let (mut vm, mut name_lock) = (claim::named(machines, name)?.map(Hold::Seen), None);
    // Until the name is locked, and known to be either a VM's or free.
    while access == Access::Change && name_lock.is_none() && !matches!(vm, Some(Hold::Locked(_))) {
        let lock = Grip::on_name(machines, name, progress)?;
        (vm, name_lock) = match claim::named(machines, name)? {
            Some(vm) => (lock.claim(&vm, progress)?.map(Hold::Locked), None),
            None => (None, Some(lock)),
        };
    }
    if vm.is_none() && mirror::is_taken_elsewhere(&machines.store, name)? {
        return Err(Error::in_the_way(format!("another host has a VM named {name}")).hint("`bothy ls` lists them"));
    }
    let remembered = vm.as_ref().map(|vm| vm.record.as_project());
    let project =
        overrides.applied_to(remembered.unwrap_or_else(|| Project::with_defaults(name, &machines.settings.defaults)));
    Ok(Subject { project, vm, folder: None, folder_lock: None, name_lock })
}
