//! Removing a VM, and first looking for work that would go with it.

use super::{Fate, Lifecycle, Locked, Machines, Vm, code, connect, find, power, trash};
use crate::backend::Power;
use crate::error::{Error, Result};
use crate::host::cancel;
use crate::progress::Progress;
use crate::project::Folder;
use crate::store;
use crate::workspace::Unsaved;

/// A locked VM that may be running only to be looked into.
pub struct Inspection<'a> {
    pub vm: Locked<'a>,
    /// `None` if all its work exists elsewhere too.
    pub unsaved: Option<Unsaved>,
    was_suspended: bool,
}

impl Machines {
    /// The VMs whose folder has been deleted.
    pub fn orphans(&self) -> Result<Vec<Vm<'_>>> {
        let mut vms = self.readable_vms()?;
        vms.retain(|vm| vm.record.folder.as_ref().is_some_and(Folder::seems_deleted));
        Ok(vms)
    }

    /// Removes a VM in any state, even one whose record cannot be read, once `approve` has agreed to its fate. Returns
    /// its id in the trash.
    pub fn remove_unseen(
        &self,
        name: &str,
        purge: bool,
        progress: &dyn Progress,
        approve: impl FnOnce(&Fate) -> Result<()>,
    ) -> Result<Option<String>> {
        crate::project::check_name(name)?;
        if !self.record_file(name).exists() {
            return Err(self.no_such_vm(name));
        }
        // Under the lock, or a VM that is being made would pass for one that holds nothing.
        let lock = self.lock_name(name, progress)?;
        let vm = self.load(name);
        let fate = match &vm {
            Ok(Some(vm)) if !purge => vm.fate()?,
            Err(_) if !purge => Fate::CannotBeKept("its record cannot be read".to_owned()),
            _ => Fate::Deletion,
        };
        approve(&fate)?;
        progress.step(&format!("Removing {name}"));
        match vm {
            Ok(Some(vm)) => remove(Locked { vm, lock }, &fate, progress),
            Ok(None) => Ok(None),
            Err(_) => {
                store::remove(&self.vm_dir(name))?;
                self.release(&[], progress);
                progress.note("its disks could not be told from the record; `bothy gc` finds them");
                Ok(None)
            }
        }
    }
}

/// Looks for unsaved work. A VM that is not running is started without a network.
pub fn inspect<'a>(vm: Vm<'a>, progress: &dyn Progress) -> Result<Inspection<'a>> {
    let (machines, name) = (vm.machines, vm.name.clone());
    let lock = machines.lock_name(&name, progress)?;
    // Only under the lock does a half-made VM differ from one that is being made.
    let is_half_made = |now: &Vm| now.record.id == vm.record.id && now.record.lifecycle == Lifecycle::Creating;
    if let Some(vm) = machines.load(&name)?.filter(is_half_made) {
        return Ok(Inspection { vm: Locked { vm, lock }, unsaved: None, was_suspended: false });
    }
    look_for_work(find::claim_with(vm, lock, progress)?.ok_or_else(|| machines.no_such_vm(&name))?, progress)
}

pub fn look_for_work<'a>(vm: Locked<'a>, progress: &dyn Progress) -> Result<Inspection<'a>> {
    let name = vm.name.clone();
    let mut inspection = Inspection { was_suspended: vm.record.lifecycle.has_memory(), vm, unsaved: None };
    match find_unsaved(&mut inspection.vm, progress) {
        Ok(unsaved) => Ok(Inspection { unsaved, ..inspection }),
        Err(error) => {
            // Its intent stands, so the next command stops it if this fails.
            let _ = inspection.keep(progress);
            cancel::check()?;
            Err(cannot_look(&name, error))
        }
    }
}

fn find_unsaved(vm: &mut Locked, progress: &dyn Progress) -> Result<Option<Unsaved>> {
    match vm.backend().status(&[vm.instance()])?[0].power {
        Power::DataDiskGone => {
            let disk = vm.backend().disk_path(&vm.record.data_disk);
            return Err(Error::failed(format!("its data disk is gone: {}", disk.display())));
        }
        Power::SystemDiskGone => {
            return Err(Error::failed("its system disk is gone; `bothy up` gives it a new one"));
        }
        Power::Running if vm.is_connected() => {}
        Power::Running => connect::reconnect(vm, progress)?,
        Power::Stopped => {
            vm.update(|record| record.lifecycle.begin_stopping())?;
            power::power_on(vm, true, progress)?;
        }
    }
    progress.step("Looking for unsaved work");
    let unsaved = vm.without_sync(|| vm.guest()?.unsaved(vm.checkout_root()))?;
    progress.finish();
    Ok(unsaved)
}

fn remove(vm: Locked, fate: &Fate, progress: &dyn Progress) -> Result<Option<String>> {
    let (machines, parts) = (vm.machines, trash::own_items(&vm)?);
    if *fate == Fate::Deletion {
        destroy(vm, progress)?;
        return if parts.is_empty() { Ok(None) } else { machines.delete_items(&parts, progress).map(|()| None) };
    }
    machines.tidy_trash(progress);
    // Its network may have been tightened since they were made.
    trash::own_items(&vm)?.iter().try_for_each(|part| trash::write_record_into(&vm, part))?;
    if fate.keeps() { trash::discard(vm, progress).map(Some) } else { destroy(vm, progress).map(|()| None) }
}

