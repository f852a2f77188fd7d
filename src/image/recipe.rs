//! From what a project asks for to the layers that make it, each with its key.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use minijinja::context;
use minijinja::value::Serde;
use serde::{Deserialize, Serialize};

use super::container;
use super::tools::{PROJECTS_LAYER, mise_step, tools_step};
use crate::backend::Hypervisor;
use crate::catalog::script::render;
use crate::catalog::{Base, Catalog, CloudImage, Pack, PackManifest};
use crate::error::{Error, Result};
use crate::guest::wake::PackState;
use crate::guest::{PROXY_ADDRESS, USER};
use crate::host::programs::Program;
use crate::host::{Arch, mirrors};
use crate::project::{Container, Pins, Project};
use crate::settings::{BackendKind, BaseSource, Sources};
use crate::size::Bytes;
use crate::store::digest;

/// Changes every key, for when the same files would no longer make the same image.
const KEY_FORMAT: &str = "1";
/// The system disk on which images are built. No VM's is smaller.
pub const IMAGE_DISK: Bytes = Bytes::gib(8);

/// Where a step finds the file that was sent for it.
pub const UPLOAD: &str = "/var/tmp/bothy-upload";

/// The keys of a project file that decide its image.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Eq, Serialize)]
pub struct Contents {
    pub base: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub container: Option<Container>,
    pub packs: Vec<String>,
    pub apt: Vec<String>,
    pub tools: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Pins::is_empty")]
    pub pins: Pins,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub brought_packs: Vec<Pack>,
}

impl From<&Project> for Contents {
    fn from(project: &Project) -> Self {
        let Project { base, container, packs, apt, tools, pins, brought_packs, .. } = project.clone();
        Self { base, container, packs, apt, tools, pins, brought_packs }
    }
}

impl Contents {
    /// Those from which its presets have their hosts.
    pub fn preset_packs(&self) -> &[String] {
        self.container.as_ref().map_or(&self.packs, |container| &container.teachers)
    }
}

pub struct Recipe {
    pub contents: Contents,
    pub backend: BackendKind,
    pub hypervisor: Hypervisor,
    /// The base first; never empty.
    pub layers: Vec<Layer>,
    /// Of the user's own template and packs among its layers.
    pub own_digest: String,
    pub pack_state: PackState,
    /// The positions of the layers whose order changes no key above them: the packs' after `core`.
    pub(super) movable: std::ops::Range<usize>,
}

pub struct Layer {
    pub name: String,
    pub key: String,
    pub work: Work,
    /// Whether the project file chose what it installs.
    pub is_the_projects: bool,
    /// The project's `tools`, if it installs them.
    pub tools: BTreeMap<String, String>,
    /// The digest of the archive from which it gets a new root.
    pub bundle: Option<String>,
}

/// Exactly what builds a layer, and so what its key is made of.
#[derive(Serialize)]
pub enum Work {
    Base(Source),
    Provision(Vec<Step>),
}

#[derive(Serialize)]
pub enum Source {
    Bootstrap { suite: String, script: String, small_initrd_script: String },
    Download { url: String, checksums: String },
    File { path: PathBuf, size_and_mtime: Option<(u64, i64)> },
}

/// A script that runs as root in the guest that builds a layer.
#[derive(Serialize)]
pub struct Step {
    pub title: &'static str,
    pub script: String,
    /// The hosts that it reaches are recorded under this name.
    pub preset: Option<String>,
    /// Put at [`UPLOAD`] first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub upload: Option<Source>,
}

impl Step {
    pub fn new(title: &'static str, script: String) -> Self {
        Self { title, script, preset: None, upload: None }
    }
}

impl Source {
    pub(super) fn file(path: PathBuf) -> Self {
        let size_and_mtime = std::fs::metadata(&path).ok().map(|file| (file.len(), file.mtime()));
        Self::File { path, size_and_mtime }
    }
}

