//! Which VM has this name, and which is this folder's.

use std::path::Path;

use super::{Machines, Record, Vm};
use crate::error::{Error, Result, unknown_name};
use crate::progress::Progress;
use crate::project::{self, Checkout, Folder, MAX_NAME_LENGTH, Presence, Project};
use crate::store::lock::Lock;
use crate::store::{self, record};

impl Machines {
    /// Every VM's name with its record, or with why that cannot be read.
    pub(super) fn records(&self) -> Result<Vec<(String, Result<Record>)>> {
        let read = |name: String| record::read(&self.record_file(&name)).transpose().map(|record| (name, record));
        Ok(store::names_in(&self.store.vms_dir())?.into_iter().filter_map(read).collect())
    }

    pub fn readable_vms(&self) -> Result<Vec<Vm<'_>>> {
        let vm =
            |(name, record): (String, Result<_>)| Some(Vm { machines: self, name, record: record.ok()?, lock: None });
        Ok(self.records()?.into_iter().filter_map(vm).collect())
    }

    pub(super) fn load(&self, name: &str) -> Result<Option<Vm<'_>>> {
        project::check_name(name)?;
        let record = record::read(&self.record_file(name)).map_err(|error| {
            error.hint(format!("{name} is left as it is; `bothy rm {name} --force` gives it up, with all its work"))
        })?;
        Ok(record.map(|record| Vm { machines: self, name: name.to_owned(), record, lock: None }))
    }

    pub fn named(&self, name: &str) -> Result<Vm<'_>> {
        self.load(name)?.ok_or_else(|| self.no_such_vm(name))
    }

    pub(super) fn no_such_vm(&self, name: &str) -> Error {
        let names: Vec<String> = self.records().unwrap_or_default().into_iter().map(|(name, _)| name).collect();
        let error = Error::not_found(format!("there is no VM named {name}"));
        match names.is_empty() {
            true => error.hint("there are none yet; `bothy up` makes one"),
            false => Error { hints: unknown_name("VM", name, names.iter().map(String::as_str)).hints, ..error },
        }
    }

    /// The VM of a checkout, for commands that do not make one.
    pub fn of_checkout(&self, checkout: &Checkout) -> Result<Vm<'_>> {
        let folder = Folder::at(&checkout.root)?;
        match self.of_folder(&folder)? {
            Some(vm) if vm.moved_from(&folder).is_some() => {
                let message = format!("this folder has moved since the VM {} was made for it", vm.name);
                Err(Error::in_the_way(message).hint(format!("`bothy adopt {}` lets the VM follow", vm.name)))
            }
            Some(vm) => Ok(vm),
            None => {
                // A record that cannot be read may be this folder's.
                self.free_name(&self.project_of(checkout)?.name, |_| Ok(Some(())))?;
                Err(Error::not_found(format!("{} has no VM", folder.path.display())).hint("`bothy up` makes one"))
            }
        }
    }

    /// Also the VM of a folder that was moved here. That of a folder which this one replaced is in the way.
    pub(super) fn of_folder(&self, folder: &Folder) -> Result<Option<Vm<'_>>> {
        let mut replaced = None;
        for (name, record) in self.records()? {
            let Ok(record) = record else { continue };
            match &record.folder {
                Some(known) if known.same_identity(folder) => {
                    return Ok(Some(Vm { machines: self, name, record, lock: None }));
                }
                Some(known) if known.path == folder.path => replaced = Some(name),
                _ => {}
            }
        }
        let Some(name) = replaced else { return Ok(None) };
        Err(Error::in_the_way(format!("the VM {name} belongs to an earlier folder at this path"))
            .hint(format!("to use it for this one: bothy adopt {name}"))
            .hint(format!("to start afresh: bothy rm {name}")))
    }

    /// The wanted name, or the first with a suffix that no VM has and that `reserve` can get.
    pub(super) fn free_name<T>(
        &self,
        wanted: &str,
        reserve: impl Fn(&str) -> Result<Option<T>>,
    ) -> Result<(String, T)> {
        for name in std::iter::once(wanted.to_owned()).chain((2..=u16::MAX).map(|number| with_suffix(wanted, number))) {
            // The second look is for a VM that was made between the first and the reservation.
            if self.load(&name)?.is_none()
                && let Some(reservation) = reserve(&name)?
                && self.load(&name)?.is_none()
            {
                return Ok((name, reservation));
            }
        }
        Err(Error::in_the_way(format!("too many VMs are named {wanted}")))
    }

    /// The name that `up` would give this checkout's VM. `None` if it has one.
    pub fn name_to_come(&self, checkout: &Checkout) -> Result<Option<String>> {
        if self.of_folder(&Folder::at(&checkout.root)?)?.is_some() {
            return Ok(None);
        }
        Ok(Some(self.free_name(&self.project_of(checkout)?.name, |_| Ok(Some(())))?.0))
    }

    /// A repository without a project file gets the defaults.
    pub fn project_of(&self, checkout: &Checkout) -> Result<Project> {
        match &checkout.file {
            Some(file) => project::load(file, &self.catalog, &self.settings.defaults),
            None => Ok(Project::with_defaults(&project::name_from_folder(&checkout.root), &self.settings.defaults)),
        }
    }

    /// Held while a folder gets a VM, so that it gets only one.
    pub(super) fn lock_folder(&self, folder: &Folder, progress: &dyn Progress) -> Result<Lock> {
        let digest = store::digest(&[folder.path.as_os_str().as_encoded_bytes()]);
        self.store.lock(&format!("folder-{}", &digest[..16]), "another bothy in this folder", progress)
    }
}

