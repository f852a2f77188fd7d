//! Giving a VM a system disk: its first, or a new one under the same data disk.

use jiff::Timestamp;
use uuid::Uuid;

use super::guest::Waking;
use super::record::{Code, Expiry, Intent, System};
use super::{Machines, Record, Vm};
use crate::backend::{Instance, Launch, Origin};
use crate::error::{Context, Result};
use crate::host::cancel;
use crate::image::{Build, Recipe, SavedMemory};
use crate::network::allowlist::Limits;
use crate::plan::{Desired, Outcome, Ttl};
use crate::progress::Progress;
use crate::project::Folder;
use crate::size::Size;
use crate::store::lock::Lock;
use crate::store::{self, record};

/// An image that is ready to be cloned at one size.
pub(super) struct Source<'a> {
    recipe: &'a Recipe,
    pub build: Build,
    memory: Option<SavedMemory>,
    size: Size,
    /// The layers that had to be built for it.
    pub built: Vec<String>,
}

impl Source<'_> {
    fn new_system(&self, locked: bool) -> System {
        System {
            disk: store::new_id(),
            build: self.build.id.clone(),
            kernel_build: self.build.kernel_build.clone(),
            contents: self.recipe.contents.clone(),
            image: self.recipe.identity(),
            pack_state: self.recipe.pack_state.clone(),
            host_settings: self.build.host_settings.clone(),
            briefing: None,
            locked,
        }
    }
}

pub(super) fn rebuild_advice(vm: &str) -> String {
    format!("if its system is broken, `bothy rebuild {vm}` gives it a new one and keeps its work")
}

impl Machines {
    /// Builds what is missing, and with `stale_before` what is older than that.
    pub(super) fn prepare<'a>(
        &self,
        recipe: &'a Recipe,
        size: Size,
        (stale_before, can_resume): (Option<Timestamp>, bool),
        progress: &dyn Progress,
    ) -> Result<Source<'a>> {
        let builder = self.builder(recipe.backend, progress);
        let (build, built) = self.host.image(&builder, recipe, stale_before)?;
        let memory = if can_resume { self.host.saved_memory(&builder, &build, size)? } else { None };
        if !built.is_empty() {
            // An earlier attempt that was killed may have left its machine running.
            self.release(&[], progress);
        }
        Ok(Source { recipe, build, memory, size, built })
    }

    /// Makes a VM under a name that `lock` reserves, and leaves it running. A failure leaves nothing.
    pub(super) fn create(
        &self,
        (name, lock): (String, Lock),
        desired: &Desired,
        limits: &Limits,
        folder: Option<Folder>,
        source: &Source,
        progress: &dyn Progress,
    ) -> Result<Vm<'_>> {
        let project = &desired.project;
        progress.step(&format!("Creating {name}"));
        let record = Record {
            id: Uuid::new_v4(),
            created: Timestamp::now(),
            backend: source.recipe.backend,
            wanted_name: project.name.clone(),
            folder: folder.clone().filter(|_| !desired.for_one_command),
            origin: folder.filter(|_| desired.for_one_command),
            mount: desired.mount.as_ref().map(|mount| mount.path.clone()),
            forwards: Vec::new(),
            expiry: match desired.for_one_command {
                true => Some(Expiry { at: None, removes: true }),
                false => desired.ttl.and_then(Ttl::length).map(|ttl| Expiry::after(ttl, true)),
            },
            claude: Default::default(),
            snapshots: Vec::new(),
            frozen: Default::default(),
            next_disks: None,
            notes: None,
            size: source.size,
            system: source.new_system(limits.locked),
            data_disk: store::new_id(),
            intent: Some(Intent::Create),
            suspended: false,
            code: Code::undelivered(format!("code/{}", project.name), project.repo.clone()),
            earlier_code: Vec::new(),
            vars: Default::default(),
            ports: Vec::new(),
            start: None,
            setup: None,
            allow: limits.allow.clone(),
            enforcement: desired.consent.enforcement,
            untrusted: desired.consent.untrusted,
            secrets: Default::default(),
        };
        // An interrupted `rm` may have left keys here.
        store::remove(&self.vm_dir(&name))?;
        self.cache().refer_to(Some(&source.build.id), || record::write(&self.record_file(&name), &record))?;

        let mut vm = Vm { machines: self, name, record, lock: Some(lock) };
        match vm.first_start(source, progress) {
            Ok(()) => Ok(vm),
            Err(error) => {
                let error = error.context(format_args!("cannot create {}", vm.name));
                // Its intent stands, so whatever stays now is cleared by the next command.
                let _ = cancel::shielded(|| vm.destroy(progress));
                Err(error)
            }
        }
    }
}

