//! The steps that plans are made of. They are plain data, and leave nothing to decide.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::Ttl;
use crate::network::link::Link;
use crate::project::{Admission, Marketplace, Port, Services};
use crate::settings::Enforcement;
use crate::size::Size;

#[derive(Clone, Debug, Deserialize, PartialEq, Eq, Serialize)]
pub enum Step {
    /// Notes the plan's limits for the folder and its repository.
    RememberLimits,
    /// Marks the folder as the VM is marked: as a stranger's, or as not.
    RememberTrust,
    /// Copies the user's own dotfiles, agent settings and skills.
    AddOwnFiles,
    /// Takes `then` even if `step` fails.
    Regardless {
        step: Box<Step>,
        then: Vec<Step>,
    },

    Adopt,
    Rename {
        name: String,
        wanted_name: String,
    },
    SetTtl(Ttl),
    /// For this long.
    Lend(Lease, std::time::Duration),
    SetUntrusted(bool),
    SetFollowing {
        paused: bool,
        both_ways: bool,
    },
    /// Gives it the plan's allowlist. Its lock comes with a new system.
    SetAllowlist,
    /// It holds from the next start.
    SetEnforcement(Enforcement),
    SetLinks(BTreeSet<Link>),
    Unlock,
    /// Leaves it stopped.
    SetMount(Option<String>),

    /// Finishes or undoes what an interrupted command left. A half-made VM goes.
    Recover,
    WatchExpiry,
    /// Ends an `up` that was planned with the image of this key.
    Conclude {
        image: String,
        has_started: bool,
    },

    Create(Size),
    Rebuild(Size),
    Stop,
    /// Stops it so that its next start needs no boot, where that can be.
    Rest,
    Suspend,
    /// Its next start is a boot.
    DropMemory,
    /// Also drops saved memory, which fits only the old size.
    Resize(Size),
    Start,
    /// Replaces the helper of a running VM, if that is gone.
    Connect,
    /// The same, for a VM in any state, unless it runs unconfined.
    ConnectIfDue,
    /// Makes its guest answer. One that does not run is started without a network.
    StartToLook,

    /// Gives its items in the trash its present size and network policy.
    UpdateItems,
    /// Moves it to the trash.
    Discard,
    Destroy,
    /// Destroys it, with its items in the trash.
    Purge,
    /// Removes the folder of a VM whose record cannot be read.
    Forget,
    /// Takes a whole VM out of the trash.
    RestoreVm {
        item: String,
        place: Place,
    },
    /// Makes and starts a VM from a snapshot or a state in the trash, and takes `then` on it.
    ForkItem {
        item: String,
        then: Vec<Step>,
    },
    /// Makes and starts a VM from what another host has sent. It counts as half made until the next step.
    Arrive,
    TakeOver,

    /// Without a tag, it serves the fork that follows.
    SaveSnapshot(Option<String>, Keep),
    /// Leaves it stopped.
    Restore {
        tag: String,
        keeps_system: bool,
        to_trash: bool,
    },
    RemoveSnapshot {
        tag: String,
        to_trash: bool,
    },
    /// Takes an item out of the trash, as a snapshot.
    AdoptSnapshot {
        item: String,
        tag: String,
    },
    /// Makes and starts a VM under each reserved name, and takes `then` on it.
    Fork {
        tag: Option<String>,
        grants: bool,
        /// Whether the snapshot's programs go on.
        live: bool,
        then: Vec<Step>,
    },
    FindUpdates,
    Upgrade,

    /// Those of the VM with this name.
    TakeGrants(String),
    ApproveSecrets {
        named: BTreeSet<String>,
        grant: BTreeSet<String>,
        ssh_agent: bool,
    },
    Grant {
        name: String,
        id: String,
    },
    Revoke(String),
    SetSshAgent(bool),
    /// Fetches this one anew, or all.
    RenewSecrets(Option<String>),
    DeliverSecrets,
    /// Those that are files, which have no folder to lie in until the code is there.
    DeliverFiles,

    SetVars(BTreeMap<String, String>),
    SetPath(Vec<String>),
    SetPorts(Vec<Port>),
    /// Until the VM stops.
    Forward(Port),
    EndForward(u16),
    SetMarketplaces(Vec<Marketplace>),
    /// Brings what the guest says of itself up to date.
    Brief,
    /// Lets these ignored files in, and no others.
    Admit(Admission),
    /// Puts the checkout, or this `repo`, in the guest.
    DeliverCode(Option<String>),
    FastForward,
    RunSetup(String),
    /// Runs it again, if a changed input has reached the VM.
    RenewSetup(String),
    /// Takes its result from the cached one that the VM was made from.
    ReuseSetup(String),
    ApproveStart(Option<String>),
    EndStart,
    LaunchStart(String),
    /// For a bounded time, until the project's ports listen. It fails if a service does, or with `of_start` that.
    AwaitPorts {
        of_start: bool,
    },
    ApproveServices(Services),
    EndServices(BTreeSet<String>),
    /// Those of them that have failed or were never launched, as they were approved.
    LaunchServices(BTreeSet<String>),
    AwaitServices(BTreeSet<String>),
    /// Both waits, for a command that has another purpose, so what fails is a warning.
    AwaitWork {
        of_start: bool,
    },
}

/// What a snapshot of a running VM has.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, Serialize)]
pub enum Keep {
    Disks,
    /// If that can be had, to spare a boot.
    Memory,
    Programs,
}

/// Where a VM stands that comes back from the trash.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, Serialize)]
pub enum Place {
    InItsFolder,
    /// As a fork does.
    Apart,
    /// It never had a folder.
    AsItWas,
}

impl Step {
    /// Whether it runs the project's code.
    pub fn runs_the_project(&self) -> bool {
        self.sets_up() || matches!(self, Self::LaunchStart(_) | Self::LaunchServices(_))
    }

    pub fn sets_up(&self) -> bool {
        matches!(self, Self::RunSetup(_) | Self::RenewSetup(_) | Self::ReuseSetup(_))
    }

    pub(super) fn starts(&self) -> bool {
        match self {
            Self::Regardless { then, .. } => then.iter().any(Self::starts),
            step => *step == Self::Start,
        }
    }
}

#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub struct Lease {
    pub id: String,
    pub pool: String,
    pub seat: u32,
}
