use std::time::Duration;

use serde_json::json;

use super::{Context, duration};
use crate::error::Result;
use crate::host::timer::Timer;
use crate::store::{self, record};

/// Stop idle VMs, from a systemd timer or a launchd agent
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Install the timer
    On {
        /// How long a VM may go unused
        #[arg(long, value_name = "TIME", value_parser = duration::parse_with_unit, default_value = "30m")]
        idle: Duration,
    },
    /// Remove the timer
    Off,
    /// Say whether it is running
    Status {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
}

#[derive(serde::Deserialize, serde::Serialize)]
struct Note {
    idle_seconds: u64,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let (ui, store) = (context.ui, &context.machines.store.on(None));
    let (timer, note) =
        (Timer::named(&format!("bothy-autostop-{}", store.fingerprint()))?, store.state_dir.join("autostop.json"));
    match args.command {
        Command::On { idle } => {
            // A service starts with none of a login's variables.
            let kept = ["PATH", "XDG_CONFIG_HOME", "XDG_DATA_HOME"].into_iter();
            let variables = kept.filter_map(|name| Some(format!("{name}={}", std::env::var(name).ok()?)));
            let argv = ["/usr/bin/env".to_owned()].into_iter().chain(variables).chain(store.own_command()?);
            timer.install(&Vec::from_iter(argv.chain(["down".into(), format!("--idle={}s", idle.as_secs())])))?;
            record::write(&note, &Note { idle_seconds: idle.as_secs() })?;
        }
        Command::Off => timer.uninstall().and_then(|()| store::remove(&note))?,
        Command::Status { .. } => {}
    }
    let idle = record::read::<Note>(&note)?.map(|note| note.idle_seconds).filter(|_| timer.is_active());
    match (args.command, idle) {
        (Command::Status { json: true }, _) => ui.json(json!({"on": idle.is_some(), "idle_seconds": idle})),
        (_, Some(seconds)) => ui.print(&format!("on: a VM is stopped after {} minutes unused", seconds.div_ceil(60))),
        (_, None) => ui.print("off"),
    }
    Ok(())
}
