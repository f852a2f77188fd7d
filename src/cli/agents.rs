use serde_json::json;

use super::sync::SyncFlag;
use super::ui::local_time;
use super::{Context, Query, exec};
use crate::client::follow;
use crate::error::{Error, Result};
use crate::guest::agents::AGENTS;
use crate::guest::user::Place;

const SHELL: &str = "shell";

/// Run a coding agent or a shell in tmux, or go back to it
///
/// Ctrl-B D leaves it running.
#[derive(clap::Args)]
pub struct AttachArgs {
    /// claude, codex or shell [default: the VM's agent, else a shell]
    agent: Option<String>,
    /// The VM [default: the checkout's]
    #[arg(long, value_name = "NAME")]
    vm: Option<String>,
    #[command(flatten)]
    sync: SyncFlag,
}

/// Give a coding agent a task, as a job; it asks no permission
#[derive(clap::Args)]
pub struct PromptArgs {
    /// The task
    text: String,
    /// claude or codex [default: the VM's agent]
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// The VM [default: the checkout's]
    #[arg(long, value_name = "NAME")]
    vm: Option<String>,
    #[command(flatten)]
    sync: SyncFlag,
}

pub fn attach(args: AttachArgs, context: &Context) -> Result<()> {
    let vm = context.vm(args.vm.as_deref())?;
    let program = match args.agent.as_deref() {
        Some(SHELL) => None,
        None => vm.agent(None).ok(),
        name => Some(vm.agent(name)?),
    };
    if !context.ui.can_ask() {
        return Err(Error::usage("`attach` needs a terminal").hint("`bothy prompt TEXT` runs a task without one"));
    }
    let name = program.map(|agent| agent.name);
    // A login, since the tmux server keeps the variables and secrets of whoever started it.
    let command = name.into_iter().flat_map(|name| ["bash", "--login", "-c", name]);
    let argv = ["tmux", "-u", "new-session", "-A", "-s", name.unwrap_or(SHELL)].into_iter().chain(command);
    let vm = args.sync.ready(vm.clone(), context)?;
    let _at_work = name.map(|_| follow::announce_agent(&vm)).transpose()?;
    exec::enter(&vm, &Vec::from_iter(argv.map(str::to_owned)), args.sync, context)
}

pub fn prompt(args: PromptArgs, context: &Context) -> Result<()> {
    let (ui, vm) = (context.ui, args.sync.ready(context.vm(args.vm.as_deref())?, context)?);
    let (task, _at_work) = (vm.agent(args.agent.as_deref())?.task(&args.text), follow::announce_agent(&vm)?);
    let job = vm.user()?.start_job(Place::default(), &task)?;
    ui.print(&job);
    ui.say(&format!("To follow it: bothy logs {} --job {job} -f", vm.name));
    Ok(())
}

pub fn sessions(args: Query, context: &Context) -> Result<()> {
    let (ui, vm) = (context.ui, context.vm(args.name.get())?.connected(context.ui)?);
    let (terminals, mut tasks) = (vm.user()?.terminal_sessions()?, vm.user()?.jobs(false)?);
    tasks.retain(|job| AGENTS.iter().any(|agent| agent.ran(&job.command)));
    if args.json {
        ui.json(json!({"vm": vm.name, "terminals": terminals, "tasks": tasks}));
    } else if terminals.is_empty() && tasks.is_empty() {
        ui.say("There are no sessions. `bothy attach` and `bothy prompt` start them.");
    } else {
        let terminals = terminals.into_iter().map(|session| {
            let state = if session.attached { "attached" } else { "detached" };
            vec![session.name, state.to_owned(), local_time(session.started), "tmux".to_owned()]
        });
        let tasks = tasks.into_iter().map(|job| {
            let text = job.command.split_once(" -- ").map_or("", |(_, text)| text).to_owned();
            vec![job.id, job.state.to_string(), local_time(job.started), text]
        });
        ui.table(&["SESSION", "STATE", "STARTED", "WHAT"], terminals.chain(tasks).collect());
    }
    Ok(())
}
