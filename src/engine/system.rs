//! Giving a VM a system disk: its first, or a new one under the same data disk.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::guest::Waking;
use super::record::{Code, Expiry, System};
use super::{Lifecycle, Locked, Machines, Record, Reserved, Supplies, Vm, network, ports, power, remove, secrets};
use crate::backend::{Instance, Launch, Origin};
use crate::error::{Context, Error, Result};
use crate::host::cancel;
use crate::image::{Builder, Recipe, SavedMemory};
use crate::plan::{Outcome, Ttl};
use crate::progress::Progress;
use crate::settings::BackendKind;
use crate::size::Size;
use crate::store::{self, record};

/// An image that is ready to be cloned at one size.
#[derive(Deserialize, Serialize)]
pub struct Source {
    backend: BackendKind,
    /// With the image's own disk.
    pub system: System,
    memory: Option<SavedMemory>,
    size: Size,
    /// The layers that had to be built for it.
    pub built: Vec<String>,
}

impl Source {
    fn new_system(&self, locked: bool) -> System {
        System { disk: store::new_id(), locked, ..self.system.clone() }
    }
}

/// What a VM has from its first moment.
#[derive(Deserialize, Serialize)]
pub struct Outset {
    pub wanted_name: String,
    pub repo: Option<String>,
    pub mount: Option<String>,
    pub ttl: Option<Ttl>,
    pub for_one_command: bool,
    pub untrusted: bool,
}

pub fn rebuild_advice(vm: &str) -> String {
    format!("if its system is broken, `bothy rebuild {vm}` gives it a new one and keeps its work")
}

/// Builds what is missing, and with `stale_before` what is older than that.
pub fn prepare(
    machines: &Machines,
    recipe: &Recipe,
    size: Size,
    (stale_before, can_resume): (Option<Timestamp>, bool),
    progress: &dyn Progress,
) -> Result<Source> {
    let backend = machines.host.backend(recipe.backend);
    let confines = super::enforcement::confines(machines, backend, recipe.hypervisor)? == Some(true);
    let builder = Builder { cache: machines.cache(), backend, confines, progress };
    let (build, built) = machines.host.image(&builder, recipe, stale_before)?;
    let known = machines.cache().memory_ids(&build.id)?;
    let memory = if can_resume { machines.host.saved_memory(&builder, &build, size)? } else { None };
    if !built.is_empty() || memory.as_ref().is_some_and(|saved| !known.contains(&saved.id)) {
        // An earlier attempt that was killed may have left its machine running, and an earlier bothy its memory.
        machines.release(&[], progress);
    }
    let system = System {
        disk: build.disk,
        build: build.id,
        kernel_build: build.kernel_build,
        contents: recipe.contents.clone(),
        image: recipe.identity(),
        pack_state: recipe.pack_state.clone(),
        host_settings: build.host_settings,
        briefing: None,
        locked: false,
    };
    Ok(Source { backend: recipe.backend, system, memory, size, built })
}

/// Makes a VM under a name that `lock` reserves, and leaves it running. A failure leaves nothing.
pub(super) fn create<'a>(
    machines: &'a Machines,
    (name, lock): Reserved,
    Supplies { limits, enforcement, source, folder, outset, .. }: &Supplies,
    progress: &dyn Progress,
) -> Result<Locked<'a>> {
    let (source, outset) = source.as_ref().zip(outset.as_ref()).ok_or_else(|| Error::failed("no image"))?;
    progress.step(&format!("Creating {name}"));
    let record = Record {
        id: Uuid::new_v4(),
        created: Timestamp::now(),
        backend: source.backend,
        wanted_name: outset.wanted_name.clone(),
        folder: folder.clone().filter(|_| !outset.for_one_command),
        origin: folder.clone().filter(|_| outset.for_one_command),
        mount: outset.mount.clone(),
        forwards: Vec::new(),
        expiry: match outset.for_one_command {
            true => Some(Expiry { at: None, removes: true }),
            false => outset.ttl.and_then(Ttl::length).map(|ttl| Expiry::after(ttl, true)),
        },
        claude: Default::default(),
        snapshots: Vec::new(),
        frozen: Default::default(),
        next_disks: None,
        notes: None,
        following: Default::default(),
        size: source.size,
        system: source.new_system(limits.locked),
        data_disk: store::new_id(),
        lifecycle: Lifecycle::Creating,
        code: Code::undelivered(format!("code/{}", outset.wanted_name), outset.repo.clone()),
        earlier_code: Vec::new(),
        vars: Default::default(),
        ports: Vec::new(),
        start: None,
        services: Default::default(),
        path: Vec::new(),
        setup: None,
        allow: limits.allow.clone(),
        enforcement: *enforcement,
        waived: Default::default(),
        links: Default::default(),
        untrusted: outset.untrusted,
        secrets: Default::default(),
    };
    // An interrupted `rm` may have left keys here.
    store::remove(&machines.vm_dir(&name))?;
    machines.cache().refer_to(Some(&source.system.build), || record::write(&machines.record_file(&name), &record))?;

    let mut vm = Locked { vm: Vm { machines, name, record }, lock };
    match first_start(&mut vm, source, progress) {
        Ok(()) => Ok(vm),
        Err(error) => {
            let error = error.context(format_args!("cannot create {}", vm.name));
            // Its intent stands, so whatever stays now is cleared by the next command.
            let _ = cancel::shielded(|| remove::destroy(&vm, progress));
            Err(error)
        }
    }
}

