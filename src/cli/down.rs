use std::time::Duration;

use super::{Context, Ui, VmName, duration};
use crate::client;
use crate::engine::{Garbage, Machines, Vm};
use crate::error::Result;
use crate::progress::Progress;

/// Stop a VM; its disks stay
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    name: VmName,
    /// Stop every VM that runs
    #[arg(long, conflicts_with_all = ["name", "vm", "idle"])]
    all: bool,
    /// Save its memory, so that the next `up` continues its programs (qemu only)
    #[arg(long)]
    suspend: bool,
    /// Stop every VM, or the named one, that nobody has used for this long, such as 30m
    #[arg(long, value_name = "TIME", value_parser = duration::parse_with_unit, conflicts_with = "suspend")]
    idle: Option<Duration>,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    if let Some(limit) = args.idle {
        let (name, only) = (args.name.get(), args.name.get().map(|name| context.host_of(name)).transpose()?);
        let only = only.or(context.is_host_named.then_some(&context.machines));
        let hosts = only.map_or_else(|| context.every_host().collect(), |only| vec![only]);
        return Vec::from_iter(hosts.into_iter().map(|host| stop_idle(host, name, limit, context.ui)))
            .into_iter()
            .collect();
    }
    if !args.all {
        return stop(context.vm(args.name.get())?, args.suspend, context);
    }
    let spares = context.machines.engine().delete(&Garbage::Spares(None), context.ui);
    let running = Vec::from_iter(context.machines.readable_vms()?.into_iter().filter(Vm::is_running));
    if running.is_empty() && spares.is_ok() {
        context.ui.say("No VM is running.");
    }
    each(running, |vm| stop(vm, args.suspend, context)).and(spares)
}

fn stop(vm: Vm, suspend: bool, context: &Context) -> Result<()> {
    let ui = context.ui;
    let state = client::down(vm.clone(), suspend, ui)?;
    ui.finish();
    ui.say(&format!("{} is {}.", vm.name, state.name()));
    Ok(())
}

fn stop_idle(machines: &Machines, name: Option<&str>, limit: Duration, ui: &Ui) -> Result<()> {
    // A timer may be the only one that listens.
    client::expire_overdue(machines, &machines.notices());
    let vms = name.map_or_else(|| machines.readable_vms(), |name| Ok(vec![machines.named(name)?]))?;
    each(vms.into_iter().filter(Vm::is_running), |vm| {
        let name = vm.name.clone();
        let reason = client::stop_if_idle(vm, limit, ui)?;
        ui.finish();
        ui.say(&reason.map_or_else(|| format!("{name} is stopped."), |reason| format!("{name} runs on: {reason}.")));
        Ok(())
    })
}

/// One that fails must not keep the others running.
fn each<'a>(vms: impl IntoIterator<Item = Vm<'a>>, stop: impl Fn(Vm) -> Result<()>) -> Result<()> {
    let named = |vm: Vm| stop(vm.clone()).map_err(|error| error.context(&vm.name));
    Vec::from_iter(vms.into_iter().map(named)).into_iter().collect()
}
