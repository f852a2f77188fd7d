//! The hosts that the user has added, and which of them a command is for.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::cluster::Cluster;
use super::tether::{self, Line};
use crate::error::{Error, Kind, Result, unknown_name};
use crate::progress::Silent;
use crate::project::check_name;
use crate::store::{self, HOST_FILE, Store, record};

/// What this machine is called wherever a host is named.
pub const LOCAL: &str = "local";

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Host {
    /// As the user has given it.
    pub destination: String,
    /// Where bothy is there.
    pub program: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster: Option<Cluster>,
}

#[derive(Clone, Default, Deserialize, PartialEq, Serialize)]
struct Client {
    /// A host keeps a home of this name for this state folder.
    id: String,
    /// The host of new VMs.
    usual: Option<String>,
}

fn client_file(store: &Store) -> PathBuf {
    store.state_dir.join("client.json")
}

fn change_client<T>(store: &Store, change: impl FnOnce(&mut Client) -> T) -> Result<T> {
    let _only_writer = store.on(None).lock("client", "a change of the hosts", &Silent)?;
    let known = record::read(&client_file(store))?;
    let mut client = known.clone().unwrap_or(Client { id: store::new_id(), usual: None });
    let answer = change(&mut client);
    if known.as_ref() == Some(&client) {
        Ok(answer)
    } else {
        record::write(&client_file(store), &client).map(|()| answer)
    }
}

pub(super) fn client_id(store: &Store) -> Result<String> {
    change_client(store, |client| client.id.clone())
}

pub fn usual(store: &Store) -> Result<Option<String>> {
    Ok(record::read::<Client>(&client_file(store))?.unwrap_or_default().usual)
}

pub fn set_usual(store: &Store, host: Option<&str>) -> Result<()> {
    change_client(store, |client| client.usual = host.map(str::to_owned))
}

/// The one that `store` is for.
pub fn read(store: &Store) -> Result<Host> {
    let missing = || Error::not_found(format!("there is no host named {}", store.host.as_deref().unwrap_or(LOCAL)));
    record::read(&store.host_dir().join(HOST_FILE))?.ok_or_else(missing)
}

/// The store of the host that the user has called this.
pub fn named(store: &Store, name: &str) -> Result<Store> {
    let known = store.host_names()?;
    if name == LOCAL || known.iter().any(|known| known == name) {
        return Ok(store.on(Some(name).filter(|name| *name != LOCAL)));
    }
    Err(Error { kind: Kind::NotFound, ..unknown_name("host", name, known.iter().map(String::as_str).chain([LOCAL])) })
}

pub fn check_new(store: &Store, name: &str, destination: &str) -> Result<()> {
    check_name(name).map_err(|error| Error { message: error.message.replace("a VM's", "a host's"), ..error })?;
    if named(store, name).is_ok() {
        return Err(
            Error::in_the_way(format!("there is already a host named {name}")).hint("`bothy host ls` lists them")
        );
    }
    if destination.starts_with('-') || destination.contains(char::is_whitespace) || destination.is_empty() {
        return Err(
            Error::usage(format!("`{destination}` is not a destination")).hint("write it as for ssh: me@big.example")
        );
    }
    Ok(())
}

pub fn write(store: &Store, host: &Host) -> Result<()> {
    record::write(&store.host_dir().join(HOST_FILE), host).and_then(|()| tether::cut(&Line::to(store)))
}

/// Its VMs run on, and are the user's again if it is added under the same name.
pub fn forget(store: &Store) -> Result<()> {
    store::remove(&store.host_dir().join(HOST_FILE))?;
    change_client(store, |client| drop(client.usual.take_if(|usual| Some(&*usual) == store.host.as_ref())))?;
    tether::cut(&Line::to(store))
}
