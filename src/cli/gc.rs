use serde_json::json;

use super::ui::{counted, home_as_tilde};
use super::{Context, trash};
use crate::client;
use crate::engine::{Garbage, Leftover, Vm};
use crate::error::{Error, Result};
use crate::progress::Progress;
use crate::project::Folder;
use crate::size::Bytes;

/// Offer to remove leftovers, and VMs whose folder is gone
///
/// Leftovers of interrupted commands are deleted. A VM goes to the trash, unless it holds unsaved work.
#[derive(clap::Args)]
pub struct Args {
    /// Remove them without a question
    #[arg(short, long)]
    yes: bool,
    /// Print JSON, and remove only with --yes
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let (ui, machines) = (context.ui, &context.machines);
    machines.engine().delete(&Garbage::Overdue, ui)?;
    client::empty_orphaned_pools(machines, ui)?;
    let (leftovers, mut orphans) = (machines.engine().leftovers()?, machines.readable_vms()?);
    orphans.retain(|vm| vm.record.folder.as_ref().is_some_and(Folder::seems_deleted));
    let folder = |vm: &Vm| vm.record.folder.as_ref().map(|folder| folder.path.clone()).unwrap_or_default();
    let size = |vm: &Vm| machines.engine().size_of(&vm.name).unwrap_or_default();
    let total = Bytes(leftovers.iter().map(|leftover| leftover.size.0).sum());
    let offers = [
        (!leftovers.is_empty()).then(|| format!("free {total}")),
        (!orphans.is_empty()).then(|| format!("move {} to the trash", counted(orphans.len(), "VM"))),
    ];
    let offer = offers.into_iter().flatten().collect::<Vec<_>>().join(" and ");
    if !args.json && !offer.is_empty() {
        let cells = |each: &Leftover| vec![each.what.clone(), each.size.to_string(), home_as_tilde(&each.path)];
        let vm_cells = |vm: &Vm| {
            vec![format!("{}, whose folder is gone", vm.name), size(vm).to_string(), home_as_tilde(&folder(vm))]
        };
        ui.table(&["WHAT", "SIZE", "PATH"], leftovers.iter().map(cells).chain(orphans.iter().map(vm_cells)).collect());
    }
    let asks = !args.yes && !args.json && !offer.is_empty() && ui.can_ask();
    let removes = args.yes || (asks && ui.confirm(&format!("Go ahead and {offer}?"))?);
    if removes {
        machines.engine().delete(&Garbage::Leftovers(leftovers.iter().map(|it| it.path.clone()).collect()), ui)?;
    }
    let mut vms = Vec::new();
    for vm in orphans {
        let mut row = json!({"name": vm.name, "folder": folder(&vm), "size": size(&vm)});
        row["removed"] = json!(removes && remove(vm, context)?);
        vms.push(row);
    }
    match removes {
        _ if args.json => ui.json(json!({"leftovers": leftovers, "vms": vms, "removed": removes})),
        _ if offer.is_empty() => ui.say("There are no leftovers."),
        true if leftovers.is_empty() => {}
        true => ui.say(&format!("Freed {total}.")),
        false => ui.say(&format!("To {offer}: bothy gc --yes")),
    }
    Ok(())
}

/// Whether it went. One that has to stay keeps no other from going.
fn remove(vm: Vm, context: &Context) -> Result<bool> {
    let (ui, name) = (context.ui, vm.name.clone());
    let outcome = client::inspect(vm, ui).and_then(|inspection| inspection.remove_unasked(ui));
    ui.finish();
    match outcome {
        Ok(item) => ui.say(&trash::with_undo(&format!("{name} is removed."), item.as_deref())),
        Err(error) if error.is_cancelled() => return Err(error),
        Err(Error { message, .. }) => {
            ui.warn(&format!("{message}, so it stays; `bothy rm {name}` says more"));
            return Ok(false);
        }
    }
    Ok(true)
}
