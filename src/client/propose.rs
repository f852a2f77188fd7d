//! The first half of `up`: load the project, find and observe its VM, and plan.

use std::path::PathBuf;
use std::time::Duration;

use super::claim::{self, Claimed, Grip};
use super::setup_cache::{self, Sharing};
use super::subject::{Subject, subject};
use super::{Locking, Purpose, checkout, consent, container, follow, lock};
use crate::container::Blueprint;
use crate::engine::system::rebuild_advice;
use crate::engine::{Claim, Lifecycle, Machines, PATIENCE, Vm, Wish};
use crate::error::{Error, Result};
use crate::helper::Forward;
use crate::host::cancel;
use crate::host::programs::Program;
use crate::plan::{self, Desired, Observed, Plan, SetupChoice, Step, Ttl};
use crate::progress::Progress;
use crate::project::{Checkout, Folder, LockFile, Port, Project, Workspace};
use crate::size::Bytes;
use crate::store::lock::Lock;
use crate::workspace::{self, Head};

#[derive(Clone)]
pub struct Request {
    pub target: Target,
    pub flags: Flags,
}

#[derive(Clone, Default)]
pub struct Flags {
    pub setup: SetupChoice,
    pub locking: Locking,
    pub force_rebuild: bool,
    /// Lock it, whatever its project says.
    pub lock: bool,
    /// End a network that the user has opened.
    pub confine: bool,
    /// `None` leaves it as it is remembered.
    pub untrusted: Option<bool>,
    pub ssh_agent: bool,
    pub ttl: Option<Ttl>,
    /// A person will read the plan and answer.
    pub may_grant: bool,
    pub skips_sync: bool,
    /// It waits for a cached `setup` that is still being finished.
    pub awaits_cache: bool,
}

#[derive(Clone)]
pub enum Target {
    Checkout(Checkout),
    /// A VM with the project in its folder or, lacking that, as it is with these changes.
    Named(String, Overrides),
    /// A VM as it is, whatever its project file says.
    AsItIs(String),
    /// A new VM from this checkout's file, which lives as long as the proposal's `owner`.
    Throwaway(Checkout, Purpose),
    /// The same with the user's defaults, and no project.
    Bare(Purpose),
}

/// What flags say of a VM without a project. A list that is given replaces the earlier one.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Overrides {
    pub packs: Vec<String>,
    pub apt: Vec<String>,
    pub cpus: Option<u32>,
    pub memory: Option<Bytes>,
    pub disk: Option<Bytes>,
    pub ports: Vec<Port>,
    pub vars: Vec<(String, String)>,
    pub allow: Option<Vec<String>>,
    pub locked: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// Waits for no one and changes nothing.
    Look,
    /// Keeps others out until the proposal is applied or dropped, so that what is applied is what was shown.
    Change,
}

pub struct Proposal<'a> {
    pub plan: Plan,
    pub desired: Desired,
    pub observed: Option<Observed>,
    /// Its guest runs, but could not be asked.
    pub(super) is_unanswered: bool,
    pub(super) skips_sync: bool,
    pub(super) machines: &'a Machines,
    pub(super) vm: Option<Hold<'a>>,
    programs: Vec<Program>,
    pub(super) wish: Wish,
    /// With what its `from` is made of.
    pub(super) lock: Option<(LockFile, Option<Blueprint>)>,
    pub(super) sharing: Option<Sharing>,
    pub(super) folder: Option<Folder>,
    pub(super) head: Option<Head>,
    /// Reserves the name of a new or renamed VM.
    pub(super) name_lock: Option<Grip<'a>>,
    pub(super) _folder_lock: Option<Lock>,
    pub(super) owner: Option<Grip<'a>>,
}

/// A proposal's VM, which is locked unless it is only looked at.
pub(super) enum Hold<'a> {
    Seen(Vm<'a>),
    Locked(Claimed<'a>),
}

impl<'a> std::ops::Deref for Hold<'a> {
    type Target = Vm<'a>;

    fn deref(&self) -> &Vm<'a> {
        match self {
            Self::Seen(vm) => vm,
            Self::Locked(vm) => vm,
        }
    }
}

