use super::{Context, up};
use crate::client::{Flags, Overrides, Request, Target};
use crate::error::Result;

/// Give a VM a fresh system disk; its home folder stays
#[derive(clap::Args)]
pub struct Args {
    /// The VM
    name: String,
    #[command(flatten)]
    options: up::Options,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let target = Target::Named(context.named(&args.name)?.name, Overrides::default());
    up::reconcile(Request { target, flags: Flags { force_rebuild: true, ..Flags::default() } }, &args.options, context)
}
