//! The project file: finding it, loading it, checking it, and its schema.

mod admission;
mod file;
mod find;
mod folder;
mod load;
mod lock;
mod name;
mod origin;
mod packs;
mod port;
mod resources;
mod rules;
mod save;
mod schema;
mod service;
mod shape;

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::admission::Admission;
pub use self::find::{Checkout, FILE_NAMES, LOCAL_FILE_NAMES, find};
pub use self::folder::{Folder, Presence};
pub use self::load::{check_text, load, load_checkout};
pub use self::lock::{LOCK_FILE, LockFile, PLATFORMS, Pin, Pins};
pub use self::name::{MAX_NAME_LENGTH, check_name, name_from_folder};
pub use self::origin::{Container, Origin, check_image, check_stage, teachers_of};
pub use self::packs::names_in as pack_names_in;
pub use self::port::Port;
pub use self::resources::{parse_cpus, parse_disk, parse_memory};
pub use self::rules::{
    allow_rule, check_apt_name, check_base, check_digest, check_pack, check_service_name, check_tool, check_var,
    check_var_name,
};
pub use self::save::{SCHEMA_FILE, SaveOptions, save, schema_file_is_stale, with_schema_line};
pub use self::schema::schema;
pub use self::service::{Service, Services, any_is_silent, with_needs};
pub use self::shape::{Shapes, built_in_shapes, shape};
use crate::catalog::{Catalog, Pack};
use crate::network::allowlist::Limits;
use crate::size::{Bytes, Size};

/// A project file that passed every check, with its defaults filled in.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Project {
    pub name: String,
    /// With `from`, it only lends its kernel.
    pub base: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<Origin>,
    /// As the team's file has it.
    #[serde(skip)]
    pub team_from: Option<Origin>,
    /// What `from` stands for, once its images have digests.
    #[serde(skip)]
    pub container: Option<Container>,
    /// As written; see [`repo_url`].
    pub repo: Option<String>,
    pub workspace: Workspace,
    /// The built-in ones and the user's. Sorted, without duplicates.
    pub packs: Vec<String>,
    /// The project's own, in the order of their building.
    #[serde(skip)]
    pub brought_packs: Vec<Pack>,
    pub tools: BTreeMap<String, String>,
    /// As the team's file has them, whatever the user's own says.
    #[serde(skip)]
    pub team_tools: BTreeMap<String, String>,
    /// For those of `tools` that the lockfile has.
    #[serde(skip)]
    pub pins: Pins,
    /// Sorted, without duplicates.
    pub apt: Vec<String>,
    pub cpus: u32,
    pub memory: Bytes,
    pub disk: Bytes,
    pub vars: BTreeMap<String, String>,
    pub path: Vec<String>,
    pub secrets: Vec<String>,
    pub network: Option<Network>,
    pub ports: Vec<Port>,
    pub setup: Option<String>,
    pub start: Option<String>,
    pub services: Services,
    pub claude: Option<Claude>,
}

/// How the checkout gets into the VM.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Workspace {
    #[default]
    Copy,
    Mount,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Network {
    /// `None` leaves it to the default; an empty list allows nothing.
    pub allow: Option<Vec<String>>,
    pub locked: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claude {
    pub marketplaces: Vec<Marketplace>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marketplace {
    pub marketplace: String,
    pub plugins: Vec<String>,
}

impl std::fmt::Display for Marketplace {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let plugins = if self.plugins.is_empty() { "no plugins".to_owned() } else { self.plugins.join(", ") };
        write!(formatter, "{} ({plugins})", self.marketplace)
    }
}

/// What fills the keys that a project file leaves out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Defaults {
    pub base: String,
    pub cpus: u32,
    pub memory: Bytes,
    pub disk: Bytes,
    /// Only for a VM without a project: a file's `packs` is exact.
    pub packs: Vec<String>,
    pub shapes: Shapes,
}