impl Recipe {
    pub fn new(
        contents: Contents,
        (backend, hypervisor): (BackendKind, Hypervisor),
        sources: &Sources,
        catalog: &Catalog,
    ) -> Result<Self> {
        let base = catalog.base(&contents.base)?;
        let packs = catalog.packs_in_build_order(&contents.packs)?;
        let services = |pack: &Pack| pack.manifest.services.clone();
        let all = || packs.iter().chain(&contents.brought_packs);
        let for_the_lock = || all().flat_map(|pack| pack.manifest.locked_services.clone());
        let mut recipe = Self {
            backend,
            hypervisor,
            layers: Vec::new(),
            own_digest: own_digest(&base, &packs)?,
            pack_state: PackState {
                folders: all().flat_map(|pack| pack.manifest.state.clone()).collect(),
                services: all().flat_map(services).chain(for_the_lock()).collect(),
                for_the_lock: for_the_lock().collect(),
                has_homes: contents.container.is_some(),
                runs_amd64: all().any(|pack| pack.manifest.runs_amd64),
                ways_to_root: all().filter(|pack| pack.manifest.gives_root).flat_map(services).collect(),
            },
            contents: contents.clone(),
            movable: 0..0,
        };

        recipe.push(&contents.base, Work::Base(base_source(&contents.base, &base, sources.base, &packs[0])?))?;
        recipe.push(
            &packs[0].name,
            Work::Provision([system_step()?].into_iter().chain(pack_steps(&packs[0], &Pins::new())?).collect()),
        )?;
        if let Some(container) = &contents.container {
            let teachers = catalog.packs_in_build_order(&container.teachers)?;
            [&container::builder_pack()]
                .into_iter()
                .chain(&teachers[1..])
                .try_for_each(|it| recipe.push_pack(it, sources))?;
            let steps = container::steps(container, &packs[0])?;
            recipe.push(&format!("from {}", container.origin.title()), Work::Provision(steps))?;
            recipe
                .layers
                .last_mut()
                .into_iter()
                .for_each(|it| (it.bundle, it.is_the_projects) = (Some(container.digest.clone()), true));
        }
        let first = recipe.layers.len();
        packs[1..].iter().try_for_each(|pack| recipe.push_pack(pack, sources))?;
        recipe.movable = first..recipe.layers.len();
        let unnamed = |manifest| Pack { manifest, ..Pack::default() };
        if !contents.apt.is_empty() {
            recipe.push_projects("apt", &unnamed(PackManifest { apt: contents.apt, ..PackManifest::default() }))?;
        }
        if !contents.tools.is_empty() {
            recipe.push_mise(sources)?;
            recipe.push_projects(
                "tools",
                &unnamed(PackManifest { tools: contents.tools.clone(), ..PackManifest::default() }),
            )?;
            recipe.layers.last_mut().into_iter().for_each(|layer| layer.tools.clone_from(&contents.tools));
        }
        // Last, so that none of bothy's layers, which reach more and teach presets, rests on one.
        if contents.brought_packs.iter().any(|pack| !pack.manifest.tools.is_empty()) {
            recipe.push_mise(sources)?;
        }
        for pack in &contents.brought_packs {
            recipe.push_projects(&format!("project:{}", pack.name), pack)?;
        }
        Ok(recipe)
    }

    /// The key of the whole image.
    pub fn key(&self) -> &str {
        self.layers.last().map_or("", |layer| &layer.key)
    }

    /// Whether its system is no longer bothy's own.
    fn rests_on_a_container(&self) -> bool {
        self.layers.iter().any(|layer| layer.bundle.is_some())
    }

    fn push_pack(&mut self, pack: &Pack, sources: &Sources) -> Result<()> {
        if !pack.manifest.tools.is_empty() {
            self.push_mise(sources)?;
        }
        let probe = pack.probe.clone().filter(|_| !self.rests_on_a_container());
        self.push(&pack.name, Work::Provision(pack_steps(&Pack { probe, ..pack.clone() }, &Pins::new())?))
    }

    fn push_mise(&mut self, sources: &Sources) -> Result<()> {
        if self.layers.iter().rev().take_while(|layer| layer.bundle.is_none()).any(|layer| layer.name == "mise") {
            return Ok(());
        }
        let steps =
            std::iter::once(mise_step(sources.mise.as_deref())?).chain(pack_steps(&Pack::default(), &Pins::new())?);
        self.push("mise", Work::Provision(steps.collect()))
    }

    fn push_projects(&mut self, name: &str, pack: &Pack) -> Result<()> {
        let pins = if pack.name.is_empty() { self.contents.pins.clone() } else { Pins::new() };
        self.push(name, Work::Provision(pack_steps(pack, &pins)?))?;
        self.layers.last_mut().into_iter().for_each(|layer| layer.is_the_projects = true);
        Ok(())
    }

    fn push(&mut self, name: &str, work: Work) -> Result<()> {
        let (key, is_the_projects) = (self.key_on(self.key(), &work)?, self.rests_on_a_container());
        self.layers.push(Layer {
            name: name.to_owned(),
            key,
            work,
            is_the_projects,
            tools: BTreeMap::new(),
            bundle: None,
        });
        Ok(())
    }

