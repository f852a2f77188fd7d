//! Named hosts: the user's VMs on another machine or on a cluster, whose engines are reached over ssh or kubectl.

mod attend;
pub mod cluster;
mod engine;
pub mod hosts;
pub mod install;
mod server;
mod tether;
mod vetting;
mod wire;

pub use self::attend::{REJOIN_COMMAND, attend, rejoin};
use self::cluster::Fleet;
use self::engine::{Caller, Far, Remote};
pub use self::server::{SERVE_COMMAND, become_engine, serve};
pub use self::tether::{Line, TETHER_COMMAND, hold_tether};
use crate::client::Finding;
use crate::engine::Machines;
use crate::error::Result;
use crate::progress::Progress;
use crate::settings::Settings;
use crate::store::Store;

/// `None` for a host that is no cluster.
pub fn fleet(store: &Store, settings: &Settings) -> Option<Fleet> {
    Some(Fleet::new(store.clone(), hosts::read(store).ok()?.cluster?, settings))
}

fn far(store: &Store, settings: &Settings) -> Box<dyn Far> {
    match fleet(store, settings) {
        Some(fleet) => Box::new(fleet),
        None => Box::new(Caller::new(Line::to(store), settings.backend_from_flag())),
    }
}

/// Those of the host that `store` is for. Nothing is connected to until it is needed.
pub fn machines(store: Store, settings: Settings) -> Machines {
    let mut machines = Machines::new(store.clone(), settings);
    if store.host.is_some() {
        machines.arch = hosts::read(&store).map_or(machines.arch, |host| host.arch);
        machines.stand_in = Some(Box::new(Remote { far: far(&store, &machines.settings), store }));
    }
    machines
}

/// What `doctor` finds on a named host.
pub fn examine(store: &Store, settings: &Settings, progress: &dyn Progress) -> Result<Vec<Finding>> {
    far(store, settings).examine(progress)
}
