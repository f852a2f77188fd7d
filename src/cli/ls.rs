use std::sync::mpsc;
use std::time::{Duration, Instant};

use serde_json::json;

use super::Context;
use crate::engine::{Machines, Row, Vm};
use crate::error::Result;
use crate::progress::Progress;
use crate::project::Presence;
use crate::remote::{self, hosts::LOCAL};

/// How long the named hosts have, all at once.
const HOST_LIMIT: Duration = Duration::from_secs(2);

/// List all VMs
#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let (ui, rows) = (context.ui, gather(context)?);
    if args.json {
        let with_host = |(host, row): &(String, Row)| {
            let mut row = json!(row);
            row["host"] = json!(host);
            row
        };
        ui.json(json!({"vms": Vec::from_iter(rows.iter().map(with_host))}));
    } else if rows.is_empty() {
        ui.say("There are no VMs yet. `bothy up` in a checkout makes one.");
    } else {
        let skipped = usize::from(rows.iter().all(|(host, _)| host == LOCAL));
        ui.shrinking_table(
            &["HOST", "NAME", "STATE", "BACKEND", "CPUS", "MEMORY", "DISK", "NETWORK", "FOLDER"][skipped..],
            rows.iter().map(|(host, row)| [vec![host.clone()], cells(row)].concat().split_off(skipped)).collect(),
            &["DISK", "CPUS", "BACKEND", "MEMORY"],
        );
        for (name, problem) in rows.iter().filter_map(|(_, row)| Some((&row.name, row.problem.as_ref()?))) {
            ui.warn(&format!("{name}: {problem}"));
        }
    }
    Ok(())
}

/// Each with its host. The VMs of one that does not answer are listed as they were last known, with no state.
fn gather(context: &Context) -> Result<Vec<(String, Row)>> {
    if context.is_host_named {
        return Ok(on(&context.machines, context.machines.engine().list()?).collect());
    }
    let ask = |machines: &Machines| {
        let (store, settings, (answer, answered)) =
            (machines.store.clone(), machines.settings.clone(), mpsc::channel());
        // It is left behind if it takes too long.
        std::thread::spawn(move || answer.send(remote::machines(store, settings).engine().list()));
        answered
    };
    let (far, local): (Vec<_>, Vec<_>) = context.every_host().partition(|machines| machines.store.host.is_some());
    let (asked, deadline) = (Vec::from_iter(far.iter().map(|it| ask(it))), Instant::now() + HOST_LIMIT);
    let mut rows = Vec::new();
    for machines in local {
        rows.extend(on(machines, machines.engine().list()?));
    }
    for (machines, answered) in far.into_iter().zip(asked) {
        let answer = answered.recv_timeout(deadline.saturating_duration_since(Instant::now()));
        let listed = answer.ok().and_then(Result::ok).map_or_else(|| as_last_known(machines, context), Ok)?;
        rows.extend(on(machines, listed));
    }
    Ok(rows)
}

fn on(machines: &Machines, rows: Vec<Row>) -> impl Iterator<Item = (String, Row)> {
    rows.into_iter().map(|row| (machines.store.host.as_deref().unwrap_or(LOCAL).to_owned(), row))
}

fn as_last_known(machines: &Machines, context: &Context) -> Result<Vec<Row>> {
    let host = machines.store.host.as_deref().unwrap_or(LOCAL);
    context.ui.warn(&format!("{host} has not answered; `bothy --on {host} ls` waits for it, or says why"));
    let row = |vm: Vm| Row { folder: vm.record.folder.map(|folder| folder.path), name: vm.name, ..Row::default() };
    Ok(machines.recall_all()?.into_iter().map(row).collect())
}

fn cells(row: &Row) -> Vec<String> {
    fn or_dash(value: Option<impl ToString>) -> String {
        value.map_or("-".to_owned(), |value| value.to_string())
    }
    let mark = match row.folder_state {
        None | Some(Presence::Here) => "",
        Some(Presence::Gone) => " (gone)",
        Some(Presence::Replaced) => " (replaced)",
        Some(Presence::Disconnected) => " (not connected)",
    };
    vec![
        row.name.clone(),
        or_dash(row.state.map(|state| state.name())),
        or_dash(row.backend),
        or_dash(row.cpus),
        or_dash(row.memory),
        or_dash(row.disk),
        or_dash(row.network.as_ref().map(|network| network.brief())),
        or_dash(row.folder.as_deref().map(super::ui::home_as_tilde)) + mark,
    ]
}
