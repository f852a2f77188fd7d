//! Running a command in a VM, as a job, so that all it started can be ended.

use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::client::{Log, follow};
use crate::engine::Vm;
use crate::error::{Error, Result};
use crate::guest::jobs::JobState;
use crate::guest::user::Place;
use crate::host::cancel;
use crate::mcp::call::{Call, Outcome};
use crate::mcp::output::Tail;
use crate::progress::Progress;

const DEFAULT_SECONDS: u64 = 600;
const MAX_SECONDS: u64 = 3600;
/// The guest keeps the deadline too, in case the server is killed, but leaves the server this long to act first.
const GRACE_SECONDS: u64 = 120;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct InProject {
    /// A folder of the project. Default: the first served folder.
    path: Option<PathBuf>,
    /// Send the checkout's commits and edits even if the VM's following is paused. A file that changed there too is
    /// left alone.
    #[serde(default)]
    sync: bool,
    #[serde(flatten)]
    command: Command,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct InVm {
    /// The VM's name.
    vm: String,
    #[serde(flatten)]
    command: Command,
}

#[derive(Deserialize, JsonSchema)]
struct Command {
    /// A script for bash in the VM. Its stdin is empty.
    command: String,
    /// The folder in the VM. Default, and the base of a relative one: the project's.
    cwd: Option<String>,
    /// After this long it is ended. Default: 600.
    #[schemars(range(min = 1, max = MAX_SECONDS))]
    timeout_seconds: Option<u64>,
    /// Return at once with the job's id, for vm_jobs and project_logs.
    #[serde(default)]
    background: bool,
}

pub fn in_project(InProject { path, sync, command }: InProject, call: &Call) -> Outcome {
    let seconds = command.seconds()?;
    let vm = enter(call.vm_of(path.as_deref(), None)?, call)?;
    if sync && vm.record.mount.is_none() {
        call.scope.check_contents(vm.copied_checkout()?)?;
        send_edits(&vm, call.progress)?;
    }
    command.run(&vm, seconds, call.progress)
}

pub fn in_vm(InVm { vm, command }: InVm, call: &Call) -> Outcome {
    let seconds = command.seconds()?;
    command.run(&enter(call.vm(&vm)?, call)?, seconds, call.progress)
}

pub(super) fn enter<'a>(vm: Vm<'a>, call: &Call) -> Outcome<Vm<'a>> {
    let vm = vm.connected(call.progress)?;
    call.confirm_access(&vm)?;
    Ok(vm)
}

fn send_edits(vm: &Vm, progress: &dyn Progress) -> Result<()> {
    progress.step("Sending the checkout's changes");
    let checkout = vm.copied_checkout()?;
    let synced = vm.with_workspace(|workspace| workspace.sync(checkout, &[]))?;
    synced.notes.iter().for_each(|note| progress.note(note));
    Ok(())
}

impl Command {
    fn seconds(&self) -> Result<u64> {
        let seconds = Some(self.timeout_seconds.unwrap_or(DEFAULT_SECONDS)).filter(|it| (1..=MAX_SECONDS).contains(it));
        seconds.ok_or_else(|| Error::usage(format!("`timeout_seconds` must be from 1 to {MAX_SECONDS}")))
    }

    fn run(self, vm: &Vm, seconds: u64, progress: &dyn Progress) -> Outcome {
        follow::catch_up(vm, progress)?;
        progress.step(&format!("Running the command in {}", vm.name));
        let user = vm.user()?;
        let deadline = if self.background { seconds } else { seconds + GRACE_SECONDS }.to_string();
        let argv = ["timeout", "--kill-after=10", &deadline, "bash", "-c", &self.command].map(str::to_owned);
        cancel::check()?;
        // A start that was cut short could leave a job whose id nobody knows.
        let job = cancel::shielded(|| user.start_job(Place { subfolder: None, cwd: self.cwd.as_deref() }, &argv))?;
        if self.background && !cancel::requested() {
            return Ok(json!({"vm": vm.name, "job": job, "state": JobState::RUNNING.state}));
        }

        let ended = user.await_job(&job, Some(Duration::from_secs(seconds)));
        let mut state = ended.inspect_err(|_| drop(cancel::shielded(|| user.kill_job(&job))))?;
        let timed_out = state == JobState::RUNNING;
        if timed_out {
            state = cancel::shielded(|| user.kill_job(&job))?;
        }
        follow::after_command(vm, true, progress);
        let Tail { output, truncated } = Tail::of(&Log::Job(job.clone()), vm, progress)?;
        Ok(json!({
            "vm": vm.name, "job": job, "state": state.state, "exit_code": state.exit_code, "timed_out": timed_out,
            "output": output, "truncated": truncated,
        }))
    }
}
