use serde_json::json;

use super::Context;
use crate::error::Result;

/// Show what each VM, snapshot, image and cache would free
#[derive(clap::Args)]
pub struct Args {
    /// Print JSON, with sizes in bytes
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let (ui, space) = (context.ui, context.machines.engine().space()?);
    if args.json {
        ui.json(json!(space));
        return Ok(());
    }
    let rows = space.items.into_iter().map(|row| vec![row.kind, row.name, row.frees.to_string(), row.command]);
    ui.shrinking_table(&["KIND", "NAME", "FREES", "WITH"], rows.collect(), &["WITH"]);
    ui.say(&format!(
        "In all, with what they share: {}. A removed VM or snapshot goes to the trash first.",
        space.total
    ));
    Ok(())
}
