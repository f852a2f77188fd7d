//! A VM as it describes itself, and the coding agents in it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde_json::json;

use super::{NetworkStatus, Vm};
use crate::error::{Error, Result, unknown_name};
use crate::guest::agents::{AGENTS, Agent, Briefing};
use crate::guest::copy::{Location, copy};
use crate::progress::Progress;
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
    pub network: NetworkStatus,
    pub vars: Vec<String>,
    pub secrets: Vec<String>,
    pub ssh_agent: bool,
}

#[derive(Serialize)]
pub struct InfoPort {
    pub guest: u16,
    pub host: u16,
    pub url: String,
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
            ("ports", listed(self.ports.iter().map(|port| format!("{} at {}", port.guest, port.url)).collect())),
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
        Ok(Info {
            vm: self.name.clone(),
            base: contents.base,
            packs: contents.packs,
            apt: contents.apt,
            tools: contents.tools,
            folder: self.project_path(),
            workspace: if record.mount.is_some() { "mount" } else { "copy" },
            ports: self
                .all_forwards()
                .map(|port| InfoPort { guest: port.guest, host: port.host, url: port.url() })
                .collect(),
            network: record.network_status(),
            vars: record.vars.keys().cloned().collect(),
            secrets: self.given_secrets()?.into_iter().map(|held| held.name).collect(),
            ssh_agent: record.secrets.ssh_agent,
        })
    }

    /// Brings what a running guest says of itself up to date. A guest with a full disk must still be usable, so a
    /// failure waits for the next change.
    pub(super) fn brief(&mut self) {
        let _ = self.try_to_brief();
    }

    fn try_to_brief(&mut self) -> Result<()> {
        let info = self.info()?;
        let mut json = json!(info);
        json["version"] = json!(1);
        let status = format!("bothy {} · {}\n", self.name, info.network.brief());
        let briefing = Briefing { text: info.lines().join("\n") + "\n", json: format!("{json:#}\n"), status };
        let digest = Some(store::digest(&[&briefing.message()?]));
        if digest != self.record.system.briefing && self.is_connected() {
            self.guest()?.brief(&briefing)?;
            self.update(|record| record.system.briefing = digest)?;
        }
        Ok(())
    }

    pub(super) fn set_marketplaces(&mut self, marketplaces: &[Marketplace]) -> Result<()> {
        let merged = self.guest()?.merge_marketplaces(&self.record.claude, marketplaces)?;
        self.update(|record| record.claude = merged)
    }

    /// For a new VM, if the user's settings ask for it.
    pub(super) fn add_own_agent_files(&self, progress: &dyn Progress) -> Result<()> {
        let is_wanted = self.machines.settings.copy_agent_files && !self.record.untrusted;
        if let Some(home) = std::env::home_dir().filter(|_| is_wanted)
            && let Err(error) = self.user()?.add_own_agent_files(&home)
        {
            progress.warn(&format!("cannot copy your agent settings and skills: {error}"));
        }
        Ok(())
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

    /// Copies it into a new folder, below `parent` or else in the state folder. `None` if there is no history.
    pub fn export_history(&self, parent: Option<&Path>, progress: &dyn Progress) -> Result<Option<PathBuf>> {
        let (user, now) = (self.user()?, jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S"));
        let parent = parent.map_or_else(|| self.machines.store.state_dir.join("history"), Path::to_owned);
        let (folder, agents) = (parent.join(format!("{}-{now}", self.name)), user.agents_with_history()?);
        for agent in &agents {
            progress.step(&format!("Exporting the history of {}", agent.name));
            store::create_private_dir(&folder)?;
            copy(
                &Location::Guest(&user, &format!("~/{}", agent.history)),
                &Location::Host(folder.join(agent.name)),
                progress,
            )?;
        }
        progress.finish();
        Ok((!agents.is_empty()).then_some(folder))
    }
}
