//! The hosts that the user has added, and which of them a command is for.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::tether;
use crate::error::{Error, Kind, Result, unknown_name};
use crate::progress::Silent;
use crate::project::check_name;
use crate::store::{self, HOST_FILE, Store, record};

/// What this machine is called wherever a host is named.
pub const LOCAL: &str = "local";

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Host {
    /// As ssh takes it.
    pub destination: String,
    /// Where bothy is there.
    pub program: String,
}

#[derive(Default, Deserialize, Serialize)]
struct Client {
    /// A host keeps a home of this name for this state folder.
    id: String,
    /// The host of new VMs.
    usual: Option<String>,
}

fn client_file(store: &Store) -> PathBuf {
    store.state_dir.join("client.json")
}

fn change_client(store: &Store, change: impl FnOnce(&mut Client)) -> Result<()> {
    let _only_writer = store.on(None).lock("client", "a change of the hosts", &Silent)?;
    let mut client = record::read(&client_file(store))?.unwrap_or(Client { id: store::new_id(), usual: None });
    change(&mut client);
    record::write(&client_file(store), &client)
}

pub(super) fn client_id(store: &Store) -> Result<String> {
    Ok(record::read::<Client>(&client_file(store))?.unwrap_or_default().id)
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
            Error::usage(format!("`{destination}` is no destination")).hint("write it as for ssh: me@big.example")
        );
    }
    Ok(())
}

pub fn write(store: &Store, host: &Host) -> Result<()> {
    change_client(store, |_| {})?;
    record::write(&store.host_dir().join(HOST_FILE), host).and_then(|()| tether::cut(store))
}

/// Its VMs run on, and are the user's again if it is added under the same name.
pub fn forget(store: &Store) -> Result<()> {
    store::remove(&store.host_dir().join(HOST_FILE))?;
    change_client(store, |client| drop(client.usual.take_if(|usual| Some(&*usual) == store.host.as_ref())))?;
    tether::cut(store)
}
