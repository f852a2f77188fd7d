//! The first process of a pod. It stays while the pod is of use, and shuts its guest down when the pod is evicted.

use std::time::{Duration, Instant};

use super::CLIENT;
use crate::client;
use crate::engine::{Engine, Machines};
use crate::error::Result;
use crate::host::{cancel, wait};
use crate::plan::State;
use crate::progress::Progress;
use crate::remote::server::{self, SESSION_LOCK};
use crate::settings::Settings;
use crate::store::{self, Store, lock};

/// The hidden command that runs [`supervise`].
pub const POD_COMMAND: &str = "_pod";

pub fn supervise(account: &Store, linger: Duration, progress: &dyn Progress) -> Result<()> {
    cancel::catch_signals()?;
    let store = Store::under(&server::home_of(account, CLIENT)?);
    let (machines, mut last_use) = (Machines::new(store.clone(), Settings::load(&store.config_dir)?), Instant::now());
    while last_use.elapsed() < linger && wait::pause(Duration::from_secs(1)).is_ok() {
        // A guest must not lose its power to a record that cannot be read.
        if is_of_use(&machines).unwrap_or(true) {
            last_use = Instant::now();
        }
    }
    cancel::shielded(|| server::end_engine(&store).and_then(|()| client::shut_down_all(&machines, progress)))
}

fn is_of_use(machines: &Machines) -> Result<bool> {
    let locks = machines.store.locks_dir();
    let is_a_session = |name: &String| name.starts_with(SESSION_LOCK) && lock::is_held(&locks.join(name));
    Ok(machines.list()?.iter().any(|row| row.state == Some(State::Running))
        || store::names_in(&locks)?.iter().any(is_a_session)
        || machines.cache().is_at_work()?
        || machines.pools()?.iter().any(|row| row.waiting > 0))
}
