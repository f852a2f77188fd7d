use serde_json::json;

use super::{Context, VmName, plan_view};
use crate::client::{self, Status};
use crate::error::Result;
use crate::helper::Forward;
use crate::progress::Progress;

/// Show one VM: its state, ports and pending changes
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    name: VmName,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let ui = context.ui;
    let Status { state, start, code, outdated, network, ports, plan } =
        client::status(context.vm(args.name.get())?, ui)?;
    plan.warnings.iter().for_each(|warning| ui.warn(warning));
    if args.json {
        ui.json(json!({
            "vm": plan.vm, "state": state, "start": start, "ports": Forward::listing(&ports),
            "pending": plan.changes, "withheld": plan.withheld, "code": code, "outdated": outdated,
            "network": network, "warnings": plan.warnings,
        }));
        return Ok(());
    }

    let row = |label: &str, text: &str| ui.print(&format!("{label:9}{text}"));
    row("vm", &plan.vm);
    row("state", state.name());
    row("network", &network.describe());
    if let Some(start) = start {
        row("start", start);
    }
    if let Some(code) = code {
        let meaning = match code {
            "same" => "at the checkout's commit",
            "behind" => "behind the checkout",
            _ => "differs from the checkout",
        };
        row("code", meaning);
    }
    ports.iter().for_each(|port| row("port", &plan_view::describe_port(port)));
    if plan.needs_approval() || !plan.withheld.is_empty() {
        ui.print("");
        plan_view::print(&plan, ui);
    }
    Ok(())
}
