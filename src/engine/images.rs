//! The image cache as the user sees it: what is in it, which VMs need it, and taking things out.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Locked, Machines, Wish, agents, mount, ports, system};
use crate::error::{Error, Result};
use crate::host::programs::Program;
use crate::host::{locked, programs};
use crate::image::{self, Build, Contents, Recipe};
use crate::network::destination::Destination;
use crate::plan::{ImageIdentity, Mount};
use crate::progress::Progress;
use crate::project::Pins;
use crate::settings::BackendKind;
use crate::size::{Bytes, Size};
use crate::store;

/// One built layer.
#[derive(Debug, Deserialize, Serialize)]
pub struct Image {
    pub key: String,
    pub build: String,
    pub name: String,
    pub backend: BackendKind,
    /// The names of the layers below it, the base first.
    pub on: Vec<String>,
    /// With its saved memory.
    pub size: Bytes,
    pub created: Timestamp,
    /// False once a refresh has replaced it.
    pub current: bool,
    pub used_by: BTreeSet<String>,
    pub path: PathBuf,
    pub disk: PathBuf,
    pub hosts: BTreeMap<String, BTreeSet<Destination>>,
    /// It is no layer, but a cached `setup`.
    pub is_setup: bool,
    #[serde(skip)]
    pub(super) ancestors: Vec<String>,
}

impl Image {
    pub fn short_key(&self) -> String {
        self.key.chars().take(12).collect()
    }

    pub fn layers(&self) -> String {
        let names: Vec<&str> = self.on.iter().chain([&self.name]).map(String::as_str).collect();
        names.join(" + ") + if self.current { "" } else { " (replaced)" }
    }
}

#[derive(Deserialize, Serialize)]
pub struct Built {
    /// That of the image's top layer.
    pub key: String,
    /// The names of the layers that were not cached.
    pub built: Vec<String>,
}

impl Recipe {
    /// What a plan knows of it.
    pub fn identity(&self) -> ImageIdentity {
        ImageIdentity { key: self.key().to_owned(), own_digest: self.own_digest.clone() }
    }
}

/// What a host can do about a [`Wish`].
#[derive(Deserialize, Serialize)]
pub struct Outlook {
    pub image: ImageIdentity,
    /// The layers of that image that the cache lacks.
    pub layers_to_build: Vec<String>,
    pub programs_to_run: Vec<Program>,
    /// With those that it takes to run.
    pub programs_to_build: Vec<Program>,
    pub mount: Option<Mount>,
    /// Other VMs that can write to the folder.
    pub mounted_in: Vec<String>,
}

pub fn outlook(machines: &Machines, wish: &Wish) -> Result<Outlook> {
    let record = wish.vm.as_ref().map(|name| machines.named(name)).transpose()?.map(|vm| vm.record);
    let (record, folder) = (record.as_ref(), wish.folder.as_deref());
    let backend = record.map_or(machines.settings.backend, |record| record.backend);
    let known =
        locked(&machines.recipes).values().find(|it| it.backend == backend && it.contents == wish.contents).cloned();
    let recipe = known.map_or_else(|| machines.recipe(wish.contents.clone(), backend).map(Arc::new), Ok)?;
    if wish.mounts && machines.serves_a_client {
        return Err(
            Error::usage("a VM on another host cannot mount a folder of this one").hint("use `workspace: copy`")
        );
    }
    let own_path = folder.or(record.and_then(|record| record.mount.as_deref()).map(Path::new));
    let mount = own_path.filter(|_| wish.mounts).map(|path| {
        let present = machines.host.backend(recipe.backend).hypervisor(record.map(|record| &*record.system.disk));
        let guards_git = present.guards_git() && recipe.hypervisor.guards_git() && path.join(".git").exists();
        mount::mountable(machines, path).map(|path| Mount { path, guards_git })
    });
    let writers = folder.map(|folder| mount::mounts_around(machines, folder, wish.vm.as_deref())).transpose()?;
    let cached = machines.cache().cached_depth(&recipe)?;
    let outlook = Outlook {
        image: recipe.identity(),
        layers_to_build: recipe.layers[cached..].iter().map(|layer| layer.name.clone()).collect(),
        programs_to_run: machines.programs_for(&recipe, recipe.layers.len()),
        programs_to_build: machines.programs_for(&recipe, cached),
        mount: mount.transpose()?,
        mounted_in: writers.unwrap_or_default(),
    };
    locked(&machines.recipes).insert(recipe.key().to_owned(), recipe);
    Ok(outlook)
}

