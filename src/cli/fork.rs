use serde_json::json;

use super::{Context, plan_view, snapshot};
use crate::client::{self, Forking};
use crate::engine::Vm;
use crate::error::Result;
use crate::helper::Forward;

/// Make independent VMs that begin with another's disks
#[derive(clap::Args)]
pub struct Args {
    /// The VM to begin from
    #[arg(value_name = "SRC")]
    pub source: String,
    /// A name for each new VM
    #[arg(required = true, value_name = "NEW")]
    pub names: Vec<String>,
    /// Begin from this snapshot, not from the present
    #[arg(long, value_name = "TAG")]
    pub from: Option<String>,
    /// Give them the source's secrets and ssh agent
    #[arg(long)]
    pub grants: bool,
    /// Let the running programs go on in each (qemu only)
    #[arg(long)]
    pub live: bool,
    /// Ask no question
    #[arg(short, long)]
    pub yes: bool,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let (ui, how) = (context.ui, Forking { tag: args.from.as_deref(), grants: args.grants, live: args.live });
    let source = context.named(&args.source)?;
    let forks = client::fork(source, &args.names, how, ui, |source, must_stop| {
        if args.grants {
            approve_grants(source, args.yes, context)?;
        }
        if must_stop { snapshot::approve_stop(source, args.yes, context) } else { Ok(()) }
    })?;
    for fork in &forks {
        ui.say(&format!("{0} is up. To get in: bothy ssh {0}", fork.name));
        fork.record.ports.iter().for_each(|port| ui.say(&format!("  {}", plan_view::describe_port(port))));
    }
    if args.json {
        let row = |fork: &Vm| json!({"vm": fork.name, "ports": Forward::listing(&fork.record.ports, true)});
        ui.json(json!({"source": args.source, "forks": Vec::from_iter(forks.iter().map(row))}));
    }
    Ok(())
}

pub fn approve_grants(source: &Vm, yes: bool, context: &Context) -> Result<()> {
    let grants = client::describe_grants(source)?;
    if grants.is_empty() {
        return Ok(());
    }
    context.ui.list(&format!("{} has been granted:", source.name), &grants);
    context.approve(yes, "Pass that on?")
}
