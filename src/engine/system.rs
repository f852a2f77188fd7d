//! Giving a VM a system disk: its first, or a new one under the same data disk.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::guest::Waking;
use super::power::Start;
use super::record::{Code, Expiry, Secrets, System};
use super::stock::Goods;
use super::{
    Lifecycle, Locked, Machines, Record, Reserved, Supplies, Vm, network, pool, ports, power, remove, secrets, setup,
    setup_cache,
};
use crate::backend::{Checkpoint, Instance};
use crate::error::{Context, Result};
use crate::host::{cancel, programs};
use crate::image::{Build, Builder, ImageMemory, Recipe};
use crate::plan::{Outcome, Ttl};
use crate::progress::Progress;
use crate::settings::BackendKind;
use crate::size::Size;
use crate::store::{self, record};

/// An image that is ready to be cloned at one size.
#[derive(Clone, Deserialize, Serialize)]
pub struct Source {
    backend: BackendKind,
    pub system: System,
    checkpoint: Checkpoint,
    memory: Option<ImageMemory>,
    /// The cached `setup` that it has, on top of the image.
    setup: Option<Build>,
    size: Size,
    /// The layers that had to be built for it.
    pub built: Vec<String>,
}

impl Source {
    /// Two VMs that have the same begin alike.
    pub(super) fn origin(&self) -> impl Serialize {
        (self.backend, &self.checkpoint, &self.system, self.size)
    }

    /// The one that gives the same again.
    pub fn order(&self) -> Order {
        let setup = self.setup.as_ref().map(|setup| setup.id.clone());
        Order { size: self.size, can_resume: self.memory.is_some(), setup, stale_before: None }
    }

    pub fn goods(&self) -> Goods {
        Goods::Build { id: self.order().setup.unwrap_or_else(|| self.system.build.clone()), size: self.size }
    }

    pub fn has_the_memory_of(&self, other: &Self) -> bool {
        self.checkpoint.memory == other.checkpoint.memory
    }

    fn new_system(&self, locked: bool) -> System {
        System { disk: store::new_id(), locked, ..self.system.clone() }
    }
}

/// What a VM has from its first moment.
#[derive(Clone, Deserialize, Serialize)]
pub struct Outset {
    pub wanted_name: String,
    /// The name of the project's folder in the guest, if that is another.
    pub folder_name: Option<String>,
    pub repo: Option<String>,
    pub mount: Option<String>,
    pub ttl: Option<Ttl>,
    pub for_one_command: bool,
    /// Its one command lends it, so it outlasts that.
    pub for_a_lease: bool,
    pub untrusted: bool,
    pub is_for_others: bool,
    /// The id of the one that may have a spare for it.
    pub pool: Option<String>,
}

pub fn rebuild_advice(vm: &str) -> String {
    format!("if its system is broken, `bothy rebuild {vm}` gives it a new one and keeps its work")
}

/// What a new system is wanted from.
#[derive(Deserialize, Serialize)]
pub struct Order {
    pub size: Size,
    pub can_resume: bool,
    /// The id of a cached `setup`.
    pub setup: Option<String>,
    /// Layers from before this are built again.
    pub stale_before: Option<Timestamp>,
}

impl Machines {
    pub(super) fn builder<'a>(&'a self, kind: BackendKind, progress: &'a dyn Progress) -> Result<Builder<'a>> {
        let backend = self.host.backend(kind);
        let confines = super::enforcement::confines(self, backend, backend.hypervisor(None))? == Some(true);
        Ok(Builder { cache: self.cache(), backend, confines, progress })
    }
}

/// Builds what is missing.
pub fn prepare(machines: &Machines, recipe: &Recipe, order: &Order, progress: &dyn Progress) -> Result<Source> {
    if machines.serves_a_client {
        // The client can only look for its own.
        programs::require(&machines.programs_for(recipe, machines.cache().cached_depth(recipe)?))?;
    }
    let (builder, size) = (machines.builder(recipe.backend, progress)?, order.size);
    let (build, built) = machines.host.image(&builder, recipe, order.stale_before)?;
    let setup = order.setup.as_ref().map(|id| setup_cache::take_up(&builder, id, &build)).transpose()?.flatten();
    let top = setup.as_ref().unwrap_or(&build);
    let known = machines.cache().memory_ids(&top.id)?;
    let memory = if order.can_resume { machines.host.saved_memory(&builder, top, size)? } else { None };
    let checkpoint = memory.as_ref().map_or_else(|| top.checkpoint(), |memory| memory.checkpoint(machines.cache()));
    let host_settings = top.host_settings.clone();
    if !built.is_empty() || memory.as_ref().is_some_and(|saved| !known.contains(&saved.id)) {
        // An earlier attempt that was killed may have left its machine running, and an earlier bothy its memory.
        machines.release(progress);
    }
    let system = System {
        disk: build.disk,
        build: build.id,
        kernel_build: build.kernel_build,
        contents: recipe.contents.clone(),
        image: recipe.identity(),
        pack_state: recipe.pack_state.clone(),
        host_settings,
        briefing: None,
        locked: false,
    };
    Ok(Source { backend: recipe.backend, system, checkpoint, memory, setup, size, built })
}

