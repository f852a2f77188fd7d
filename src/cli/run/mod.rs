mod output;
mod shards;

use self::output::Output;
use super::sync::SyncFlag;
use super::{Context, exec, fork};
use crate::client::{self, Access, Flags, Proposal, Purpose, Request, Target, Throwaway};
use crate::error::Result;
use crate::host::{cancel, programs};
use crate::plan::SetupChoice;
use crate::progress::Progress;

/// Run one command in a fresh VM, and remove the VM
#[derive(clap::Args)]
pub struct Args {
    /// Has no effect: the VM is always removed
    #[arg(long)]
    rm: bool,
    /// Give it the secrets and ssh agent of the checkout's own VM
    #[arg(long)]
    grants: bool,
    /// Run `setup`, even if it is cached
    #[arg(long)]
    setup: bool,
    /// A file or folder to bring home, also after a failure; repeat it for more
    #[arg(long, value_name = "PATH")]
    out: Vec<String>,
    /// Run it in this many VMs, each with BOTHY_INDEX and BOTHY_COUNT
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1000))]
    count: Option<u16>,
    /// How many of them run at once [default: as many as fit]
    #[arg(long, value_name = "N", requires = "count", value_parser = clap::value_parser!(u16).range(1..))]
    at_once: Option<u16>,
    /// Ask no question about --grants
    #[arg(short, long)]
    yes: bool,
    /// The program and its arguments, which no shell reads
    #[arg(required = true, trailing_var_arg = true)]
    argv: Vec<String>,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let ui = context.ui;
    if args.grants {
        fork::approve_grants(&client::of_checkout(&context.machines, &context.checkout()?)?, args.yes, context)?;
    }
    if let Some(count) = args.count {
        return shards::run(&args, count.into(), context);
    }
    let outputs = args.outputs(None, context)?;
    let mut proposal = args.propose(args.flags(), context, ui)?;
    let throwaway = Throwaway::of(&mut proposal);
    let enter = |()| exec::enter(&throwaway.vm()?.connected(ui)?, &args.argv, SyncFlag::default(), context);
    let outcome = throwaway.apply(proposal, ui).and_then(enter);
    with_outputs(outcome, &throwaway, &outputs, context, ui)
}

impl Args {
    fn flags(&self) -> Flags {
        Flags { setup: SetupChoice::forced_if(self.setup), ..Flags::default() }
    }

    fn outputs(&self, subfolder: Option<&str>, context: &Context) -> Result<Vec<Output<'_>>> {
        self.out.iter().map(|path| Output::new(path, &context.dir, subfolder)).collect()
    }

    fn propose<'a>(&self, flags: Flags, context: &'a Context, progress: &dyn Progress) -> Result<Proposal<'a>> {
        let target = Target::Throwaway(context.checkout()?, Purpose::Command { grants: self.grants });
        let proposal = client::propose(&context.machines, Request { target, flags }, Access::Change, progress)?;
        programs::require(&proposal.programs()).map(|()| proposal)
    }
}

/// Brings them home, whatever the command's outcome.
fn with_outputs(
    mut outcome: Result<()>,
    throwaway: &Throwaway,
    outputs: &[Output],
    context: &Context,
    progress: &dyn Progress,
) -> Result<()> {
    if let Some(vm) = throwaway.vm().ok().filter(|vm| vm.is_connected() && !cancel::requested()) {
        for failure in outputs.iter().filter_map(|output| output.bring_home(&vm, context, progress).err()) {
            // The command's own exit code says more.
            if outcome.is_ok() { outcome = Err(failure) } else { progress.warn(&failure.message) }
        }
    }
    outcome
}
