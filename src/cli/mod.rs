//! The command line: one file per command.

mod adopt;
mod agents;
mod autostop;
mod background;
mod check;
mod claude;
mod code;
mod config;
mod context;
mod cp;
mod desktop;
mod doctor;
mod down;
mod duration;
mod engine;
mod exec;
mod fork;
mod gc;
mod help;
mod host;
mod images;
mod info;
mod init;
mod jobs;
mod labelled;
mod lease;
mod link;
mod logs;
mod ls;
mod mcp;
mod network;
mod new_file;
mod open;
mod packs;
mod patch;
mod plan_view;
mod pool;
mod ports;
mod ps;
mod rebuild;
mod recipes;
mod relocate;
mod remote;
mod restart;
mod rm;
mod run;
mod runners;
mod sandbox;
mod schema;
mod secrets;
mod shapes;
mod snapshot;
mod space;
mod ssh;
mod ssh_agent;
mod sync;
mod trash;
pub mod ui;
mod up;
mod update;
mod vm_name;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{ArgMatches, Args, CommandFactory, FromArgMatches, Parser, Subcommand};

use self::context::Context;
use self::ui::Ui;
use self::vm_name::{Query, VmName};
use crate::error::{Error, Result};
use crate::host::cancel;
use crate::settings::BackendKind;

/// Gives each project its own Linux VM, as .project.yaml describes it
#[derive(Parser)]
#[command(name = "bothy", version, max_term_width = 100, disable_help_subcommand = true)]
struct Cli {
    #[command(flatten)]
    globals: Globals,
    #[command(subcommand)]
    command: Command,
}

#[derive(Args)]
#[command(next_help_heading = "Global options", next_display_order = 1000)]
struct Globals {
    /// Run as if started in this folder
    #[arg(short = 'C', value_name = "DIR", global = true)]
    dir: Option<PathBuf>,
    /// Use the project around this one
    #[arg(long, global = true)]
    parent: bool,
    /// What runs a new VM: qemu or lima
    #[arg(long, value_name = "NAME", global = true)]
    backend: Option<BackendKind>,
    /// The host of the VM, or `local`
    #[arg(long, value_name = "HOST", global = true)]
    on: Option<String>,
}

#[derive(Subcommand)]
enum Command {
    Up(up::Args),
    Down(down::Args),
    Exec(exec::Args),
    Ssh(ssh::Args),
    Code(code::Args),
    Open(open::Args),
    Desktop(desktop::Args),
    Screenshot(desktop::ScreenshotArgs),
    /// Show one VM: its state, ports and pending changes
    Ps(Query),
    Ls(ls::Args),
    Logs(logs::Args),
    Sync(sync::Args),
    Remote(remote::Args),
    Restart(restart::Args),
    Rebuild(rebuild::Args),
    Patch(patch::Args),
    Update(update::Args),
    Adopt(adopt::Args),
    Rm(rm::Args),
    Trash(trash::Args),
    Init(init::Args),
    Recipes(recipes::Args),
    Packs(packs::Args),
    Shapes(shapes::Args),
    Run(run::Args),
    Snapshot(snapshot::Args),
    Fork(fork::Args),
    Pool(pool::Args),
    Acquire(lease::AcquireArgs),
    Renew(lease::RenewArgs),
    Release(lease::ReleaseArgs),
    Leases(lease::ListArgs),
    Runners(runners::Args),
    Host(host::Args),
    Move(relocate::Args),
    Engine(engine::Args),
    Jobs(jobs::Args),
    Wait(jobs::WaitArgs),
    Kill(jobs::KillArgs),
    Cp(cp::Args),
    /// List what is listening in a VM, and where it is forwarded to
    Ports(Query),
    Forward(ports::ForwardArgs),
    Autostop(autostop::Args),
    /// Describe a VM, as `bothy-info` does inside it
    Info(Query),
    Attach(agents::AttachArgs),
    Prompt(agents::PromptArgs),
    /// List what `attach` and `prompt` have started
    Sessions(Query),
    Network(network::Args),
    Link(link::Args),
    Secrets(secrets::Args),
    SshAgent(ssh_agent::Args),
    Sandbox(sandbox::Args),
    Mcp(mcp::Args),
    Claude(claude::Args),
    Check(check::Args),
    /// Print the JSON Schema of the project file
    Schema,
    Doctor(doctor::Args),
    Config(config::Args),
    Images(images::Args),
    Space(space::Args),
    Gc(gc::Args),
    #[command(flatten)]
    About(help::Command),
}

