//! A backend and a host that run nothing.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde_json::json;

use super::guest::FakeGuest;
use super::world::{Disk, Fake, Machine, World, disks_of};
use crate::backend::{
    Accelerator, Backend, BaseDisk, Endpoint, Hypervisor, Instance, Launch, Layers, Logs, Memory, Origin, Power,
    Status, Trouble,
};
use crate::engine::guest::{Guest, Site};
use crate::engine::host::Host;
use crate::error::{Error, Result};
use crate::host::programs::Program;
use crate::image::{Build, Builder, ImageMemory, Recipe};
use crate::progress::Progress;
use crate::settings::{AccelSetting, BackendKind};
use crate::size::{Bytes, Size};
use crate::store::{self, Store, record};

pub struct FakeBackend {
    fake: Fake,
    accelerator: Accelerator,
}

impl FakeBackend {
    pub fn new(fake: &Fake) -> Self {
        Self { fake: fake.clone(), accelerator: Accelerator::new(&fake.store, AccelSetting::Tcg) }
    }

    fn add_disk(&self, world: &mut World, id: &str, parent: Option<&str>) -> Result<()> {
        world.demand(!world.disks.contains_key(id), "a disk is overwritten");
        world.demand(self.fake.has_layers || !parent.is_some_and(|it| world.is_in_use(it)), "a disk in use is copied");
        let content = parent.map(|parent| world.disk(parent).cloned()).transpose()?.unwrap_or_default();
        let backing = parent.filter(|_| self.fake.has_layers).map(str::to_owned);
        world.disks.insert(id.to_owned(), Disk { backing, ..content });
        store::create_private_dir(&self.fake.store.state_dir.join("pool"))?;
        Ok(fs_err::write(self.disk_path(id), "")?)
    }

    fn new_disk(&self, is_formatted: bool) -> Result<String> {
        let (id, mut world) = (store::new_id(), self.fake.world());
        self.add_disk(&mut world, &id, None)?;
        world.disk(&id)?.is_formatted = is_formatted;
        Ok(id)
    }

    fn on_machine(
        &self,
        name: &'static str,
        instance: &Instance,
        work: impl FnOnce(Machine, &mut World) -> Result<Machine>,
    ) -> Result<()> {
        self.fake.call(name, |world| {
            let key = self.fake.key(instance);
            let machine = world.machines.get(&key).cloned().ok_or_else(|| Error::failed("it has no power"))?;
            let machine = work(machine, world)?;
            world.machines.insert(key, machine);
            Ok(())
        })
    }

    fn end(&self, name: &'static str, instance: &Instance) -> Result<()> {
        self.fake.call(name, |world| {
            world.machines.remove(&self.fake.key(instance)).map(|machine| world.helpers.remove(&machine.instance.id));
            Ok(())
        })
    }
}

/// What suspended memory has to find as it left it. A layer stands for the disk that it was put on.
fn fit(world: &mut World, instance: &Instance) -> Result<String> {
    let [system, data] = disks_of(instance).map(|disk| world.disk(disk).map(|disk| (disk.runs, disk.work.clone())));
    Ok(format!("{:?}", (system?, data?, instance.size)))
}

fn run_on(world: &mut World, instance: &Instance) -> Result<()> {
    disks_of(instance).into_iter().try_for_each(|disk| world.disk(disk).map(|disk| disk.runs += 1))
}

impl Backend for FakeBackend {
    fn kind(&self) -> BackendKind {
        BackendKind::default()
    }

    fn programs(&self) -> Vec<Program> {
        Vec::new()
    }

    fn describe_version(&self) -> Result<String> {
        Ok("fake".to_owned())
    }

    fn accelerator(&self) -> &Accelerator {
        &self.accelerator
    }

    fn memory(&self) -> Option<&dyn Memory> {
        self.fake.has_layers.then_some(self)
    }

    fn layers(&self) -> Option<&dyn Layers> {
        self.fake.has_layers.then_some(self)
    }

    fn hypervisor(&self, _: Option<&str>) -> Hypervisor {
        Hypervisor::Qemu
    }

    fn is_confined(&self, instance: &Instance) -> Result<bool> {
        Ok(self.fake.world().machines.get(&self.fake.key(instance)).is_some_and(|machine| machine.is_confined))
    }

