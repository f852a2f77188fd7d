use std::path::Path;
use std::time::{Duration, Instant};

use super::ui::{Ui, counted};
use super::{Context, VmName};
use crate::engine::Vm;
use crate::error::Result;
use crate::host::cancel;
use crate::progress::Progress;
use crate::workspace::Synced;

const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
const NAMED_FILES: usize = 20;

/// Send the checkout's commits and edits to its VM
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    name: VmName,
    /// Keep sending until Ctrl-C; files that changed in the VM are left alone
    #[arg(long, conflicts_with_all = ["back", "yes"])]
    watch: bool,
    /// Bring the VM's uncommitted edits to the checkout instead
    #[arg(long)]
    back: bool,
    /// Overwrite the listed files without a question
    #[arg(short, long)]
    yes: bool,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let vm = context.vm(args.name.get())?.connected(context.ui)?;
    let checkout = vm.copied_checkout()?.to_owned();
    if args.back {
        bring_back(&vm, &checkout, args.yes, context)
    } else if args.watch {
        watch(&vm.name, &checkout, context)
    } else {
        send(&vm, &checkout, args.yes, context)
    }
}

fn send(vm: &Vm, checkout: &Path, yes: bool, context: &Context) -> Result<()> {
    let ui = context.ui;
    let mut synced = vm.with_workspace(|workspace| workspace.sync(checkout, &[]))?;
    if !report(&synced, ui) && synced.conflicts.is_empty() && synced.notes.is_empty() {
        ui.say("Nothing new to send.");
    }
    if !synced.conflicts.is_empty() {
        ui.list("Changed both here and in the VM:", &synced.conflicts);
        context.approve(yes, "Overwrite the VM's versions?")?;
        synced = vm.with_workspace(|workspace| workspace.sync(checkout, &synced.conflicts))?;
        report(&synced, ui);
        warn_of(&synced.conflicts, ui);
    }
    Ok(())
}

fn watch(name: &str, checkout: &Path, context: &Context) -> Result<()> {
    let ui = context.ui;
    ui.say(&format!("Sending changes to {name} until Ctrl-C."));
    let (mut conflicts, mut notes) = (Vec::new(), Vec::new());
    loop {
        let began = Instant::now();
        // Each time, as the helper may have died meanwhile.
        let vm = context.machines.named(name)?.connected(ui)?;
        let mut synced = vm.with_workspace(|workspace| workspace.sync(checkout, &[]))?;
        // Commits that wait are noted by every round.
        let earlier = std::mem::replace(&mut notes, synced.notes.clone());
        synced.notes.retain(|note| !earlier.contains(note));
        report(&synced, ui);
        if synced.conflicts != conflicts {
            conflicts = synced.conflicts;
            warn_of(&conflicts, ui);
        }
        // Looking through a large checkout must not take a whole processor.
        std::thread::sleep((began.elapsed() * 2).clamp(SHORTEST_PAUSE, SHORTEST_PAUSE * 8));
        cancel::check()?;
    }
}

fn bring_back(vm: &Vm, checkout: &Path, yes: bool, context: &Context) -> Result<()> {
    let ui = context.ui;
    let plan = vm.with_workspace(|workspace| workspace.plan_back(checkout))?;
    if !plan.is_empty() {
        ui.list(&format!("From {} to the checkout:", vm.name), &plan.lines());
    }
    if !plan.has_edits() {
        ui.say("Nothing to bring back.");
        return Ok(());
    }
    context.approve(yes, "Apply these to the checkout?")?;
    vm.with_workspace(|workspace| workspace.apply_back(checkout, plan))?;
    ui.say("Applied.");
    Ok(())
}

/// Says what was sent, and whether anything was.
fn report(synced: &Synced, ui: &Ui) -> bool {
    if synced.commits > 0 {
        ui.say(&format!("sent {}", counted(synced.commits as usize, "commit")));
    }
    for (verb, files) in [("sent", &synced.sent), ("deleted", &synced.deleted)] {
        match files.len() {
            ..=NAMED_FILES => files.iter().for_each(|file| ui.say(&format!("{verb} {file}"))),
            count => ui.say(&format!("{verb} {}", counted(count, "file"))),
        }
    }
    synced.notes.iter().for_each(|note| ui.note(note));
    synced.commits > 0 || !synced.sent.is_empty() || !synced.deleted.is_empty()
}

fn warn_of(conflicts: &[String], ui: &Ui) {
    for file in conflicts {
        ui.warn(&format!("{file} changed in the VM too and was left alone; `bothy sync` asks about it"));
    }
}
