//! A checkout's project and its VM.

use std::path::Path;

use super::claim::{free_name, lock_folder, of_folder};
use super::consent::consent;
use super::remembered::Remembered;
use super::{Flags, container};
use crate::engine::images::Built;
use crate::engine::{Machines, Record, Supplies, Vm, find, mirror};
use crate::error::{Error, Result};
use crate::plan::{StartInFile, Step};
use crate::progress::Progress;
use crate::project::{self, Checkout, Folder, LockFile, Project};

/// The VM of a checkout, for commands that do not make one.
pub fn of_checkout<'a>(machines: &'a Machines, checkout: &Checkout) -> Result<Vm<'a>> {
    let folder = Folder::at(&checkout.root)?;
    match of_folder(machines, &folder)? {
        Some(vm) if find::moved_from(&vm, &folder).is_some() => {
            let message = format!("this folder has moved since the VM {} was made for it", vm.name);
            Err(Error::in_the_way(message).hint(format!("`bothy adopt {}` lets the VM follow", vm.name)))
        }
        Some(vm) => Ok(vm),
        None => {
            // A record that cannot be read may be this folder's.
            free_name(machines, &project_of(machines, checkout)?.name, false)?;
            Err(Error::not_found(format!("{} has no VM", folder.path.display())).hint("`bothy up` makes one"))
        }
    }
}

/// The name that `up` would give this checkout's VM. `None` if it has one.
pub fn name_to_come(machines: &Machines, checkout: &Checkout) -> Result<Option<String>> {
    if of_folder(machines, &Folder::at(&checkout.root)?)?.is_some() {
        return Ok(None);
    }
    Ok(Some(free_name(machines, &project_of(machines, checkout)?.name, false)?.0))
}

/// A repository without a project file gets the defaults.
pub fn project_of(machines: &Machines, checkout: &Checkout) -> Result<Project> {
    project::load_checkout(checkout, &machines.catalog, &machines.settings.defaults)
}

/// The one that `up` would give it. Returns the names of the layers that were built.
pub fn build_image(machines: &Machines, checkout: &Checkout, afresh: bool, progress: &dyn Progress) -> Result<Built> {
    let (mut project, untrusted) = consented(machines, checkout, progress)?;
    let mut lock = LockFile::read(&checkout.root, &project)?;
    project.pin_to(&lock.pins);
    let blueprint = container::read(machines, (&checkout.root, untrusted), &project, &mut lock)?;
    container::resolve(machines, blueprint.as_ref(), (&mut project, &lock), None, progress)?;
    container::deliver(machines, blueprint.as_ref(), &project, progress)?;
    machines.engine().build_image(&(&project).into(), &project.size(), &afresh.then(jiff::Timestamp::now), progress)
}

/// As `up` would cut it down, with whether it is a stranger's.
pub(super) fn consented(machines: &Machines, checkout: &Checkout, progress: &dyn Progress) -> Result<(Project, bool)> {
    let folder = Folder::at(&checkout.root)?;
    let (project, vm) = (project_of(machines, checkout)?, of_folder(machines, &folder).unwrap_or_default());
    let (project, consent, lost) =
        consent(machines, project, Some(&folder.path), vm.as_ref(), (&Flags::default(), true), progress)?;
    lost.iter().for_each(|warning| progress.warn(warning));
    Ok((project, consent.untrusted))
}

pub fn checkout_of(vm: &Vm) -> Result<Option<Checkout>> {
    let Some(root) = vm.checkout_root().filter(|_| vm.record.folder.is_some()) else { return Ok(None) };
    let found = project::find(root, false)?.filter(|checkout| checkout.root == root);
    Ok(Some(found.unwrap_or(Checkout { root: root.to_owned(), file: None })))
}

/// Gives it to a folder, once `approve` has agreed.
pub fn adopt(vm: Vm, root: &Path, progress: &dyn Progress, approve: impl FnOnce(&Vm) -> Result<()>) -> Result<()> {
    let folder = Folder::at(root)?;
    mirror::refuse_a_second_vm(&vm.machines.store, &folder)?;
    let _folder_lock = lock_folder(vm.machines, &folder, progress)?;
    let mut vm = vm.locked(progress)?;
    let has_folder = |record: &Record| record.folder.as_ref().is_some_and(|known| known.same_identity(&folder));
    for (name, record) in vm.machines.records()? {
        if name != vm.name && record.is_ok_and(|record| has_folder(&record)) {
            let error = Error::in_the_way(format!("this folder already has the VM {name}"));
            return Err(error.hint(format!("`bothy rm {name}` makes room")));
        }
    }
    if vm.record.folder.as_ref() != Some(&folder) {
        approve(&vm)?;
    }
    let supplies = Supplies { folder: Some(folder), ..Supplies::default() };
    vm.take(&Step::Adopt, &supplies, &mut Default::default(), progress)?;
    Remembered::of(&vm).narrow_to(&vm.record.limits())
}

pub fn start_in_file(vm: &Vm) -> Result<StartInFile> {
    let Some(approved) = &vm.record.start else { return Ok(StartInFile::Same) };
    let project = checkout_of(vm)?.map(|checkout| project_of(vm.machines, &checkout)).transpose()?;
    let has_changed = project.is_some_and(|project| project.start.as_ref() != Some(approved));
    Ok(if has_changed { StartInFile::Changed } else { StartInFile::Same })
}
