//! The hidden commands with which bothy starts its own background processes.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use super::ui::Ui;
use crate::client::follow;
use crate::engine::{
    ATTEND_COMMAND, CONNECT_COMMAND, EXPIRE_COMMAND, FINISH_COMMAND, Machines, REFILL_COMMAND, TIDY_COMMAND,
};
use crate::error::Result;
use crate::host::{detach, relay};
use crate::settings::{BackendKind, Settings};
use crate::store::{HOST_VARIABLE, Store};
use crate::{client, helper, image, remote, sandbox};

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
    #[command(name = ATTEND_COMMAND, hide = true)]
    Attend { name: String },
    #[command(name = remote::REJOIN_COMMAND, hide = true)]
    Rejoin { name: String },
    #[command(name = remote::TETHER_COMMAND, hide = true)]
    Tether { berth: Option<String> },
    #[command(name = remote::cluster::POD_COMMAND, hide = true)]
    Pod { linger_seconds: u64 },
    #[command(name = remote::SERVE_COMMAND, hide = true)]
    Serve,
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
        Command::Attend { name } => remote::attend(&machines()?, &name),
        Command::Rejoin { name } => remote::rejoin(&machines()?, &name),
        Command::Tether { berth } => remote::hold_tether(&remote::Line { store: store()?, berth }),
        Command::Pod { linger_seconds } => {
            remote::cluster::supervise(&store()?, Duration::from_secs(linger_seconds), ui)
        }
        Command::Serve => remote::serve(Store::locate()?),
        Command::Tidy => machines().and_then(|machines| machines.watch_room(&machines.notices())),
        Command::Follow { name } => follow::serve(&machines()?, &name),
        Command::Connect { name } => {
            let machines = machines()?;
            let vm = machines.named(&name)?.connected(ui)?;
            follow::catch_up(&vm, ui)?;
            relay::to(vm.reach_sshd()?)
        }
    }
}

fn store() -> Result<Store> {
    Ok(Store::locate()?.on(std::env::var(HOST_VARIABLE).ok().as_deref().filter(|host| !host.is_empty())))
}

fn machines() -> Result<Machines> {
    let store = store()?;
    Settings::load(&store.config_dir).map(|settings| remote::machines(store, settings))
}