pub fn propose<'a>(
    machines: &'a Machines,
    request: Request,
    access: Access,
    progress: &dyn Progress,
) -> Result<Proposal<'a>> {
    let (purpose, grants_from) = match &request.target {
        Target::Throwaway(checkout, purpose @ Purpose::Command { grants: true }) => {
            (Some(*purpose), Some(checkout::of_checkout(machines, checkout)?))
        }
        Target::Throwaway(_, purpose) | Target::Bare(purpose) => (Some(*purpose), None),
        _ => (None, None),
    };
    let for_one_command = purpose.is_some();
    let Subject { project, mut vm, folder, folder_lock, name_lock } =
        subject(machines, request.target, access, progress)?;
    // A broken system is the very reason for a rebuild, and must not stand in its way.
    let (rebuilds, looks) = (request.flags.force_rebuild, access == Access::Look);
    let unreached = match &mut vm {
        Some(Hold::Locked(vm)) if !rebuilds && !vm.was_connected => vm.only(Step::ConnectIfDue, progress).err(),
        _ => None,
    };
    cancel::check()?;
    progress.finish();

    let (vm_name, name_lock) = match &vm {
        Some(vm) if vm.record.wanted_name == project.name || vm.name == project.name => (vm.name.clone(), None),
        None if folder.is_none() || for_one_command => (project.name.clone(), name_lock),
        _ => claim::free_name(machines, &project.name, !looks)?,
    };
    // Only a look can meet a half-made VM. `up` would clear it away and make another under its name.
    let vm = vm.filter(|vm| vm.record.lifecycle != Lifecycle::Creating);
    for rule in project.network.iter().flat_map(|network| network.allow.iter().flatten()).filter(|_| vm.is_none()) {
        crate::project::allow_rule(rule, &project.preset_packs(&machines.catalog), &machines.catalog)?;
    }
    // The folder has its say on a runner's policy and tools, and nothing more of the user's goes in.
    let (is_for_others, place) = (purpose == Some(Purpose::Runner), folder.as_ref().map(|folder| folder.path.clone()));
    let folder = folder.filter(|_| !is_for_others);
    let (path, present) = (folder.as_ref().map(|folder| &*folder.path), vm.as_deref());
    let find_what_is_wanted = || {
        let (mut project, mut consent, lost_to_the_lock) =
            consent::consent(machines, project, place.as_deref(), present, (&request.flags, !looks), progress)?;
        progress.finish();
        if for_one_command {
            consent::lend_grants(&mut consent, grants_from.as_ref())?;
        }
        (consent.is_for_others, consent.has_own_files) = (is_for_others, consent.has_own_files && !is_for_others);
        let pin = |root: &PathBuf| {
            let mut lock = LockFile::read(root, &project)?;
            let blueprint = container::read(machines, (root, consent.untrusted), &project, &mut lock)?;
            let due = lock::pin(&lock, &mut project, present, request.flags.locking)?;
            container::resolve(machines, blueprint.as_ref(), (&mut project, &lock), present, progress)?;
            Ok::<_, Error>(((lock, blueprint), due))
        };
        let (lock, tools_to_lock) = place.as_ref().map(pin).transpose()?.unzip();
        let tools_to_lock = tools_to_lock.unwrap_or_default();
        let wish = Wish {
            contents: (&project).into(),
            vm: present.map(|vm| vm.name.clone()),
            folder: path.map(ToOwned::to_owned),
            mounts: project.workspace == Workspace::Mount,
        };
        let outlook = machines.engine().outlook(&wish, progress)?;
        Ok((project, consent, lost_to_the_lock, lock, tools_to_lock, wish, outlook))
    };
    let observe = || {
        let Some(vm) = present else { return Ok((None, None)) };
        let head = path.map(workspace::host_head).transpose()?.flatten();
        if vm.record.setup.is_some() && unreached.is_none() && !rebuilds {
            // An input of `setup` may have been saved a moment ago.
            follow::settle(vm, progress)?;
        }
        let patience = if rebuilds || looks { PATIENCE } else { Duration::MAX };
        vm.observe((folder.as_ref(), head.as_ref()), patience).map(|seen| (head, Some(seen)))
    };
    let ((project, consent, lost_to_the_lock, lock, tools_to_lock, wish, outlook), (head, seen)) =
        machines.both(find_what_is_wanted, observe)?;
    let (observed, silence) = seen.unzip();
    let silence = unreached.or(silence.flatten().map(|error| error.context("the guest does not answer")));
    // A VM for one command has no plan that anybody sees.
    let gets_a_copy = outlook.mount.is_none() && project.repo.is_none() && !for_one_command;
    let notes = vm.as_ref().map(|vm| (vm.workspace_notes(), vm.record.code.dir.clone()));
    let copy = notes.as_ref().map(|(notes, dir)| (&**notes, &**dir));
    let admission = path.filter(|_| gets_a_copy).map(|path| workspace::admission(path, copy, !consent.untrusted));
    let mut desired = Desired {
        admission: admission.transpose()?.flatten(),
        project,
        vm_name,
        folder: folder.as_ref().map(|folder| folder.path.display().to_string()),
        image: outlook.image,
        layers_to_build: outlook.layers_to_build,
        setup: request.flags.setup,
        tools_to_lock,
        force_rebuild: request.flags.force_rebuild,
        consent,
        mount: outlook.mount,
        mounted_in: outlook.mounted_in,
        ttl: request.flags.ttl,
        for_one_command,
        for_a_lease: purpose == Some(Purpose::Lease),
    };
    let owner =
        for_one_command.then(|| Grip::on(machines, Claim::Owner(desired.vm_name.clone()), progress)).transpose()?;
    let mut plan = plan::plan(&desired, observed.as_ref());
    let sharing = |path| setup_cache::sharing(machines, &desired, &plan, (path, request.flags.awaits_cache));
    let sharing = path.map(sharing).transpose()?.flatten();
    if sharing.as_ref().is_some_and(|sharing| sharing.cached.is_some()) {
        desired.setup = SetupChoice::Cached;
        plan = plan::plan(&desired, None);
    }
    machines.store.host.iter().for_each(|host| plan.note_host(host));
    if plan.makes_a_system() {
        plan.warnings.extend(lost_to_the_lock);
    }
    if let Some(error) = silence.clone().filter(|_| !plan.makes_a_system()) {
        let advice = rebuild_advice(&desired.vm_name);
        if !looks && !plan.powers_on() {
            return Err(error.hint(advice));
        }
        plan.warnings.push(format!("{error}; {advice}"));
    }
    let programs = match (plan.makes_a_system(), plan.powers_on()) {
        (true, _) => outlook.programs_to_build,
        (false, true) => outlook.programs_to_run,
        (false, false) => Vec::new(),
    };
    Ok(Proposal {
        is_unanswered: silence.is_some(),
        skips_sync: request.flags.skips_sync,
        plan,
        desired,
        observed,
        machines,
        vm,
        programs,
        wish,
        lock,
        sharing,
        folder,
        head,
        name_lock,
        _folder_lock: folder_lock,
        owner,
    })
}

