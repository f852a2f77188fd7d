//! Bringing a VM's own packages up to date.

use serde::Serialize;

use super::apply::carry_out;
use super::claim::Claimed;
use crate::engine::snapshot::free_tag;
use crate::engine::{Effects, Supplies, Vm};
use crate::error::Result;
use crate::host::cancel;
use crate::plan::{Operation, Standing, Step};
use crate::progress::Progress;

#[derive(Default, Serialize)]
pub struct Patched {
    pub vm: String,
    pub packages: Vec<String>,
    /// The tag of the state before.
    pub snapshot: Option<String>,
    pub restarted: bool,
}

/// One that does not run is started for it, and then left as it was. `ask` is told of the packages, which are
/// none if an earlier update only waits for its restart.
pub fn patch(vm: Vm, progress: &dyn Progress, ask: impl FnOnce(&[String], &Standing) -> Result<()>) -> Result<Patched> {
    let mut vm = vm.locked(progress)?;
    let (before, was_suspended) = (vm.standing()?, vm.record.lifecycle.has_memory());
    vm.only(if before.is_running { Step::Connect } else { Step::Start }, progress)?;
    let mut patched = Patched { vm: vm.name.clone(), ..Patched::default() };
    let outcome = upgrade(&mut vm, &mut patched, progress, |packages| ask(packages, &before));
    patched.restarted = matches!(outcome, Ok(true)) && (before.is_running || was_suspended);
    if patched.restarted {
        carry_out(&mut vm, Operation::Restart, progress)?;
    }
    if !before.is_running {
        let step = if was_suspended && !patched.restarted { Step::Suspend } else { Step::Rest };
        cancel::shielded(|| vm.only(step, progress))?;
    }
    outcome.map(|_| patched)
}

/// Says whether it needs a boot.
fn upgrade(
    vm: &mut Claimed,
    patched: &mut Patched,
    progress: &dyn Progress,
    ask: impl FnOnce(&[String]) -> Result<()>,
) -> Result<bool> {
    let (supplies, mut effects) = (Supplies::default(), Effects::default());
    vm.take(&Step::FindUpdates, &supplies, &mut effects, progress)?;
    progress.finish();
    if effects.needs_boot || !effects.updates.is_empty() {
        ask(&effects.updates)?;
    }
    if effects.updates.is_empty() {
        return Ok(effects.needs_boot);
    }
    let stem = format!("before-patch-{}", jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S"));
    let tag = free_tag(vm, Some(&stem))?;
    carry_out(vm, Operation::SaveSnapshot { tag: tag.clone(), live: false }, progress)?;
    let way_back = format!("to go back: bothy snapshot restore {tag} --vm {}", vm.name);
    (patched.packages, patched.snapshot) = (std::mem::take(&mut effects.updates), Some(tag));
    vm.take(&Step::Upgrade, &supplies, &mut effects, progress).map_err(|error| error.hint(way_back))?;
    Ok(effects.needs_boot)
}
