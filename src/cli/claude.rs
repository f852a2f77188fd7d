use super::ui::{counted, home_as_tilde};
use super::{Context, init};
use crate::engine::Vm;
use crate::error::Result;
use crate::host::claude_desktop::{Connection, SshList};
use crate::plan::State;
use crate::progress::Progress;

/// Work with Claude Desktop
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List your VMs among its ssh connections, and drop those that are gone
    Sync {
        /// Add the line to ~/.ssh/config without a question
        #[arg(short, long)]
        yes: bool,
    },
}

pub fn run(Args { command: Command::Sync { yes } }: Args, context: &Context) -> Result<()> {
    let (ui, machines) = (context.ui, &context.machines);
    // Before any question, so that a file which cannot be edited leaves all as it was.
    SshList::read()?;
    let mut vms = machines.readable_vms()?;
    vms.retain(|vm| !vm.record.expiry.is_some_and(|expiry| expiry.removes));
    for vm in vms.extract_if(.., |vm| vm.record.untrusted) {
        ui.note(&format!("{} is untrusted and is left out: a session would take your Claude login there", vm.name));
    }
    if !vms.is_empty() {
        init::include_ssh_settings(yes, context)?;
    }

    let connection = |vm: &Vm| Connection { vm: vm.name.clone(), host: vm.ssh_host(), folder: vm.project_path() };
    let connections = Vec::from_iter(vms.iter().map(connection));
    let damaged = machines.engine().list()?.into_iter().filter(|row| row.state == Some(State::Damaged));
    let list = SshList::read()?;
    let changes = list.sync(&connections, &Vec::from_iter(damaged.map(|row| row.name)))?;
    changes.iter().for_each(|change| ui.say(change));
    ui.say(&format!("{} lists {}.", home_as_tilde(&list.file), counted(connections.len(), "VM")));
    Ok(())
}