fn first_start(vm: &mut Locked, source: &Source, progress: &dyn Progress) -> Result<()> {
    let formatted = source.memory.as_ref().map(|memory| memory.data_disk.as_str());
    vm.backend().create_data(&vm.record.data_disk, formatted, source.size.disk)?;
    let waking = if formatted.is_some() { Waking::New } else { Waking::Blank };
    let system = bring_up(vm, vm.record.system.clone(), source, waking, progress)?;
    vm.update(|record| (record.system, record.lifecycle) = (system, Lifecycle::Ready))?;
    secrets::take_waiting_secrets(vm)
}

/// The old system stays until the new one has booted, and so does its enforcement: a firewall takes the lock.
pub fn rebuild<'a>(vm: &mut Locked<'a>, supplies: &Supplies, progress: &dyn Progress) -> Result<()> {
    let (source, enforcement) =
        (supplies.source.as_ref().ok_or_else(|| Error::failed("no image"))?, supplies.enforcement);
    let as_planned = |vm: &Locked<'a>| Vm {
        machines: vm.machines,
        name: vm.name.clone(),
        record: Record { enforcement, ..vm.record.clone() },
    };
    network::check_can_be_confined(&as_planned(vm), vm.backend().hypervisor(None), progress)?;
    progress.step(&format!("Rebuilding {}", vm.name));
    let (old_disk, next) = (vm.record.system.disk.clone(), source.new_system(supplies.limits.locked));
    let rebuilding =
        Lifecycle::Rebuilding { next: Box::new(next.clone()), has_memory: vm.record.lifecycle.has_memory() };
    vm.machines.cache().refer_to(Some(&source.system.build), || vm.update(|record| record.lifecycle = rebuilding))?;

    let switched = power::park(vm).and_then(|()| {
        // The data disk may grow from here on, whichever system ends up with it.
        power::resize(vm, Size { disk: source.size.disk, ..vm.record.size })?;
        let system = bring_up(&as_planned(vm), next, source, Waking::New, progress)?;
        vm.update(|record| {
            (record.system, record.size, record.lifecycle) = (system, source.size, Lifecycle::Ready);
            record.enforcement = enforcement;
            record.vars.clear();
            record.forwards.clear();
            record.secrets.in_memory = None;
            record.secrets.due = record.secrets.are_in_play();
            record.setup.iter_mut().for_each(|setup| setup.outcome = Outcome::Unfinished);
        })
    });
    if let Err(error) = switched {
        // The intent stands, so the next command does this if it fails now.
        let _ = cancel::shielded(|| abandon_rebuild(vm, progress));
        let error = error.context(format_args!("cannot rebuild {}", vm.name));
        return Err(error.hint("it is stopped, and still has its old system and all its work"));
    }
    vm.machines.release(&[old_disk], progress);
    ports::reopen_ports(vm)
}

pub fn abandon_rebuild(vm: &mut Locked, progress: &dyn Progress) -> Result<()> {
    let disks = vm.record.disks();
    power::park(vm)?;
    power::power_off_every_system(vm)?;
    vm.update(|record| record.lifecycle.settle())?;
    vm.machines.release(&disks, progress);
    Ok(())
}

/// Clones a new system's disk and starts it: from saved memory where there is some.
fn bring_up(vm: &Vm, system: System, source: &Source, waking: Waking, progress: &dyn Progress) -> Result<System> {
    let (backend, cache) = (vm.backend(), vm.machines.cache());
    let instance = Instance { size: source.size, ..vm.record.instance(cache, &system) };
    let saved = source.memory.as_ref();
    backend.clone_system(&instance, saved.map_or(&source.system.disk, |saved| &saved.system_disk))?;

    let confined = network::must_be_confined(vm);
    let launch = |origin| power::launch(vm, &system, &instance, Launch { origin, confined }, waking, progress);
    let boot = || {
        progress.step(&format!("Booting {}", vm.name));
        launch(Origin::Boot)
    };
    let settings = match saved {
        None => boot(),
        Some(saved) => launch(Origin::Saved(&cache.memory_dir(&saved.build, &saved.id))).or_else(|error| {
            cancel::check()?;
            progress.warn(&format!("the image's saved memory does not run, so it has to boot: {error}"));
            // Only a boot of the same disks proves that the memory was at fault.
            let settings = boot()?;
            cache.forget_memory(saved)?;
            vm.machines.release(&[], progress);
            Ok(settings)
        }),
    };
    Ok(System { host_settings: settings.context("starting")?, ..system })
}
