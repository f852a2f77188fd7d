use std::time::Duration;

use serde_json::json;

use super::ui::{counted, local_time};
use super::{Context, VmName, duration};
use crate::error::{Result, exit_with};
use crate::guest::jobs::{Job, JobState};
use crate::host::cancel;

const TIMED_OUT: u8 = 124;
const LOST: u8 = 125;

/// List the jobs that `exec --bg` started
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    name: VmName,
    /// Forget those that have ended, with their output
    #[arg(long)]
    prune: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// Wait for a job, and exit with its code
///
/// It exits with 124 on timeout, and with 125 for a job that was lost.
#[derive(clap::Args)]
pub struct WaitArgs {
    #[command(flatten)]
    job: Chosen,
    /// Wait no longer than this, such as 90s or 10m
    #[arg(long, value_name = "TIME", value_parser = duration::parse)]
    timeout: Option<Duration>,
}

/// End a job, with all that it started
#[derive(clap::Args)]
pub struct KillArgs {
    #[command(flatten)]
    job: Chosen,
}

#[derive(clap::Args)]
struct Chosen {
    /// The id that `exec --bg` printed
    #[arg(value_name = "JOB")]
    id: String,
    /// The VM [default: the checkout's]
    #[arg(long, value_name = "NAME")]
    vm: Option<String>,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let (ui, vm) = (context.ui, context.vm(args.name.get())?.connected(context.ui)?);
    let mut jobs = vm.user()?.jobs(args.prune)?;
    if args.prune {
        let ended = jobs.extract_if(.., |job| job.state != JobState::RUNNING).count();
        ui.say(&format!("Forgot {}.", counted(ended, "job")));
    }
    if args.json {
        ui.json(json!({"vm": vm.name, "jobs": jobs}));
    } else if !jobs.is_empty() {
        let cells = |job: Job| vec![job.id, job.state.to_string(), local_time(job.started), job.command];
        ui.table(&["JOB", "STATE", "STARTED", "COMMAND"], jobs.into_iter().map(cells).collect());
    } else if !args.prune {
        ui.say("There are no jobs. `bothy exec --bg -- COMMAND` starts one.");
    }
    Ok(())
}

pub fn wait(WaitArgs { job, timeout }: WaitArgs, context: &Context) -> Result<()> {
    let (ui, user) = (context.ui, context.vm(job.vm.as_deref())?.connected(context.ui)?.user()?);
    let state = match user.await_job(&job.id, timeout) {
        // The VM went down meanwhile.
        Err(_) if cancel::check().is_ok() && user.connection.has_closed() => JobState::LOST,
        state => state?,
    };
    exit_with(state.exit_code.unwrap_or_else(|| {
        let is_running = state == JobState::RUNNING;
        ui.say(&format!(
            "{} {}.",
            job.id,
            if is_running { "is still running" } else { "was lost when its VM stopped" }
        ));
        if is_running { TIMED_OUT } else { LOST }
    }))
}

pub fn kill(KillArgs { job }: KillArgs, context: &Context) -> Result<()> {
    let state = context.vm(job.vm.as_deref())?.connected(context.ui)?.user()?.kill_job(&job.id)?;
    context.ui.say(&format!("The state of job {} is now: {state}.", job.id));
    Ok(())
}
