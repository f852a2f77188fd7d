//! A build's saved memory: one boot, from which every new VM of that size resumes.

use serde::{Deserialize, Serialize};

use super::builder::Builder;
use super::cache::{Build, Cache};
use crate::backend::{self, Alive, Endpoint, Instance, Launch, Memory, Origin};
use crate::error::{Context, Result};
use crate::guest::link::Route;
use crate::guest::{program, wake};
use crate::helper::{self, Helper};
use crate::host::cancel;
use crate::network::policy::Policy;
use crate::size::Size;
use crate::store::{self, record};

/// The memory and the two disks that its boot wrote are published together, and never changed.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct SavedMemory {
    pub id: String,
    pub build: String,
    pub size: Size,
    pub system_disk: String,
    /// Formatted, with an empty home.
    pub data_disk: String,
    /// See [`Memory::fit`]. The record is first written without it, to claim the disks.
    pub fit: Option<String>,
    /// The build of the guest program that waits in it.
    #[serde(default)]
    pub program: Option<String>,
}

impl SavedMemory {
    pub(super) const RECORD: &str = "memory.json";

    pub fn instance(&self, cache: Cache, build: &Build) -> Instance {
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
    pub fn forget_memory(&self, saved: &SavedMemory) -> Result<()> {
        let file = self.memory_dir(&saved.build, &saved.id).join(SavedMemory::RECORD);
        let _references = self.store.lock_references()?;
        if file.exists() { record::write(&file, &SavedMemory { fit: None, ..saved.clone() }) } else { Ok(()) }
    }
}

impl Builder<'_> {
    /// The memory from which a VM of this size can resume, saved now if need be. None if the backend only boots.
    pub fn ensure_memory(&self, build: &Build, size: Size) -> Result<Option<SavedMemory>> {
        let Some(memory) = self.backend.memory() else { return Ok(None) };
        if let Some(found) = self.find_memory(build, &fit(memory, size)?)? {
            return Ok(Some(found));
        }
        let name = format!("memory-{}-{}-{}-{}", build.id, size.cpus, size.memory.0, size.disk.0);
        let _only_builder = self.cache.store.lock(&name, "another bothy to boot the image", self.progress)?;
        match self.find_memory(build, &fit(memory, size)?)? {
            Some(saved_meanwhile) => Ok(Some(saved_meanwhile)),
            None => self.boot_and_save(memory, build, size).context("cannot boot the image"),
        }
    }

    fn find_memory(&self, build: &Build, fit: &str) -> Result<Option<SavedMemory>> {
        Ok(self.memories(build)?.into_iter().find(|saved| saved.fit.as_deref() == Some(fit)))
    }

    fn memories(&self, build: &Build) -> Result<Vec<SavedMemory>> {
        let ids = self.cache.memory_ids(&build.id)?;
        // An unreadable one is passed over here; the sweep reports it.
        Ok(ids.iter().filter_map(|id| self.cache.memory(&build.id, id).ok().flatten()).collect())
    }

    fn boot_and_save(&self, memory: &dyn Memory, build: &Build, size: Size) -> Result<Option<SavedMemory>> {
        self.progress.step("Booting the image once, so that new VMs of this size need not");
        let (id, system_disk, data_disk) = (store::new_id(), store::new_id(), store::new_id());
        let _claim = self.cache.claim(&id)?;
        let folder = self.cache.memory_dir(&build.id, &id);
        let record_file = folder.join(SavedMemory::RECORD);
        let program = Some(program::build()?);
        let mut saved = SavedMemory { id, build: build.id.clone(), size, system_disk, data_disk, fit: None, program };
        self.cache.refer_to(Some(&build.id), || record::write(&record_file, &saved))?;

        let instance = saved.instance(self.cache, build);
        let boot = || {
            self.backend.clone_system(&instance, &build.disk)?;
            self.backend.create_data(&saved.data_disk, None, size.disk)?;
            let launch = Launch { origin: Origin::BootToSave(&folder), confined: self.confines };
            let helper = Helper::of(self.cache.store, &instance.id)?;
            let connect = |endpoint: &Endpoint, alive: Alive| {
                let route = Route { port: endpoint.port_socket.clone(), ..self.route(endpoint)? };
                helper.start(&helper::Config::for_build(route, Policy::default()), alive)
            };
            backend::start_and_reach(self.backend, &instance, launch, self.progress, connect, |_, ()| {
                let guest = helper.connection()?;
                wake::before_saving()?.iter().try_for_each(|request| guest.ask(request))?;
                helper.stop()
            })
        };
        let outcome = boot().map(|()| memory.save(&instance, &folder));
        let stopped = self.dismiss(&instance);
        // Only now: the boot may have shown that another accelerator is needed, for which there may be memory already.
        let fit = fit(memory, size)?;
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

fn fit(memory: &dyn Memory, size: Size) -> Result<String> {
    let readying = serde_json::to_vec(&wake::before_saving()?)?;
    Ok(store::digest(&[memory.fit(size)?.as_bytes(), program::build()?.as_bytes(), &readying]))
}
