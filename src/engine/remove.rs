//! Removing a VM, and starting it for a look at the work that would go with it.

use super::{Locked, Machines, Vm, code, connect, power, trash};
use crate::backend::Power;
use crate::error::{Error, Result};
use crate::host::cancel;
use crate::progress::Progress;
use crate::store;

pub fn start_to_look(vm: &mut Locked, progress: &dyn Progress) -> Result<()> {
    match vm.backend().status(&[vm.instance()])?[0].power {
        Power::DataDiskGone => {
            let disk = vm.backend().disk_path(&vm.record.data_disk);
            Err(Error::failed(format!("its data disk is gone: {}", disk.display())))
        }
        Power::SystemDiskGone => Err(Error::failed("its system disk is gone; `bothy up` gives it a new one")),
        // Waking it again would open its ports.
        Power::Running if vm.record.lifecycle.is_stopping() && vm.guest()?.is_connected() => Ok(()),
        Power::Running => connect::connect(vm, progress),
        Power::Stopped => {
            vm.update(|record| record.lifecycle.begin_stopping())?;
            power::power_on(vm, true, progress)
        }
    }
}

pub fn forget(machines: &Machines, name: &str, progress: &dyn Progress) -> Result<()> {
    // The client may have taken a lost connection for a damaged record.
    if machines.read(name).is_ok_and(|vm| vm.is_some()) {
        return Err(
            Error::in_the_way(format!("the record of {name} can be read after all")).hint("run the command again")
        );
    }
    store::remove(&machines.vm_dir(name))?;
    machines.release(progress);
    progress.note("its disks could not be told from the record; `bothy gc` finds them");
    Ok(())
}

pub fn purge(vm: &Locked, progress: &dyn Progress) -> Result<()> {
    let items = trash::own_items(vm)?;
    destroy(vm, progress)?;
    if items.is_empty() { Ok(()) } else { vm.machines.delete_items(&items, progress) }
}

/// It is a VM until its record goes; what is left after that, the next release finds.
pub fn destroy(vm: &Locked, progress: &dyn Progress) -> Result<()> {
    let machines = vm.machines;
    power::power_off_every_system(vm)?;
    let disks = Vec::from_iter(vm.record.disks().into_iter().chain(vm.record.frozen.clone()));
    machines.let_go(&disks, || store::remove(&machines.record_file(&vm.name)))?;
    cancel::shielded(|| {
        code::drop_remote(vm, progress);
        destroy_vault(vm, progress);
        store::remove(&vm.dir())?;
        store::remove(&machines.store.runs_dir().join(vm.record.short_id()))?;
        machines.release(progress);
        Ok(())
    })
}

pub fn destroy_vault(vm: &Vm, progress: &dyn Progress) {
    if let Ok(Some(error)) | Err(error) = vm.vault().destroy() {
        progress.warn(&format!("cannot delete all secrets of {}: {error}; `bothy gc` tries again", vm.name));
    }
}
