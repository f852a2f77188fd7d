use serde_json::json;

use super::Context;
use crate::error::Result;
use crate::project::built_in_shapes;

/// List the sizes that `shape` can name
#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, Context { ui, machines, .. }: &Context) -> Result<()> {
    let (mut shapes, built_in) = (Vec::from_iter(&machines.settings.defaults.shapes), built_in_shapes());
    shapes.sort_by_key(|(_, size)| (size.memory, size.cpus));
    let rows = shapes.into_iter().map(|(name, size)| (name, size, built_in.get(name) != Some(size)));
    if args.json {
        let rows = rows.map(
            |(name, it, own)| json!({"name": name, "cpus": it.cpus, "memory": it.memory, "disk": it.disk, "own": own}),
        );
        ui.json(json!({"shapes": Vec::from_iter(rows)}));
    } else {
        let rows = rows.map(|(name, it, own)| {
            vec![
                name.clone() + if own { " (yours)" } else { "" },
                it.cpus.to_string(),
                it.memory.to_string(),
                it.disk.to_string(),
            ]
        });
        ui.table(&["NAME", "CPUS", "MEMORY", "DISK"], rows.collect());
    }
    Ok(())
}
