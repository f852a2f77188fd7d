//! The hosts that the user has added, and which of them a command is for.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::cluster::{self, Cluster};
use super::tether::{self, Line};
use crate::engine::mirror;
use crate::error::{Error, Kind, Result, unknown_name};
use crate::host::Arch;
use crate::progress::Silent;
use crate::project::check_name;
use crate::store::{self, HOST_FILE, Store, record};

/// What this machine is called wherever a host is named.
pub const LOCAL: &str = "local";
const FORMER_FILE: &str = "former.json";

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Host {
    /// As the user has given it.
    pub destination: String,
    /// Where bothy is there.
    pub program: String,
    /// That of its guests.
    pub arch: Arch,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster: Option<Cluster>,
}

#[derive(Clone, Default, Deserialize, PartialEq, Serialize)]
struct Client {
    /// Stands for this state folder.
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

/// What the host knows this client by. Two names for one machine are two clients, or each would end the other's engine.
pub(super) fn client_id(store: &Store) -> Result<String> {
    let (id, host) = (change_client(store, |client| client.id.clone())?, store.host.as_deref().unwrap_or_default());
    Ok(store::digest(&[id.as_bytes(), host.as_bytes()])[..10].to_owned())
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

/// The VMs that a forgotten host of this name had at another destination, with that.
pub fn left_elsewhere(store: &Store, destination: &str) -> Result<Option<(String, Vec<String>)>> {
    let former = record::read::<Host>(&store.host_dir().join(FORMER_FILE))?.filter(|it| it.destination != destination);
    let vms = Vec::from_iter(mirror::all(store)?.into_iter().filter(|(_, it)| it.asked.is_some()).map(|(vm, _)| vm));
    Ok(former.filter(|_| !vms.is_empty()).map(|former| (former.destination, vms)))
}

pub fn write(store: &Store, host: &Host) -> Result<()> {
    store::remove(&Line::to(store).furniture_note())?;
    record::write(&store.host_dir().join(HOST_FILE), host).and_then(|()| cut_all(store))
}

/// Its VMs run on, and are the user's again if it is added under the same name.
pub fn forget(store: &Store) -> Result<()> {
    record::write(&store.host_dir().join(FORMER_FILE), &read(store)?).and_then(|()| withdraw(store))
}

/// For one that has never answered.
pub fn withdraw(store: &Store) -> Result<()> {
    store::remove(&store.host_dir().join(HOST_FILE))?;
    change_client(store, |client| drop(client.usual.take_if(|usual| Some(&*usual) == store.host.as_ref())))?;
    cut_all(store)
}

fn cut_all(store: &Store) -> Result<()> {
    let berths = store::names_in(&cluster::folder_of(store, ""))?.into_iter().map(Some);
    berths.chain([None]).try_for_each(|berth| tether::cut(&Line { store: store.clone(), berth }))
}
