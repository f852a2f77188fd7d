//! What makes it safe to share a checkout with a guest.

use std::path::Path;

use super::{Locked, Machines, Vm, memory, power};
use crate::error::{Error, Result};
use crate::project::Presence;

/// The folder as the guest is to know it, if it may be shared.
pub fn mountable(machines: &Machines, folder: &Path) -> Result<String> {
    let refuse =
        |why: &str| Error::usage(format!("cannot mount {}: {why}", folder.display())).hint("use `workspace: copy`");
    let home = std::env::home_dir().unwrap_or_default();
    for (kept, what) in [
        (&home, "your home folder"),
        (&machines.store.state_dir, "bothy's state"),
        (&machines.store.config_dir, "bothy's settings"),
    ] {
        if kept.canonicalize().as_ref().unwrap_or(kept).starts_with(folder) {
            return Err(refuse(&format!("it holds {what}")));
        }
    }
    if folder.join(".git").is_symlink() {
        return Err(refuse("its .git is a link, which the guest could point elsewhere"));
    }
    folder.to_str().map(str::to_owned).ok_or_else(|| refuse("its path is not UTF-8"))
}

/// The other VMs that can write to this folder.
pub fn mounts_around(machines: &Machines, folder: &Path, except: Option<&str>) -> Result<Vec<String>> {
    let covers = |vm: &Vm| vm.record.mount.as_ref().is_some_and(|mount| folder.starts_with(mount));
    let others = machines.readable_vms()?.into_iter().filter(|vm| Some(&*vm.name) != except && covers(vm));
    Ok(others.map(|vm| vm.name).collect())
}

/// It holds from the next start, so a guest that runs is shut down first.
pub fn set_mount(vm: &mut Locked, mount: Option<String>) -> Result<()> {
    power::park(vm)?;
    memory::drop_memory(vm)?;
    vm.update(|record| record.mount = mount)
}

/// Before each start: whoever can write above the folder could have put a link to anywhere in its place.
pub fn check_mount(vm: &Vm) -> Result<()> {
    let Some(mount) = vm.record.mount.as_ref().filter(|_| !vm.record.lifecycle.is_stopping()) else {
        return Ok(());
    };
    let is_the_same = vm.record.folder.as_ref().is_some_and(|folder| folder.presence() == Presence::Here);
    if !is_the_same || Path::new(mount).canonicalize().ok().as_deref() != Some(Path::new(mount)) {
        return Err(Error::in_the_way(format!("{mount} is no longer the folder that {} was given", vm.name))
            .hint("it was moved, or replaced by a link or another folder; run `bothy up` where the project is now"));
    }
    mountable(vm.machines, Path::new(mount)).map(drop)
}
