//! Which VM has this name, and which is this folder's.

use std::path::Path;

use super::{Locked, Machines, Record, Vm, power};
use crate::error::{Error, Result, unknown_name};
use crate::progress::Progress;
use crate::project::{self, Folder, MAX_NAME_LENGTH, Presence};
use crate::store::lock::Lock;
use crate::store::{self, record};

impl Machines {
    /// Every VM's name with its record, or with why that cannot be read.
    pub fn records(&self) -> Result<Vec<(String, Result<Record>)>> {
        let read = |name: String| record::read(&self.record_file(&name)).transpose().map(|record| (name, record));
        Ok(store::names_in(&self.store.vms_dir())?.into_iter().filter_map(read).collect())
    }

    pub fn readable_vms(&self) -> Result<Vec<Vm<'_>>> {
        let vm = |(name, record): (String, Result<_>)| Some(Vm { machines: self, name, record: record.ok()? });
        Ok(self.records()?.into_iter().filter_map(vm).collect())
    }

    pub fn load(&self, name: &str) -> Result<Option<Vm<'_>>> {
        project::check_name(name)?;
        let record = record::read(&self.record_file(name)).map_err(|error| {
            error.hint(format!("{name} is left as it is; `bothy rm {name} --force` gives it up, with all its work"))
        })?;
        Ok(record.map(|record| Vm { machines: self, name: name.to_owned(), record }))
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

    /// Also the VM of a folder that was moved here. That of a folder which this one replaced is in the way.
    pub fn of_folder(&self, folder: &Folder) -> Result<Option<Vm<'_>>> {
        let mut replaced = None;
        for (name, record) in self.records()? {
            let Ok(record) = record else { continue };
            match &record.folder {
                Some(known) if known.same_identity(folder) => {
                    return Ok(Some(Vm { machines: self, name, record }));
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
    pub fn free_name<T>(&self, wanted: &str, reserve: impl Fn(&str) -> Result<Option<T>>) -> Result<(String, T)> {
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

    /// Held while a folder gets a VM, so that it gets only one.
    pub fn lock_folder(&self, folder: &Folder, progress: &dyn Progress) -> Result<Lock> {
        let digest = store::digest(&[folder.path.as_os_str().as_encoded_bytes()]);
        self.store.lock(&format!("folder-{}", &digest[..16]), "another bothy in this folder", progress)
    }
}

impl<'a> Vm<'a> {
    /// Ready to be changed.
    pub fn locked(self, progress: &dyn Progress) -> Result<Locked<'a>> {
        let (machines, name) = (self.machines, self.name.clone());
        claim(self, progress)?.ok_or_else(|| machines.no_such_vm(&name))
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
}

/// Locks it, reads it again, and clears up after an interrupted command. None if that leaves no VM.
pub fn claim<'a>(vm: Vm<'a>, progress: &dyn Progress) -> Result<Option<Locked<'a>>> {
    let lock = vm.machines.lock_name(&vm.name, progress)?;
    claim_with(vm, lock, progress)
}

pub fn claim_with<'a>(vm: Vm<'a>, lock: Lock, progress: &dyn Progress) -> Result<Option<Locked<'a>>> {
    let now = vm.machines.load(&vm.name)?.filter(|now| now.record.id == vm.record.id);
    now.map_or(Ok(None), |vm| power::recover(Locked { vm, lock }, progress))
}

/// A folder that can be seen under two paths has not moved.
pub fn moved_from<'a>(vm: &'a Vm, folder: &Folder) -> Option<&'a Path> {
    let known = vm.record.folder.as_ref()?;
    (known.path != folder.path && known.presence() != Presence::Here).then_some(&known.path)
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
