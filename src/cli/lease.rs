use std::time::Duration;

use serde_json::json;

use super::ui::local_time;
use super::{Context, duration};
use crate::client;
use crate::engine::LeaseRow;
use crate::error::Result;
use crate::progress::Progress;

/// Lease a VM from the pool, and print its name and its lease
#[derive(clap::Args)]
pub struct AcquireArgs {
    #[command(flatten)]
    term: Term,
    /// If all are leased, wait for one, or at most this long
    #[arg(long, value_name = "TIME", num_args = 0..=1, default_missing_value = "365d", value_parser = duration::parse)]
    wait: Option<Duration>,
}

/// Give a lease more time
#[derive(clap::Args)]
pub struct RenewArgs {
    /// As `acquire` printed it
    lease: String,
    #[command(flatten)]
    term: Term,
}

#[derive(clap::Args)]
struct Term {
    /// The lease ends this long from now
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = duration::parse_with_unit)]
    ttl: Duration,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// End a lease; its VM goes to the trash
#[derive(clap::Args)]
pub struct ReleaseArgs {
    /// As `acquire` printed it
    lease: String,
    /// Delete the VM for good, with any unsaved work
    #[arg(long)]
    purge: bool,
}

/// List the leases
#[derive(clap::Args)]
pub struct ListArgs {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn acquire(AcquireArgs { term, wait }: AcquireArgs, context: &Context) -> Result<()> {
    let row =
        client::acquire(&context.machines, &|| context.checkout(), (term.ttl, wait.unwrap_or_default()), context.ui)?;
    term.show(&row, context);
    Ok(())
}

pub fn renew(RenewArgs { lease, term }: RenewArgs, context: &Context) -> Result<()> {
    term.show(&client::renew(client::leased(&context.machines, &lease)?, term.ttl, context.ui)?, context);
    Ok(())
}

impl Term {
    fn show(&self, row: &LeaseRow, Context { ui, .. }: &Context) {
        ui.finish();
        ui.say(&format!("{} is leased until {}.", row.vm, local_time(row.expires)));
        if self.json { ui.json(json!(row)) } else { ui.print(&format!("{} {}", row.vm, row.lease)) }
    }
}

pub fn release(args: ReleaseArgs, Context { ui, machines, .. }: &Context) -> Result<()> {
    let vm = client::leased(machines, &args.lease)?;
    let item = client::release(vm.clone(), args.purge, *ui)?;
    ui.finish();
    let undo = item.map(|id| format!(" To undo it within a week: bothy trash restore {id}"));
    ui.say(&format!("{} is removed.{}", vm.name, undo.unwrap_or_default()));
    Ok(())
}

pub fn list(args: ListArgs, Context { ui, machines, .. }: &Context) -> Result<()> {
    let rows = machines.engine().leases()?;
    if args.json {
        ui.json(json!({"leases": rows}));
    } else if rows.is_empty() {
        ui.say("There are no leases. `bothy acquire` takes one.");
    } else {
        let cells = |row: LeaseRow| vec![row.lease, row.vm, local_time(row.expires)];
        ui.table(&["LEASE", "VM", "UNTIL"], rows.into_iter().map(cells).collect());
    }
    Ok(())
}