/// Makes a VM under a name that `lock` reserves, and leaves it running. A failure leaves nothing.
pub(super) fn create<'a>(
    machines: &'a Machines,
    name: Reserved,
    supplies: &Supplies,
    progress: &dyn Progress,
) -> Result<Locked<'a>> {
    let record = new_record(supplies)?;
    let spare = pool::take_spare(machines, &name, &record, supplies, progress)?;
    spare.map_or_else(|| make(machines, name, record, supplies, progress), Ok)
}

pub(super) fn new_record(supplies: &Supplies) -> Result<Record> {
    let ((source, outset), Supplies { limits, enforcement, folder, .. }) = (supplies.for_creation()?, supplies);
    let mut code = Code::undelivered(format!("code/{}", outset.wanted_name), outset.repo.clone());
    if let Some(name) = outset.folder_name.as_ref().filter(|name| **name != outset.wanted_name) {
        let own = std::mem::replace(&mut code.dir, format!("code/{name}"));
        code.link = Some(own).filter(|_| !outset.for_one_command);
    }
    let placeholders_of = source.setup.iter().flat_map(|build| &build.setup).map(|kept| kept.placeholders_of).next();
    Ok(Record {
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
        rests: false,
        code,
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
        secrets: Secrets { placeholders_of, ..Secrets::default() },
        spare: None,
        lease: None,
        asked: None,
    })
}

pub(super) fn make<'a>(
    machines: &'a Machines,
    (name, lock): Reserved,
    record: Record,
    supplies: &Supplies,
    progress: &dyn Progress,
) -> Result<Locked<'a>> {
    let (source, _) = supplies.for_creation()?;
    progress.step(&format!("Creating {name}"));
    // An interrupted `rm` may have left keys here.
    store::remove(&machines.vm_dir(&name))?;
    machines.cache().refer_to(Some(&source.system.build), || record::write(&machines.record_file(&name), &record))?;

    let mut vm = Locked::new(Vm { machines, name, record }, lock);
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
    source.setup.iter().try_for_each(|entry| setup::note_cached(vm, &vm.machines.cache().build_dir(&entry.id)))?;
    let formatted = source.checkpoint.data_disk.as_deref();
    vm.backend().create_data(&vm.record.data_disk, formatted, source.size.disk)?;
    let waking = if formatted.is_some() { Waking::New } else { Waking::Blank };
    let system = bring_up(vm, vm.record.system.clone(), source, waking, progress)?;
    vm.update(|record| (record.system, record.lifecycle) = (system, Lifecycle::Ready))?;
    secrets::take_waiting_secrets(vm)
}

/// The old system stays until the new one has booted, and so does its enforcement: a firewall takes the lock.
pub fn rebuild<'a>(vm: &mut Locked<'a>, supplies: &Supplies, progress: &dyn Progress) -> Result<()> {
    let (source, enforcement) = (supplies.source()?, supplies.enforcement);
    let as_planned = |vm: &Locked<'a>| Vm {
        machines: vm.machines,
        name: vm.name.clone(),
        record: Record { enforcement, ..vm.record.clone() },
    };
    network::check_can_be_confined(&as_planned(vm), vm.backend().hypervisor(None), progress)?;
    progress.step(&format!("Rebuilding {}", vm.name));
    let next = source.new_system(supplies.limits.locked);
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
    store::remove(&setup::cached_inputs(vm))?;
    vm.machines.release(progress);
    ports::reopen_ports(vm)
}

pub fn abandon_rebuild(vm: &mut Locked, progress: &dyn Progress) -> Result<()> {
    power::park(vm)?;
    power::power_off_every_system(vm)?;
    vm.update(|record| record.lifecycle.settle())?;
    vm.machines.release(progress);
    Ok(())
}

/// Clones a new system's disk and starts it: from saved memory where there is some.
fn bring_up(vm: &Vm, system: System, source: &Source, waking: Waking, progress: &dyn Progress) -> Result<System> {
    let (backend, cache) = (vm.backend(), vm.machines.cache());
    let instance = Instance { size: source.size, ..vm.record.instance(cache, &system) };
    backend.clone_system(&instance, &source.checkpoint.system_disk)?;
    let (memory, confined) = (source.checkpoint.memory.as_deref(), network::must_be_confined(vm));
    let start = Start { memory, ends_programs: false, confined, waking };
    let started = power::launch(vm, &system, &instance, start, progress).context("starting")?;
    // Only a boot of the same disks proves that the memory was at fault.
    if let Some(saved) = source.memory.as_ref().filter(|saved| started.has_booted && !saved.boots) {
        cache.forget_memory(saved)?;
        vm.machines.release(progress);
    }
    Ok(System { host_settings: started.settings, ..system })
}
