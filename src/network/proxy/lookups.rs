//! The host's own name lookups, of which a guest decides how many there are.

use std::collections::HashSet;
use std::io;
use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use dns_lookup::LookupErrorKind;
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::host::locked;
use crate::network::destination::Destination;

/// A lookup cannot be cancelled, and has a thread until it ends.
pub const AT_ONCE: usize = 32;
/// Where only an upstream proxy knows names, the host's own lookup may never be answered.
const SECOND_OPINION_LIMIT: Duration = Duration::from_secs(1);
const MOST_UNANSWERED: usize = 1024;

/// Blocks. `NotFound` is for a name that does not exist.
pub type Resolve = fn(&str) -> io::Result<Vec<IpAddr>>;

pub fn ask_the_system(name: &str) -> io::Result<Vec<IpAddr>> {
    dns_lookup::lookup_host(name).map(Vec::from_iter).map_err(|error| match error.kind() {
        LookupErrorKind::NoName | LookupErrorKind::NoData => io::Error::new(io::ErrorKind::NotFound, "no such name"),
        _ => error.into(),
    })
}

pub struct Lookups {
    resolve: Resolve,
    turns: Arc<Semaphore>,
    /// Those whose second opinion took too long, and has brought no address since.
    unanswered: Arc<Mutex<HashSet<String>>>,
}

impl Lookups {
    pub fn new(resolve: Resolve) -> Self {
        Self { resolve, turns: Arc::new(Semaphore::new(AT_ONCE)), unanswered: Arc::default() }
    }

    pub async fn addresses(&self, destination: &Destination) -> io::Result<Vec<IpAddr>> {
        match destination.address() {
            Some(address) => Ok(vec![address]),
            None => self.begin(destination.bare_host()).await.await?,
        }
    }

    /// What the host finds in good time. The wait for a turn does not count, or a flood would switch this off.
    pub async fn second_opinion(&self, destination: &Destination) -> Vec<IpAddr> {
        let name = destination.bare_host();
        if destination.address().is_some() || locked(&self.unanswered).contains(&name) {
            return Vec::new();
        }
        let found = timeout(SECOND_OPINION_LIMIT, self.begin(name.clone()).await).await;
        let mut unanswered = locked(&self.unanswered);
        if found.is_err() && unanswered.len() < MOST_UNANSWERED {
            unanswered.insert(name);
        }
        found.into_iter().flatten().flatten().flatten().collect()
    }

    async fn begin(&self, name: String) -> JoinHandle<io::Result<Vec<IpAddr>>> {
        let (turn, resolve, unanswered) =
            (self.turns.clone().acquire_owned().await, self.resolve, self.unanswered.clone());
        tokio::task::spawn_blocking(move || {
            let _turn = turn;
            resolve(&name).inspect(|_| _ = locked(&unanswered).remove(&name))
        })
    }
}
