use serde_json::json;

use super::{Context, VmName};
use crate::error::Result;

/// Describe a VM, as `bothy-info` does inside it
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    name: VmName,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let (ui, info) = (context.ui, context.vm(args.name.get())?.info()?);
    if args.json {
        ui.json(json!(info))
    } else {
        info.lines().iter().for_each(|line| ui.print(line))
    }
    Ok(())
}
