//! The project file as it is written. Its doc comments are the descriptions in the schema.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::{Workspace, schema};
use crate::protocol::service::Restart;

/// Describes a project's Linux VM to bothy. Every key is optional.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(title = "bothy project file")]
pub(super) struct ProjectFile {
    /// The VM's name and hostname. Default: the folder's name, made valid.
    #[schemars(schema_with = "schema::name", example = &"shop")]
    pub name: Option<String>,
    /// The operating system: a built-in template or one of your own.
    #[schemars(schema_with = "schema::base", example = &"debian-13")]
    pub base: Option<String>,
    /// In place of `base`: a container image of Debian's family, or a Dockerfile of the project's.
    #[schemars(schema_with = "schema::from", example = &"node:24")]
    pub from: Option<FromKeys>,
    /// A repository for the VM to clone in place of this checkout: a git URL, or owner/name on GitHub.
    #[schemars(schema_with = "schema::repo", example = &"acme/shop")]
    pub repo: Option<String>,
    /// Whether the VM gets a copy of the checkout (the default) or shares the folder with the host.
    #[schemars(example = &"copy")]
    pub workspace: Option<Workspace>,
    /// Bundles of software: built-in packs, your own, or the project's in .bothy/packs.
    #[schemars(schema_with = "schema::packs", example = ["node", "python"])]
    pub packs: Vec<String>,
    /// Tools that mise installs, with their versions. They come first on PATH.
    #[schemars(schema_with = "schema::tools", extend("examples" = [{"node": "22"}]))]
    pub tools: BTreeMap<String, Option<String>>,
    /// Debian packages, each as NAME, NAME:ARCH or NAME=VERSION.
    #[schemars(schema_with = "schema::apt", example = ["imagemagick"])]
    pub apt: Vec<String>,
    /// A size by its name: a built-in one or your own. `cpus`, `memory` and `disk` override it.
    #[schemars(schema_with = "schema::shape", example = &"large")]
    pub shape: Option<String>,
    /// The number of virtual CPUs.
    #[schemars(schema_with = "schema::cpus", example = 2)]
    pub cpus: Option<String>,
    /// The VM's memory. A bare number is GiB; G, GB and GiB are all binary.
    #[schemars(schema_with = "schema::memory", example = &"4GiB")]
    pub memory: Option<String>,
    /// The most that each of the VM's two disks may hold. A bare number is GiB.
    #[schemars(schema_with = "schema::disk", example = &"20GiB")]
    pub disk: Option<String>,
    /// Environment variables for every command in the VM. Values are taken as written.
    #[schemars(schema_with = "schema::vars", extend("examples" = [{"NODE_ENV": "development"}]))]
    pub vars: BTreeMap<String, String>,
    /// Folders that come first on PATH, from the project's folder.
    #[schemars(schema_with = "schema::path", example = [".venv/bin", "node_modules/.bin"])]
    pub path: Vec<String>,
    /// The names of the secrets that the project needs. Their values never stand in this file.
    #[schemars(schema_with = "schema::secrets", example = ["NPM_TOKEN"])]
    pub secrets: Vec<String>,
    /// What the VM may reach. Without this key: the internet, and nothing of yours.
    #[schemars(extend("examples" = [{"allow": ["github", "apt"]}]))]
    pub network: Option<NetworkKeys>,
    /// Ports of the VM to open on the host's loopback address, each as GUEST or HOST:GUEST.
    #[schemars(schema_with = "schema::ports", extend("examples" = [[3000, "8080:80"]]))]
    pub ports: Vec<String>,
    /// Shell commands that run once in a new VM: a string or a list of lines.
    #[schemars(schema_with = "schema::script", example = &"npm ci")]
    pub setup: Option<Script>,
    /// Shell commands that run detached whenever the VM is up: a string or a list of lines.
    #[schemars(schema_with = "schema::script", example = &"npm run dev")]
    pub start: Option<Script>,
    /// Programs that are kept running while the VM is up, by name: each a command, or keys with `run`.
    #[schemars(schema_with = "schema::services", extend("examples" = [{"web": {"run": "npm run dev", "ready": 3000}}]))]
    pub services: BTreeMap<String, ShortOrKeys>,
    /// What to set up for Claude Code in the VM.
    #[schemars(extend("examples" = [{"marketplaces": [{"marketplace": "acme/plugins"}]}]))]
    pub claude: Option<ClaudeKeys>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ServiceKeys {
    /// Shell commands that stay in the foreground: a string or a list of lines.
    #[schemars(schema_with = "schema::script", example = &"npm run dev")]
    pub run: Option<Script>,
    /// The folder to run in, from the project's.
    #[schemars(schema_with = "schema::any_scalar", example = &"frontend")]
    pub cwd: Option<String>,
    /// Environment variables for this service alone.
    #[schemars(schema_with = "schema::vars", extend("examples" = [{"PORT": 3000}]))]
    pub vars: BTreeMap<String, String>,
    /// The services that are ready before this one starts.
    #[schemars(schema_with = "schema::service_names", example = ["worker"])]
    pub needs: Option<Vec<String>>,
    /// What shows that it is ready: a port, an http:// address in the VM, a command, or `exit` if it has to finish.
    #[schemars(schema_with = "schema::any_scalar", example = 3000)]
    pub ready: Option<String>,
    /// When it is started again after it has ended. Default: on-failure.
    #[schemars(schema_with = "schema::restart", example = &"always")]
    pub restart: Option<Restart>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct NetworkKeys {
    /// All that the VM may reach: presets, domains and host:port. Empty, it allows nothing; left out, everything.
    #[serde(deserialize_with = "present")]
    #[schemars(schema_with = "schema::allow", example = ["github", "api.example.com", "db.example.com:5432"])]
    pub allow: Option<Vec<String>>,
    /// Whether the VM's user has no way to become root.
    #[schemars(example = true)]
    pub locked: Option<bool>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ClaudeKeys {
    /// Plugin marketplaces to add.
    #[schemars(extend("examples" = [[{"marketplace": "acme/plugins", "plugins": ["review@acme"]}]]))]
    pub marketplaces: Option<Vec<MarketplaceKeys>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct MarketplaceKeys {
    /// The marketplace's repository: a git URL, or owner/name on GitHub.
    #[schemars(regex(pattern = super::rules::REPO.pattern), example = &"acme/plugins")]
    pub marketplace: String,
    /// The plugins to install from it.
    #[serde(default)]
    #[schemars(schema_with = "schema::plugins", example = ["review@acme"])]
    pub plugins: Vec<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct BuildKeys {
    /// Its path, from the project's folder.
    #[schemars(example = &".devcontainer/Dockerfile")]
    pub dockerfile: String,
    /// The folder that it copies from. Default: the project's.
    #[schemars(example = &".")]
    pub context: Option<String>,
    /// The stage to build. Default: the last.
    #[schemars(example = &"dev")]
    pub target: Option<String>,
    /// Values for its ARG lines.
    #[serde(default)]
    #[schemars(schema_with = "schema::args", extend("examples" = [{"VARIANT": "24"}]))]
    pub args: BTreeMap<String, String>,
}

pub(super) enum FromKeys {
    Image(String),
    Build(BuildKeys),
}

impl<'de> Deserialize<'de> for FromKeys {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(FromVisitor)
    }
}

struct FromVisitor;

impl<'de> Visitor<'de> for FromVisitor {
    type Value = FromKeys;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an image like node:24, or keys with `dockerfile`")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<FromKeys, E> {
        Ok(FromKeys::Image(text.to_owned()))
    }

    fn visit_map<A: MapAccess<'de>>(self, keys: A) -> Result<FromKeys, A::Error> {
        BuildKeys::deserialize(MapAccessDeserializer::new(keys)).map(FromKeys::Build)
    }
}

/// Commenting out the last entry of `allow` must not open the network.
fn present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Vec<String>>, D::Error> {
    Vec::deserialize(deserializer).map(Some)
}

/// A string, or a list of lines.
pub(super) struct Script(pub String);

impl<'de> Deserialize<'de> for Script {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ScriptVisitor).map(Self)
    }
}

