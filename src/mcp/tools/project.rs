//! Drafting a project file, and looking at or stopping a project's VM.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::client;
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
    /// Default: the first that the project has of start, services and setup, else boot.
    log: Option<Log>,
    /// Instead of `log`: the id of a job.
    job: Option<String>,
    /// Instead of `log`: the name of one service.
    service: Option<String>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
enum Log {
    Start,
    Services,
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
    Ok(client::status(vm, client::Locking::Read, call.progress)?.report())
}

pub fn logs(Logs { path, vm, log, job, service }: Logs, call: &Call) -> Outcome {
    let by_name = log.map(|log| match log {
        Log::Start => client::Log::Start,
        Log::Services => client::Log::Services,
        Log::Setup => client::Log::Setup,
        Log::Boot => client::Log::Boot,
    });
    let named = [by_name, job.clone().map(client::Log::Job), service.clone().map(client::Log::Service)];
    let mut named = named.into_iter().flatten();
    let (named, None) = (named.next(), named.next()) else {
        return Err(Error::usage("give only one of `log`, `job` and `service`").into());
    };
    let vm = call.vm_of(path.as_deref(), vm.as_deref())?;
    call.confirm_access(&vm)?;
    let chosen = named.unwrap_or_else(|| client::Log::usual(&vm));
    let Tail { output, truncated } = Tail::of(&chosen, &vm, call.progress)?;
    let log = match chosen {
        client::Log::Start => Some("start"),
        client::Log::Services => Some("services"),
        client::Log::Setup => Some("setup"),
        client::Log::Boot => Some("boot"),
        client::Log::Job(_) | client::Log::Service(_) => None,
    };
    Ok(json!({"vm": vm.name, "log": log, "job": job, "service": service, "output": output, "truncated": truncated}))
}

pub fn down(Which { path, vm }: Which, call: &Call) -> Outcome {
    let vm = call.vm_of(path.as_deref(), vm.as_deref())?;
    Ok(json!({"vm": vm.name, "state": client::down(vm.clone(), false, call.progress)?}))
}
