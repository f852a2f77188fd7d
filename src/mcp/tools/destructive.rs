//! The tools of `--allow-destructive`. Each looks for unsaved work after the user's yes, since a guest runs on while a
//! question waits.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::plan;
use super::vm::Named;
use crate::engine::{Access, Fate, Flags, Inspection, Request};
use crate::error::{Error, Result};
use crate::host::cancel;
use crate::mcp::call::{Call, Outcome};
use crate::mcp::question::Question;
use crate::progress::Progress;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Restore {
    /// The VM's name.
    vm: String,
    /// The snapshot's name.
    tag: String,
}

pub fn remove(Named { vm: name }: Named, call: &Call) -> Outcome {
    let vm = call.vm(&name)?;
    let fate = vm.fate()?;
    let text = with_fate(&format!("Remove {name}, with its disks and snapshots?"), "It", &fate);
    call.confirm(Question::about(&vm, &text))?;
    let item = all_saved(vm.inspect(call.progress)?, call.progress)?.remove(&fate, call.progress)?;
    Ok(json!({"vm": name, "state": "removed", "trash": item}))
}

pub fn restore(Restore { vm: name, tag }: Restore, call: &Call) -> Outcome {
    let vm = call.vm(&name)?;
    let (saved, fate) = (vm.snapshot(&tag)?.created, vm.fate_of_state(vm.snapshot(&tag)?)?);
    let text = format!("Take {name} back to {tag}, of {saved:.0}? Its programs end.");
    let text = with_fate(&text, "Its present state", &fate);
    call.confirm(Question::about(&vm, &text))?;
    all_saved(vm.inspect(call.progress)?, call.progress)?.keep(call.progress)?;
    let mut vm = call.vm(&name)?.locked(call.progress)?;
    call.confirm(Question::about(&vm, &text))?;
    let item = vm.restore_snapshot(&tag, &fate, call.progress)?;
    Ok(json!({"vm": name, "tag": tag, "trash": item}))
}

fn with_fate(question: &str, what: &str, fate: &Fate) -> String {
    let outcome = if fate.keeps() { "stays in the trash for a week" } else { "is deleted" };
    format!("{question} {}.", fate.warning(what).unwrap_or_else(|| format!("{what} {outcome}")))
}

pub fn rebuild(Named { vm: name }: Named, call: &Call) -> Outcome {
    let approved = || -> Outcome<_> {
        let target = plan::target_of(call.vm(&name)?, call)?;
        let request = Request { target, flags: Flags { force_rebuild: true, ..Flags::default() } };
        let proposal = call.machines.propose(request, Access::Change, call.progress)?;
        plan::confirm(&proposal, call).map(|()| proposal)
    };
    // The look takes the VM's lock, so the plan is made and compared again after it.
    drop(approved()?);
    match call.vm(&name)?.inspect(call.progress) {
        Ok(inspection) => all_saved(inspection, call.progress)?.keep(call.progress)?,
        // A system that is too broken to look into is what a rebuild is for, and the work stays.
        Err(_) => cancel::check()?,
    }
    plan::carry_out(approved()?, call)
}

fn all_saved<'a>(inspection: Inspection<'a>, progress: &dyn Progress) -> Result<Inspection<'a>> {
    let Some(unsaved) = &inspection.unsaved else {
        return Ok(inspection);
    };
    let refusal = Error::in_the_way(format!("{} holds work that exists nowhere else", inspection.vm.name))
        .detail(unsaved.lines().join("\n"))
        .hint("tell the user, who can save it or give it up in a terminal");
    inspection.keep(progress)?;
    Err(refusal)
}
