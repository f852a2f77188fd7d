use super::{Context, Query, plan_view};
use crate::client::{self, Status};
use crate::error::Result;
use crate::progress::Progress;

pub fn run(args: Query, context: &Context) -> Result<()> {
    let ui = context.ui;
    let status = client::status(context.vm(args.name.get())?, ui)?;
    status.plan.warnings.iter().for_each(|warning| ui.warn(warning));
    if args.json {
        ui.json(status.report());
        return Ok(());
    }
    let Status { state, start, code, sync, network, ports, plan, .. } = status;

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
    if let Some(sync) = sync {
        row("sync", &sync.mode());
        sync.details().iter().for_each(|detail| row("", detail));
    }
    ports.iter().for_each(|port| row("port", &plan_view::describe_port(port)));
    if plan.needs_approval() || !plan.withheld.is_empty() {
        ui.print("");
        plan_view::print(&plan, ui);
    }
    Ok(())
}
