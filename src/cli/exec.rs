use std::os::unix::process::CommandExt;

use super::Context;
use crate::engine::Vm;
use crate::error::{Context as _, Result};
use crate::guest::user::Place;

/// Run a command in a VM, in its copy of the current folder
#[derive(clap::Args)]
pub struct Args {
    /// The VM [default: the checkout's]
    #[arg(long, value_name = "NAME")]
    vm: Option<String>,
    /// The folder in the VM to run it in
    #[arg(long, value_name = "DIR")]
    cwd: Option<String>,
    /// Run it in the background, and print its job id
    #[arg(long)]
    bg: bool,
    /// The program and its arguments, which no shell reads
    #[arg(required = true, trailing_var_arg = true)]
    argv: Vec<String>,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    if !args.bg {
        return enter(args.vm.as_deref(), args.cwd.as_deref(), &args.argv, context);
    }
    let vm = context.vm(args.vm.as_deref())?.connected(context.ui)?;
    let subfolder = subfolder(&vm, context);
    let place = Place { subfolder: subfolder.as_deref(), cwd: args.cwd.as_deref() };
    context.ui.print(&vm.user()?.start_job(place, &args.argv)?);
    Ok(())
}

/// Becomes ssh, so that streams, signals and the exit code are the command's own.
pub fn enter(name: Option<&str>, cwd: Option<&str>, argv: &[String], context: &Context) -> Result<()> {
    let vm = context.vm(name)?.connected(context.ui)?;
    let subfolder = subfolder(&vm, context);
    let tty = context.ui.is_interactive();
    let mut ssh = vm.user()?.enter(Place { subfolder: subfolder.as_deref(), cwd }, argv, tty)?;
    Err(ssh.exec()).context("cannot run ssh")
}

pub fn subfolder(vm: &Vm, context: &Context) -> Option<String> {
    let here = context.dir.canonicalize().ok()?;
    let below = here.strip_prefix(vm.checkout_root()?).ok()?.to_str()?;
    (!below.is_empty()).then(|| below.to_owned())
}
