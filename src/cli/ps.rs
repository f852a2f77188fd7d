use super::{Context, Query, plan_view};
use crate::client::{self, Locking, ServiceRow, Status};
use crate::error::Result;
use crate::plan::State;
use crate::progress::Progress;

pub fn run(args: Query, context: &Context) -> Result<()> {
    let ui = context.ui;
    let status = client::status(context.vm(args.name.get())?, Locking::Write, ui)?;
    status.plan.warnings.iter().for_each(|warning| ui.warn(warning));
    if args.json {
        ui.json(status.report());
        return Ok(());
    }
    let Status { state, start, setup, services, code, sync, network, ports, plan, .. } = status;

    let row = |label: &str, text: &str| ui.print(&format!("{label:9}{text}"));
    row("vm", &plan.vm);
    row("state", state.name());
    row("network", &network.describe());
    if !matches!(setup, "none" | "done") {
        row("setup", setup);
    }
    let width = services.iter().map(|service| service.name.len()).max().unwrap_or(0);
    services.iter().for_each(|service| row("service", &format!("{:width$}  {}", service.name, describe(service))));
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
    for port in &ports {
        let closed = || format!("{} in the VM; closed", port.guest);
        row("port", &if state == State::Running { plan_view::describe_port(port) } else { closed() });
    }
    if plan.needs_approval() || !plan.withheld.is_empty() {
        ui.print("");
        plan_view::print(&plan, ui);
    }
    Ok(())
}

fn describe(service: &ServiceRow) -> String {
    let Some(state) = service.state else { return "-".to_owned() };
    let restarts = match service.restarts {
        0 => String::new(),
        1 => ", 1 restart".to_owned(),
        count => format!(", {count} restarts"),
    };
    let code = service.exit_code.filter(|&code| code != 0).map(|code| format!(", last exit code {code}"));
    format!("{}{restarts}{}", state.name(), code.unwrap_or_default())
}
