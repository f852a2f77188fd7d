use serde_json::json;

use super::ui::local_time;
use super::{Context, VmName, trash};
use crate::engine::Vm;
use crate::error::Result;
use crate::progress::Progress;

/// Save both of a VM's disks, and go back to them
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Save the disks as they are now
    Save {
        /// Its name [default: s1, s2, …]
        tag: Option<String>,
        /// The VM [default: the checkout's]
        #[arg(long, value_name = "NAME")]
        vm: Option<String>,
        /// Ask no question if the VM has to restart for it
        #[arg(short, long)]
        yes: bool,
    },
    /// List a VM's snapshots
    Ls {
        #[command(flatten)]
        name: VmName,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Go back to a snapshot; the network policy and the grants stay as they are
    Restore(Chosen),
    /// Move a snapshot to the trash
    Rm(Chosen),
}

#[derive(clap::Args)]
struct Chosen {
    /// The snapshot
    tag: String,
    /// The VM
    #[arg(long, value_name = "NAME")]
    vm: String,
    /// Ask no question
    #[arg(short, long)]
    yes: bool,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let ui = context.ui;
    let done = match args.command {
        Command::Ls { name, json } => return list(&context.vm(name.get())?, json, context),
        Command::Save { tag, vm, yes } => {
            let mut vm = context.vm(vm.as_deref())?.locked(ui)?;
            let tag = vm.free_tag(tag.as_deref())?;
            approve_stop(&vm, yes, context)?;
            let tag = vm.save_snapshot(Some(&tag), ui)?;
            ui.finish();
            ui.print(&tag);
            format!("To go back to it: bothy snapshot restore {tag} --vm {}", vm.name)
        }
        Command::Restore(Chosen { tag, vm, yes }) => {
            let mut vm = context.machines.named(&vm)?.locked(ui)?;
            let age = local_time(vm.snapshot(&tag)?.created);
            let fate = vm.fate_of_state(vm.snapshot(&tag)?)?;
            fate.warning(&format!("the present state of {}", vm.name)).iter().for_each(|warning| ui.warn(warning));
            context.approve(yes, &format!("Take {} back to {age}, and end its programs?", vm.name))?;
            let item = vm.restore_snapshot(&tag, &fate, ui)?;
            trash::with_undo(&format!("{} is back at {tag}.", vm.name), item.as_deref())
        }
        Command::Rm(Chosen { tag, vm, yes }) => {
            let mut vm = context.machines.named(&vm)?.locked(ui)?;
            let fate = vm.fate_of_snapshot(vm.snapshot(&tag)?)?;
            fate.warning(&tag).iter().for_each(|warning| ui.warn(warning));
            // A script that names both the VM and the tag has said what it means.
            context.approve(yes || !ui.can_ask(), &format!("Remove the snapshot {tag} of {}?", vm.name))?;
            trash::with_undo(&format!("{tag} is removed."), vm.remove_snapshot(&tag, &fate, ui)?.as_deref())
        }
    };
    ui.finish();
    ui.say(&done);
    Ok(())
}

pub fn approve_stop(vm: &Vm, yes: bool, context: &Context) -> Result<()> {
    if !vm.must_stop_for_snapshot() {
        return Ok(());
    }
    context.ui.say(&format!("The {} backend copies the disks of a stopped VM only.", vm.record.backend));
    context.approve(yes, &format!("Stop {} for it, and start it again?", vm.name))
}

fn list(vm: &Vm, json: bool, context: &Context) -> Result<()> {
    let (ui, rows) = (context.ui, vm.snapshot_rows());
    if json {
        ui.json(json!({"vm": vm.name, "snapshots": rows}));
    } else if rows.is_empty() {
        ui.say(&format!("{} has no snapshots. `bothy snapshot save` makes one.", vm.name));
    } else {
        let cells = rows.into_iter().map(|row| vec![row.tag, local_time(row.created), row.size.to_string()]);
        ui.table(&["TAG", "SAVED", "SIZE"], cells.collect());
    }
    Ok(())
}
