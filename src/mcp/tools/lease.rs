//! Leasing VMs from a pool that the user has set up.

use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::vm::Nothing;
use crate::client;
use crate::engine::Vm;
use crate::error::{Error, Result};
use crate::mcp::call::{Call, Outcome};

const DEFAULT_SECONDS: u64 = 3600;
const MAX_SECONDS: u64 = 24 * 3600;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Acquire {
    /// A folder of the project. Default: the first served folder.
    path: Option<PathBuf>,
    /// The lease ends after this long. Default: 3600.
    #[schemars(range(min = 1, max = MAX_SECONDS))]
    ttl_seconds: Option<u64>,
    /// How long to wait if all are leased. Default: 0.
    #[serde(default)]
    #[schemars(range(max = MAX_SECONDS))]
    wait_seconds: u64,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Renew {
    /// As vm_acquire returned it.
    lease: String,
    /// The lease ends this long from now. Default: 3600.
    #[schemars(range(min = 1, max = MAX_SECONDS))]
    ttl_seconds: Option<u64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Release {
    /// As vm_acquire returned it.
    lease: String,
}

pub fn acquire(Acquire { path, ttl_seconds, wait_seconds }: Acquire, call: &Call) -> Outcome {
    let patience = Duration::from_secs(wait_seconds.min(MAX_SECONDS));
    let checkout = || {
        let checkout = call.scope.checkout(path.as_deref())?;
        call.scope.check_contents(&checkout.root).map(|()| checkout)
    };
    Ok(json!(client::acquire(&call.machines, &checkout, (ttl(ttl_seconds)?, patience), call.progress)?))
}

pub fn renew(Renew { lease, ttl_seconds }: Renew, call: &Call) -> Outcome {
    Ok(json!(client::renew(leased(&lease, call)?, ttl(ttl_seconds)?, call.progress)?))
}

pub fn release(Release { lease }: Release, call: &Call) -> Outcome {
    let vm = leased(&lease, call)?;
    Ok(json!({"vm": vm.name, "state": "removed", "trash": client::release(vm.clone(), false, call.progress)?}))
}

/// Without their ids, so that an agent can end only its own.
pub fn list(_: Nothing, call: &Call) -> Outcome {
    let rows = call.scope.vms(&call.machines)?.into_iter().filter_map(|vm| vm.record.lease_row(&vm.name));
    Ok(json!({"leases": Vec::from_iter(rows.map(|row| json!({"vm": row.vm, "expires": row.expires})))}))
}

fn leased<'a>(lease: &str, call: &'a Call) -> Result<Vm<'a>> {
    call.vm(&client::leased(&call.machines, lease)?.name)
}

fn ttl(seconds: Option<u64>) -> Result<Duration> {
    let seconds = Some(seconds.unwrap_or(DEFAULT_SECONDS)).filter(|it| (1..=MAX_SECONDS).contains(it));
    seconds
        .map(Duration::from_secs)
        .ok_or_else(|| Error::usage(format!("`ttl_seconds` must be from 1 to {MAX_SECONDS}")))
}
