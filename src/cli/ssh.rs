use super::sync::SyncFlag;
use super::{Context, VmName, exec};
use crate::error::Result;

/// Open a shell in a VM
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    name: VmName,
    #[command(flatten)]
    sync: SyncFlag,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    exec::enter(&args.sync.ready(context.vm(args.name.get())?, context)?, &[], args.sync, context)
}
