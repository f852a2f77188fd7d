use serde_json::json;

use super::{Context, Query};
use crate::error::Result;

pub fn run(args: Query, context: &Context) -> Result<()> {
    let (ui, info) = (context.ui, context.vm(args.name.get())?.info()?);
    if args.json {
        ui.json(json!(info))
    } else {
        info.lines().iter().for_each(|line| ui.print(line))
    }
    Ok(())
}
