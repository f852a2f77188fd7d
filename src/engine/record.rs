//! `vm.json`: all that the host knows of one VM, and all that the user approved for it.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Lifecycle;
use crate::backend::{Extras, Instance};
use crate::guest::agents::settings::Merged;
use crate::guest::wake::PackState;
use crate::helper::Forward;
use crate::image::{Cache, Contents};
use crate::network::allowlist::{Allowlist, Limits};
use crate::network::link::Link;
use crate::plan::{ImageIdentity, Lease, Setup, Work};
use crate::project::{Claude, Defaults, Folder, Network, Port, Project, Services, Workspace};
use crate::settings::{BackendKind, Enforcement};
use crate::size::Size;
use crate::workspace::Head;

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Record {
    pub id: Uuid,
    pub created: Timestamp,
    pub backend: BackendKind,
    /// The name that the project asked for; the VM's own may have a suffix.
    pub wanted_name: String,
    pub folder: Option<Folder>,
    pub size: Size,
    pub system: System,
    pub data_disk: String,
    #[serde(flatten)]
    pub lifecycle: Lifecycle,
    /// It has no power, and its folder has memory in which none of the user's programs is left.
    #[serde(default)]
    pub rests: bool,
    pub code: Code,
    /// Folders from before `repo` changed, which are still in the guest.
    pub earlier_code: Vec<Code>,
    pub vars: BTreeMap<String, String>,
    pub ports: Vec<Forward>,
    pub start: Option<String>,
    #[serde(default)]
    pub services: Services,
    #[serde(default)]
    pub path: Vec<String>,
    pub setup: Option<Setup>,
    /// `None` is an open network.
    pub allow: Option<Allowlist>,
    pub enforcement: Enforcement,
    #[serde(default)]
    pub waived: Waived,
    #[serde(default)]
    pub links: BTreeSet<Link>,
    pub untrusted: bool,
    pub secrets: Secrets,
    /// The checkout that it was made from, if it is not that checkout's own VM.
    pub origin: Option<Folder>,
    /// The host's folder that it works in, in place of a copy.
    pub mount: Option<String>,
    /// Opened by a command, until the VM stops.
    pub forwards: Vec<Forward>,
    pub expiry: Option<Expiry>,
    #[serde(default)]
    pub claude: Merged,
    pub snapshots: Vec<Snapshot>,
    /// Layers that snapshots have left under its disks.
    pub frozen: BTreeSet<String>,
    pub next_disks: Option<NextDisks>,
    /// Names its folder of what `sync` remembers, so that a restore switches that along with the disks.
    pub notes: Option<String>,
    #[serde(default)]
    pub following: Following,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spare: Option<Spare>,
    /// It ends with the expiry.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lease: Option<Lease>,
    /// For a VM that this machine has asked a named host for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub asked: Option<Asked>,
}

/// What only the client can say of a VM on a named host.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Asked {
    /// Its sealed notes fit the VMs that have the same: itself and its forks.
    pub lineage: String,
    pub repo: Option<String>,
    /// While it is being renamed.
    pub next_name: Option<String>,
    pub is_being_restored: bool,
    /// By the user. It then gets no port and no agent, whatever the host says.
    pub is_stopped: bool,
    /// It has yet to get the secrets that wait for its folder, and those of its source.
    pub is_new: bool,
    pub grants_of: Option<Uuid>,
}

/// Marks a VM that waits in a pool.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Spare {
    pub pool: String,
    /// It can become only a VM that would start from the same.
    pub mould: String,
}

/// Defaults that the user has lifted by a command, and that `up` no longer offers.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Waived {
    pub confinement: bool,
    /// The one that goes with a firewall in the guest.
    pub lock: bool,
}

/// What the user has chosen with `bothy sync`.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Following {
    pub paused: bool,
    pub both_ways: bool,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub struct Expiry {
    /// `None` is when the command that made it ends.
    pub at: Option<Timestamp>,
    /// Only a VM that was made as a throwaway is removed. Any other is stopped.
    pub removes: bool,
}

