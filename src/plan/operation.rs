//! The plans of the commands that change a VM whatever its project file says.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Keep, Place, Plan, Step, Ttl};
use crate::network::allowlist::{Allowlist, Limits};
use crate::network::link::Link;
use crate::project::{Services, with_needs};

#[derive(Clone, Debug)]
pub enum Operation {
    Restart,
    RestartService(String),
    /// For a VM that has just been started on its new host.
    TakeUpWork,
    SaveSnapshot {
        tag: String,
        live: bool,
    },
    /// `is_locked` is said of the snapshot's system. With `to_trash` the present state is kept there.
    Restore {
        tag: String,
        is_locked: bool,
        to_trash: bool,
    },
    /// Goes back to a state in the trash, as above.
    RestoreItem {
        item: String,
        is_locked: bool,
        to_trash: bool,
    },
    /// From a snapshot, or else from the present.
    Fork {
        tag: Option<String>,
        grants: bool,
        live: bool,
    },
    SetRules(Allowlist),
    SetLinks(BTreeSet<Link>),
    OpenNetwork,
    Unlock,
    /// After a look for unsaved work, for which it was started.
    EndLook {
        was_suspended: bool,
    },
    /// With `purges`, its items in the trash go too.
    Remove {
        purges: bool,
        to_trash: bool,
    },
    /// For a VM whose time is up, and that stays.
    Expire,
}

/// What these plans go by. It takes nothing of the guest, as they are also for a VM whose guest is broken.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Standing {
    pub is_running: bool,
    /// Its backend copies the disks of a stopped VM only.
    pub stops_for_copies: bool,
    /// Why its memory cannot be saved.
    pub memory_refusal: Option<crate::error::Error>,
    pub limits: Limits,
    pub work: Work,
}

/// What a guest that has just started is given.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Work {
    pub has_secrets: bool,
    /// The approved text.
    pub start: Option<String>,
    /// The approved ones.
    pub services: Services,
}

/// The project file's `start`, beside the approved one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StartInFile {
    /// Also for a VM that has no file.
    Same,
    Changed,
    Unreadable,
}

impl Standing {
    /// Whether saving its disks takes a stop and a new start.
    pub fn must_stop_for_snapshot(&self) -> bool {
        self.stops_for_copies && self.is_running
    }
}

impl Work {
    pub fn steps(&self) -> Vec<Step> {
        self.launches().into_iter().chain(self.wait()).collect()
    }

    fn wait(&self) -> Option<Step> {
        let of_start = self.start.is_some();
        (of_start || !self.services.is_empty()).then_some(Step::AwaitWork { of_start })
    }

    fn launches(&self) -> Vec<Step> {
        let deliver = self.has_secrets.then_some(Step::DeliverSecrets);
        let launches = [self.start.clone().map(Step::LaunchStart), self.service_names().map(Step::LaunchServices)];
        [deliver, Some(Step::Brief)].into_iter().chain(launches).flatten().collect()
    }

    fn service_names(&self) -> Option<BTreeSet<String>> {
        (!self.services.is_empty()).then(|| self.services.keys().cloned().collect())
    }
}

/// For a whole VM in the trash. `folder_is_free` is `None` if it had no folder.
pub fn plan_return(item: String, is_renamed: bool, folder_is_free: Option<bool>) -> Step {
    let place = match (is_renamed, folder_is_free) {
        (false, Some(true)) => Place::InItsFolder,
        (false, None) => Place::AsItWas,
        _ => Place::Apart,
    };
    Step::RestoreVm { item, place }
}