    pub(super) fn key_on(&self, parent: &str, work: &Work) -> Result<String> {
        let backend = format!("{} on {}", self.backend, self.hypervisor.name());
        let parts = [KEY_FORMAT, &backend, Arch::of_guests().name(), parent, &serde_json::to_string(work)?];
        Ok(digest(&parts.map(str::as_bytes)))
    }
}

impl Work {
    /// The host programs that it needs besides the backend's.
    pub fn programs(&self) -> Vec<Program> {
        let Self::Base(Source::Bootstrap { .. }) = self else { return Vec::new() };
        let mut programs = vec![Program::Mmdebstrap, Program::Mke2fs, Program::QemuImg];
        if !rustix::process::geteuid().is_root() {
            programs.extend([Program::Fakeroot, Program::Newuidmap]);
        }
        programs
    }
}

fn base_source(name: &str, base: &Base, setting: BaseSource, core: &Pack) -> Result<Source> {
    let cloud_image = base.cloud_image.get(Arch::of_guests().name());
    let bootstraps = match setting {
        BaseSource::Auto => base.bootstrap.is_some() && (mirrors::host_is_debian() || cloud_image.is_none()),
        BaseSource::Bootstrap => true,
        BaseSource::CloudImage => false,
    };
    if bootstraps {
        let bootstrap = base.bootstrap.as_ref();
        let bootstrap =
            bootstrap.ok_or_else(|| Error::usage(format!("the base `{name}` has no `bootstrap` section")))?;
        // The host installs core's packages much faster than a guest would. xz unpacks the initrd's modules.
        let arch = Arch::of_guests().debian_name();
        let mut packages = vec![format!("linux-image-cloud-{arch}"), "xz-utils".to_owned()];
        packages.extend(bootstrap.packages.iter().chain(&core.manifest.apt).cloned());
        let values = context! { suite => &bootstrap.suite, arch, packages, disk_mib => IMAGE_DISK.0 >> 20 };
        return Ok(Source::Bootstrap {
            suite: bootstrap.suite.clone(),
            script: render("image/bootstrap", values)?,
            small_initrd_script: render("image/small-initrd", context! {})?,
        });
    }
    match cloud_image.cloned() {
        Some(CloudImage { url: Some(url), checksums: Some(checksums), path: None }) => {
            Ok(Source::Download { url, checksums })
        }
        Some(CloudImage { url: None, checksums: None, path: Some(path) }) if path.is_absolute() => {
            Ok(Source::file(path))
        }
        Some(_) => Err(Error::usage(format!(
            "the base `{name}` must give either `url` and `checksums`, or an absolute `path`"
        ))),
        None => Err(Error::usage(format!("the base `{name}` has no cloud image for {}", Arch::of_guests().name()))),
    }
}

pub(super) fn system_step() -> Result<Step> {
    let mut files = BTreeMap::new();
    for (path, mode, template) in [
        ("/usr/lib/bothy/boot", "755", "system/boot"),
        ("/usr/lib/bothy/lima-ready", "755", "system/lima-ready"),
        ("/usr/local/bin/bothy-info", "755", "system/info"),
        ("/etc/bothy/network.sh", "644", "system/network"),
        ("/etc/profile", "644", "system/profile"),
    ] {
        files.insert(
            path,
            context! { mode, text => render(template, context! { proxy => PROXY_ADDRESS.to_string() })? },
        );
    }
    let script = render("image/system", context! { files, proxy => format!("http://{PROXY_ADDRESS}") })?;
    Ok(Step::new("setting the system up", script))
}

pub(super) fn pack_steps(pack: &Pack, pins: &Pins) -> Result<Vec<Step>> {
    let manifest = &pack.manifest;
    let install = context! { accounts => Serde(&manifest.accounts), packages => Serde(&manifest.apt) };
    let mut steps = vec![Step::new("installing packages", render("image/install", install)?)];
    if !manifest.tools.is_empty() {
        let layer = if pack.name.is_empty() { PROJECTS_LAYER.to_owned() } else { format!("pack-{}", pack.name) };
        steps.push(tools_step(&layer, &manifest.tools, pins)?);
    }
    for (title, script, account, preset) in [
        ("running install.sh", &pack.install, "root", None),
        ("running check.sh", &pack.check, USER, None),
        ("running probe.sh", &pack.probe, USER, manifest.preset.clone()),
    ] {
        if let Some(script) = script {
            steps.push(Step { preset, ..Step::new(title, render("image/run-as", context! { script, account })?) });
        }
    }
    let seal = render("image/seal", context! { services => Serde(&manifest.services) })?;
    steps.push(Step::new("cleaning up", seal));
    Ok(steps)
}