impl Proposal<'_> {
    /// The host's programs that applying it needs.
    pub fn programs(&self) -> Vec<Program> {
        let mut programs = self.programs.clone();
        let shares = self.desired.mount.is_some() && programs.contains(&Program::Qemu);
        programs.extend(shares.then_some(Program::Virtiofsd));
        programs
    }

    /// The VM's forwards as they are, or were when it last ran.
    pub fn ports(&self) -> &[Forward] {
        self.vm.as_ref().map_or(&[], |vm| &vm.record.ports)
    }
}

impl Overrides {
    pub(super) fn applied_to(self, mut project: Project) -> Project {
        fn replace<T: Ord>(list: &mut Vec<T>, given: Vec<T>) {
            if !given.is_empty() {
                *list = Vec::from_iter(std::collections::BTreeSet::from_iter(given));
            }
        }
        replace(&mut project.packs, self.packs);
        replace(&mut project.apt, self.apt);
        replace(&mut project.ports, self.ports);
        project.cpus = self.cpus.unwrap_or(project.cpus);
        project.memory = self.memory.unwrap_or(project.memory);
        project.disk = self.disk.unwrap_or(project.disk);
        project.vars.extend(self.vars);
        let network = project.network.get_or_insert_default();
        (network.allow, network.locked) = (self.allow.or(network.allow.take()), network.locked || self.locked);
        project
    }
}
