//! Bringing a VM's own packages up to date, and booting the kernel that comes with them.

use std::time::Duration;

use jiff::Timestamp;

use super::{Locked, Vm, network};
use crate::backend::{INITRD, KERNEL};
use crate::error::{Context, Result};
use crate::host::cancel;
use crate::progress::Progress;
use crate::store;

const KERNEL_LIMIT: Duration = Duration::from_secs(300);

pub fn find_updates(vm: &Vm, progress: &dyn Progress) -> Result<Vec<String>> {
    progress.step(&format!("Looking for updates for {}", vm.name));
    let began = Timestamp::now();
    let found = vm.user()?.connection.find_updates().context("cannot look for updates");
    found.map_err(|error| network::blame_blocked(vm, error, began))
}

/// Says whether it now needs a boot.
pub fn upgrade(vm: &Vm, progress: &dyn Progress) -> Result<bool> {
    progress.step(&format!("Updating the packages of {}", vm.name));
    vm.user()?.connection.upgrade(&|line| progress.activity(line)).context("cannot update its packages")?;
    Ok(vm.guest()?.report()?.needs_boot)
}

/// A system without a boot loader gets its kernel from the host, so that needs a copy. A failure leaves the old one.
pub fn adopt_kernel(vm: &mut Locked, version: &str, progress: &dyn Progress) -> Result<()> {
    if vm.record.system.kernel_build.is_none() {
        return Ok(());
    }
    progress.step(&format!("Taking up the new kernel of {}", vm.name));
    let (cache, id) = (vm.machines.cache(), store::new_id());
    let (claim, folder) = (cache.claim(&id)?, cache.build_dir(&id));
    let fetch = || vm.user()?.connection.fetch_kernel(version, &folder.join(KERNEL), &folder.join(INITRD));
    let fetched = store::create_private_dir(&folder)
        .and_then(|()| cancel::within("the new kernel", KERNEL_LIMIT, fetch))
        .and_then(|()| cache.refer_to(None, || vm.update(|record| record.system.kernel_build = Some(id))));
    drop(claim);
    vm.machines.release(progress);
    fetched
        .or_else(|error| cancel::check().map(|()| progress.warn(&format!("{} keeps its old kernel: {error}", vm.name))))
}