fn own_digest(base: &Base, packs: &[Pack]) -> Result<String> {
    let base = base.own.then_some((&base.cloud_image, &base.bootstrap));
    let packs: Vec<&Pack> = packs.iter().filter(|pack| pack.own).collect();
    Ok(digest(&[&serde_json::to_vec(&(base, packs))?]))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn recipe(catalog: &Catalog, backend: BackendKind, packs: &[&str], apt: &[&str]) -> Recipe {
        let owned = |names: &[&str]| names.iter().map(|&name| name.to_owned()).collect();
        let contents =
            Contents { base: "debian-13".into(), packs: owned(packs), apt: owned(apt), ..Contents::default() };
        Recipe::new(contents, (backend, Hypervisor::Qemu), &SOURCES, catalog).unwrap()
    }

    const SOURCES: Sources = Sources { base: BaseSource::Bootstrap, mise: None };

    #[test]
    fn another_tool_redoes_one_layer_which_is_the_projects() {
        let with_tool = |name: &str| {
            let tools = [(name.to_owned(), "1".to_owned())].into();
            let contents = Contents { base: "debian-13".into(), tools, ..Contents::default() };
            Recipe::new(contents, (BackendKind::Qemu, Hypervisor::Qemu), &SOURCES, &Catalog::builtin()).unwrap()
        };
        let (first, second) = (with_tool("node"), with_tool("go"));
        let layers = first.layers.iter().zip(&second.layers);
        let layers: Vec<_> = layers.map(|(a, b)| (a.name.as_str(), a.key == b.key, a.is_the_projects)).collect();
        assert_eq!(layers[2..], [("mise", true, false), ("tools", false, true)]);
    }

    #[test]
    fn a_projects_packs_are_its_last_layers_and_have_its_limits() {
        let manifest = PackManifest { tools: [("go".into(), "1".into())].into(), ..PackManifest::default() };
        let plain = Pack { name: "mise".into(), ..Pack::default() };
        let brought_packs = vec![plain, Pack { name: "b".into(), manifest, ..Pack::default() }];
        let contents = Contents { base: "debian-13".into(), brought_packs, ..Contents::default() };
        let recipe =
            Recipe::new(contents, (BackendKind::Qemu, Hypervisor::Qemu), &SOURCES, &Catalog::builtin()).unwrap();
        let layers = Vec::from_iter(recipe.layers.iter().map(|layer| (layer.name.as_str(), layer.is_the_projects)));
        assert_eq!(layers[2..], [("mise", false), ("project:mise", true), ("project:b", true)]);
    }

    fn keys(recipe: &Recipe) -> Vec<&str> {
        recipe.layers.iter().map(|layer| layer.key.as_str()).collect()
    }

    #[test]
    fn order_changes_no_key_and_apt_adds_one_layer() {
        let catalog = Catalog::builtin();
        let plain = recipe(&catalog, BackendKind::Qemu, &["node", "python"], &[]);
        assert_eq!(keys(&plain), keys(&recipe(&catalog, BackendKind::Qemu, &["python", "node"], &[])));
        let more = recipe(&catalog, BackendKind::Qemu, &["node", "python"], &["sl"]);
        assert_eq!(keys(&more).split_last().unwrap().1, keys(&plain));
        assert_ne!(keys(&plain)[0], keys(&recipe(&catalog, BackendKind::Lima, &[], &[]))[0]);
    }

    #[test]
    fn editing_an_own_pack_changes_its_key_and_those_above_but_rewording_does_not() {
        let dir = tempfile::tempdir().unwrap();
        let pack = dir.path().join("packs/mine");
        std::fs::create_dir_all(&pack).unwrap();
        let with_manifest = |manifest: &str| {
            std::fs::write(pack.join("pack.yaml"), manifest).unwrap();
            recipe(&Catalog::with_overrides(dir.path()), BackendKind::Qemu, &["mine", "python"], &[])
        };
        let first = with_manifest("apt: [sl]");
        let reworded = with_manifest("# trains\ndescription: A train\napt:\n  - sl");
        assert_eq!((keys(&first), &first.own_digest), (keys(&reworded), &reworded.own_digest));
        let edited = with_manifest("apt: [cowsay]");
        let same: Vec<bool> = keys(&first).iter().zip(keys(&edited)).map(|(before, after)| *before == after).collect();
        assert_eq!(same, [true, true, false, false]);
        assert_ne!(first.own_digest, edited.own_digest);
    }
}