impl<'a> Vm<'a> {
    /// Locks it, reads it again, and clears up after an interrupted command. None if that leaves no VM.
    pub(super) fn claim(self, progress: &dyn Progress) -> Result<Option<Self>> {
        let lock = self.machines.lock_name(&self.name, progress)?;
        self.claim_with(lock, progress)
    }

    pub(super) fn claim_with(self, lock: Lock, progress: &dyn Progress) -> Result<Option<Self>> {
        let now = self.machines.load(&self.name)?.filter(|now| now.record.id == self.record.id);
        now.map_or(Ok(None), |now| Self { lock: Some(lock), ..now }.recover(progress))
    }

    /// Ready to be changed.
    pub fn locked(self, progress: &dyn Progress) -> Result<Self> {
        let (machines, name) = (self.machines, self.name.clone());
        self.claim(progress)?.ok_or_else(|| machines.no_such_vm(&name))
    }

    /// Its folder, or the one that it was forked or run from, if that is where it was.
    pub fn checkout_root(&self) -> Option<&Path> {
        self.record
            .folder
            .as_ref()
            .or(self.record.origin.as_ref())
            .filter(|folder| folder.presence() == Presence::Here)
            .map(|folder| &*folder.path)
    }

    pub(super) fn checkout(&self) -> Result<Option<Checkout>> {
        let Some(root) = self.checkout_root().filter(|_| self.record.folder.is_some()) else { return Ok(None) };
        let found = project::find(root, false)?.filter(|checkout| checkout.root == root);
        Ok(Some(found.unwrap_or(Checkout { root: root.to_owned(), file: None })))
    }

    /// A folder that can be seen under two paths has not moved.
    pub(super) fn moved_from(&self, folder: &Folder) -> Option<&Path> {
        let known = self.record.folder.as_ref()?;
        (known.path != folder.path && known.presence() != Presence::Here).then_some(&known.path)
    }

    /// Gives it to a folder, once `approve` has agreed.
    pub fn adopt(self, root: &Path, progress: &dyn Progress, approve: impl FnOnce(&Self) -> Result<()>) -> Result<()> {
        let folder = Folder::at(root)?;
        let _folder_lock = self.machines.lock_folder(&folder, progress)?;
        let mut vm = self.locked(progress)?;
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
        vm.update(|record| record.folder = Some(folder))?;
        vm.remember(&vm.record.limits())
    }
}

fn with_suffix(name: &str, number: u16) -> String {
    let suffix = format!("-{number}");
    name[..name.len().min(MAX_NAME_LENGTH - suffix.len())].trim_end_matches('-').to_owned() + &suffix
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_suffix_keeps_the_longest_names_valid() {
        assert_eq!(with_suffix("shop", 2), "shop-2");
        for name in ["a".repeat(MAX_NAME_LENGTH), format!("{}-bb", "a".repeat(MAX_NAME_LENGTH - 3))] {
            project::check_name(&with_suffix(&name, 7)).unwrap();
            project::check_name(&with_suffix(&name, 123)).unwrap();
        }
    }
}
