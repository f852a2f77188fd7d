//! Which VM has this name, and which is this folder's.

use std::path::Path;

use super::{Key, Machines, Record, Vm};
use crate::error::{Error, Result, unknown_name};
use crate::project::{self, Folder, Presence};
use crate::store::{self, record};

impl Machines {
    /// Every VM's name with its record, or with why that cannot be read.
    pub fn records(&self) -> Result<Vec<(String, Result<Record>)>> {
        if let Some(far) = self.far() {
            return far.records();
        }
        let mut records = self.all_records()?;
        records.retain(|(_, record)| !record.as_ref().is_ok_and(|record| record.spare.is_some()));
        Ok(records)
    }

    /// With the spares of pools.
    pub(super) fn all_records(&self) -> Result<Vec<(String, Result<Record>)>> {
        let read = |name: String| record::read(&self.record_file(&name)).transpose().map(|record| (name, record));
        Ok(store::names_in(&self.store.vms_dir())?.into_iter().filter_map(read).collect())
    }

    pub fn readable_vms(&self) -> Result<Vec<Vm<'_>>> {
        let vm = |(name, record): (String, Result<_>)| Some(Vm { machines: self, name, record: record.ok()? });
        Ok(self.records()?.into_iter().filter_map(vm).collect())
    }

    pub(super) fn load(&self, name: &str) -> Result<Option<Vm<'_>>> {
        project::check_name(name)?;
        match self.far() {
            Some(far) => {
                Ok(far.find(&Key::Name(name.to_owned()))?.map(|(name, record)| Vm { machines: self, name, record }))
            }
            None => self.read(name),
        }
    }

    /// As this machine last knew it, without a word to a named host.
    pub fn recall(&self, name: &str) -> Result<Vm<'_>> {
        project::check_name(name)?;
        self.read(name)?.ok_or_else(|| self.no_such_vm(name))
    }

    pub fn recall_of(&self, folder: &Folder) -> Option<Vm<'_>> {
        let is_its = |vm: &Vm| vm.record.folder.as_ref().is_some_and(|known| known.same_identity(folder));
        // One that was only asked for has no id yet.
        self.recall_all().ok()?.into_iter().find(|vm| is_its(vm) && !vm.record.id.is_nil())
    }

    pub fn recall_all(&self) -> Result<Vec<Vm<'_>>> {
        Ok(store::names_in(&self.store.vms_dir())?.iter().filter_map(|name| self.read(name).ok().flatten()).collect())
    }

    /// As [`Self::recall`], for a name that is known to be sound.
    pub fn read(&self, name: &str) -> Result<Option<Vm<'_>>> {
        let record = record::read::<Record>(&self.record_file(name)).map_err(|error| {
            error.hint(format!("{name} is left as it is; `bothy rm {name} --force` gives it up, with all its work"))
        })?;
        Ok(record.filter(|record| record.spare.is_none()).map(|record| Vm {
            machines: self,
            name: name.to_owned(),
            record,
        }))
    }

    pub fn named(&self, name: &str) -> Result<Vm<'_>> {
        self.load(name)?.ok_or_else(|| self.no_such_vm(name))
    }

    pub fn no_such_vm(&self, name: &str) -> Error {
        let names: Vec<String> = self.records().unwrap_or_default().into_iter().map(|(name, _)| name).collect();
        let error = Error::not_found(format!("there is no VM named {name}"));
        match names.is_empty() {
            true => error.hint("there are none yet; `bothy up` makes one"),
            false => Error { hints: unknown_name("VM", name, names.iter().map(String::as_str)).hints, ..error },
        }
    }

    pub(super) fn of_folder(&self, folder: &Folder) -> Result<Option<Vm<'_>>> {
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
}

impl Vm<'_> {
    /// Its folder, or the one that it was forked or run from, if that is where it was.
    pub fn checkout_root(&self) -> Option<&Path> {
        self.record
            .folder
            .as_ref()
            .or(self.record.origin.as_ref())
            .filter(|folder| !self.machines.serves_a_client && folder.presence() == Presence::Here)
            .map(|folder| &*folder.path)
    }
}

/// A folder that can be seen under two paths has not moved.
pub fn moved_from<'a>(vm: &'a Vm, folder: &Folder) -> Option<&'a Path> {
    let known = vm.record.folder.as_ref()?;
    (known.path != folder.path && known.presence() != Presence::Here).then_some(&known.path)
}