fn grammar() -> clap::Command {
    help::with_groups(Cli::command())
}

/// The hidden commands, and those that take so little time that building the whole grammar would be a good part of it.
fn quick_grammar() -> clap::Command {
    let exec = exec::Args::augment_args(clap::Command::new("exec"));
    let sandbox = sandbox::Args::augment_args(clap::Command::new("sandbox"));
    let grammar =
        Globals::augment_args(clap::Command::new("bothy")).subcommands([exec, sandbox]).subcommand_required(true);
    background::Command::augment_subcommands(grammar)
}

/// Whether these arguments would be accepted, without acting on them.
pub fn check_usage(arguments: &[String]) -> Result<(), String> {
    grammar().no_binary_name(true).try_get_matches_from(arguments).map(drop).map_err(|error| error.to_string())
}

pub fn main() -> ExitCode {
    // Only what ends in help or an error needs the grouped help.
    let accepted = quick_grammar().try_get_matches().or_else(|_| Cli::command().try_get_matches());
    let matches = match accepted.or_else(|_| grammar().try_get_matches()) {
        Ok(matches) => matches,
        Err(error) => return refuse_usage(&help::with_own_verb(error)),
    };
    let ui = Ui::new(asks_for_json(&matches));
    let outcome = match Cli::from_arg_matches(&matches) {
        Ok(cli) => run(cli, &ui),
        Err(error) => match background::Command::from_arg_matches(&matches) {
            Ok(command) => background::run(command, &ui),
            Err(_) => return refuse_usage(&error),
        },
    };
    match outcome.and_then(|()| ui.check_stdout()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            ui.fail(&error);
            error.kind.exit_code().into()
        }
    }
}

fn run(Cli { globals, command }: Cli, ui: &Ui) -> Result<()> {
    // These do not need the user's settings to be in order.
    if let Command::About(command) = command {
        return help::run(command, grammar(), &globals.dir.unwrap_or_default(), ui);
    }
    if let Command::Engine(args) = command {
        return engine::run(args, ui);
    }
    // A sandbox passes signals on to its command.
    if !matches!(command, Command::Sandbox(_)) {
        cancel::catch_signals()?;
    }
    let context = &Context::new(&globals, ui)?;
    // Not where stderr belongs to a program of the user's, or to a timer.
    use Command::{Gc, Ls, Pool, Ps, Rm, Trash, Up};
    if !matches!(command, Up(_) | Ps(_) | Ls(_) | Rm(_) | Trash(_) | Gc(_) | Pool(_)) {
        return dispatch(command, globals.parent, context);
    }
    context.machines.tell_notices(ui);
    let outcome = dispatch(command, globals.parent, context);
    // Those of a named host come with its answers.
    if context.every_host().count() > 1 {
        context.machines.tell_notices(ui);
    }
    outcome
}