pub fn planned(machines: &Machines, key: &str) -> Result<Arc<Recipe>> {
    locked(&machines.recipes).get(key).cloned().ok_or_else(|| Error::failed(format!("no plan has the image {key}")))
}

/// Installs the tools of a planned image, to learn the exact versions of `names`. With `afresh`, whatever is cached.
pub fn pin_tools(
    machines: &Machines,
    planned: &Recipe,
    (names, afresh): (&BTreeSet<String>, bool),
    progress: &dyn Progress,
) -> Result<Pins> {
    let mut contents = Contents { brought_packs: Vec::new(), ..planned.contents.clone() };
    let loose = machines.recipe(contents.clone(), planned.backend)?;
    if afresh {
        machines.cache().forget(loose.key())?;
    }
    let (build, _) = machines.host.image(&machines.builder(planned.backend, progress)?, &loose, None)?;
    let mut pins = build.pins.clone();
    pins.retain(|name, _| names.contains(name));
    contents.pins.extend(pins.clone());
    machines.cache().rekey(build, machines.recipe(contents, planned.backend)?.key())?;
    machines.release(progress);
    Ok(pins)
}

/// Ends an `up`. Returns its warnings.
pub fn conclude(vm: &mut Locked, key: &str, has_started: bool, progress: &dyn Progress) -> Result<Vec<String>> {
    let (machines, recipe) = (vm.machines, planned(vm.machines, key)?);
    let mut warnings = Vec::from_iter(vm.note_repository().err().map(|problem| problem.message));
    if !has_started {
        // Its own port may have come free.
        ports::reopen_ports(vm)?;
    }
    agents::brief(vm);
    progress.finish();
    if has_started {
        warnings.extend(vm.backend().accelerator().fallback_notice());
    }
    match image::refresh_in_background(machines.cache(), &recipe, vm.record.size, machines.settings.refresh_days) {
        Ok(true) => progress.note("the image is getting old, so a new one is being built in the background"),
        Ok(false) => {}
        Err(error) => warnings.push(format!("cannot refresh the image: {error}")),
    }
    Ok(warnings)
}

impl Machines {
    /// Each after those that it is built on.
    pub(super) fn all_images(&self) -> Result<Vec<Image>> {
        let cache = self.cache();
        let mut users: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
        for (name, record) in self.all_records()? {
            let name = if record.as_ref().is_ok_and(|it| it.spare.is_some()) { "a pool".to_owned() } else { name };
            for system in record.iter().flat_map(|record| record.kept_systems()) {
                for build in cache.ancestry(&system.build)? {
                    users.entry(build.id).or_default().insert(name.clone());
                }
            }
        }
        let mut images = Vec::new();
        for id in self.builds_in_use()? {
            let mut below = cache.ancestry(&id)?;
            below.reverse();
            let Some(build) = below.pop().filter(|build| self.is_finished(build)) else { continue };
            let backend = self.host.backend(build.backend);
            images.push(Image {
                current: cache.current(&build.key)?.is_some_and(|current| current.id == id),
                size: self.size_of_build(&build)?,
                is_setup: build.setup.is_some(),
                used_by: users.remove(&id).unwrap_or_default(),
                path: cache.build_dir(&id),
                disk: backend.disk_path(&build.disk),
                on: below.iter().map(|layer| layer.name.clone()).collect(),
                ancestors: below.into_iter().map(|layer| layer.id).collect(),
                key: build.key,
                name: build.name,
                backend: build.backend,
                created: build.created,
                hosts: build.hosts,
                build: id,
            });
        }
        images.sort_by_cached_key(|image| {
            (image.backend, [&image.on[..], std::slice::from_ref(&image.name)].concat(), image.created)
        });
        Ok(images)
    }

