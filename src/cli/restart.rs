use super::{Context, VmName};
use crate::client;
use crate::error::Result;
use crate::progress::Progress;

/// Stop a VM and boot it again as it is
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    name: VmName,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let ui = context.ui;
    let vm = context.vm(args.name.get())?;
    client::restart(vm.clone(), ui)?;
    ui.finish();
    ui.say(&format!("{} is up.", vm.name));
    Ok(())
}