impl Default for Defaults {
    fn default() -> Self {
        let shapes = built_in_shapes();
        let Size { cpus, memory, disk } = shapes["medium"];
        Self { base: "debian-13".to_owned(), cpus, memory, disk, packs: Vec::new(), shapes }
    }
}

impl Project {
    /// What a VM without a project file is made from.
    pub fn with_defaults(name: &str, defaults: &Defaults) -> Self {
        Self {
            name: name.to_owned(),
            base: defaults.base.clone(),
            from: None,
            team_from: None,
            container: None,
            repo: None,
            workspace: Workspace::default(),
            packs: sorted_set(defaults.packs.clone()),
            brought_packs: Vec::new(),
            tools: BTreeMap::new(),
            team_tools: BTreeMap::new(),
            pins: Pins::new(),
            apt: Vec::new(),
            cpus: defaults.cpus,
            memory: defaults.memory,
            disk: defaults.disk,
            vars: BTreeMap::new(),
            path: Vec::new(),
            secrets: Vec::new(),
            network: None,
            ports: Vec::new(),
            setup: None,
            start: None,
            services: Services::new(),
            claude: None,
        }
    }

    pub fn pack_names(&self) -> Vec<String> {
        sorted_set(self.brought_packs.iter().map(|pack| &pack.name).chain(&self.packs).cloned().collect())
    }

    /// Those whose presets its rules may name. An image may have any package manager.
    pub fn preset_packs(&self, catalog: &Catalog) -> Vec<String> {
        let rules = self.network.as_ref().and_then(|network| network.allow.as_deref());
        let rules = rules.filter(|_| self.from.is_some() || self.container.is_some());
        rules.map_or_else(|| self.packs.clone(), |rules| teachers_of(rules, catalog))
    }

    /// Takes from its own packs all that would run as root, and says what that was.
    pub fn suit_the_lock(&mut self) -> Vec<String> {
        let lost = self.brought_packs.iter_mut().map(|pack| (packs::without_root(pack).join(", "), &pack.name));
        let lost = lost.filter(|(parts, _)| !parts.is_empty());
        lost.map(|(parts, name)| format!("under the lock, the project's pack {name} does without {parts}")).collect()
    }

    pub fn marketplaces(&self) -> &[Marketplace] {
        self.claude.as_ref().map_or(&[], |claude| &claude.marketplaces)
    }

    /// What its `network` key asks for.
    pub fn limits(&self) -> Limits {
        let Network { allow, locked } = self.network.clone().unwrap_or_default();
        // Loading has checked each rule.
        Limits { allow: allow.map(|rules| rules.iter().filter_map(|rule| rule.parse().ok()).collect()), locked }
    }

    /// As a stranger's project runs: a copy, locked, with no secrets and no more than these presets.
    pub fn distrusted(self, package_presets: BTreeSet<String>) -> Self {
        let asked = self.network.as_ref().and_then(|network| network.allow.as_ref());
        let allow = package_presets.into_iter().filter(|preset| asked.is_none_or(|asked| asked.contains(preset)));
        let network = Some(Network { allow: Some(allow.collect()), locked: true });
        Self { repo: None, workspace: Workspace::Copy, secrets: Vec::new(), network, ..self }
    }

    pub fn size(&self) -> Size {
        Size { cpus: self.cpus, memory: self.memory, disk: self.disk }
    }
}

/// What to hand to `git clone` for a project's `repo`.
pub fn repo_url(repo: &str) -> String {
    // Every URL has a colon, and `owner/name` has none.
    if repo.contains(':') {
        return repo.to_owned();
    }
    format!("https://github.com/{}.git", repo.strip_suffix(".git").unwrap_or(repo))
}

fn sorted_set(mut names: Vec<String>) -> Vec<String> {
    names.sort();
    names.dedup();
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_short_form_of_a_repo_is_expanded() {
        assert_eq!(repo_url("acme/shop"), "https://github.com/acme/shop.git");
        assert_eq!(repo_url("acme/shop.git"), "https://github.com/acme/shop.git");
        assert_eq!(repo_url("git@example.com:acme/shop"), "git@example.com:acme/shop");
    }
}