/// Both disks at one moment, and what the record said of their contents.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Snapshot {
    /// `None` for one that only serves a fork under way, or is on its way to the trash.
    pub tag: Option<String>,
    /// For the state that a restore has dropped, the tag that was restored.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replaced_by: Option<String>,
    pub created: Timestamp,
    pub system: System,
    pub data_disk: String,
    pub code: Code,
    pub earlier_code: Vec<Code>,
    pub vars: BTreeMap<String, String>,
    pub setup: Option<Setup>,
    pub claude: Merged,
    /// It lies among the snapshot's notes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory: Option<KeptMemory>,
    /// The build of the guest program that holds the programs in that memory.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub program: Option<String>,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum KeptMemory {
    Idle,
    WithPrograms,
}

/// What a record keeps the sweep from deleting, along with all that it rests on.
pub(super) struct Holdings {
    pub disks: Vec<String>,
    pub builds: Vec<String>,
}

impl Snapshot {
    pub(super) fn holdings(&self) -> Holdings {
        Holdings { disks: self.disks(), builds: self.system.builds().collect() }
    }

    pub(super) fn disks(&self) -> Vec<String> {
        vec![self.system.disk.clone(), self.data_disk.clone()]
    }
}

/// Disks that are being made for a snapshot or a restore.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct NextDisks {
    pub system: String,
    pub data: String,
    /// They rest on its disks, and a running guest may already be writing to them.
    pub may_be_live: bool,
}

/// Names and ids only; values and references are in a vault.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Secrets {
    /// By its project file.
    pub named: BTreeSet<String>,
    /// By the user, each with the id of the secret that had this name.
    pub granted: BTreeMap<String, String>,
    pub ssh_agent: bool,
    /// The guest has yet to get them as they are now.
    pub due: bool,
    /// One that it was given since it booted, and that its programs may hold even after a revocation.
    pub in_memory: Option<String>,
    /// The VM from which it has files or programs that may hold placeholders.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub placeholders_of: Option<Uuid>,
}

impl Secrets {
    pub(super) fn are_in_play(&self) -> bool {
        self.due || self.ssh_agent || !self.named.is_empty()
    }
}

/// The disposable disk, and the image that it came from.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct System {
    pub disk: String,
    pub build: String,
    pub kernel_build: Option<String>,
    pub contents: Contents,
    pub image: ImageIdentity,
    pub pack_state: PackState,
    /// The digest of the host's mirrors and authorities that it has.
    pub host_settings: Option<String>,
    /// The digest of what `bothy-info` prints there.
    pub briefing: Option<String>,
    /// The user has never been root on it.
    pub locked: bool,
}

impl System {
    /// A kernel that the guest has updated lies in a build of its own.
    fn builds(&self) -> impl Iterator<Item = String> {
        std::iter::once(&self.build).chain(&self.kernel_build).cloned()
    }
}

/// A project's folder in the guest.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Code {
    /// Relative to the home folder.
    pub dir: String,
    /// A further name for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub link: Option<String>,
    /// None for a copy of the checkout.
    pub repo: Option<String>,
    pub delivered: bool,
    /// As last seen, for a guest that cannot be asked.
    pub head: Option<Head>,
    /// The checkout's commit to which a fast-forward was refused.
    pub blocked_commit: Option<String>,
}

impl Code {
    pub(super) fn undelivered(dir: String, repo: Option<String>) -> Self {
        Self { dir, link: None, repo, delivered: false, head: None, blocked_commit: None }
    }
}

/// Names a VM's folder of sockets and logs.
pub(super) fn short_id(id: Uuid) -> String {
    id.simple().to_string()[..12].to_owned()
}

impl Record {
    pub fn short_id(&self) -> String {
        short_id(self.id)
    }

    pub(super) fn instance(&self, cache: Cache, system: &System) -> Instance {
        Instance {
            id: self.short_id(),
            system_disk: system.disk.clone(),
            data_disk: Some(self.data_disk.clone()),
            size: self.size,
            kernel_dir: cache.kernel_dir(system.kernel_build.as_deref()),
            extras: Extras {
                // One that runs only to be looked into has no business on the host.
                share: self.mount.as_ref().filter(|_| !self.lifecycle.is_stopping()).map(Into::into),
                runs_amd64: system.pack_state.runs_amd64,
            },
        }
    }

    /// Its system, and the next one during a rebuild.
    pub(super) fn systems(&self) -> impl Iterator<Item = &System> {
        let next = if let Lifecycle::Rebuilding { next, .. } = &self.lifecycle { Some(&**next) } else { None };
        std::iter::once(&self.system).chain(next)
    }

