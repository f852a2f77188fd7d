use super::{Context, VmName};
use crate::client;
use crate::error::Result;
use crate::progress::Progress;

/// Stop a VM and boot it again as it is, or one of its services
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    name: VmName,
    /// Restart only this service, and wait until it is ready
    #[arg(long, value_name = "NAME")]
    service: Option<String>,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let ui = context.ui;
    let vm = context.vm(args.name.get())?;
    let done = match &args.service {
        Some(service) => client::restart_service(vm, service, ui).map(|()| format!("{service} is ready.")),
        None => client::restart(vm.clone(), ui).map(|()| format!("{} is up.", vm.name)),
    }?;
    ui.finish();
    ui.say(&done);
    Ok(())
}
