//! The hidden commands with which bothy starts its own background processes.

use std::ffi::OsString;
use std::path::PathBuf;

use super::ui::Ui;
use crate::client::follow;
use crate::engine::{CONNECT_COMMAND, EXPIRE_COMMAND, FINISH_COMMAND, Machines, REFILL_COMMAND, TIDY_COMMAND};
use crate::error::Result;
use crate::host::{detach, relay};
use crate::settings::{BackendKind, Settings};
use crate::store::Store;
use crate::{client, helper, image, sandbox};

#[derive(clap::Subcommand)]
pub enum Command {
    #[command(name = helper::COMMAND, hide = true)]
    Helper { run_dir: PathBuf },
    #[command(name = image::REFRESH_COMMAND, hide = true)]
    Refresh { contents_and_size: String },
    #[command(name = sandbox::inside::COMMAND, hide = true)]
    Sandbox(sandbox::inside::Orders),
    #[command(name = CONNECT_COMMAND, hide = true)]
    Connect { name: String },
    #[command(name = EXPIRE_COMMAND, hide = true)]
    Expire { name: String },
    #[command(name = follow::COMMAND, hide = true)]
    Follow { name: String },
    #[command(name = FINISH_COMMAND, hide = true)]
    FinishSetup { id: String },
    #[command(name = REFILL_COMMAND, hide = true)]
    Refill { pool: String, kind: BackendKind },
    #[command(name = TIDY_COMMAND, hide = true)]
    Tidy,
    #[command(name = detach::COMMAND, hide = true)]
    Detach { program: OsString, arguments: Vec<OsString> },
}

pub fn run(command: Command, ui: &Ui) -> Result<()> {
    match command {
        Command::Helper { run_dir } => helper::serve(&run_dir),
        Command::Sandbox(orders) => std::process::exit(sandbox::inside::serve(&orders, ui)?.into()),
        Command::Refresh { contents_and_size } => {
            crate::host::cancel::catch_signals()?;
            let (contents, size) = serde_json::from_str(&contents_and_size)?;
            let machines = machines()?;
            machines.refresh_image(contents, size, image::stale_before(machines.settings.refresh_days), ui).map(drop)
        }
        Command::Detach { program, arguments } => detach::become_program(program, arguments),
        Command::Expire { name } => {
            machines().and_then(|machines| client::await_expiry(&machines, &name, &machines.notices()))
        }
        Command::FinishSetup { id } => {
            crate::host::cancel::catch_signals()?;
            // The VM that it came from is about to start its services.
            let _ = rustix::process::nice(10);
            machines().and_then(|machines| machines.finish_setup(&id, &machines.notices()))
        }
        Command::Refill { pool, kind } => {
            crate::host::cancel::catch_signals()?;
            let mut machines = machines()?;
            machines.settings.set_backend_from_flag(kind);
            client::refill(&machines, &pool, &machines.notices())
        }
        Command::Tidy => machines().and_then(|machines| machines.watch_room(&machines.notices())),
        Command::Follow { name } => follow::serve(&machines()?, &name),
        Command::Connect { name } => {
            let machines = machines()?;
            let vm = machines.named(&name)?.connected(ui)?;
            follow::catch_up(&vm, ui)?;
            relay::to_port(vm.ssh_port()?)
        }
    }
}

fn machines() -> Result<Machines> {
    let store = Store::locate()?;
    Settings::load(&store.config_dir).map(|settings| Machines::new(store, settings))
}
