//! Named hosts: the user's VMs on another machine, whose engine is reached over ssh.

mod attend;
mod engine;
pub mod hosts;
pub mod install;
mod server;
mod tether;
mod vetting;
mod wire;

pub use self::attend::{REJOIN_COMMAND, attend, rejoin};
pub use self::server::{SERVE_COMMAND, become_engine, serve};
pub use self::tether::{TETHER_COMMAND, hold_tether};
use self::wire::Door;
use crate::client::Finding;
use crate::engine::Machines;
use crate::error::Result;
use crate::progress::Silent;
use crate::settings::Settings;
use crate::store::Store;

/// Those of the host that `store` is for. Nothing is connected to until it is needed.
pub fn machines(store: Store, settings: Settings) -> Machines {
    let mut machines = Machines::new(store.clone(), settings);
    if store.host.is_some() {
        machines.stand_in = Some(Box::new(engine::Remote::new(store, &machines.settings)));
    }
    machines
}

/// What `doctor` finds on a named host.
pub fn examine(store: &Store) -> Result<Vec<Finding>> {
    wire::await_answer(store, &tether::open(store, &Door::Examine)?, &Silent)
}