fn dispatch(command: Command, outer_project: bool, context: &Context) -> Result<()> {
    match command {
        Command::Up(args) => up::run(args, context),
        Command::Down(args) => down::run(args, context),
        Command::Exec(args) => exec::run(args, context),
        Command::Ssh(args) => ssh::run(args, context),
        Command::Code(args) => code::run(args, context),
        Command::Doctor(args) => doctor::run(args, context),
        Command::Ps(args) => ps::run(args, context),
        Command::Ls(args) => ls::run(args, context),
        Command::Logs(args) => logs::run(args, context),
        Command::Sync(args) => sync::run(args, context),
        Command::Remote(args) => remote::run(args, context),
        Command::Restart(args) => restart::run(args, context),
        Command::Rebuild(args) => rebuild::run(args, context),
        Command::Patch(args) => patch::run(args, context),
        Command::Update(args) => update::run(args, context),
        Command::Adopt(args) => adopt::run(args, context),
        Command::Rm(args) => rm::run(args, context),
        Command::Trash(args) => trash::run(args, context),
        Command::Init(args) => init::run(args, context),
        Command::Recipes(args) => recipes::run(args, context),
        Command::Packs(args) => packs::run(args, context),
        Command::Run(args) => run::run(args, context),
        Command::Snapshot(args) => snapshot::run(args, context),
        Command::Fork(args) => fork::run(args, context),
        Command::Pool(args) => pool::run(args, context),
        Command::Acquire(args) => lease::acquire(args, context),
        Command::Renew(args) => lease::renew(args, context),
        Command::Release(args) => lease::release(args, context),
        Command::Leases(args) => lease::list(args, context),
        Command::Runners(args) => runners::run(args, context),
        Command::Jobs(args) => jobs::run(args, context),
        Command::Wait(args) => jobs::wait(args, context),
        Command::Kill(args) => jobs::kill(args, context),
        Command::Open(args) => open::run(args, context),
        Command::Desktop(args) => desktop::run(args, context),
        Command::Screenshot(args) => desktop::screenshot(args, context),
        Command::Shapes(args) => shapes::run(args, context),
        Command::Cp(args) => cp::run(args, context),
        Command::Ports(args) => ports::run(args, context),
        Command::Forward(args) => ports::forward(args, context),
        Command::Autostop(args) => autostop::run(args, context),
        Command::Info(args) => info::run(args, context),
        Command::Attach(args) => agents::attach(args, context),
        Command::Prompt(args) => agents::prompt(args, context),
        Command::Sessions(args) => agents::sessions(args, context),
        Command::Link(args) => link::run(args, context),
        Command::Network(args) => network::run(args, context),
        Command::Secrets(args) => secrets::run(args, context),
        Command::SshAgent(args) => ssh_agent::run(args, context),
        Command::Sandbox(args) => sandbox::run(args, outer_project, context),
        Command::Mcp(args) => mcp::run(args, context),
        Command::Claude(args) => claude::run(args, context),
        Command::Check(args) => check::run(args, context),
        Command::Schema => schema::run(context),
        Command::Config(args) => config::run(args, context),
        Command::Images(args) => images::run(args, context),
        Command::Space(args) => space::run(args, context),
        Command::Gc(args) => gc::run(args, context),
        Command::Move(args) => relocate::run(args, context),
        Command::Host(args) => host::run(args, context),
        Command::About(_) | Command::Engine(_) => unreachable!("it was handled above"),
    }
}

fn asks_for_json(matches: &ArgMatches) -> bool {
    matches!(matches.try_get_one("json"), Ok(Some(true)))
        || matches.subcommand().is_some_and(|(_, inner)| asks_for_json(inner))
}

/// Also how `--help` and `--version` end.
fn refuse_usage(error: &clap::Error) -> ExitCode {
    let mut own_arguments = std::env::args_os().take_while(|argument| argument != "--");
    if error.use_stderr() && own_arguments.any(|argument| argument == "--json") {
        let text = error.to_string();
        let (message, detail) = text.trim_start_matches("error: ").split_once('\n').unwrap_or((&text, ""));
        Ui::new(true).fail(&Error::usage(message).detail(detail.trim_start_matches('\n')));
    } else {
        // A closed pipe is no reason to say more.
        let _ = error.print();
    }
    ExitCode::from(u8::try_from(error.exit_code()).unwrap_or(2))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_grammar_is_consistent() {
        Cli::command().debug_assert();
        quick_grammar().debug_assert();
    }
}
