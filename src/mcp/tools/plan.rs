//! Showing a plan, and applying only the one that was shown.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::client::{self, Access, Caller, Flags, Overrides, Proposal, Request, Target};
use crate::engine::Vm;
use crate::error::{Error, Result};
use crate::mcp::call::{Call, Outcome};
use crate::mcp::question::Question;
use crate::plan::{Change, Desired, Plan};
use crate::store;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Show {
    /// A folder of the project. Default: the first served folder.
    path: Option<PathBuf>,
    /// Instead of `path`: an existing VM, such as a fork.
    vm: Option<String>,
    /// For a stranger's code: a copy, no root, package mirrors only, no secrets. Only the user can lift it.
    #[serde(default)]
    untrusted: bool,
    /// Run `setup` again.
    #[serde(default)]
    setup: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Apply {
    /// The digest that project_plan returned.
    digest: String,
    /// As given to project_plan.
    path: Option<PathBuf>,
    /// As given to project_plan.
    vm: Option<String>,
    /// As given to project_plan.
    #[serde(default)]
    untrusted: bool,
    /// As given to project_plan.
    #[serde(default)]
    setup: bool,
}

pub fn show(arguments: Show, call: &Call) -> Outcome {
    let proposal = client::propose(&call.machines, request(arguments, call)?, Access::Look, call.progress)?;
    let mut result = json!(proposal.plan);
    result["costs"] = json!(proposal.plan.costs);
    result["digest"] = json!(digest(&proposal, call)?);
    Ok(result)
}

pub fn apply(Apply { digest: shown, path, vm, untrusted, setup }: Apply, call: &Call) -> Outcome {
    let request = request(Show { path, vm, untrusted, setup }, call)?;
    reconcile(request, Some(&shown), call)
}

/// With `shown`, only the plan that has this digest is applied.
pub fn reconcile(request: Request, shown: Option<&str>, call: &Call) -> Outcome {
    let applied = client::reconcile(&call.machines, request, Caller::Agent, call.progress, |proposal, needs_a_yes| {
        let digest = digest(proposal, call)?;
        if shown.is_some_and(|shown| shown != digest) {
            let stale = Error::in_the_way("that digest is stale: it is not of the plan as it is now");
            return Err(stale.hint("call project_plan again, and pass project_up the same arguments").into());
        }
        if needs_a_yes { call.confirm(question(&proposal.plan, &digest)) } else { Ok(()) }
    })?;
    Ok(applied.report())
}

fn request(Show { path, vm, untrusted, setup }: Show, call: &Call) -> Result<Request> {
    let target = match vm {
        Some(_) => target_of(call.vm_of(path.as_deref(), vm.as_deref())?, call)?,
        None => {
            let checkout = call.scope.checkout(path.as_deref())?;
            call.scope.check_contents(&checkout.root)?;
            Target::Checkout(checkout)
        }
    };
    // `Some(false)` would lift the mark, which is the user's to do.
    Ok(Request {
        target,
        flags: Flags {
            untrusted: untrusted.then_some(true),
            setup: crate::plan::SetupChoice::forced_if(setup),
            ..Flags::default()
        },
    })
}

pub fn target_of(vm: Vm, call: &Call) -> Result<Target> {
    call.scope.check_contents(vm.own_checkout()?)?;
    Ok(Target::Named(vm.name, Overrides::default()))
}

/// Of the `Debug` text, which unlike the JSON leaves out no field, present or future.
fn digest(proposal: &Proposal, call: &Call) -> Result<String> {
    let Desired { project, folder, image, mount, .. } = &proposal.desired;
    let vm = proposal.observed.as_ref().map(|observed| call.machines.named(&observed.name)).transpose()?;
    let id = vm.map(|vm| vm.record.id);
    Ok(store::digest(&[format!("{:?}", (&proposal.plan, project, folder, image, mount, id)).as_bytes()]))
}

/// It shows all of the plan.
fn question(plan: &Plan, digest: &str) -> Question {
    let mut lines = Vec::new();
    for (title, changes) in [("Changes to", &plan.changes), ("Withheld from", &plan.withheld)] {
        lines.extend((!changes.is_empty()).then(|| format!("{title} {}:", plan.vm)));
        lines.extend(changes.iter().map(describe));
    }
    lines.extend(plan.costs.iter().cloned());
    lines.extend(plan.warnings.iter().map(|warning| format!("Warning: {warning}")));
    Question::new(&lines.join("\n"), digest)
}

/// Further lines of a script are marked, so that none can pass for a change of its own, even where indents are lost.
fn describe(change: &Change) -> String {
    format!("- {} {}: {}", change.action.name(), change.key, change.summary.replace('\n', "\n    | "))
}
