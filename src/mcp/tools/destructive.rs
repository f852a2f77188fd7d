//! The tools of `--allow-destructive`. Each looks for unsaved work after the user's yes, since a guest runs on while a
//! question waits.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::plan;
use super::vm::Named;
use crate::error::{Error, Result};
use crate::machine::{Access, Flags, Inspection, Request, Vm};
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
    call.confirm(Question::about(&vm, &format!("Remove {name}, with its disks and snapshots?")))?;
    all_saved(vm, call.progress)?.remove(call.progress)?;
    Ok(json!({"vm": name, "state": "removed"}))
}

pub fn restore(Restore { vm: name, tag }: Restore, call: &Call) -> Outcome {
    let vm = call.vm(&name)?;
    let saved = vm.snapshot(&tag)?.created;
    let text = format!("Take {name} back to {tag}, of {saved:.0}? What has changed since is lost; its programs end.");
    call.confirm(Question::about(&vm, &text))?;
    all_saved(vm, call.progress)?.keep(call.progress)?;
    let mut vm = call.vm(&name)?.locked(call.progress)?;
    call.confirm(Question::about(&vm, &text))?;
    if vm.restore_snapshot(&tag, call.progress)? {
        call.progress.note(&format!("{tag} is from before the lock, so the system disk stays as it is"));
    }
    Ok(json!({"vm": name, "tag": tag}))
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
    all_saved(call.vm(&name)?, call.progress)?.keep(call.progress)?;
    plan::carry_out(approved()?, call)
}

fn all_saved<'a>(vm: Vm<'a>, progress: &dyn Progress) -> Result<Inspection<'a>> {
    let inspection = vm.inspect(progress)?;
    let Some(unsaved) = inspection.unsaved.as_ref().filter(|unsaved| !unsaved.is_empty()) else {
        return Ok(inspection);
    };
    let refusal = Error::in_the_way(format!("{} holds work that exists nowhere else", inspection.vm.name))
        .detail(unsaved.lines().join("\n"))
        .hint("tell the user, who can save it or give it up in a terminal");
    inspection.keep(progress)?;
    Err(refusal)
}
