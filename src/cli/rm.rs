use std::path::PathBuf;

use super::ui::{counted, home_as_tilde};
use super::{Context, trash};
use crate::client::{self, Caller, Inspection, Removal};
use crate::engine::{Fate, Vm};
use crate::error::{Error, Result};
use crate::progress::Progress;

/// Move a VM to the trash, unless it holds unsaved work
#[derive(clap::Args)]
pub struct Args {
    /// The VM
    name: String,
    /// Ask no question
    #[arg(short, long)]
    yes: bool,
    /// Remove it without looking for unsaved work
    #[arg(long)]
    force: bool,
    /// Delete it at once, with its snapshots in the trash
    #[arg(long)]
    purge: bool,
    /// First copy its coding agents' history into this folder
    #[arg(long, value_name = "DIR", conflicts_with = "force")]
    export_history: Option<PathBuf>,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let (ui, machines, name) = (context.ui, context.host_of(&args.name)?, &args.name);
    let item = if args.force {
        client::remove_unseen(machines, name, args.purge, ui, |fate| ask(fate, ", unseen", &args, context))?
    } else {
        client::remove(machines.named(name)?, args.purge, Caller::User, ui, &Terminal { args: &args, context })?
    };
    ui.finish();
    ui.say(&trash::with_undo(&format!("{name} is removed."), item.as_deref()));
    Ok(())
}

struct Terminal<'a> {
    args: &'a Args,
    context: &'a Context<'a>,
}

impl Removal for Terminal<'_> {
    type Halt = Error;

    fn save_work(&self, inspection: &Inspection) -> Result<()> {
        save_work(inspection, self.args.yes, self.context)?;
        save_history(inspection, self.args, self.context)
    }

    fn ask(&self, vm: &Vm, fate: &Fate) -> Result<bool> {
        let count = vm.record.snapshots.len();
        let snapshots = if count == 0 { String::new() } else { format!(", with {}", counted(count, "snapshot")) };
        ask(fate, &snapshots, self.args, self.context).map(|()| !self.args.yes)
    }
}

fn ask(fate: &Fate, remark: &str, args: &Args, context: &Context) -> Result<()> {
    let name = &args.name;
    fate.warning(name).iter().for_each(|warning| context.ui.warn(warning));
    let question = match fate {
        Fate::Trash => format!("Move {name} to the trash{remark}?"),
        _ => format!("Delete {name} and all that is in it for good{remark}?"),
    };
    context.approve(args.yes, &question)
}

/// Fails unless the VM holds no unsaved work, or the user has it fetched.
fn save_work(inspection: &Inspection, yes: bool, context: &Context) -> Result<()> {
    let (ui, vm) = (context.ui, &inspection.vm);
    let Some(unsaved) = &inspection.unsaved else { return Ok(()) };
    let mut refusal = Error::in_the_way(format!("{} holds work that exists nowhere else", vm.name));
    if unsaved.can_be_fetched() && !yes && ui.can_ask() {
        ui.list(&format!("{} holds work that exists nowhere else:", vm.name), &unsaved.lines());
        if ui.confirm("Fetch it into the checkout's repository?")? {
            ui.step("Fetching the unsaved work");
            let references = vm.rescue(ui)?;
            ui.finish();
            ui.list("It is now in:", &references);
            return Ok(());
        }
    } else {
        refusal = refusal.detail(unsaved.lines().join("\n"));
        if unsaved.can_be_fetched() {
            refusal =
                refusal.hint(format!("on a terminal and without --yes, `bothy rm {}` offers to fetch it", vm.name));
        }
    }
    Err(refusal.hint(format!("to give it up: bothy rm {} --force", vm.name)))
}

fn save_history(inspection: &Inspection, args: &Args, context: &Context) -> Result<()> {
    let (ui, vm) = (context.ui, &inspection.vm);
    let has_history = || Ok::<_, Error>(!inspection.is_half_made() && !vm.user()?.agents_with_history()?.is_empty());
    let exports = match &args.export_history {
        Some(_) => has_history()?,
        None => {
            !args.yes && ui.can_ask() && has_history()? && ui.confirm("Export its coding agents' history first?")?
        }
    };
    let parent = args.export_history.as_ref().map(|folder| context.dir.join(folder));
    if exports && let Some(folder) = client::export_history(vm, parent.as_deref(), ui)? {
        ui.say(&format!("The history is in {}.", home_as_tilde(&folder)));
    }
    Ok(())
}