    pub(super) fn disks(&self) -> Vec<String> {
        let data = self.snapshots.iter().map(|snapshot| &snapshot.data_disk).chain([&self.data_disk]);
        let next = self.next_disks.iter().flat_map(|next| [&next.system, &next.data]);
        self.kept_systems().map(|system| &system.disk).chain(data).chain(next).cloned().collect()
    }

    pub(super) fn holdings(&self) -> Holdings {
        Holdings { disks: self.disks(), builds: self.kept_systems().flat_map(System::builds).collect() }
    }

    /// Those of its snapshots too.
    pub(super) fn kept_systems(&self) -> impl Iterator<Item = &System> {
        self.systems().chain(self.snapshots.iter().map(|snapshot| &snapshot.system))
    }

    pub(super) fn placeholders_of(&self) -> Uuid {
        self.secrets.placeholders_of.unwrap_or(self.id)
    }

    pub(super) fn set_untrusted(&mut self, untrusted: bool) {
        self.untrusted = untrusted;
        self.following.both_ways &= !untrusted;
    }

    pub(super) fn forget_memory(&mut self) {
        self.lifecycle.forget_memory();
        self.rests = false;
    }

    /// Half made, or made for one command.
    pub fn holds_no_work(&self) -> bool {
        self.lifecycle == Lifecycle::Creating || self.expiry.is_some_and(|expiry| expiry.at.is_none())
    }

    /// Whether it is a checkout's own VM, and one that stays.
    pub fn can_follow(&self) -> bool {
        self.folder.is_some() && !self.expiry.is_some_and(|expiry| expiry.removes)
    }

    /// Both disks as they are, under no tag.
    pub(super) fn as_snapshot(&self) -> Snapshot {
        let Self { system, data_disk, code, earlier_code, vars, setup, claude, .. } = self.clone();
        let (tag, replaced_by, created, memory, program) = (None, None, Timestamp::now(), None, None);
        Snapshot {
            tag,
            replaced_by,
            created,
            system,
            data_disk,
            code,
            earlier_code,
            vars,
            setup,
            claude,
            memory,
            program,
        }
    }

    /// For a VM that stands beside its folder's own: it knows the checkout, but has neither its mount nor its ports.
    pub(super) fn apart_as(self, name: &str) -> Self {
        Self {
            wanted_name: name.to_owned(),
            folder: None,
            origin: self.folder.or(self.origin),
            mount: None,
            following: Following::default(),
            ports: self.ports.iter().map(|port| port.elsewhere()).collect(),
            ..self
        }
    }

    /// Its present disks become layers under these.
    pub(super) fn move_onto(&mut self, next: NextDisks) {
        let system = std::mem::replace(&mut self.system.disk, next.system);
        self.frozen.extend([system, std::mem::replace(&mut self.data_disk, next.data)]);
        self.next_disks = None;
    }

    pub fn work(&self) -> Work {
        Work { has_secrets: self.secrets.are_in_play(), start: self.start.clone(), services: self.services.clone() }
    }

    pub fn limits(&self) -> Limits {
        Limits { allow: self.allow.clone(), locked: self.system.locked }
    }

    pub(super) fn wanted_ports(&self) -> Vec<Port> {
        self.ports.iter().map(Forward::port).collect()
    }

    /// The project that describes it as it is, for a VM that has no file.
    pub fn as_project(&self) -> Project {
        let Contents { base, container, packs, apt, tools, pins, brought_packs } = self.system.contents.clone();
        let Size { cpus, memory, disk } = self.size;
        let allow = self
            .allow
            .as_ref()
            .filter(|allow| !allow.public)
            .map(|allow| allow.rules.iter().map(ToString::to_string).collect());
        Project {
            container,
            apt,
            tools,
            pins,
            brought_packs,
            network: Some(Network { allow, locked: self.system.locked }),
            workspace: if self.mount.is_some() { Workspace::Mount } else { Workspace::Copy },
            claude: Some(Claude { marketplaces: self.claude.marketplaces.clone() }),
            secrets: self.secrets.named.iter().cloned().collect(),
            repo: self.code.repo.clone(),
            vars: self.vars.clone(),
            ports: self.wanted_ports(),
            setup: self.setup.as_ref().map(|setup| setup.script.clone()),
            start: self.start.clone(),
            services: self.services.clone(),
            path: self.path.clone(),
            ..Project::with_defaults(
                &self.wanted_name,
                &Defaults { base, cpus, memory, disk, packs, ..Defaults::default() },
            )
        }
    }
}