    fn import(&self, _: &Instance, _: &BaseDisk) -> Result<()> {
        unreachable!("its images are not built")
    }

    fn take_in(&self, _: &str, _: &BaseDisk, _: Option<&str>, _: Option<&Instance>) -> Result<()> {
        unreachable!("its disks are no files")
    }

    fn clone_system(&self, instance: &Instance, parent: &str) -> Result<()> {
        self.fake.call("clone_system", |world| self.add_disk(world, &instance.system_disk, Some(parent)))
    }

    fn create_data(&self, disk: &str, parent: Option<&str>, _: Bytes) -> Result<()> {
        self.fake.call("create_data", |world| self.add_disk(world, disk, parent))
    }

    fn disks(&self) -> Result<Vec<String>> {
        Ok(self.fake.world().disks.keys().cloned().collect())
    }

    fn disk_path(&self, disk: &str) -> PathBuf {
        self.fake.store.state_dir.join("pool").join(disk)
    }

    fn backing_disk(&self, disk: &str) -> Result<Option<String>> {
        Ok(self.fake.world().disks.get(disk).and_then(|disk| disk.backing.clone()))
    }

    fn delete_disk(&self, disk: &str) -> Result<()> {
        self.fake.call("delete_disk", |world| {
            world.demand(!world.is_in_use(disk), "a disk is deleted under a guest");
            world.disks.remove(disk);
            store::remove(&self.disk_path(disk))
        })
    }

    fn start(&self, instance: &Instance, launch: Launch) -> Result<()> {
        self.fake.call("start", |world| {
            let key = self.fake.key(instance);
            world
                .demand(launch.confined || !self.fake.must_confine(&instance.id), "a VM with an allowlist starts open");
            let is_taken = world.machines.contains_key(&key) || disks_of(instance).iter().any(|it| world.is_in_use(it));
            world.demand(!is_taken, "two guests run on one disk");
            let (is_paused, (start, services)) = match launch.origin {
                Origin::Memory(file) if file.starts_with(self.fake.store.builds_dir()) => (true, Default::default()),
                Origin::Memory(file) => {
                    let (saved_for, work): (String, _) = serde_json::from_slice(&fs_err::read(file)?)?;
                    let fits = saved_for == fit(world, instance)?;
                    world.demand(fits, "memory is resumed on disks that have changed");
                    (true, work)
                }
                _ => run_on(world, instance).map(|()| (false, Default::default()))?,
            };
            let (instance, is_confined) = (instance.clone(), launch.confined);
            world.machines.insert(key, Machine { instance, is_confined, is_paused, is_frozen: false, start, services });
            Ok(())
        })
    }

    fn endpoint(&self, _: &Instance) -> Result<Endpoint> {
        unreachable!("only the real link asks")
    }

    fn status(&self, instances: &[Instance]) -> Result<Vec<Status>> {
        let status = |instance: &Instance| {
            let exist = disks_of(instance).map(|disk| self.fake.world().disks.contains_key(disk));
            let power = match exist {
                [_, false] => Power::DataDiskGone,
                [false, _] => Power::SystemDiskGone,
                _ if self.is_running(instance) => Power::Running,
                _ => Power::Stopped,
            };
            Status { power, size: instance.size }
        };
        Ok(instances.iter().map(status).collect())
    }

    fn is_running(&self, instance: &Instance) -> bool {
        self.fake.world().machines.contains_key(&self.fake.key(instance))
    }

    fn trouble(&self, instance: &Instance) -> Option<Trouble> {
        self.fake.world().machines.get(&self.fake.key(instance))?.is_paused.then_some(Trouble::Paused)
    }

    fn unpause(&self, instance: &Instance) -> Result<()> {
        self.on_machine("unpause", instance, |machine, world| {
            run_on(world, &machine.instance).map(|()| Machine { is_paused: false, ..machine })
        })
    }

    fn logs(&self, instance: &Instance) -> Logs {
        let folder = self.fake.store.runs_dir().join(&instance.id);
        Logs { console: folder.join("console.log"), hypervisor: folder.join("hypervisor.log") }
    }

    fn shut_down(&self, instance: &Instance) -> Result<()> {
        self.end("shut_down", instance)
    }