/// It is a VM until its record goes; what is left after that, `gc` finds.
pub fn destroy(vm: Locked, progress: &dyn Progress) -> Result<()> {
    let machines = vm.machines;
    power::power_off_every_system(&vm)?;
    store::remove(&machines.record_file(&vm.name))?;
    cancel::shielded(|| {
        code::drop_remote(&vm, progress);
        destroy_vault(&vm, progress);
        store::remove(&vm.dir())?;
        store::remove(&machines.store.runs_dir().join(vm.record.short_id()))?;
        machines.release(&Vec::from_iter(vm.record.disks().into_iter().chain(vm.record.frozen.clone())), progress);
        Ok(())
    })
}

pub fn destroy_vault(vm: &Vm, progress: &dyn Progress) {
    if let Ok(Some(error)) | Err(error) = vm.vault().destroy() {
        progress.warn(&format!("cannot delete all secrets of {}: {error}; `bothy gc` tries again", vm.name));
    }
}

impl Inspection<'_> {
    /// Such a VM holds nothing yet, and was not looked into.
    pub fn is_half_made(&self) -> bool {
        self.vm.record.lifecycle == Lifecycle::Creating
    }

    /// Fails if the VM has gained unsaved work since it was inspected.
    pub fn look_again(&mut self, progress: &dyn Progress) -> Result<()> {
        if self.is_half_made() {
            return Ok(());
        }
        let now = find_unsaved(&mut self.vm, progress);
        cancel::check()?;
        let name = &self.vm.name;
        let now = now.map_err(|error| cannot_look(name, error))?;
        let Some(now) = now.filter(|now| self.unsaved.as_ref().is_none_or(|earlier| now.exceeds(earlier))) else {
            return Ok(());
        };
        Err(Error::in_the_way(format!("{name} gained unsaved work while the question waited"))
            .detail(now.lines().join("\n"))
            .hint(format!("run `bothy rm {name}` again")))
    }

    /// Leaves the VM as it was found.
    pub fn keep(mut self, progress: &dyn Progress) -> Result<()> {
        cancel::shielded(|| match self.vm.record.lifecycle.is_stopping() {
            true if self.was_suspended && self.vm.is_running() => power::suspend(&mut self.vm, progress),
            true => power::stop(&mut self.vm, progress),
            false => Ok(()),
        })
    }

    /// Returns its id in the trash.
    pub fn remove(self, fate: &Fate, progress: &dyn Progress) -> Result<Option<String>> {
        progress.step(&format!("Removing {}", self.vm.name));
        remove(self.vm, fate, progress)
    }

    /// With nobody to ask, a VM goes only if its work is saved and the trash has room.
    pub fn remove_unasked(self, progress: &dyn Progress) -> Result<Option<String>> {
        let name = &self.vm.name;
        let reason = match self.vm.fate() {
            _ if self.unsaved.is_some() => {
                format!("{name} holds work that exists nowhere else")
            }
            Ok(Fate::CannotBeKept(reason)) => format!("{name} cannot be kept in the trash ({reason})"),
            Ok(fate) => return self.remove(&fate, progress),
            Err(error) => error.message,
        };
        self.keep(progress).and(Err(Error::in_the_way(reason)))
    }
}

fn cannot_look(name: &str, error: Error) -> Error {
    Error::in_the_way(format!("cannot look for unsaved work in {name}: {error}"))
        .detail(error.detail.unwrap_or_default())
        .hint(format!("to remove it unseen: bothy rm {name} --force"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::engine::Record;
    use crate::progress::Silent;
    use crate::settings::Settings;
    use crate::store::Store;

    fn machines(home: &tempfile::TempDir) -> Machines {
        Machines::new(Store::under(home.path()), Settings::load(home.path()).unwrap())
    }

    /// A VM named `shop` that has no disks.
    fn write_record(machines: &Machines, intent: Option<&str>) {
        let record = json!({
            "id": "11111111-1111-4111-8111-111111111111", "created": "2026-01-01T00:00:00Z", "backend": "qemu",
            "wanted_name": "shop", "size": {"cpus": 2, "memory": 1 << 30, "disk": 1 << 30},
            "system": {
                "disk": "system", "build": "build", "contents": {"base": "debian-13", "packs": [], "apt": [], "tools": {}},
                "image": {"key": "key", "own_digest": "digest"}, "locked": false,
                "pack_state": {"folders": [], "services": [], "ways_to_root": [], "runs_amd64": false},
            },
            "data_disk": "data", "intent": intent, "suspended": false, "code": {"dir": "code/shop", "delivered": true},
            "earlier_code": [], "vars": {}, "ports": [], "enforcement": "host", "untrusted": false, "forwards": [],
            "snapshots": [], "frozen": [],
            "secrets": {"named": [], "granted": {}, "ssh_agent": false, "due": false},
        });
        fs_err::create_dir_all(machines.vm_dir("shop")).unwrap();
        store::record::write(&machines.record_file("shop"), &serde_json::from_value::<Record>(record).unwrap())
            .unwrap();
    }

    #[test]
    fn a_missing_data_disk_takes_force() {
        let home = tempfile::tempdir().unwrap();
        let machines = machines(&home);
        write_record(&machines, None);
        let error = inspect(machines.named("shop").unwrap(), &Silent).err().unwrap();
        assert_eq!(error.kind.exit_code(), 5);
        assert!(error.message.contains("data disk is gone") && error.hints[0].contains("--force"), "{error:?}");
    }

    #[test]
    fn only_a_vm_that_is_half_made_under_the_lock_goes_uninspected() {
        let home = tempfile::tempdir().unwrap();
        let machines = machines(&home);
        write_record(&machines, Some("create"));
        assert!(inspect(machines.named("shop").unwrap(), &Silent).unwrap().is_half_made());

        let seen_half_made = machines.named("shop").unwrap();
        write_record(&machines, None);
        assert!(inspect(seen_half_made, &Silent).err().unwrap().message.contains("cannot look"));
    }
}