    /// With those of its saved memory.
    pub(super) fn disks_of_build(&self, build: &Build) -> Result<Vec<String>> {
        let mut disks = build.disks();
        for id in self.cache().memory_ids(&build.id)? {
            let saved = self.cache().memory(&build.id, &id)?;
            disks.extend(saved.into_iter().flat_map(|saved| [saved.system_disk, saved.data_disk]));
        }
        Ok(disks)
    }

    pub(super) fn size_of_build(&self, build: &Build) -> Result<Bytes> {
        let (backend, folder) = (self.host.backend(build.backend), self.cache().build_dir(&build.id));
        let paths = self.disks_of_build(build)?.into_iter().map(|disk| backend.disk_path(&disk)).chain([folder]);
        let paths = paths.chain(build.bundle.iter().flat_map(|digest| self.cache().bundle_file(digest)));
        Ok(Bytes(paths.map(|path| store::disk_use(&path)).sum()))
    }

    /// The host's programs that it takes to run a VM, and to build what its image lacks.
    pub fn programs_for(&self, recipe: &Recipe, cached_layers: usize) -> Vec<Program> {
        let for_layers = recipe.layers[cached_layers..].iter().flat_map(|layer| layer.work.programs());
        self.host
            .backend(recipe.backend)
            .programs()
            .into_iter()
            .chain([Program::Ssh, Program::Git])
            .chain(for_layers)
            .collect()
    }

    /// Builds the layers that are missing or older than `stale_before`.
    pub fn refresh_image(
        &self,
        contents: Contents,
        size: Size,
        stale_before: Option<Timestamp>,
        progress: &dyn Progress,
    ) -> Result<Built> {
        let recipe = self.recipe(contents, self.settings.backend)?;
        let cached = if stale_before.is_some() { 0 } else { self.cache().cached_depth(&recipe)? };
        programs::require(&self.programs_for(&recipe, cached))?;
        self.start_watching_room();
        let order = system::Order { size, can_resume: true, setup: None, stale_before };
        let built = system::prepare(self, &recipe, &order, progress)?.built;
        self.trim_setups(progress).map(|()| Built { key: recipe.key().to_owned(), built })
    }

    /// The image whose key begins like this, and those that are built on it. No VM may need it.
    pub(super) fn images_to_remove(&self, prefix: &str) -> Result<Vec<Image>> {
        let mut images = self.all_images()?;
        let matching: Vec<&Image> = images.iter().filter(|image| image.key.starts_with(prefix)).collect();
        let Some(first) = matching.first() else {
            return Err(Error::not_found(format!("no image has the key {prefix}")).hint("`bothy images` lists them"));
        };
        if matching.iter().any(|image| image.key != first.key) {
            return Err(Error::usage(format!("more than one image's key begins with `{prefix}`"))
                .hint("give more of it; `bothy images` lists the keys"));
        }
        let users = BTreeSet::from_iter(matching.iter().flat_map(|image| &image.used_by).map(String::as_str));
        if !users.is_empty() {
            let message = format!("the image {} is used by {}", first.name, Vec::from_iter(users).join(", "));
            return Err(
                Error::in_the_way(message).hint("`bothy images prune` removes the images that no VM or snapshot needs")
            );
        }
        let builds: Vec<String> = matching.iter().map(|image| image.build.clone()).collect();
        images.retain(|image| builds.iter().any(|id| *id == image.build || image.ancestors.contains(id)));
        Ok(images)
    }
}
