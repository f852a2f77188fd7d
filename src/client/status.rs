//! One VM in detail: what it is doing, and how it differs from its project.

use serde::Serialize;
use serde_json::{Value, json};

use super::Locking;
use super::claim::Grip;
use super::follow::{self, Standing};
use super::propose::{self, Access, Flags, Overrides, Request, Target};
use crate::engine::system::rebuild_advice;
use crate::engine::{NetworkStatus, PATIENCE, Vm};
use crate::error::{Kind, Result};
use crate::helper::Forward;
use crate::host::cancel;
use crate::plan::{Code, Observed, Outcome, Plan, State, Step};
use crate::progress::Progress;
use crate::protocol::service;

pub struct Status {
    pub state: State,
    /// `running`, `exited` or `none`; unknown for a VM that is not running, or does not answer.
    pub start: Option<&'static str>,
    /// `running`, `done`, `due`, `failed`, `unfinished` or `none`.
    pub setup: &'static str,
    pub services: Vec<ServiceRow>,
    /// `same`, `behind` or `differs`, where there are two commits to compare.
    pub code: Option<&'static str>,
    /// `None` for a VM without a copy of a checkout.
    pub sync: Option<Standing>,
    pub outdated: bool,
    pub network: NetworkStatus,
    pub ports: Vec<Forward>,
    /// What `up` would do, under the VM's present name.
    pub plan: Plan,
}

#[derive(Serialize)]
pub struct ServiceRow {
    pub name: String,
    /// `None` if it has not been launched, or the VM does not answer.
    pub state: Option<service::State>,
    pub restarts: u32,
    /// Of the last run that has ended.
    pub exit_code: Option<u8>,
}

impl Status {
    /// As scripts and agents read it.
    pub fn report(&self) -> Value {
        let Self { state, start, setup, services, code, sync, outdated, network, ports, plan } = self;
        json!({
            "vm": plan.vm, "state": state, "start": start, "setup": setup, "services": services,
            "ports": Forward::listing(ports, *state == State::Running),
            "pending": plan.changes, "withheld": plan.withheld, "code": code, "outdated": outdated,
            "sync": sync.as_ref().map(Standing::report), "network": network, "warnings": plan.warnings,
        })
    }
}

/// Waits for no other bothy.
pub fn status(vm: Vm, locking: Locking, progress: &dyn Progress) -> Result<Status> {
    let (machines, name) = (vm.machines, vm.name.clone());
    let state = machines.engine().state(&name)?;
    let network = vm.record.network_status();
    let unreached = cancel::within("the guest", PATIENCE, || reconnect_unless_busy(vm, progress)).err();
    cancel::check()?;
    let flags = Flags { locking, ..Flags::default() };
    let look = |target| propose::propose(machines, Request { target, flags: flags.clone() }, Access::Look, progress);
    let look_at_project = || match look(Target::Named(name.clone(), Overrides::default())) {
        Err(error) if error.kind == Kind::Usage => {
            let mut proposal = look(Target::AsItIs(name.clone()))?;
            proposal.plan.warnings.push(format!("pending changes are unknown: {error}"));
            Ok(proposal)
        }
        proposal => proposal,
    };
    let mut proposal = look_at_project()?;

    let can_tell = state == State::Running && unreached.is_none() && !proposal.is_unanswered;
    let sync = sync_standing(&machines.named(&name)?, can_tell, progress);
    cancel::check()?;
    let has_unsent_edits = sync.as_ref().is_some_and(Standing::differs);
    let may_have_moved = |seen: &Observed| seen.follows && matches!(seen.code, Code::Behind { .. } | Code::Differs);
    if can_tell && proposal.observed.as_ref().is_some_and(may_have_moved) {
        proposal = look_at_project()?;
    }
    proposal.plan.warnings.extend(unreached.map(|error| format!("{error}; {}", rebuild_advice(&name))));
    let observed = proposal.observed.as_ref();
    if state == State::Running && observed.is_some_and(|observed| observed.secrets_are_due) {
        proposal.plan.warnings.push(format!("secrets are due; `bothy secrets sync {name}` delivers them"));
    }
    let start = observed.and_then(|observed| match observed.start {
        None => Some("none"),
        Some(_) if observed.start_is_running => Some("running"),
        Some(_) => can_tell.then_some("exited"),
    });
    let code = observed.and_then(|observed| match observed.code {
        Code::Undelivered | Code::Unrelated => None,
        Code::Same if has_unsent_edits => Some("differs"),
        Code::Same => Some("same"),
        Code::Behind { .. } => Some("behind"),
        Code::Differs => Some("differs"),
    });
    let setup = observed.map_or("none", setup_state);
    if setup == "running" {
        proposal.plan.changes.retain(|change| change.key != "setup");
    }
    let services = observed.map(|observed| service_rows(observed, can_tell)).unwrap_or_default();
    let outdated = observed.is_some_and(|observed| observed.is_outdated(&proposal.desired));
    Ok(Status {
        state,
        start,
        setup,
        services,
        code,
        sync,
        outdated,
        network,
        ports: proposal.ports().to_vec(),
        plan: Plan { vm: name, ..proposal.plan },
    })
}

fn setup_state(observed: &Observed) -> &'static str {
    match observed.setup.as_ref().map(|setup| setup.outcome) {
        None => "none",
        Some(Outcome::Done) if observed.setup_changes.is_empty() => "done",
        Some(Outcome::Done) => "due",
        Some(Outcome::Failed) => "failed",
        Some(Outcome::Unfinished) if observed.setup_is_running => "running",
        Some(Outcome::Unfinished) => "unfinished",
    }
}

fn service_rows(observed: &Observed, can_tell: bool) -> Vec<ServiceRow> {
    let row = |name: &String| {
        let status = observed.service_statuses.get(name).copied().or(observed.setup_is_running.then(Default::default));
        let service::Status { state, restarts, exit_code } = status.unwrap_or_default();
        ServiceRow { name: name.clone(), state: status.filter(|_| can_tell).and(Some(state)), restarts, exit_code }
    };
    observed.services.keys().map(row).collect()
}

fn sync_standing(vm: &Vm, can_ask: bool, progress: &dyn Progress) -> Option<Standing> {
    if can_ask && vm.is_connected() {
        return cancel::within("the guest", PATIENCE, || follow::survey(vm, progress))
            .unwrap_or_else(|error| Some(Standing { failure: Some(error.message), ..Standing::of(vm) }));
    }
    let checkout = vm.copied_checkout().ok().filter(|_| vm.record.code.delivered)?;
    let mut standing = Standing::of(vm);
    standing.differences.unsent = vm.look_at_workspace(|workspace| workspace.unsent(checkout)).ok()?;
    Some(standing)
}

fn reconnect_unless_busy(vm: Vm, progress: &dyn Progress) -> Result<()> {
    if !vm.record.lifecycle.is_settled() || vm.is_connected() || !vm.is_running() {
        return Ok(());
    }
    let Some(grip) = Grip::unless_busy(vm.machines, &vm.name)? else { return Ok(()) };
    grip.claim(&vm, progress)?.filter(|vm| vm.is_running()).map_or(Ok(()), |mut vm| vm.only(Step::Connect, progress))
}
