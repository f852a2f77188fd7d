use super::{Context, VmName};
use crate::error::Result;
use crate::host::process;
use crate::workspace;

/// Add a VM's copy as a git remote of the checkout
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    name: VmName,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let vm = context.vm(args.name.get())?;
    vm.note_repository()?;
    let remote = workspace::add_remote(vm.own_checkout()?, &vm.name, &process::own_program()?, &vm.record.code.dir)?;
    context.ui.print(&remote);
    context.ui.say(&format!("`git fetch {remote}` brings the VM's branches, as bothy/{}/BRANCH.", vm.name));
    Ok(())
}
