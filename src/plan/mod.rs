//! Desired × Observed → Plan. Nothing here reads a file, a clock or a guest, and the plan leaves nothing to decide.

mod change;
mod image;
mod network;
mod operation;
mod planner;
mod secrets;
mod services;
mod step;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::change::{Action, Change};
pub use self::operation::{Operation, Standing, StartInFile, Work, plan_operation, plan_return};
pub use self::planner::plan;
pub use self::step::{Keep, Lease, Place, Step};
use crate::catalog::Pack;
use crate::network::allowlist::{Limits, Presets};
use crate::project::{Admission, Container, Marketplace, Pins, Port, Project, Services};
use crate::protocol::service::Status;
use crate::settings::Enforcement;
use crate::size::Size;

#[derive(Clone, Debug)]
pub struct Desired {
    pub project: Project,
    /// The project's name, with a suffix if another VM has it.
    pub vm_name: String,
    pub folder: Option<String>,
    pub image: ImageIdentity,
    /// The layers of that image that the cache lacks.
    pub layers_to_build: Vec<String>,
    pub setup: SetupChoice,
    /// The tools and images for which the plan writes the lockfile.
    pub tools_to_lock: BTreeSet<String>,
    pub force_rebuild: bool,
    pub consent: Consent,
    pub mount: Option<Mount>,
    /// Other VMs that can write to the project's folder.
    pub mounted_in: Vec<String>,
    pub ttl: Option<Ttl>,
    /// It is not the folder's own VM, and goes when one command has run.
    pub for_one_command: bool,
    pub for_a_lease: bool,
    /// `None` if there is nothing new to let in or keep out.
    pub admission: Option<Admission>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SetupChoice {
    #[default]
    WhenDue,
    Always,
    /// A change of its inputs is left for later.
    FirstOnly,
    /// A new VM takes its result from the cache.
    Cached,
}

impl SetupChoice {
    pub fn forced_if(is_forced: bool) -> Self {
        if is_forced { Self::Always } else { Self::WhenDue }
    }
}

/// When a VM ends by itself.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, Serialize)]
pub enum Ttl {
    After(Duration),
    Off,
}

impl Ttl {
    pub fn length(self) -> Option<Duration> {
        if let Self::After(length) = self { Some(length) } else { None }
    }
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Mount {
    pub path: String,
    /// Whether the guest is kept from changing its `.git`.
    pub guards_git: bool,
}

/// What the user has approved or granted, on the host. Neither a project file nor a guest has a say in it.
#[derive(Clone, Debug, Default)]
pub struct Consent {
    /// The project is a stranger's, and `project` has been cut down to suit.
    pub untrusted: bool,
    /// What was last approved for the repository. A new VM gets no more.
    pub remembered: Limits,
    /// What the presets stand for now.
    pub presets: Presets,
    /// Those to which the user has added hosts, which may be private.
    pub own_presets: BTreeSet<String>,
    pub enforcement: Enforcement,
    /// The user has opened the VM's network.
    pub stays_open: bool,
    /// The secrets that have been set.
    pub secrets: BTreeMap<String, Offer>,
    /// Whether a person will read the plan and answer, which is what a first grant takes.
    pub may_grant: bool,
    /// Asked for by a flag.
    pub ssh_agent: bool,
    /// The VM whose grants a throwaway gets.
    pub grants_from: Option<String>,
    /// The settings name dotfiles or agent files.
    pub has_own_files: bool,
    /// It will run other people's jobs, and is not told who the user is.
    pub is_for_others: bool,
}

#[derive(Clone, Debug)]
pub struct Offer {
    pub granted: bool,
    pub is_file: bool,
    /// Its value never enters the guest.
    pub is_bound: bool,
    pub id: String,
    /// Where it comes from and where it goes.
    pub description: String,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Eq, Serialize)]
pub struct ImageIdentity {
    pub key: String,
    /// Of the user's own template and packs, to tell their edits from an upgrade of bothy.
    pub own_digest: String,
}

/// A VM as it is.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Observed {
    pub name: String,
    /// The name that the project asked for.
    pub wanted_name: String,
    /// Where its folder was, if that has moved.
    pub moved_from: Option<String>,
    pub state: State,
    /// Why it cannot be resumed, if it is suspended.
    pub memory_misfit: Option<String>,
    pub base: String,
    pub container: Option<Container>,
    pub packs: Vec<String>,
    pub brought_packs: Vec<Pack>,
    pub apt: Vec<String>,
    pub tools: BTreeMap<String, String>,
    /// The exact versions of those, where they are known.
    pub pins: Pins,
    pub image: ImageIdentity,
    /// Its key now points at a newer build.
    pub image_was_refreshed: bool,
    pub size: Size,
    pub vars: BTreeMap<String, String>,
    pub path: Vec<String>,
    pub ports: Vec<Port>,
    /// The approved text.
    pub start: Option<String>,
    pub start_is_running: bool,
    /// The approved ones.
    pub services: Services,
    /// Of those that are launched, if the guest could be asked.
    pub service_statuses: BTreeMap<String, Status>,
    pub setup: Option<Setup>,
    pub setup_is_running: bool,
    /// It was made from one, and the command ended before that had joined its code.
    pub has_cached_setup: bool,
    /// Those of its inputs that have changed since it last succeeded.
    pub setup_changes: Vec<String>,
    pub repo: Option<String>,
    pub code: Code,
    /// The checkout's commits and edits reach it by themselves.
    pub follows: bool,
    pub mount: Option<String>,
    pub marketplaces: Vec<Marketplace>,
    pub is_throwaway: bool,
    pub has_ttl: bool,
    pub limits: Limits,
    pub enforcement: Enforcement,
    pub untrusted: bool,
    /// It runs with a route out that its limits forbid.
    pub unconfined: bool,
    /// The names that were approved.
    pub secrets: BTreeSet<String>,
    /// The guest has yet to get them as they are now.
    pub secrets_are_due: bool,
    pub ssh_agent: bool,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Running,
    Stopped,
    Suspended,
    /// Its system disk is gone.
    Missing,
    /// Its creation is under way, or was interrupted.
    Incomplete,
    /// Its record cannot be read, or its data disk is gone.
    Damaged,
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Stopped => "stopped",
            Self::Suspended => "suspended",
            Self::Missing => "missing",
            Self::Incomplete => "incomplete",
            Self::Damaged => "damaged",
        }
    }
}

