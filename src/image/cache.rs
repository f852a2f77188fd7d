//! The records of builds, and of which build each key points at.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::memory::ImageMemory;
use super::recipe::{IMAGE_DISK, Recipe};
use super::setup::KeptSetup;
use crate::backend::{Checkpoint, Instance};
use crate::error::{Error, Result};
use crate::host::mirrors::Mirrors;
use crate::network::destination::Destination;
use crate::project::Pins;
use crate::settings::BackendKind;
use crate::size::{Bytes, Size};
use crate::store::{self, Store, lock, record};

/// One layer as it was built on one day. Children and VMs refer to this, not to the key, so that a refresh never
/// changes bytes under them.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Build {
    pub id: String,
    pub key: String,
    pub name: String,
    pub backend: BackendKind,
    pub parent: Option<String>,
    pub disk: String,
    /// The build whose folder holds the kernel, for a base without a boot loader.
    pub kernel_build: Option<String>,
    pub created: Timestamp,
    /// What its probe reached, by preset.
    pub hosts: BTreeMap<String, BTreeSet<Destination>>,
    /// The digest of the host's mirrors and authorities that it has.
    pub host_settings: Option<String>,
    /// The record is first written without this, to claim the disk.
    pub complete: bool,
    /// What it has installed of the project's `tools`.
    #[serde(default, skip_serializing_if = "Pins::is_empty")]
    pub pins: Pins,
    /// For one that is no layer, but a VM as its `setup` has left it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub setup: Option<KeptSetup>,
    /// The digest of the archive from which it got its root. A refresh needs that again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bundle: Option<String>,
}

impl Build {
    pub fn disks(&self) -> Vec<String> {
        self.setup.iter().map(|setup| &setup.data_disk).chain([&self.disk]).cloned().collect()
    }

    pub fn checkpoint(&self) -> Checkpoint {
        let data_disk = self.setup.as_ref().map(|setup| setup.data_disk.clone());
        Checkpoint { system_disk: self.disk.clone(), data_disk, memory: None }
    }
}

#[derive(Deserialize, Serialize)]
struct Pointer {
    build: String,
}

#[derive(Clone, Copy)]
pub struct Cache<'a> {
    pub store: &'a Store,
}

