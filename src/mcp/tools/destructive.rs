//! The tools of `--allow-destructive`.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::plan;
use super::vm::Named;
use crate::client::{self, Caller, Flags, Removal, Request};
use crate::engine::{Fate, Vm};
use crate::mcp::call::{Call, Halt, Outcome};
use crate::mcp::question::Question;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Restore {
    /// The VM's name.
    vm: String,
    /// The snapshot's name.
    tag: String,
}

pub fn remove(Named { vm: name }: Named, call: &Call) -> Outcome {
    let item = client::remove(call.vm(&name)?, false, Caller::Agent, call.progress, call)?;
    Ok(json!({"vm": name, "state": "removed", "trash": item}))
}

impl Removal for Call<'_> {
    type Halt = Halt;

    fn ask(&self, vm: &Vm, fate: &Fate) -> Outcome<bool> {
        let text = with_fate(&format!("Remove {}, with its disks and snapshots?", vm.name), "It", fate);
        self.confirm(Question::about(vm, &text)).map(|()| false)
    }
}

pub fn restore(Restore { vm: name, tag }: Restore, call: &Call) -> Outcome {
    let item = client::restore(call.vm(&name)?, &tag, Caller::Agent, call.progress, |vm, fate| {
        let text = format!("Take {name} back to {tag}, of {:.0}? Its programs end.", vm.snapshot(&tag)?.created);
        call.confirm(Question::about(vm, &with_fate(&text, "Its present state", fate)))
    })?;
    Ok(json!({"vm": name, "tag": tag, "trash": item}))
}

fn with_fate(question: &str, what: &str, fate: &Fate) -> String {
    let outcome = if fate.keeps() { "stays in the trash for a week" } else { "is deleted" };
    format!("{question} {}.", fate.warning(what).unwrap_or_else(|| format!("{what} {outcome}")))
}

pub fn rebuild(Named { vm: name }: Named, call: &Call) -> Outcome {
    let target = plan::target_of(call.vm(&name)?, call)?;
    plan::reconcile(Request { target, flags: Flags { force_rebuild: true, ..Flags::default() } }, None, call)
}
