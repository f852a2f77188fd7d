use serde_json::json;

use super::ui::counted;
use super::{Context, VmName};
use crate::client::{self, Patched};
use crate::engine::Vm;
use crate::error::Result;
use crate::progress::Progress;

/// Update a VM's own packages in place, after a snapshot
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    name: VmName,
    /// Update every VM
    #[arg(long, conflicts_with_all = ["name", "vm"])]
    all: bool,
    /// Ask no question
    #[arg(short, long)]
    yes: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let mut vms = if args.all { context.machines.readable_vms()? } else { vec![context.vm(args.name.get())?] };
    vms.retain(|vm| !args.all || !vm.record.holds_no_work());
    let (mut patched, mut failure) = (Vec::new(), None);
    // One that fails must not keep the others unpatched.
    for vm in vms {
        let name = vm.name.clone();
        match patch(vm, args.yes, context) {
            Ok(done) => patched.push(done),
            Err(error) if error.is_cancelled() || !args.all => return Err(error),
            Err(error) => failure.replace(error.context(name)).iter().for_each(|it| context.ui.warn(&it.message)),
        }
    }
    let report = json!({"vms": patched});
    match failure {
        Some(_) => context.ui.report_with_failure(report),
        None if args.json => context.ui.json(report),
        None => {}
    }
    failure.map_or(Ok(()), Err)
}

fn patch(vm: Vm, yes: bool, context: &Context) -> Result<Patched> {
    let (ui, name) = (context.ui, vm.name.clone());
    let patched = client::patch(vm, ui, |packages, standing| {
        if packages.is_empty() {
            ui.say(&format!("An earlier update of {name} waits for a restart."));
            return context.approve(yes, "Restart it?");
        }
        ui.say(&format!("{name} has updates: {}", packages.join(", ")));
        let restart =
            if standing.must_stop_for_snapshot() { "which takes a restart" } else { "and restart it if need be" };
        context.approve(yes, &format!("Update them after a snapshot, {restart}?"))
    })?;
    ui.finish();
    ui.say(&match &patched.snapshot {
        None if patched.restarted => format!("{name} is up to date, and was restarted."),
        None => format!("{name} is up to date."),
        Some(tag) => format!(
            "{name} has {} updated{}. To go back: bothy snapshot restore {tag} --vm {name}",
            counted(patched.packages.len(), "package"),
            if patched.restarted { ", and was restarted" } else { "" }
        ),
    });
    Ok(patched)
}