impl Vm<'_> {
    fn first_start(&mut self, source: &Source, progress: &dyn Progress) -> Result<()> {
        self.remember_trust()?;
        self.remember(&self.record.limits())?;
        let formatted = source.memory.as_ref().map(|memory| memory.data_disk.as_str());
        self.backend().create_data(&self.record.data_disk, formatted, source.size.disk)?;
        let waking = if formatted.is_some() { Waking::New } else { Waking::Blank };
        let system = self.bring_up(self.record.system.clone(), source, waking, progress)?;
        self.update(|record| (record.system, record.intent) = (system, None))?;
        self.take_waiting_secrets()
    }

    /// The old system stays until the new one has booted.
    pub(super) fn rebuild(&mut self, source: &Source, locked: bool, progress: &dyn Progress) -> Result<()> {
        self.check_can_be_confined(source.recipe.hypervisor)?;
        progress.step(&format!("Rebuilding {}", self.name));
        let (old_disk, next) = (self.record.system.disk.clone(), source.new_system(locked));
        let intent = Some(Intent::Rebuild(Box::new(next.clone())));
        self.machines.cache().refer_to(Some(&source.build.id), || self.update(|record| record.intent = intent))?;

        let switched = self.park().and_then(|()| {
            // The data disk may grow from here on, whichever system ends up with it.
            self.resize(Size { disk: source.size.disk, ..self.record.size })?;
            let system = self.bring_up(next, source, Waking::New, progress)?;
            self.update(|record| {
                (record.system, record.size, record.intent) = (system, source.size, None);
                record.vars.clear();
                record.forwards.clear();
                record.secrets.in_memory = None;
                record.secrets.due = record.secrets.are_in_play();
                record.setup.iter_mut().for_each(|setup| setup.outcome = Outcome::Unfinished);
            })
        });
        if let Err(error) = switched {
            // The intent stands, so the next command does this if it fails now.
            let _ = cancel::shielded(|| self.abandon_rebuild(progress));
            let error = error.context(format_args!("cannot rebuild {}", self.name));
            return Err(error.hint("it is stopped, and still has its old system and all its work"));
        }
        self.machines.release(&[old_disk], progress);
        self.reopen_ports()
    }

    pub(super) fn abandon_rebuild(&mut self, progress: &dyn Progress) -> Result<()> {
        let disks = self.record.disks();
        self.park()?;
        self.power_off_every_system()?;
        self.update(|record| record.intent = None)?;
        self.machines.release(&disks, progress);
        Ok(())
    }

    /// Clones a new system's disk and starts it: from saved memory where there is some.
    fn bring_up(&self, system: System, source: &Source, waking: Waking, progress: &dyn Progress) -> Result<System> {
        let (backend, cache) = (self.backend(), self.machines.cache());
        let instance = Instance { size: source.size, ..self.record.instance(cache, &system) };
        let saved = source.memory.as_ref();
        backend.clone_system(&instance, saved.map_or(&source.build.disk, |saved| &saved.system_disk))?;

        let confined = self.must_be_confined();
        let launch = |origin| self.launch(&system, &instance, Launch { origin, confined }, waking, progress);
        let boot = || {
            progress.step(&format!("Booting {}", self.name));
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
                self.machines.release(&[], progress);
                Ok(settings)
            }),
        };
        Ok(System { host_settings: settings.context("starting")?, ..system })
    }
}
