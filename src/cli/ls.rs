use serde_json::json;

use super::Context;
use crate::engine::Row;
use crate::error::Result;
use crate::progress::Progress;
use crate::project::Presence;

/// List all VMs
#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let (ui, rows) = (context.ui, context.machines.engine().list()?);
    if args.json {
        ui.json(json!({"vms": rows}));
    } else if rows.is_empty() {
        ui.say("There are no VMs yet. `bothy up` in a checkout makes one.");
    } else {
        ui.shrinking_table(
            &["NAME", "STATE", "BACKEND", "CPUS", "MEMORY", "DISK", "NETWORK", "FOLDER"],
            rows.iter().map(cells).collect(),
            &["DISK", "CPUS", "BACKEND", "MEMORY"],
        );
        for (name, problem) in rows.iter().filter_map(|row| Some((&row.name, row.problem.as_ref()?))) {
            ui.warn(&format!("{name}: {problem}"));
        }
    }
    Ok(())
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
