//! What root does for a guest after each start: identity, clock, data disk, and the host's package settings.

use std::net::Ipv4Addr;

use minijinja::context;
use minijinja::value::Serde;
use serde::{Deserialize, Serialize};

use super::keys::{self, KeyPair};
use super::root::Root;
use crate::catalog::script::render;
use crate::error::{Context, Result};
use crate::host::certificates;
use crate::host::mirrors::Mirrors;
use crate::network::gateway::{self, Gateway};
use crate::store;

/// What an image's packs keep on the data disk, and start once it is mounted.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Eq, Serialize)]
pub struct PackState {
    pub folders: Vec<String>,
    pub services: Vec<String>,
    /// Those of the services that a locked VM does without.
    pub ways_to_root: Vec<String>,
    pub runs_amd64: bool,
}

/// The host's package mirrors and extra certificate authorities, as a script.
pub struct HostSettings {
    pub script: String,
    /// A guest that already has these settings is spared the script.
    pub digest: String,
}

impl HostSettings {
    /// `own_authority` is the certificate of the VM's own authority, or empty.
    pub fn read(own_authority: &str) -> Result<Self> {
        let mirrors = Mirrors::of_host().for_guest();
        let values =
            context! { mirrors => Serde(&mirrors), authorities => certificates::extra_authorities() + own_authority };
        let script = render("guest/host-settings", values)?;
        Ok(Self { digest: store::digest(&[script.as_bytes()]), script })
    }
}

pub struct Wake<'a> {
    pub hostname: &'a str,
    pub machine_id: &'a str,
    pub host_key: &'a KeyPair,
    pub user_key: &'a KeyPair,
    pub manager_key: &'a KeyPair,
    pub nameserver: Ipv4Addr,
    pub gateway: Option<&'a Gateway>,
    pub locked: bool,
    /// Where to mount the shared folder.
    pub mount: Option<&'a str>,
    /// Whether the data disk has never been used. No other is ever formatted.
    pub blank_data_disk: bool,
    pub packs: &'a PackState,
    pub host_settings: Option<&'a HostSettings>,
}

impl Wake<'_> {
    pub fn run(&self, root: &Root) -> Result<()> {
        root.run_insistently(|| self.script(root)).context("cannot set the guest up")
    }

    fn script(&self, root: &Root) -> Result<String> {
        let mut services = self.packs.services.clone();
        services.retain(|service| !(self.locked && self.packs.ways_to_root.contains(service)));
        let values = context! {
            entropy => hex::encode(keys::random()?),
            unpark => render("guest/unpark", context! {})?,
            over_ssh => !root.is_prompt(),
            hostname => self.hostname,
            machine_id => self.machine_id,
            host_private_key => fs_err::read_to_string(&self.host_key.path)?,
            host_public_key => &self.host_key.public,
            user_public_key => &self.user_key.public,
            manager_public_key => &self.manager_key.public,
            gateway => gateway_script(self.gateway, self.nameserver)?,
            mount => self.mount.map(|path| render("guest/mount", context! { path })).transpose()?,
            lock => render("guest/lock", context! { locked => self.locked })?,
            disks => disks_script(self.blank_data_disk, self.locked, &self.packs.folders)?,
            services => Serde(&services),
            host_settings => self.host_settings.map(|settings| settings.script.as_str()),
            clock => clock_script(if root.is_prompt() { 0 } else { SLOW_LOGIN_SECONDS })?,
        };
        render("guest/wake", values)
    }
}

/// A booted guest's own clock is closer to the truth than a time that was this long on its way.
const SLOW_LOGIN_SECONDS: u32 = 30;

pub fn set_clock(root: &Root) -> Result<()> {
    root.run(&clock_script(0)?)
}

/// Formats the blank data disk, fits both disks, and leaves the guest ready to have its memory saved.
pub fn saving_script() -> Result<String> {
    Ok(disks_script(true, false, &[])? + &render("image/warm", context! {})?)
}

/// A guest that is still booting does not yet watch its power button.
pub fn ask_to_power_off(root: &Root) -> Result<()> {
    root.run(&power_off_script()?)
}

pub fn power_off_script() -> Result<String> {
    Ok(render("guest/unpark", context! {})? + "systemctl poweroff --no-block")
}

pub fn flush(root: &Root) -> Result<()> {
    root.run("sync")
}

/// Runs `work` while both file systems are whole on their disks and take no writes.
pub fn while_frozen<T>(root: &Root, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let outcome = set_frozen(root, true).context("cannot freeze the guest's file systems").and_then(|()| work());
    thaw(root);
    outcome
}

/// If this fails, the guest's own timer does it.
pub fn thaw(root: &Root) {
    let _ = crate::host::cancel::shielded(|| set_frozen(root, false));
}

fn set_frozen(root: &Root, frozen: bool) -> Result<()> {
    root.run(&render("guest/freeze", context! { frozen })?)
}

/// Ends the user's programs and leaves both disks whole, so that the power can be cut.
pub fn park(root: &Root, packs: &PackState) -> Result<()> {
    root.run(&render("guest/park", context! { services => Serde(&packs.services) })?)
}

/// `nameserver` is the one that serves without a gateway.
pub fn gateway_script(gateway: Option<&Gateway>, nameserver: Ipv4Addr) -> Result<String> {
    let values = context! {
        gateway => Serde(gateway),
        address => gateway::ADDRESS.to_string(),
        any_name => gateway::ANY_NAME.to_string(),
        web_port => gateway::WEB_PORT,
        nameserver => nameserver.to_string(),
    };
    render("guest/gateway", values)
}

fn disks_script(blank: bool, locked: bool, state: &[String]) -> Result<String> {
    render("guest/disks", context! { blank, locked, state => Serde(state) })
}

fn clock_script(tolerance_seconds: u32) -> Result<String> {
    let now = jiff::Timestamp::now();
    render(
        "guest/clock",
        context! { now => format!("{}.{:03}", now.as_second(), now.subsec_millisecond()), tolerance_seconds },
    )
}
