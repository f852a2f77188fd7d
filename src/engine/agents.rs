//! A VM as it describes itself, and the coding agents in it.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::json;

use super::{Locked, NetworkStatus, Vm};
use crate::error::{Error, Result, unknown_name};
use crate::guest::agents::{AGENTS, Agent, Briefing};
use crate::project::Marketplace;
use crate::store;

/// Names only: no value of a variable or secret is in it.
#[derive(Serialize)]
pub struct Info {
    pub vm: String,
    pub base: String,
    pub packs: Vec<String>,
    pub apt: Vec<String>,
    pub tools: BTreeMap<String, String>,
    /// In the guest.
    pub folder: String,
    /// `copy` or `mount`.
    pub workspace: &'static str,
    pub ports: Vec<InfoPort>,
    pub services: Vec<String>,
    pub network: NetworkStatus,
    pub vars: Vec<String>,
    pub secrets: Vec<String>,
    pub ssh_agent: bool,
}

#[derive(Serialize)]
pub struct InfoPort {
    pub guest: u16,
    pub host: u16,
    /// `None` while the VM is not running.
    pub url: Option<String>,
}

impl InfoPort {
    fn describe(&self) -> String {
        self.url.as_ref().map_or_else(|| self.guest.to_string(), |url| format!("{} at {url}", self.guest))
    }
}

impl Info {
    pub fn lines(&self) -> Vec<String> {
        let listed = |items: Vec<String>| if items.is_empty() { "none".to_owned() } else { items.join(", ") };
        let rows = [
            ("vm", format!("{} ({})", self.vm, self.base)),
            (
                "folder",
                format!("{} ({})", self.folder, if self.workspace == "mount" { "the host's own" } else { "a copy" }),
            ),
            ("packs", listed([&self.packs[..], &self.apt].concat())),
            ("tools", listed(self.tools.iter().map(|(name, version)| format!("{name} {version}")).collect())),
            ("ports", listed(self.ports.iter().map(InfoPort::describe).collect())),
            ("services", listed(self.services.clone())),
            ("network", self.network.describe()),
            ("vars", listed(self.vars.clone())),
            (
                "secrets",
                listed(self.secrets.iter().cloned().chain(self.ssh_agent.then(|| "the ssh agent".into())).collect()),
            ),
        ];
        rows.map(|(label, text)| format!("{label:9}{text}")).into()
    }
}

impl Vm<'_> {
    /// From its record, so it need not be running.
    pub fn info(&self) -> Result<Info> {
        let (record, contents) = (&self.record, self.record.system.contents.clone());
        let is_served = self.all_forwards().next().is_some() && self.is_connected();
        Ok(Info {
            vm: self.name.clone(),
            base: contents.container.map_or(contents.base, |container| container.origin.title().to_owned()),
            packs: contents.packs.into_iter().chain(contents.brought_packs.into_iter().map(|pack| pack.name)).collect(),
            apt: contents.apt,
            tools: contents.tools,
            folder: self.project_path(),
            workspace: if record.mount.is_some() { "mount" } else { "copy" },
            ports: self
                .all_forwards()
                .map(|port| InfoPort { guest: port.guest, host: port.host, url: is_served.then(|| port.url()) })
                .collect(),
            services: record.services.keys().cloned().collect(),
            network: record.network_status(),
            vars: record.vars.keys().cloned().collect(),
            secrets: self.given_secrets()?.into_iter().map(|held| held.name).collect(),
            ssh_agent: record.secrets.ssh_agent,
        })
    }

    /// The one with this name, or else the first whose pack it has.
    pub fn agent(&self, name: Option<&str>) -> Result<&'static Agent> {
        let packs = &self.record.system.contents.packs;
        let is_it =
            |agent: &&Agent| name.map_or(packs.iter().any(|pack| pack == agent.name), |name| name == agent.name);
        AGENTS.iter().find(is_it).ok_or_else(|| match name {
            Some(name) => unknown_name("agent", name, AGENTS.iter().map(|agent| agent.name)),
            None => Error::not_found(format!("{} has no coding agent", self.name))
                .hint("add `claude` or `codex` to `packs`"),
        })
    }
}

/// Brings what a running guest says of itself up to date. A guest with a full disk must still be usable, so a
/// failure waits for the next change.
pub fn brief(vm: &mut Locked) {
    let _ = try_to_brief(vm);
}

fn try_to_brief(vm: &mut Locked) -> Result<()> {
    let info = vm.info()?;
    let mut json = json!(info);
    json["version"] = json!(1);
    let status = format!("bothy {} · {}\n", vm.name, info.network.brief());
    let code = &vm.record.code;
    let link = code.link.clone().filter(|_| code.delivered).map(|link| (link, code.dir.replace("code/", "")));
    let (text, json) = (info.lines().join("\n") + "\n", format!("{json:#}\n"));
    let briefing = Briefing { text, json, status, path: search_path(vm), link };
    let digest = Some(store::digest(&[&briefing.message()?]));
    if digest != vm.record.system.briefing && !vm.machines.serves_a_client && vm.is_connected() {
        vm.guest()?.brief(&briefing)?;
        vm.update(|record| record.system.briefing = digest)?;
    }
    Ok(())
}

/// If the guest does not take them, the next plan has them again.
pub fn set_path(vm: &mut Locked, path: &[String]) -> Result<()> {
    let earlier = vm.record.path.clone();
    vm.update(|record| record.path = path.into())?;
    try_to_brief(vm).inspect_err(|_| drop(vm.update(|record| record.path = earlier)))
}

fn search_path(vm: &Vm) -> String {
    let whole = |folder: &String| match folder.strip_prefix('~').filter(|rest| rest.is_empty() || rest.starts_with('/'))
    {
        Some(rest) => format!("/home/{}{rest}", crate::guest::USER),
        None => std::path::Path::new(&vm.project_path()).join(folder).display().to_string(),
    };
    // A mount's own path may hold what `PATH` cannot.
    Vec::from_iter(vm.record.path.iter().map(whole).filter(|folder| !folder.contains([':', '\n']))).join(":")
}

pub fn set_marketplaces(vm: &mut Locked, marketplaces: &[Marketplace]) -> Result<()> {
    let merged = vm.guest()?.merge_marketplaces(&vm.record.claude, marketplaces)?;
    vm.update(|record| record.claude = merged)
}
