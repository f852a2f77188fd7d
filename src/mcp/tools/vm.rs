//! Looking at VMs by name, and copying their disks.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::client;
use crate::engine::Vm;
use crate::helper::Forward;
use crate::mcp::call::{Call, Outcome};
use crate::mcp::question::Question;

/// A guest decides how many of each there are.
const MAX_ROWS: usize = 200;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Nothing {}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Named {
    /// The VM's name.
    pub vm: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Fork {
    /// The VM to begin from.
    vm: String,
    /// The new VM's name.
    name: String,
    /// Begin from this snapshot, not from the present.
    tag: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Save {
    /// The VM's name.
    vm: String,
    /// The snapshot's name. Default: s1, s2 and so on.
    tag: Option<String>,
}

pub fn list(_: Nothing, call: &Call) -> Outcome {
    let served = call.scope.vms(&call.machines)?;
    let rows = call.machines.engine().list()?.into_iter().filter_map(|row| {
        let root = served.iter().find(|vm| vm.name == row.name)?.checkout_root()?;
        let mut row = json!(row);
        row["checkout"] = json!(root.to_string_lossy());
        Some(row)
    });
    Ok(json!({"vms": Vec::from_iter(rows)}))
}

pub fn info(Named { vm }: Named, call: &Call) -> Outcome {
    Ok(json!(call.vm(&vm)?.info()?))
}

pub fn jobs(Named { vm }: Named, call: &Call) -> Outcome {
    let jobs = call.vm(&vm)?.connected(call.progress)?.user()?.jobs(false)?;
    Ok(json!({"vm": vm, "jobs": latest(&jobs), "truncated": jobs.len() > MAX_ROWS}))
}

pub fn ports(Named { vm }: Named, call: &Call) -> Outcome {
    Ok(json!({"vm": vm, "ports": call.vm(&vm)?.connected(call.progress)?.port_rows()?}))
}

pub fn network_log(Named { vm }: Named, call: &Call) -> Outcome {
    let events = call.vm(&vm)?.network_log()?.since(Timestamp::MIN)?;

    let rows = Vec::from_iter(latest(&events).iter().map(client::event_row));
    Ok(json!({"vm": vm, "events": rows, "truncated": events.len() > MAX_ROWS}))
}

pub fn snapshots(Named { vm }: Named, call: &Call) -> Outcome {
    Ok(json!({"vm": vm, "snapshots": call.machines.engine().snapshots(&call.vm(&vm)?.name)?}))
}

pub fn save_snapshot(Save { vm, tag }: Save, call: &Call) -> Outcome {
    let ask = |vm: &Vm, tag: &str| confirm_stop(vm, &format!("the snapshot {tag}"), call);
    Ok(json!({"vm": vm, "tag": client::save_snapshot(call.vm(&vm)?, (tag.as_deref(), false), call.progress, ask)?}))
}

pub fn fork(Fork { vm, name, tag }: Fork, call: &Call) -> Outcome {
    let ask = |source: &Vm, must_stop| {
        // A fork has no grants to ask about, but its disks hold whatever the source wrote down.
        call.confirm_access(source)?;
        if must_stop { confirm_stop(source, &format!("the fork {name}"), call) } else { Ok(()) }
    };
    let how = client::Forking { tag: tag.as_deref(), ..Default::default() };
    let forks = client::fork(call.vm(&vm)?, std::slice::from_ref(&name), how, call.progress, ask)?;
    let ports = Vec::from_iter(forks.into_iter().flat_map(|fork| fork.record.ports));
    Ok(json!({"vm": name, "source": vm, "ports": Forward::listing(&ports, true)}))
}

fn confirm_stop(vm: &Vm, purpose: &str, call: &Call) -> Outcome<()> {
    let text = format!("Stop {} for {purpose}, and start it again? Its programs are ended.", vm.name);
    call.confirm(Question::about(vm, &text))
}

fn latest<T>(rows: &[T]) -> &[T] {
    &rows[rows.len().saturating_sub(MAX_ROWS)..]
}
