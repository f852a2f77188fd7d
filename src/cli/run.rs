use super::sync::SyncFlag;
use super::{Context, exec, fork};
use crate::client::{self, Access, Flags, Proposal, Request, Target};
use crate::error::{Error, Result};
use crate::host::{cancel, programs};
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
    /// Ask no question about --grants
    #[arg(short, long)]
    yes: bool,
    /// The program and its arguments, which no shell reads
    #[arg(required = true, trailing_var_arg = true)]
    argv: Vec<String>,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let (ui, machines, checkout) = (context.ui, &context.machines, context.checkout()?);
    if args.grants {
        fork::approve_grants(&client::of_checkout(machines, &checkout)?, args.yes, context)?;
    }
    let request = Request { target: Target::Throwaway { checkout, grants: args.grants }, flags: Flags::default() };
    let mut proposal = client::propose(machines, request, Access::Change, ui)?;
    programs::require(&proposal.programs())?;
    for change in &proposal.plan.withheld {
        ui.warn(&format!("withheld: {} {}", change.key, change.summary));
    }
    let owner = proposal.owner.take();
    let outcome = enter(proposal, &args.argv, context);
    drop(owner);
    cancel::shielded(|| client::expire_overdue(machines, &machines.notices()));
    outcome
}

fn enter(proposal: Proposal, argv: &[String], context: &Context) -> Result<()> {
    let name = proposal.plan.vm.clone();
    let applied = proposal.apply(context.ui).map_err(|error| {
        // They speak of a VM that is about to go.
        let hints = error.hints.iter().filter(|hint| !hint.contains("bothy ssh") && !hint.contains(&name));
        Error { hints: hints.cloned().collect(), ..error }
    })?;
    applied.warnings.iter().for_each(|warning| context.ui.warn(warning));
    exec::enter(&context.machines.named(&name)?.connected(context.ui)?, argv, SyncFlag::default(), context)
}
