use serde_json::json;

use super::Context;
use super::ui::{counted, local_time};
use crate::client;
use crate::client::Restored;
use crate::engine::{Garbage, TrashRow};
use crate::error::{Error, Result};
use crate::progress::Progress;
use crate::size::Bytes;
use crate::workspace::Bin;

/// Get back a VM, snapshot or file that went in the last week
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List what is in the trash
    Ls {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Put an item back where it was; it gets no secrets back
    Restore {
        /// The item's id, or a VM's name for its newest item
        id: String,
        /// Make a VM of this name from it instead
        #[arg(long = "as", value_name = "NEW")]
        new_name: Option<String>,
        /// Ask no question before a VM's present state is replaced
        #[arg(short, long)]
        yes: bool,
    },
    /// Delete all of it for good
    Empty {
        /// Ask no question
        #[arg(short, long)]
        yes: bool,
    },
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    match args.command {
        Command::Ls { json } => list(json, context),
        Command::Restore { id, new_name, yes } => restore(&id, new_name.as_deref(), yes, context),
        Command::Empty { yes } => empty(yes, context),
    }
}

/// One line that says what was done and, if an item was made, how to undo that.
pub fn with_undo(done: &str, item: Option<&str>) -> String {
    item.map_or_else(|| done.to_owned(), |id| format!("{done} To undo that within a week: bothy trash restore {id}"))
}

fn list(json: bool, context: &Context) -> Result<()> {
    let (ui, machines) = (context.ui, &context.machines);
    machines.engine().delete(&Garbage::Overdue, ui)?;
    let mut rows = machines.engine().trash(ui)?.1?;
    rows.extend(file_rows(context)?);
    rows.sort_by_key(|row| row.removed);
    if json {
        ui.json(json!({"items": rows}));
    } else if rows.is_empty() {
        ui.say("The trash is empty.");
    } else {
        let cells = |row: TrashRow| vec![row.id, row.name, row.what, local_time(row.removed), row.size.to_string()];
        ui.table(&["ID", "NAME", "WHAT", "REMOVED", "SIZE"], rows.into_iter().map(cells).collect());
    }
    Ok(())
}

fn file_rows(context: &Context) -> Result<Vec<TrashRow>> {
    let rows = Bin::of(&context.machines.store).items()?.into_iter().map(|(id, label)| {
        let more = if label.count > 1 { format!(" and {} more", label.count - 1) } else { String::new() };
        let what = format!("file {}{more}", label.first_file);
        TrashRow { id, name: label.vm, what, removed: label.removed, size: label.size }
    });
    Ok(rows.collect())
}

fn restore(wanted: &str, new_name: Option<&str>, yes: bool, context: &Context) -> Result<()> {
    let (ui, machines, bin) = (context.ui, &context.machines, Bin::of(&context.machines.store));
    if let Some((id, label)) = bin.items()?.into_iter().find(|(id, _)| id == wanted) {
        if new_name.is_some() {
            return Err(Error::usage("this item holds files of a checkout, so --as has no VM to make"));
        }
        let displaced = bin.restore(&id, &label)?;
        ui.say(&with_undo(&format!("The checkout has {} back.", counted(label.count, "file")), displaced.as_deref()));
        return Ok(());
    }
    let item = machines.engine().item(wanted)?;
    let restored = client::restore_item(machines, &item, new_name, ui, |vm, fate| {
        let warning = fate.warning(&format!("the present state of {}", vm.name));
        warning.iter().for_each(|warning| ui.warn(warning));
        // A script that names the item has said what it means, so long as that can be undone in turn.
        let question = format!("Take {} back to its {}, and end its programs?", vm.name, item.what());
        context.approve(yes || (!ui.can_ask() && warning.is_none()), &question)
    })?;
    ui.finish();
    ui.say(&match restored {
        Restored::Vm(vm) if vm.is_running() => format!("{0} is up, with no secrets. To get in: bothy ssh {0}", vm.name),
        Restored::Vm(vm) => {
            if new_name.is_none() && vm.record.folder.is_none() && item.record.folder.is_some() {
                ui.note(&format!("its folder has another VM now, so {} goes by its name alone", vm.name));
            }
            format!("{0} is back, with no secrets. To start it: bothy up {0}", vm.name)
        }
        Restored::Snapshot { vm, tag } => format!("{vm} has its snapshot {tag} again."),
        Restored::State { vm, replaced } => with_undo(&format!("{vm} is as it was then."), replaced.as_deref()),
    });
    Ok(())
}

fn empty(yes: bool, context: &Context) -> Result<()> {
    let (ui, machines) = (context.ui, &context.machines);
    let ((ids, rows), files) = (machines.engine().trash(ui)?, file_rows(context)?);
    if ids.is_empty() && files.is_empty() {
        ui.say("The trash is empty.");
        return Ok(());
    }
    let total = Bytes(rows.iter().flatten().chain(&files).map(|row| row.size.0).sum());
    // All of it has been removed once already, so a script need not say so twice.
    let question = format!("Delete {} for good, freeing {total}?", counted(ids.len() + files.len(), "item"));
    context.approve(yes || !ui.can_ask(), &question)?;
    machines.engine().delete(&Garbage::Items(ids), ui)?;
    files.iter().try_for_each(|row| Bin::of(&machines.store).delete(&row.id))?;
    ui.say(&format!("Freed {total}."));
    Ok(())
}
