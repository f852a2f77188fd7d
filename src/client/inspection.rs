//! Removing a VM, and first looking for work that would go with it.

use super::apply::carry_out;
use super::claim::{Claimed, Grip, named};
use crate::engine::{Dropped, Fate, Lifecycle, Machines, Supplies, Vm};
use crate::error::{Error, Result};
use crate::host::cancel;
use crate::plan::{Operation, Step};
use crate::progress::Progress;
use crate::workspace::Unsaved;

/// A locked VM that may be running only to be looked into.
pub struct Inspection<'a> {
    pub vm: Claimed<'a>,
    /// `None` if all its work exists elsewhere too.
    pub unsaved: Option<Unsaved>,
    was_suspended: bool,
}

/// Removes a VM in any state, even one whose record cannot be read, once `approve` has agreed to its fate. Returns its
/// id in the trash.
pub fn remove_unseen(
    machines: &Machines,
    name: &str,
    purge: bool,
    progress: &dyn Progress,
    approve: impl FnOnce(&Fate) -> Result<()>,
) -> Result<Option<String>> {
    crate::project::check_name(name)?;
    if let Ok(None) = named(machines, name) {
        return Err(machines.no_such_vm(name));
    }
    // Under the lock, or a VM that is being made would pass for one that holds nothing.
    let grip = Grip::on_name(machines, name, progress)?;
    let vm = named(machines, name);
    let fate = match &vm {
        Ok(Some(vm)) if !purge => vm.fate(Dropped::Vm)?,
        Err(_) if !purge => Fate::CannotBeKept("its record cannot be read".to_owned()),
        _ => Fate::Deletion,
    };
    approve(&fate)?;
    progress.step(&format!("Removing {name}"));
    match vm {
        Ok(Some(vm)) => remove(Claimed::new(vm, grip), &fate, progress),
        Ok(None) => Ok(None),
        Err(_) => machines.engine().take(&grip.token, &Step::Forget, &Supplies::default(), progress).map(|_| None),
    }
}

/// Looks for unsaved work. A VM that is not running is started without a network.
pub fn inspect<'a>(vm: Vm<'a>, progress: &dyn Progress) -> Result<Inspection<'a>> {
    let (machines, name) = (vm.machines, vm.name.clone());
    let grip = Grip::on_name(machines, &name, progress)?;
    // Only under the lock does a half-made VM differ from one that is being made.
    let is_half_made = |now: &Vm| now.record.id == vm.record.id && now.record.lifecycle == Lifecycle::Creating;
    if let Some(vm) = named(machines, &name)?.filter(is_half_made) {
        return Ok(Inspection { vm: Claimed::new(vm, grip), unsaved: None, was_suspended: false });
    }
    look_for_work(grip.claim(&vm, progress)?.ok_or_else(|| machines.no_such_vm(&name))?, progress)
}

pub fn look_for_work<'a>(vm: Claimed<'a>, progress: &dyn Progress) -> Result<Inspection<'a>> {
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

fn find_unsaved(vm: &mut Claimed, progress: &dyn Progress) -> Result<Option<Unsaved>> {
    vm.only(Step::StartToLook, progress)?;
    progress.step("Looking for unsaved work");
    vm.unsaved().inspect(|_| progress.finish())
}

fn remove(mut vm: Claimed, fate: &Fate, progress: &dyn Progress) -> Result<Option<String>> {
    let operation = Operation::Remove { purges: *fate == Fate::Deletion, to_trash: fate.keeps() };
    Ok(carry_out(&mut vm, operation, progress)?.trashed)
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
        let (was_started, was_suspended) = (self.vm.record.lifecycle.is_stopping(), self.was_suspended);
        let end = || carry_out(&mut self.vm, Operation::EndLook { was_suspended }, progress).map(drop);
        if was_started { cancel::shielded(end) } else { Ok(()) }
    }

    /// Returns its id in the trash.
    pub(super) fn remove(self, fate: &Fate, progress: &dyn Progress) -> Result<Option<String>> {
        progress.step(&format!("Removing {}", self.vm.name));
        remove(self.vm, fate, progress)
    }

    /// With nobody to ask, a VM goes only if its work is saved and the trash has room.
    pub fn remove_unasked(self, progress: &dyn Progress) -> Result<Option<String>> {
        let name = &self.vm.name;
        let reason = match self.vm.fate(Dropped::Vm) {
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
    use crate::store::{self, Store};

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
        fs_err::create_dir_all(machines.store.vms_dir().join("shop")).unwrap();
        store::record::write(
            &machines.store.vms_dir().join("shop/vm.json"),
            &serde_json::from_value::<Record>(record).unwrap(),
        )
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
