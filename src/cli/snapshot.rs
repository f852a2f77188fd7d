use serde_json::json;

use super::ui::local_time;
use super::{Context, VmName, trash};
use crate::client::{self, Caller};
use crate::engine::Vm;
use crate::engine::snapshot::SnapshotRow;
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
        /// Keep the running programs too (qemu only)
        #[arg(long)]
        live: bool,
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
        Command::Save { tag, vm, live, yes } => {
            let vm = context.vm(vm.as_deref())?;
            let tag =
                client::save_snapshot(vm.clone(), (tag.as_deref(), live), ui, |vm, _| approve_stop(vm, yes, context))?;
            ui.finish();
            ui.print(&tag);
            format!("To go back to it: bothy snapshot restore {tag} --vm {}", vm.name)
        }
        Command::Restore(Chosen { tag, vm, yes }) => {
            let item = client::restore(context.named(&vm)?, &tag, Caller::User, ui, |found, fate| {
                let age = local_time(found.snapshot(&tag)?.created);
                fate.warning(&format!("the present state of {vm}")).iter().for_each(|warning| ui.warn(warning));
                context.approve(yes, &format!("Take {vm} back to {age}, and end its programs?"))
            })?;
            trash::with_undo(&format!("{vm} is back at {tag}."), item.as_deref())
        }
        Command::Rm(Chosen { tag, vm, yes }) => {
            let item = client::remove_snapshot(context.named(&vm)?, &tag, ui, |fate| {
                fate.warning(&tag).iter().for_each(|warning| ui.warn(warning));
                // A script that names both the VM and the tag has said what it means.
                context.approve(yes || !ui.can_ask(), &format!("Remove the snapshot {tag} of {vm}?"))
            })?;
            trash::with_undo(&format!("{tag} is removed."), item.as_deref())
        }
    };
    ui.finish();
    ui.say(&done);
    Ok(())
}

pub fn approve_stop(vm: &Vm, yes: bool, context: &Context) -> Result<()> {
    context.ui.say(&format!("The {} backend copies the disks of a stopped VM only.", vm.record.backend));
    context.approve(yes, &format!("Stop {} for it, and start it again?", vm.name))
}

fn list(vm: &Vm, json: bool, context: &Context) -> Result<()> {
    let (ui, rows) = (context.ui, vm.machines.engine().snapshots(&vm.name)?);
    if json {
        ui.json(json!({"vm": vm.name, "snapshots": rows}));
    } else if rows.is_empty() {
        ui.say(&format!("{} has no snapshots. `bothy snapshot save` makes one.", vm.name));
    } else {
        let saved = |row: &SnapshotRow| local_time(row.created) + if row.live { " (live)" } else { "" };
        let cells = rows.iter().map(|row| vec![row.tag.clone(), saved(row), row.size.to_string()]);
        ui.table(&["TAG", "SAVED", "SIZE"], cells.collect());
    }
    Ok(())
}