impl Cache<'_> {
    pub fn build_dir(&self, id: &str) -> PathBuf {
        self.store.builds_dir().join(id)
    }

    pub fn build_ids(&self) -> Result<Vec<String>> {
        store::names_in(&self.store.builds_dir())
    }

    pub fn build(&self, id: &str) -> Result<Option<Build>> {
        record::read(&self.build_dir(id).join("build.json"))
    }

    pub fn write(&self, build: &Build) -> Result<()> {
        record::write(&self.build_dir(&build.id).join("build.json"), build)
    }

    /// Writes a record that refers to a build, unless a sweep has just taken that build.
    pub fn refer_to(&self, build: Option<&str>, write: impl FnOnce() -> Result<()>) -> Result<()> {
        let _references = self.store.lock_references()?;
        if build.map(|id| self.build(id)).transpose()?.is_some_and(|found| found.is_none()) {
            return Err(Error::in_the_way("the image was removed meanwhile").hint("run the command again"));
        }
        write()
    }

    pub fn keys(&self) -> Result<Vec<String>> {
        let files = store::names_in(&self.store.images_dir())?;
        Ok(files.iter().filter_map(|file| file.strip_suffix(".json")).map(str::to_owned).collect())
    }

    /// The build that a key points at.
    pub fn current(&self, key: &str) -> Result<Option<Build>> {
        let pointer: Option<Pointer> = record::read(&self.pointer_file(key))?;
        Ok(pointer.map(|pointer| self.build(&pointer.build)).transpose()?.flatten())
    }

    pub fn publish(&self, build: &Build) -> Result<()> {
        let _references = self.store.lock_references()?;
        self.write(build)?;
        record::write(&self.pointer_file(&build.key), &Pointer { build: build.id.clone() })
    }

    /// The next sweep deletes the build, unless something else refers to it.
    pub fn forget(&self, key: &str) -> Result<()> {
        store::remove(&self.pointer_file(key))?;
        store::remove(&self.refresh_stamp(key))
    }

    /// The build has turned out to be exactly what this other key stands for.
    pub fn rekey(&self, build: Build, key: &str) -> Result<()> {
        let old_key = build.key.clone();
        if self.current(key)?.is_none() {
            self.publish(&Build { key: key.to_owned(), ..build })?;
        }
        if old_key == key { Ok(()) } else { self.forget(&old_key) }
    }

    /// How many of a recipe's layers, from the base up, need no building.
    pub fn cached_depth(&self, recipe: &Recipe) -> Result<usize> {
        for (position, layer) in recipe.layers.iter().enumerate().rev() {
            if self.current(&layer.key)?.is_some() {
                return Ok(position + 1);
            }
        }
        Ok(0)
    }

    /// A build and its parents, the base last.
    pub fn ancestry(&self, id: &str) -> Result<Vec<Build>> {
        let mut builds: Vec<Build> = Vec::new();
        let mut next = Some(id.to_owned());
        while let Some(id) = next.take().filter(|id| builds.iter().all(|build| &build.id != id)) {
            let Some(build) = self.build(&id)? else { break };
            next.clone_from(&build.parent);
            builds.push(build);
        }
        Ok(builds)
    }

    /// By preset, the hosts that an image's probes reached, and the mirrors that guests are given now.
    pub fn mirrors(&self, build: Option<&str>, of_host: &Mirrors) -> Result<BTreeMap<String, BTreeSet<Destination>>> {
        let mut hosts: BTreeMap<String, BTreeSet<Destination>> = BTreeMap::new();
        for build in build.map(|id| self.ancestry(id)).transpose()?.unwrap_or_default() {
            build.hosts.into_iter().for_each(|(preset, reached)| hosts.entry(preset).or_default().extend(reached));
        }
        for (preset, url) in of_host.for_guest().by_preset() {
            hosts.entry(preset.to_owned()).or_default().extend(Destination::of_url(url));
        }
        Ok(hosts)
    }

    /// An image is as old as its oldest layer.
    pub fn is_older_than(&self, build: &Build, time: Timestamp) -> Result<bool> {
        Ok(self.ancestry(&build.id)?.iter().any(|layer| layer.created < time))
    }

    pub fn kernel_dir(&self, kernel_build: Option<&str>) -> Option<PathBuf> {
        kernel_build.map(|id| self.build_dir(id))
    }

    /// The machine that builds a layer.
    pub fn instance(&self, build: &Build) -> Instance {
        let cpus = std::thread::available_parallelism().map_or(2, |cpus| cpus.get().min(4) as u32);
        // An archive is there as itself, as layers and as a folder.
        let archive =
            build.bundle.iter().flat_map(|digest| self.bundle_file(digest)).map(|file| store::disk_use(&file));
        let disk = Bytes(IMAGE_DISK.0 + archive.sum::<u64>().next_multiple_of(1 << 28) * 8);
        Instance {
            id: build.id.clone(),
            system_disk: build.disk.clone(),
            data_disk: build.checkpoint().data_disk,
            size: build.setup.as_ref().map_or(Size { cpus, memory: Bytes::gib(2), disk }, |it| it.size),
            kernel_dir: self.kernel_dir(build.kernel_build.as_deref()),
            extras: Default::default(),
        }
    }

    pub fn memory_dir(&self, build: &str, memory: &str) -> PathBuf {
        self.build_dir(build).join("memory").join(memory)
    }

    pub fn memory_ids(&self, build: &str) -> Result<Vec<String>> {
        store::names_in(&self.build_dir(build).join("memory"))
    }

    pub fn memory(&self, build: &str, memory: &str) -> Result<Option<ImageMemory>> {
        record::read(&self.memory_dir(build, memory).join(ImageMemory::RECORD))
    }

    /// Held by whoever is making the build or saved memory with this id.
    pub fn claim(&self, id: &str) -> Result<lock::Lock> {
        self.store.lock(&format!("making-{id}"), "another bothy", &crate::progress::Silent)
    }

    pub fn is_being_made(&self, id: &str) -> bool {
        lock::is_held(&self.store.locks_dir().join(format!("making-{id}")))
    }

    /// Whether any layer or saved memory is being made.
    pub fn is_at_work(&self) -> Result<bool> {
        let locks = store::names_in(&self.store.locks_dir())?;
        Ok(locks.iter().filter_map(|name| name.strip_prefix("making-")).any(|id| self.is_being_made(id)))
    }

    pub(super) fn refresh_stamp(&self, key: &str) -> PathBuf {
        self.store.images_dir().join(format!("{key}.refreshed"))
    }

    fn pointer_file(&self, key: &str) -> PathBuf {
        self.store.images_dir().join(format!("{key}.json"))
    }
}
