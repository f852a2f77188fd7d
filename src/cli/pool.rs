use std::path::PathBuf;

use serde_json::json;

use super::Context;
use super::ui::{counted, home_as_tilde};
use crate::client::{self, MAX_POOL_SIZE};
use crate::engine::PoolRow;
use crate::error::Result;
use crate::progress::Progress;

/// Keep VMs of this project set up and waiting
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Keep this many, and wait until they are there
    Set {
        /// With those that are leased; 0 removes the pool
        #[arg(value_name = "N", value_parser = clap::value_parser!(u32).range(0..=i64::from(MAX_POOL_SIZE)))]
        size: u32,
    },
    /// List the pools
    Ls {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Remove a pool with its waiting VMs; its leases run on
    Rm {
        /// Its checkout, which may be gone [default: this one]
        #[arg(value_name = "DIR")]
        checkout: Option<PathBuf>,
    },
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let (ui, machines) = (context.ui, &context.machines);
    match args.command {
        Command::Set { size } => {
            let is_set_up = client::set_pool(machines, &context.checkout()?, size, ui)?;
            ui.finish();
            if !is_set_up {
                ui.note("setup is not cached, so it runs when a VM is taken");
            }
            ui.say(&format!("The pool has {}.", counted(size as usize, "VM")));
        }
        Command::Rm { checkout } => {
            let checkout =
                checkout.map_or_else(|| context.checkout().map(|it| it.root), |it| Ok(context.dir.join(it)))?;
            client::remove_pool(machines, &checkout, ui)?;
            ui.finish();
            ui.say("The pool is removed.");
        }
        Command::Ls { json } => list(&machines.engine().pools()?, json, context),
    }
    Ok(())
}

fn list(rows: &[PoolRow], json: bool, Context { ui, .. }: &Context) {
    if json {
        ui.json(json!({"pools": rows}));
    } else if rows.is_empty() {
        ui.say("There are no pools. `bothy pool set 3` in a checkout makes one.");
    } else {
        let cells = |PoolRow { pool, waiting, leased }: &PoolRow| {
            let counts = [pool.size as usize, *waiting, *leased].map(|count| count.to_string());
            [&[home_as_tilde(&pool.checkout), pool.backend.to_string()][..], &counts].concat()
        };
        ui.table(&["CHECKOUT", "BACKEND", "SIZE", "WAITING", "LEASED"], rows.iter().map(cells).collect());
    }
}
