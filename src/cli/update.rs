use serde_json::json;

use super::Context;
use crate::client;
use crate::error::Result;
use crate::progress::Progress;
use crate::project::LOCK_FILE;

/// Move .project.lock to the newest versions of `tools` and `from`
#[derive(clap::Args)]
pub struct Args {
    /// The only tool or image to move
    tool: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let ui = context.ui;
    let moved = client::update(&context.machines, &context.checkout()?, args.tool.as_deref(), ui)?;
    ui.finish();
    if args.json {
        ui.json(json!({"moved": moved}));
    } else if moved.is_empty() {
        ui.say(&format!("{LOCK_FILE} has the newest versions."));
    } else {
        for each in moved {
            let [from, to] = [each.from, each.to].map(|version| version.unwrap_or_else(|| "none".to_owned()));
            ui.print(&format!("{}  {from} → {to}", each.tool));
        }
        ui.say("`bothy up` offers to move the VM.");
    }
    Ok(())
}