    fn power_off(&self, instance: &Instance) -> Result<()> {
        if self.is_running(instance) { self.end("power_off", instance) } else { Ok(()) }
    }
}

impl Memory for FakeBackend {
    fn fingerprint(&self, _: Size) -> Result<String> {
        unreachable!("its images are not built")
    }

    fn misfit(&self, instance: &Instance, file: &Path, _: bool) -> Option<String> {
        let saved = fs_err::read_to_string(file).unwrap();
        (!saved.contains(&format!("{:?}", instance.size))).then(|| "it was saved at another size".to_owned())
    }

    fn pause(&self, instance: &Instance) -> Result<()> {
        self.on_machine("pause", instance, |machine, _| Ok(Machine { is_paused: true, ..machine }))
    }

    fn save(&self, instance: &Instance, file: &Path, _: bool, _: &dyn Progress) -> Result<fs_err::File> {
        self.on_machine("save", instance, |machine, world| {
            store::remove(file)?;
            fs_err::write(file, json!([fit(world, instance)?, (&machine.start, &machine.services)]).to_string())?;
            Ok(Machine { is_paused: true, ..machine })
        })?;
        Ok(fs_err::File::open(file)?)
    }
}

impl Layers for FakeBackend {
    fn switch(&self, instance: &Instance) -> Result<()> {
        self.on_machine("switch", instance, |machine, world| {
            world.demand(machine.is_frozen || machine.is_paused, "a guest that writes is moved to other disks");
            Ok(Machine { instance: instance.clone(), ..machine })
        })
    }

    fn has_switched(&self, instance: &Instance) -> Result<bool> {
        self.fake.call("has_switched", |world| Ok(world.is_in_use(&instance.system_disk)))
    }

    fn merge(&self, _: &Instance, _: &BTreeSet<String>) -> Result<()> {
        self.fake.call("merge", |_| Ok(()))
    }

    fn finish_merge(&self, _: &Instance, _: bool) -> Result<()> {
        self.fake.call("finish_merge", |_| Ok(()))
    }
}

impl Host for FakeBackend {
    fn backend(&self, _: BackendKind) -> &dyn Backend {
        self
    }

    fn backends(&self) -> Vec<&dyn Backend> {
        vec![self]
    }

    fn guest<'a>(&'a self, site: Site<'a>) -> Result<Box<dyn Guest + 'a>> {
        Ok(Box::new(FakeGuest { fake: &self.fake, site }))
    }

    fn image(&self, builder: &Builder, recipe: &Recipe, _: Option<Timestamp>) -> Result<(Build, Vec<String>)> {
        let (key, id) = (recipe.key(), store::new_id());
        if let Some(build) = builder.cache.current(key)? {
            return Ok((build, Vec::new()));
        }
        let build: Build = serde_json::from_value(json!({
            "id": id, "key": key, "name": "image", "backend": recipe.backend, "disk": self.new_disk(true)?,
            "created": Timestamp::now(), "hosts": {}, "complete": true,
        }))?;
        record::write(&builder.cache.build_dir(&id).join("build.json"), &build)?;
        record::write(&self.fake.store.images_dir().join(format!("{key}.json")), &json!({"build": id}))?;
        Ok((build, vec!["image".to_owned()]))
    }

    fn saved_memory(&self, builder: &Builder, build: &Build, size: Size) -> Result<Option<ImageMemory>> {
        if !self.fake.has_layers {
            return Ok(None);
        }
        let known =
            builder.cache.memory_ids(&build.id)?.into_iter().flat_map(|id| builder.cache.memory(&build.id, &id));
        if let Some(saved) = known.flatten().find(|saved| saved.size == size && saved.fit.is_some()) {
            return Ok(Some(saved));
        }
        let (system_disk, data_disk, fit) = (self.new_disk(true)?, self.new_disk(true)?, Some(String::new()));
        let saved = ImageMemory {
            id: store::new_id(),
            build: build.id.clone(),
            size,
            system_disk,
            data_disk,
            fit,
            program: None,
            boots: false,
        };
        record::write(&builder.cache.memory_dir(&build.id, &saved.id).join("memory.json"), &saved)?;
        Ok(Some(saved))
    }

    fn start_in_background(&self, _: &Store, _: &[&str]) -> Result<()> {
        Ok(())
    }
}