struct ScriptVisitor;

impl<'de> Visitor<'de> for ScriptVisitor {
    type Value = String;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a command or a list of commands (quote one that has `: ` in it)")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<String, E> {
        Ok(text.to_owned())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, lines: A) -> Result<String, A::Error> {
        Ok(Vec::<String>::deserialize(SeqAccessDeserializer::new(lines))?.join("\n"))
    }
}

/// A service: its keys, or only its `run`.
pub(super) struct ShortOrKeys(pub ServiceKeys);

impl<'de> Deserialize<'de> for ShortOrKeys {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ServiceVisitor).map(Self)
    }
}

struct ServiceVisitor;

impl<'de> Visitor<'de> for ServiceVisitor {
    type Value = ServiceKeys;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a command, or keys with `run`")
    }

    fn visit_unit<E: de::Error>(self) -> Result<ServiceKeys, E> {
        Ok(ServiceKeys::default())
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<ServiceKeys, E> {
        Ok(ServiceKeys { run: Some(Script(text.to_owned())), ..ServiceKeys::default() })
    }

    fn visit_seq<A: SeqAccess<'de>>(self, lines: A) -> Result<ServiceKeys, A::Error> {
        self.visit_str(&ScriptVisitor.visit_seq(lines)?)
    }

    fn visit_map<A: MapAccess<'de>>(self, keys: A) -> Result<ServiceKeys, A::Error> {
        ServiceKeys::deserialize(MapAccessDeserializer::new(keys))
    }
}
