//! What root does for a guest after each start: identity, clock, data disk, and the host's package settings.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::time::SystemTime;

use minijinja::context;
use minijinja::value::Serde;
use serde::{Deserialize, Serialize};

use super::connection::Connection;
use super::keys::{self, KeyPair};
use crate::catalog::script::render;
use crate::error::{Context, Result};
use crate::host::mirrors::Mirrors;
use crate::host::{certificates, region};
use crate::network::destination::Destination;
use crate::protocol::gateway;
use crate::protocol::request::{self, Disks, Identity, Region, Request, Routing};
use crate::store;

/// What an image's packs keep on the data disk, and start once it is mounted.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Eq, Serialize)]
pub struct PackState {
    pub folders: Vec<String>,
    pub services: Vec<String>,
    /// Those of the services that a locked VM does without.
    pub ways_to_root: Vec<String>,
    /// Those that only a locked VM starts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub for_the_lock: Vec<String>,
    pub runs_amd64: bool,
    /// Its image had files in `/home`, which the data disk covers.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_homes: bool,
}

impl PackState {
    /// The services that run nothing of the user's, as Docker does.
    pub fn databases(&self) -> Vec<String> {
        self.services_for(true).into_iter().filter(|service| !self.for_the_lock.contains(service)).collect()
    }

    pub fn services_for(&self, locked: bool) -> Vec<String> {
        let left_out = if locked { &self.ways_to_root } else { &self.for_the_lock };
        self.services.iter().filter(|service| !left_out.contains(service)).cloned().collect()
    }
}

/// What a guest hands to the host's proxy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gateway {
    /// Only what is meant for a made-up address. It has a route out for the rest.
    Open,
    Confined,
    /// It has a route out, which its firewall has to bar from early in each boot.
    Firewalled,
}

/// The host's package mirrors and extra certificate authorities, as a script.
pub struct HostSettings {
    pub script: String,
    /// A guest that already has these settings is spared the script.
    pub digest: String,
    /// As a guest calls them.
    pub mirrors: BTreeSet<Destination>,
}

impl HostSettings {
    pub fn read() -> Result<Self> {
        let (mirrors, authorities) = (Mirrors::of_host().for_guest(), certificates::extra_authorities());
        let script = render("guest/host-settings", context! { mirrors => Serde(&mirrors), authorities })?;
        Ok(Self::of(script, mirrors.by_preset().filter_map(|(_, url)| Destination::of_url(url)).collect()))
    }

    pub fn of(script: String, mirrors: BTreeSet<Destination>) -> Self {
        Self { digest: store::digest(&[script.as_bytes()]), script, mirrors }
    }
}

pub struct Wake<'a> {
    pub hostname: &'a str,
    pub machine_id: &'a str,
    pub host_key: &'a KeyPair,
    pub user_key: &'a KeyPair,
    pub manager_key: &'a KeyPair,
    /// The key that images let in, and with which Lima looks whether a guest is up.
    pub shared_key: &'a KeyPair,
    pub depends_on_ssh: bool,
    /// Only a start brings the host's locale and time zone.
    pub is_start: bool,
    /// The certificate of the VM's own authority.
    pub authority: Option<&'a str>,
    pub nameserver: Ipv4Addr,
    pub gateway: Gateway,
    pub locked: bool,
    /// Where to mount the shared folder.
    pub mount: Option<&'a str>,
    /// Whether the data disk has never been used. No other is ever formatted.
    pub blank_data_disk: bool,
    pub packs: &'a PackState,
    pub host_settings: Option<&'a HostSettings>,
    /// Those that it has taken over with another's memory.
    pub ends_programs: bool,
}

impl Wake<'_> {
    pub fn run(&self, guest: &Connection) -> Result<()> {
        let mount = self.mount.map(|path| render("guest/mount", context! { path })).transpose()?;
        let wake = request::Wake {
            identity: self.identity()?,
            region: self.is_start.then(|| Region { locale: region::locale(), time_zone: region::time_zone() }),
            disks: Disks {
                format_script: self.blank_data_disk.then(format_script).transpose()?,
                fit_script: fit_script(self.locked, &self.packs.folders)?,
                always_fit: self.locked || self.packs.has_homes || !self.packs.folders.is_empty(),
            },
            routing: routing(self.gateway, self.nameserver)?,
            locked: self.locked,
            lock_script: render("guest/lock", context! { locked => self.locked })?,
            scripts: mount.into_iter().chain(self.host_settings.map(|settings| settings.script.clone())).collect(),
            authority: self.authority.map(str::to_owned),
            services: self.packs.services_for(self.locked),
            ends_programs: self.ends_programs,
            now: SystemTime::now(),
        };
        guest.ask(&Request::Wake(Box::new(wake))).context("cannot set the guest up")
    }

    fn identity(&self) -> Result<Identity> {
        let lima = self.depends_on_ssh.then(|| format!("restrict,command=\"true\" {}\n", self.shared_key.public));
        Ok(Identity {
            entropy: keys::random()?,
            hostname: self.hostname.to_owned(),
            machine_id: self.machine_id.to_owned(),
            host_private_key: fs_err::read_to_string(&self.host_key.path)?,
            host_public_key: self.host_key.public.clone(),
            manager_keys: format!("{}\n{}", self.manager_key.public, lima.unwrap_or_default()),
            user_key: self.user_key.public.clone(),
            depends_on_ssh: self.depends_on_ssh,
        })
    }
}

/// What leaves a booted guest ready to have its memory saved: all that its clones would each spend time on.
/// One that `is_woken` has its data disk already, and keeps it.
pub fn before_saving(is_woken: bool) -> Result<Vec<Request>> {
    let mount = "mount -o remount,discard /\nmount -o noinit_itable /dev/vdb /home\n";
    let script = if is_woken { String::new() } else { format_script()? + mount + &fit_script(false, &[])? };
    let mut requests = Vec::from_iter(region::locale().map(Request::AddLocale));
    requests.extend([
        Request::SetRouting(routing(Gateway::Confined, Ipv4Addr::UNSPECIFIED)?),
        Request::Script(script + &render("image/warm", context! { is_woken })?),
    ]);
    Ok(requests)
}

/// `nameserver` serves an open guest while it has no helper.
pub fn routing(kind: Gateway, nameserver: Ipv4Addr) -> Result<Routing> {
    let is_open = kind == Gateway::Open;
    let values = context! {
        restricted => !is_open,
        enforces => kind == Gateway::Firewalled,
        carried => if is_open { format!("{}/16", gateway::ADDRESS) } else { "0.0.0.0/0".to_owned() },
        address => gateway::ADDRESS.to_string(),
        connections_port => gateway::CONNECTIONS_PORT,
        lookups_port => gateway::LOOKUPS_PORT,
        queue => gateway::QUEUE,
        mark => gateway::MARK,
    };
    let nameservers = [gateway::ADDRESS].into_iter().chain(is_open.then_some(nameserver)).collect();
    Ok(Routing { nameservers, script: render("guest/gateway", values)? })
}

fn format_script() -> Result<String> {
    render("guest/format", context! {})
}

fn fit_script(locked: bool, state: &[String]) -> Result<String> {
    render("guest/disks", context! { locked, state => Serde(state) })
}
