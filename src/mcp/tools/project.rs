//! Drafting a project file, and looking at or stopping a project's VM.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::client::{self};
use crate::draft;
use crate::error::Error;
use crate::mcp::call::{Call, Outcome};
use crate::mcp::output::Tail;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Init {
    /// A folder of the project. Default: the first served folder.
    path: Option<PathBuf>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Which {
    /// A folder of the project. Default: the first served folder.
    path: Option<PathBuf>,
    /// Instead of `path`: a VM, such as a fork.
    vm: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Logs {
    /// A folder of the project. Default: the first served folder.
    path: Option<PathBuf>,
    /// Instead of `path`: a VM, such as a fork.
    vm: Option<String>,
    /// Default: start if the project has one, else setup, else boot.
    log: Option<Log>,
    /// Instead of `log`: the id of a job.
    job: Option<String>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema, serde::Serialize)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
enum Log {
    Start,
    Setup,
    Boot,
}

pub fn init(Init { path }: Init, call: &Call) -> Outcome {
    let checkout = call.scope.find_checkout(path.as_deref())?;
    let exists = checkout.as_ref().is_some_and(|checkout| checkout.file.is_some());
    let root = checkout.map_or_else(|| call.scope.folder(path.as_deref()), |checkout| Ok(checkout.root))?;
    let draft = draft::draft(&root, &call.machines.catalog)?;
    Ok(json!({"folder": root.to_string_lossy(), "has_file": exists, "text": draft.text, "remarks": draft.notes}))
}

pub fn status(Which { path, vm }: Which, call: &Call) -> Outcome {
    let vm = call.vm_of(path.as_deref(), vm.as_deref())?;
    Ok(client::status(vm, call.progress)?.report())
}

pub fn logs(Logs { path, vm, log, job }: Logs, call: &Call) -> Outcome {
    if log.is_some() && job.is_some() {
        return Err(Error::usage("give `log` or `job`, not both").into());
    }
    let vm = call.vm_of(path.as_deref(), vm.as_deref())?;
    call.confirm_access(&vm)?;
    let (name, record) = (vm.name.clone(), &vm.record);
    let usual = record.start.as_ref().map(|_| Log::Start).or(record.setup.as_ref().map(|_| Log::Setup));
    let log = log.or(usual).unwrap_or(Log::Boot);
    let Tail { output, truncated } = match (&job, log) {
        (Some(id), _) => Tail::of_job(&vm.connected(call.progress)?.user()?, id)?,
        (None, Log::Start) => Tail::of_command(vm.connected(call.progress)?.user()?.start_log(false)?)?,
        (None, Log::Setup) => Tail::of_file(&vm.setup_log())?,
        (None, Log::Boot) => Tail::of_file(&vm.console_log())?,
    };
    let log = job.is_none().then_some(log);
    Ok(json!({"vm": name, "log": log, "job": job, "output": output, "truncated": truncated}))
}

pub fn down(Which { path, vm }: Which, call: &Call) -> Outcome {
    let vm = call.vm_of(path.as_deref(), vm.as_deref())?;
    Ok(json!({"vm": vm.name, "state": client::down(vm.clone(), false, call.progress)?}))
}
