//! A build's saved memory: one boot, from which every new VM of that size resumes.
//!
//! Where a backend cannot save memory, that boot still leaves the disks formatted and with this bothy's guest program.

use serde::{Deserialize, Serialize};

use super::builder::Builder;
use super::cache::{Build, Cache};
use crate::backend::{self, Checkpoint, Instance, MEMORY_FILE, Memory, Origin};
use crate::error::{Context, Result};
use crate::guest::{program, wake};
use crate::host::cancel;
use crate::progress::Silent;
use crate::size::Size;
use crate::store::{self, record};

/// The memory and the two disks that its boot wrote are published together, and never changed.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct ImageMemory {
    pub id: String,
    pub build: String,
    pub size: Size,
    pub system_disk: String,
    /// Formatted, with an empty home unless it is a cached `setup`'s.
    pub data_disk: String,
    /// See [`Memory::fingerprint`]. The record is first written without it, to claim the disks.
    pub fit: Option<String>,
    /// The build of the guest program that waits in it.
    #[serde(default)]
    pub program: Option<String>,
    /// Only the disks were kept.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub boots: bool,
}

impl ImageMemory {
    pub(super) const RECORD: &str = "memory.json";

    pub fn checkpoint(&self, cache: Cache) -> Checkpoint {
        let (system_disk, data_disk) = (self.system_disk.clone(), Some(self.data_disk.clone()));
        let memory = (!self.boots).then(|| cache.memory_dir(&self.build, &self.id).join(MEMORY_FILE));
        Checkpoint { system_disk, data_disk, memory }
    }

    fn instance(&self, cache: Cache, build: &Build) -> Instance {
        let data_disk = Some(self.data_disk.clone());
        Instance {
            id: self.id.clone(),
            system_disk: self.system_disk.clone(),
            data_disk,
            size: self.size,
            ..cache.instance(build)
        }
    }
}

impl Cache<'_> {
    /// The next new VM saves it anew, and the next sweep deletes what no VM rests on.
    pub fn forget_memory(&self, saved: &ImageMemory) -> Result<()> {
        let file = self.memory_dir(&saved.build, &saved.id).join(ImageMemory::RECORD);
        let _references = self.store.lock_references()?;
        if file.exists() { record::write(&file, &ImageMemory { fit: None, ..saved.clone() }) } else { Ok(()) }
    }
}

impl Builder<'_> {
    /// The memory from which a VM of this size can resume, saved now if need be.
    pub fn ensure_memory(&self, build: &Build, size: Size) -> Result<Option<ImageMemory>> {
        let memory = self.backend.memory();
        // Its disks are ready as they are.
        if memory.is_none() && build.setup.is_some() {
            return Ok(None);
        }
        if let Some(found) = self.find_memory(build, &fit_of(memory, size)?)? {
            return Ok(Some(found));
        }
        let name = format!("memory-{}-{}-{}-{}", build.id, size.cpus, size.memory.0, size.disk.0);
        let _only_builder = self.cache.store.lock(&name, "another bothy to boot the image", self.progress)?;
        match self.find_memory(build, &fit_of(memory, size)?)? {
            Some(saved_meanwhile) => Ok(Some(saved_meanwhile)),
            None => self.boot_and_save(memory, build, size).context("cannot boot the image"),
        }
    }

    fn find_memory(&self, build: &Build, fit: &str) -> Result<Option<ImageMemory>> {
        Ok(self.memories(build)?.into_iter().find(|saved| saved.fit.as_deref() == Some(fit)))
    }

    fn memories(&self, build: &Build) -> Result<Vec<ImageMemory>> {
        let ids = self.cache.memory_ids(&build.id)?;
        // An unreadable one is passed over here; the sweep reports it.
        Ok(ids.iter().filter_map(|id| self.cache.memory(&build.id, id).ok().flatten()).collect())
    }

    fn boot_and_save(&self, memory: Option<&dyn Memory>, build: &Build, size: Size) -> Result<Option<ImageMemory>> {
        let what = if build.setup.is_some() { "the cached setup" } else { "the image" };
        let gain = if memory.is_some() { "of this size need not" } else { "start sooner" };
        self.progress.step(&format!("Booting {what} once, so that new VMs {gain}"));
        let (id, system_disk, data_disk) = (store::new_id(), store::new_id(), store::new_id());
        let _claim = self.cache.claim(&id)?;
        let folder = self.cache.memory_dir(&build.id, &id);
        let record_file = folder.join(ImageMemory::RECORD);
        let (program, boots) = (Some(program::build()?), memory.is_none());
        let mut saved =
            ImageMemory { id, build: build.id.clone(), size, system_disk, data_disk, fit: None, program, boots };
        self.cache.refer_to(Some(&build.id), || record::write(&record_file, &saved))?;

        let (instance, file) = (saved.instance(self.cache, build), folder.join(MEMORY_FILE));
        let boot = || {
            self.backend.clone_system(&instance, &build.disk)?;
            self.backend.create_data(&saved.data_disk, build.checkpoint().data_disk.as_deref(), size.disk)?;
            let helper = self.start(&instance, if boots { Origin::Boot } else { Origin::BootToShare(&file) }, None)?;
            backend::watch(self.backend, &instance, |_| {
                let guest = helper.connection()?;
                build.setup.iter().try_for_each(|setup| self.wake_as_nobody(&guest, setup, true))?;
                wake::before_saving(build.setup.is_some())?.iter().try_for_each(|request| guest.ask(request))
            })?;
            if boots { self.shut_down(&instance, &helper) } else { helper.stop() }
        };
        let save =
            |memory: &dyn Memory| memory.save(&instance, &file, false, &Silent).and_then(|file| Ok(file.sync_all()?));
        let outcome = boot().map(|()| memory.map_or(Ok(()), save));
        let stopped = self.dismiss(&instance);
        // Only now: the boot may have shown that another accelerator is needed, for which there may be memory already.
        let fit = fit_of(memory, size)?;
        let earlier = self.find_memory(build, &fit)?;
        if let (Ok(Ok(())), Ok(()), None) = (&outcome, &stopped, &earlier) {
            saved.fit = Some(fit);
            record::write(&record_file, &saved)?;
            // This bothy would never use them, and each upgrade would leave more.
            for outdated in self.memories(build)?.iter().filter(|other| other.program != saved.program) {
                self.cache.forget_memory(outdated)?;
            }
            return Ok(Some(saved));
        }

        // What cannot be removed now falls to the next sweep.
        let disks = [&saved.system_disk, &saved.data_disk];
        let _ = cancel::shielded(|| {
            disks.iter().try_for_each(|disk| self.backend.delete_disk(disk)).and_then(|()| store::remove(&folder))
        });
        if let Err(error) = outcome? {
            cancel::check()?;
            self.progress.warn(&format!("this VM has to boot, as memory could not be saved: {error}"));
        }
        stopped.map(|()| earlier)
    }
}

pub fn fit_of(memory: Option<&dyn Memory>, size: Size) -> Result<String> {
    let machine = memory.map_or_else(|| Ok(size.disk.0.to_string()), |memory| memory.fingerprint(size))?;
    let readying = serde_json::to_vec(&wake::before_saving(false)?)?;
    Ok(store::digest(&[machine.as_bytes(), program::build()?.as_bytes(), &readying]))
}
