use std::ffi::OsString;

use super::Context;
use super::sync::SyncFlag;
use crate::client::follow;
use crate::engine::{Vm, network};
use crate::error::{Error, Result, exit_with};
use crate::guest::user::{Place, User};
use crate::progress::Progress;
use crate::protocol::Entry;
use crate::protocol::run::Exit;

/// Run a command in a VM, in its copy of the current folder
#[derive(clap::Args)]
pub struct Args {
    /// The VM [default: the checkout's]
    #[arg(long, value_name = "NAME")]
    vm: Option<String>,
    /// The folder in the VM to run it in
    #[arg(long, value_name = "DIR")]
    cwd: Option<String>,
    /// Set a variable; without a value, pass on the host's
    #[arg(short, long = "env", value_name = "NAME[=VALUE]", value_parser = variable)]
    env: Vec<(String, OsString)>,
    /// Run it in the background, and print its job id
    #[arg(long)]
    bg: bool,
    #[command(flatten)]
    sync: SyncFlag,
    /// The program and its arguments, which no shell reads
    #[arg(required = true, trailing_var_arg = true)]
    argv: Vec<String>,
}

fn variable(text: &str) -> Result<(String, OsString)> {
    let (name, value) = text.split_once('=').map_or((text, None), |(name, value)| (name, Some(value.into())));
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    if !is_plain || !name.starts_with(|first: char| !first.is_ascii_digit()) {
        return Err(Error::usage("a name has letters, digits and `_`, and no digit first"));
    }
    let value = value.or_else(|| std::env::var_os(name));
    Ok((name.to_owned(), value.ok_or_else(|| Error::usage(format!("{name} is not set on the host")))?))
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let vm = args.sync.ready(context.vm(args.vm.as_deref())?, context)?;
    let (user, entry) = entry(&vm, args.cwd.as_deref(), &args.argv, context)?;
    let entry = Entry { variables: args.env, ..entry };
    if args.bg {
        context.ui.print(&user.start_entry(&entry)?);
        return Ok(());
    }
    let outcome = attend(&vm, &user, entry, args.sync, context);
    // A shell goes on with its loop unless the command has died of Ctrl-C.
    if outcome.as_ref().is_err_and(Error::is_cancelled) {
        signal_hook::low_level::emulate_default_handler(signal_hook::consts::SIGINT)?;
    }
    outcome
}

/// For a VM that is [ready](SyncFlag::ready).
pub fn enter(vm: &Vm, argv: &[String], sync: SyncFlag, context: &Context) -> Result<()> {
    let (user, entry) = entry(vm, None, argv, context)?;
    attend(vm, &user, entry, sync, context)
}

pub fn entry(vm: &Vm, cwd: Option<&str>, argv: &[String], context: &Context) -> Result<(User, Entry)> {
    let user = vm.user()?;
    let entry = user.entry(Place { subfolder: subfolder(vm, context).as_deref(), cwd }, argv);
    Ok((user, entry))
}

/// Streams, signals and the exit code are the command's own.
fn attend(vm: &Vm, user: &User, entry: Entry, sync: SyncFlag, context: &Context) -> Result<()> {
    let began = jiff::Timestamp::now();
    let exit = user.connection.attend(entry, context.ui.is_interactive())?;
    explain(vm, (exit, began), context.ui);
    if !sync.no_sync {
        follow::after_command(vm, exit.has_changes, context.ui);
    }
    exit_with(exit.code)
}

/// Says what a command that began at this time could not.
pub fn explain(vm: &Vm, (exit, began): (Exit, jiff::Timestamp), progress: &dyn Progress) {
    if exit.code != 0 {
        // Most programs can only say that the connection was refused.
        network::advice_on_blocked(vm, began).iter().for_each(|line| progress.note(line));
    }
    if exit.out_of_memory {
        progress.warn("the VM ran out of memory and killed the command; raise `memory` in .project.yaml");
    }
}

pub fn subfolder(vm: &Vm, context: &Context) -> Option<String> {
    let here = context.dir.canonicalize().ok()?;
    let below = here.strip_prefix(vm.checkout_root()?).ok()?.to_str()?;
    (!below.is_empty()).then(|| below.to_owned())
}
