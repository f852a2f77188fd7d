use serde_json::json;

use super::{Context, Query, plan_view};
use crate::client;
use crate::engine::PortRow;
use crate::error::Result;
use crate::project::Port;

/// Forward one more port, until the VM stops
#[derive(clap::Args)]
pub struct ForwardArgs {
    /// The port in the VM
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    port: u16,
    /// The port here [default: the same]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    local: Option<u16>,
    /// The VM [default: the checkout's]
    #[arg(long, value_name = "NAME")]
    vm: Option<String>,
    /// Close it again
    #[arg(long, conflicts_with = "local")]
    stop: bool,
}

pub fn run(args: Query, context: &Context) -> Result<()> {
    let (ui, vm) = (context.ui, context.vm(args.name.get())?.connected(context.ui)?);
    let rows = vm.port_rows()?;
    if args.json {
        ui.json(json!({"vm": vm.name, "ports": rows}));
    } else if rows.is_empty() {
        ui.say(&format!("Nothing is listening in {}.", vm.name));
    } else {
        let cells = |row: PortRow| {
            let program = row.program.unwrap_or_else(|| if row.listening { "-" } else { "(not listening)" }.to_owned());
            vec![row.guest.to_string(), program, row.url.unwrap_or_else(|| format!("- (bothy forward {})", row.guest))]
        };
        ui.table(&["PORT", "PROGRAM", "FORWARDED TO"], rows.into_iter().map(cells).collect());
    }
    Ok(())
}

pub fn forward(args: ForwardArgs, context: &Context) -> Result<()> {
    let (ui, mut vm) = (context.ui, context.vm(args.vm.as_deref())?.connected(context.ui)?.locked(context.ui)?);
    if args.stop {
        return client::end_forward(&mut vm, args.port, ui);
    }
    let forward = client::forward(&mut vm, Port { host: args.local.unwrap_or(args.port), guest: args.port }, ui)?;
    if forward.host != forward.wanted {
        ui.say(&plan_view::describe_port(&forward));
    }
    ui.print(&forward.url());
    Ok(())
}
