//! Launching a project's services and its `start`, and seeing that they work.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::{Locked, Vm, agents, network};
use crate::error::{Error, Result};
use crate::host::cancel;
use crate::progress::Progress;
use crate::project::{Service, any_is_silent};
use crate::protocol::Place;
use crate::protocol::service::{Spec, Started, State, Status};
use crate::protocol::task::Task;
use crate::store;

/// Those that have failed, or were never launched.
pub fn launch(vm: &mut Locked, names: &BTreeSet<String>) -> Result<()> {
    // That brings the `path`.
    agents::brief(vm);
    let (guest, all) = (vm.guest()?, &vm.record.services);
    let statuses = guest.report()?.services;
    let is_due = |name| names.contains(name) && statuses.get(name).is_none_or(|status| status.state == State::Failed);
    let spec = |(name, service): (&String, &Service)| Spec {
        name: name.clone(),
        launch: store::new_id(),
        place: Place { project: vm.project_dir(), subfolder: None, cwd: service.cwd.clone() },
        run: service.run.clone(),
        vars: service.vars.clone().into_iter().collect(),
        needs: service.needs.clone(),
        is_needed: all.values().any(|other| other.needs.contains(name)),
        ready: service.readiness(),
        restart: service.restart,
    };
    guest.launch_services(all.iter().filter(|(name, _)| is_due(*name)).map(spec).collect())
}

/// Returns warnings.
pub fn await_ready(vm: &Vm, names: &BTreeSet<String>, progress: &dyn Progress) -> Result<Vec<String>> {
    let (names, began) = (Vec::from_iter(names.iter().cloned()), Timestamp::now());
    progress.step(&format!("Waiting for {}", names.join(", ")));
    if let Some((name, status)) = vm.guest()?.await_services(&names)? {
        return Err(failure(vm, &name, status, began));
    }
    // Some programs give up with code 0.
    let statuses = vm.guest()?.report()?.services;
    let has_exited = |name: &&String| {
        vm.record.services.get(*name).is_some_and(|service| service.ready.is_none())
            && statuses.get(*name).is_some_and(|status| status.state == State::Exited)
    };
    let warning = |name| format!("the service {name} has exited with code 0; if it is meant to, give it `ready: exit`");
    Ok(names.iter().filter(has_exited).map(warning).collect())
}

fn failure(vm: &Vm, name: &str, status: Status, began: Timestamp) -> Error {
    let Some(service) = vm.record.services.get(name) else {
        return Error::failed("the guest names an unknown service");
    };
    let error = Error::failed(match (status.exit_code, &service.ready) {
        (Some(0), Some(_)) => format!("the service {name} has exited; it has to stay in the foreground"),
        (Some(0), None) => format!("the service {name} keeps exiting"),
        (Some(code), _) => format!("the service {name} failed with exit code {code}"),
        (None, Some(ready)) => format!("the service {name} is not ready: {}", ready.lines().next().unwrap_or_default()),
        (None, None) => format!("the service {name} has stopped"),
    });
    with_log(vm, error, Task::Service(name.to_owned()), &format!("--service {name}"), began)
}

pub fn launch_start(vm: &mut Locked, script: &str) -> Result<()> {
    agents::brief(vm);
    vm.guest()?.launch_start(script)
}

/// Returns a warning.
pub fn await_ports(vm: &Vm, of_start: bool, progress: &dyn Progress) -> Result<Option<String>> {
    let (ports, began) = (Vec::from_iter(vm.record.ports.iter().map(|port| port.guest)), Timestamp::now());
    progress.step(if of_start { "Waiting for start" } else { "Waiting for the ports" });
    match vm.guest()?.await_ports(&ports, of_start)? {
        Started::Crashed(name, status) => Err(failure(vm, &name, status, began)),
        Started::Failed(code) => {
            let error = Error::failed(format!("start failed with exit code {code}"));
            Err(with_log(vm, error, Task::Start, "--start", began))
        }
        Started::Without(silent) => {
            let silent = Vec::from_iter(ports.iter().filter(|port| silent.contains(port)).map(u16::to_string));
            Ok((!silent.is_empty())
                .then(|| format!("nothing listens on port {} yet; `bothy logs` may say why", silent.join(" or "))))
        }
    }
}

/// Returns warnings, also of what has failed.
pub fn await_work(vm: &Vm, of_start: bool, progress: &dyn Progress) -> Result<Vec<String>> {
    let (services, has_ports) = (&vm.record.services, !vm.record.ports.is_empty());
    let wait = || -> Result<Vec<String>> {
        let mut warnings = Vec::new();
        if !services.is_empty() {
            warnings = await_ready(vm, &services.keys().cloned().collect(), progress)?;
        }
        if of_start || (has_ports && any_is_silent(services)) {
            warnings.extend(await_ports(vm, of_start, progress)?);
        }
        Ok(warnings)
    };
    wait().or_else(|error| cancel::check().map(|()| vec![format!("{}; see `bothy logs {}`", error.message, vm.name)]))
}

fn with_log(vm: &Vm, error: Error, task: Task, flag: &str, began: Timestamp) -> Error {
    let log = vm.guest().and_then(|guest| guest.end_of_log(task)).unwrap_or_default();
    let hint = format!("the VM is up: `bothy logs {} {flag}` has the whole log, and `bothy up` tries again", vm.name);
    network::blame_blocked(vm, error.detail(log).hint(hint), began)
}
