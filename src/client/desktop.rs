//! Getting at the desktop of a running VM.

use crate::desktop::{Browser, Desktop, PACK};
use crate::engine::Vm;
use crate::error::{Error, Result};
use crate::guest::user::User;
use crate::progress::Progress;

/// Also if another pack has brought it along.
pub fn has_desktop(packs: &[String], catalog: &crate::catalog::Catalog) -> bool {
    catalog.packs_in_build_order(packs).is_ok_and(|all| all.iter().any(|pack| pack.name == PACK))
}

fn user_of(vm: &Vm, what: &str, progress: &dyn Progress) -> Result<User> {
    if !has_desktop(&vm.record.system.contents.packs, &vm.machines.catalog) {
        return Err(Error::in_the_way(format!("{} has no desktop", vm.name))
            .hint(format!("add `{PACK}` to `packs`, and run `bothy up`")));
    }
    progress.step(&format!("Opening the {what} of {}", vm.name));
    vm.user()
}

pub fn desktop(vm: &Vm, progress: &dyn Progress) -> Result<Desktop> {
    Desktop::start(user_of(vm, "desktop", progress)?)
}

/// Its pages show the checkout as it is now.
pub fn browser(vm: &Vm, progress: &dyn Progress) -> Result<Browser> {
    super::follow::catch_up(vm, progress)?;
    Browser::start(user_of(vm, "browser", progress)?)
}