/// The last run of `setup` on this system disk.
#[derive(Clone, Debug, Deserialize, PartialEq, Eq, Serialize)]
pub struct Setup {
    pub script: String,
    pub outcome: Outcome,
}

impl Setup {
    /// The reason for running it again.
    pub fn why_due(changes: &[String]) -> String {
        const MOST: usize = 5;
        let more = changes.len().checked_sub(MOST + 1).map(|count| format!(" and {} more", count + 1));
        format!("{}{} changed", changes[..changes.len().min(MOST)].join(", "), more.unwrap_or_default())
    }

    pub const AFTER_FAILURE: &str = "`bothy logs --setup` shows why, `bothy up --setup` tries again";
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Done,
    Failed,
    Unfinished,
}

/// The guest's commit beside the checkout's.
#[derive(Clone, Debug, Deserialize, PartialEq, Eq, Serialize)]
pub enum Code {
    Undelivered,
    /// There is no checkout with a commit to compare.
    Unrelated,
    Same,
    Differs,
    Behind {
        commits: u32,
        from: String,
        to: String,
        blocked: bool,
    },
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Plan {
    pub vm: String,
    pub changes: Vec<Change>,
    /// Changes that the file asks for and `up` never makes.
    pub withheld: Vec<Change>,
    pub warnings: Vec<String>,
    /// What applying it costs.
    #[serde(skip)]
    pub costs: Vec<String>,
    /// Those that the VM ends up with.
    #[serde(skip)]
    pub limits: Limits,
    #[serde(skip)]
    pub steps: Vec<Step>,
}

impl Plan {
    /// For a VM on a named host, which can read all that the VM is given.
    pub fn note_host(&mut self, host: &str) {
        if matches!(self.steps.first(), Some(Step::Create(_))) {
            self.costs.push(format!("It runs on {host}, which gets what is copied into it."));
        }
        if self.steps.iter().any(|step| matches!(step, Step::ApproveSecrets { named, .. } if !named.is_empty())) {
            self.costs.push(format!("The values of its secrets are sent to {host}, and stay in its memory."));
        }
    }

    /// Starting a stopped VM as it was is what `up` means, and needs no question.
    pub fn needs_approval(&self) -> bool {
        self.changes.iter().any(|change| change.action != Action::Start)
    }

    pub fn makes_a_system(&self) -> bool {
        self.steps.iter().any(|step| matches!(step, Step::Create(_) | Step::Rebuild(_)))
    }

    pub fn powers_on(&self) -> bool {
        self.makes_a_system() || self.steps.iter().any(Step::starts)
    }
}

impl Observed {
    /// Whether a rebuild would give it a newer image although the project is unchanged.
    pub fn is_outdated(&self, desired: &Desired) -> bool {
        image::changes(desired, self).is_empty() && (self.image.key != desired.image.key || self.image_was_refreshed)
    }
}

impl Desired {
    /// Whether the lockfile takes a version that only an installation can tell.
    pub fn has_to_pin(&self) -> bool {
        self.tools_to_lock
            .iter()
            .any(|name| self.project.tools.contains_key(name) && !self.project.pins.contains_key(name))
    }
}
