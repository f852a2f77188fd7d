//! What the follower knows, as people and scripts read it.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::engine::Vm;
use crate::plan::Setup;
use crate::workspace::{Differences, some_of};

const FULL_TRASH: &str = "the trash has no room for the files that they replace; `bothy trash empty` makes some";

/// Why a VM does not follow.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Hold {
    /// A fork or a throwaway.
    Apart,
    Paused,
    Agent,
    Setup,
}

impl Hold {
    /// Those that need no look into the guest.
    pub fn of(vm: &Vm) -> Option<Self> {
        match &vm.record {
            record if !record.can_follow() => Some(Self::Apart),
            record if record.following.paused => Some(Self::Paused),
            _ => vm.holds_edits_back().then_some(Self::Setup),
        }
    }

    fn reason(self) -> &'static str {
        match self {
            Self::Apart => "a fork or throwaway does not follow",
            Self::Paused => "following is paused",
            Self::Agent => "an agent is at work there",
            Self::Setup => "its first setup is running",
        }
    }
}

#[derive(Debug, Default, Deserialize, Serialize)]
pub struct Standing {
    pub hold: Option<Hold>,
    pub both_ways: bool,
    pub is_trash_full: bool,
    pub differences: Differences,
    pub failure: Option<String>,
    /// The inputs of `setup` that have changed in the VM since it succeeded.
    pub setup_changes: Vec<String>,
    /// As `bothy sync` takes it: empty for the checkout's own VM.
    pub vm: String,
}

impl Standing {
    /// As far as its record tells.
    pub fn of(vm: &Vm) -> Self {
        let name = if vm.record.folder.is_some() { String::new() } else { format!(" {}", vm.name) };
        Self { hold: Hold::of(vm), both_ways: vm.record.following.both_ways, vm: name, ..Self::default() }
    }

    pub fn differs(&self) -> bool {
        let Differences { unsent, conflicts, unreadable, .. } = &self.differences;
        [unsent, conflicts, unreadable].iter().any(|files| !files.is_empty())
    }

    /// One line, if the guest lacks any of the host's code.
    pub fn warning(&self) -> Option<String> {
        let reasons = self.reasons();
        (!reasons.is_empty()).then(|| format!("the VM's code differs from the checkout: {}", reasons.join("; ")))
    }

    pub fn setup_warning(&self) -> Option<String> {
        let why = (!self.setup_changes.is_empty()).then(|| Setup::why_due(&self.setup_changes))?;
        Some(format!("setup is due, as {why}; `bothy up{}` offers it", self.vm))
    }

    pub fn mode(&self) -> String {
        match self.hold {
            Some(hold) => hold.reason().to_owned(),
            None if self.both_ways && self.is_trash_full => {
                format!("follows the checkout; edits stay in the VM, as {FULL_TRASH}")
            }
            None if self.both_ways => "follows the checkout, and sends its own edits home".to_owned(),
            None => "follows the checkout".to_owned(),
        }
    }

    /// All that `ps` has to say beside the mode.
    pub fn details(&self) -> Vec<String> {
        let own = &self.differences.changed_in_vm;
        let own = (!own.is_empty()).then(|| changed(own, &self.vm));
        self.reasons().into_iter().chain(own).chain(self.differences.notes.clone()).collect()
    }

    pub fn report(&self) -> Value {
        let Differences { unsent, conflicts, waiting, unreadable, changed_in_vm, notes, .. } = &self.differences;
        json!({
            "follows": self.hold.is_none(), "held_by": self.hold, "both_ways": self.both_ways && !self.is_trash_full,
            "unsent": ([&unsent[..], unreadable].concat()), "conflicts": conflicts, "waiting": waiting, "changed_in_vm": changed_in_vm,
            "notes": notes, "error": self.failure,
        })
    }

    fn reasons(&self) -> Vec<String> {
        let (Differences { unsent, conflicts, waiting, unreadable, .. }, vm) = (&self.differences, &self.vm);
        let why = self.failure.as_deref().or(self.hold.map(Hold::reason)).unwrap_or("the VM has not taken it yet");
        let reasons = [
            (unsent, format!("{} not sent, as {why} (`bothy sync{vm}` sends)", some_of(unsent))),
            (conflicts, format!("{} changed on both sides (`bothy sync{vm}` asks)", some_of(conflicts))),
            (unreadable, format!("{} not sent, as you may not read it", some_of(unreadable))),
            (waiting, format!("{} ignored so far (`bothy up` offers)", some_of(waiting))),
        ];
        let listed = reasons.into_iter().filter(|(files, _)| !files.is_empty()).map(|(_, reason)| reason);
        listed
            .chain(self.failure.iter().filter(|_| unsent.is_empty()).map(|why| format!("unknown, as {why}")))
            .collect()
    }
}

/// What the guest has changed since the user last heard.
#[derive(Default, Deserialize, Serialize)]
pub struct Aftermath {
    pub brought_home: Vec<String>,
    pub left_in_vm: Vec<String>,
    pub has_left_the_commit: bool,
    pub is_trash_full: bool,
    pub vm: String,
}

impl Aftermath {
    pub fn line(&self) -> Option<String> {
        let parts = [
            self.has_left_the_commit.then(|| "the VM is now on another commit than the checkout".to_owned()),
            (!self.brought_home.is_empty()).then(|| format!("brought home {}", some_of(&self.brought_home))),
            (!self.left_in_vm.is_empty()).then(|| changed(&self.left_in_vm, &self.vm)),
            (self.is_trash_full && !self.left_in_vm.is_empty())
                .then(|| format!("--both-ways is paused, as {FULL_TRASH}")),
        ];
        parts.into_iter().flatten().reduce(|line, part| format!("{line}; {part}"))
    }
}

fn changed(files: &[String], vm: &str) -> String {
    format!("the VM has changed {} (`bothy sync{vm} --back` brings that home)", some_of(files))
}
