use super::{Context, VmName, exec};
use crate::error::Result;

/// Open a shell in a VM
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    name: VmName,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    exec::enter(args.name.get(), None, &[], context)
}
