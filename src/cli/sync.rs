use std::path::Path;

use super::trash::with_undo;
use super::ui::{Ui, counted};
use super::{Context, VmName};
use crate::client::follow;
use crate::engine::{Following, Vm};
use crate::error::Result;
use crate::progress::Progress;
use crate::workspace::{Bin, Synced, some_of};

const NAMED_FILES: usize = 20;

/// Send edits now, bring the VM's back, or pause its following
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    name: VmName,
    /// Bring the VM's uncommitted edits to the checkout
    #[arg(long, group = "mode")]
    back: bool,
    /// Bring them by themselves from now on, but for files that the host's tools act on
    #[arg(long, group = "mode")]
    both_ways: bool,
    /// End --both-ways
    #[arg(long, group = "mode")]
    one_way: bool,
    /// Keep the VM from following the checkout
    #[arg(long, group = "mode")]
    pause: bool,
    /// End --pause
    #[arg(long, group = "mode")]
    resume: bool,
    /// Send and name each change until Ctrl-C, also to a fork or a paused VM
    #[arg(long, group = "mode", conflicts_with = "yes")]
    watch: bool,
    /// Overwrite the listed files without a question
    #[arg(short, long)]
    yes: bool,
}

#[derive(clap::Args, Clone, Copy, Default)]
pub struct SyncFlag {
    /// Do not wait for the checkout's latest edits to arrive
    #[arg(long)]
    pub no_sync: bool,
}

impl SyncFlag {
    /// For a command of the user's.
    pub fn ready<'a>(self, vm: Vm<'a>, context: &Context) -> Result<Vm<'a>> {
        let vm = vm.connected(context.ui)?;
        if self.no_sync { follow::begin(&vm) } else { follow::catch_up(&vm, context.ui) }.map(|()| vm)
    }
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let (ui, vm) = (context.ui, context.vm(args.name.get())?);
    let (name, Following { paused, both_ways }) = (vm.name.clone(), vm.record.following);
    let (wanted, outcome) = match args {
        Args { pause: true, .. } => {
            (Following { paused: true, both_ways }, "no longer follows the checkout; `bothy sync --resume` ends that")
        }
        Args { resume: true, .. } => (Following { paused: false, both_ways }, "follows the checkout"),
        Args { both_ways: true, .. } if paused => {
            (Following { paused, both_ways: true }, "will send its edits home after `bothy sync --resume`")
        }
        Args { both_ways: true, .. } => {
            (Following { paused, both_ways: true }, "sends its edits home; what they replace goes to the trash")
        }
        Args { one_way: true, .. } => {
            (Following { paused, both_ways: false }, "keeps its edits until `bothy sync --back`")
        }
        Args { watch: true, .. } => return watch(&name, context),
        Args { back, yes, .. } => {
            let vm = vm.connected(ui)?;
            return if back { bring_back } else { send }(&vm, vm.copied_checkout()?, yes, context);
        }
    };
    follow::set_following(vm, wanted, ui)?;
    ui.say(&format!("{name} {outcome}."));
    Ok(())
}

fn send(vm: &Vm, checkout: &Path, yes: bool, context: &Context) -> Result<()> {
    let ui = context.ui;
    let mut synced = vm.with_workspace(|workspace| workspace.sync(checkout, &[]))?;
    if !report(&synced, ui) && synced.conflicts.is_empty() && synced.notes.is_empty() {
        ui.say("There is nothing new to send.");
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

fn watch(name: &str, context: &Context) -> Result<()> {
    let ui = context.ui;
    ui.say(&format!("Sending changes to {name} until Ctrl-C."));
    let (mut conflicts, mut notes) = (Vec::new(), Vec::new());
    // Again whenever the follower has ended, as it does with the helper.
    loop {
        follow::watch(&context.named(name)?.connected(ui)?, |round| match round {
            Ok(mut synced) => {
                // Commits that wait are noted again and again.
                synced.notes.retain(|note| !notes.contains(note));
                notes.extend(synced.notes.clone());
                report(&synced, ui);
                if synced.conflicts != conflicts {
                    conflicts = synced.conflicts;
                    warn_of(&conflicts, ui);
                }
            }
            Err(failure) => ui.warn(&failure),
        })?;
    }
}

fn bring_back(vm: &Vm, checkout: &Path, yes: bool, context: &Context) -> Result<()> {
    let ui = context.ui;
    let known = follow::changed_paths(vm, ui)?;
    let plan = vm.with_workspace(|workspace| workspace.plan_back(checkout, &known))?;
    if !plan.is_empty() {
        ui.list(&format!("From {} to the checkout:", vm.name), &plan.lines());
    }
    if !plan.has_edits() {
        ui.say("There is nothing to bring back.");
        return Ok(());
    }
    context.approve(yes, "Apply these to the checkout?")?;
    let bin = Bin::of(&context.machines.store);
    let brought = vm.with_workspace(|workspace| workspace.apply_back(checkout, plan, &bin, &vm.name))?;
    if !brought.passed_over.is_empty() {
        ui.warn(&format!("{} changed here in the last moment, and stayed", some_of(&brought.passed_over)));
    }
    ui.say(&with_undo("The edits are applied.", brought.trashed.as_deref()));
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