pub fn plan_operation(operation: Operation, vm: &Standing, in_file: StartInFile) -> Plan {
    let work = Work { start: vm.work.start.clone().filter(|_| in_file == StartInFile::Same), ..vm.work.clone() };
    let start = [vec![Step::Start], work.launches()].concat();
    let start_again = if vm.is_running { start.clone() } else { Vec::new() };
    let while_stopped = |step| vec![Step::Stop, Step::Regardless { step: Box::new(step), then: start_again.clone() }];
    let save = |tag, keep| match (vm.is_running, vm.stops_for_copies) {
        (false, _) => vec![Step::SaveSnapshot(tag, keep)],
        (true, false) => vec![Step::Connect, Step::SaveSnapshot(tag, keep)],
        (true, true) => [vec![Step::Connect], while_stopped(Step::SaveSnapshot(tag, keep))].concat(),
    };
    let restore = |tag, is_locked: bool, to_trash| {
        // A locked VM gets no system on which its user had root.
        let keeps_system = vm.limits.locked && !is_locked;
        let stop = Vec::from_iter(keeps_system.then_some(Step::Stop));
        [stop, vec![Step::Restore { tag, keeps_system, to_trash }], start_again.clone()].concat()
    };

    let mut plan = Plan { limits: vm.limits.clone(), ..Plan::default() };
    plan.steps = match operation {
        Operation::Restart => {
            let wait = Vec::from_iter(work.service_names().map(Step::AwaitServices));
            [vec![Step::Stop, Step::DropMemory], start, wait].concat()
        }
        Operation::RestartService(name) => {
            let names = with_needs(&work.services, &name);
            vec![Step::EndServices([name].into()), Step::LaunchServices(names.clone()), Step::AwaitServices(names)]
        }
        Operation::TakeUpWork => work.steps(),
        Operation::SaveSnapshot { tag, live } => save(Some(tag), if live { Keep::Programs } else { Keep::Disks }),
        Operation::Restore { tag, is_locked, to_trash } => restore(tag, is_locked, to_trash),
        Operation::RestoreItem { item, is_locked, to_trash } => {
            // It is first made a snapshot, so that an interruption leaves it in plain sight.
            let tag = format!("trash-{item}");
            let (adopt, remove) = (
                Step::AdoptSnapshot { item, tag: tag.clone() },
                Step::RemoveSnapshot { tag: tag.clone(), to_trash: false },
            );
            [vec![adopt], restore(tag, is_locked, to_trash), vec![remove]].concat()
        }
        Operation::Fork { tag, grants, live } => {
            let keep = if live { Keep::Programs } else { Keep::Memory };
            let copy = if tag.is_none() { save(None, keep) } else { Vec::new() };
            // A fork has no project file that could differ.
            [copy, vec![Step::Fork { tag, grants, live, then: vm.work.steps() }]].concat()
        }
        Operation::SetRules(allow) => {
            plan.limits.allow = Some(allow);
            vec![Step::SetAllowlist, Step::Brief]
        }
        Operation::OpenNetwork if plan.limits.allow.take().is_some() => while_stopped(Step::SetAllowlist),
        Operation::Unlock if std::mem::take(&mut plan.limits.locked) => while_stopped(Step::Unlock),
        // These note only that the user wants it so.
        Operation::OpenNetwork => vec![Step::SetAllowlist],
        Operation::Unlock => vec![Step::Unlock],
        Operation::SetLinks(links) => vec![Step::SetLinks(links), Step::Brief],
        Operation::EndLook { was_suspended: true } if vm.is_running => vec![Step::Suspend],
        Operation::EndLook { .. } => vec![Step::Rest],
        Operation::Remove { purges: true, .. } => vec![Step::Purge],
        Operation::Remove { to_trash: true, .. } => vec![Step::UpdateItems, Step::Discard],
        Operation::Remove { .. } => vec![Step::UpdateItems, Step::Destroy],
        Operation::Expire => vec![Step::Rest, Step::SetTtl(Ttl::Off)],
    };
    if plan.powers_on() {
        plan.steps.extend(work.wait());
        if in_file == StartInFile::Changed {
            plan.warnings.push("start has changed, so neither version runs until `bothy up` has asked".to_owned());
        }
    }
    plan
}
