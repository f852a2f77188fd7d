//! Building the layers of a recipe that the cache lacks.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;

use super::cache::{Build, Cache};
use super::container::HOST_SETTINGS;
use super::log::Log;
use super::recipe::{Layer, Recipe, Source, Step, UPLOAD, Work};
use super::{base, tools};
use crate::backend::{self, Backend, BaseDisk, Endpoint, Instance, Launch, MANAGER, Origin};
use crate::error::{Context, Error, Result};
use crate::guest::keys::KeyPair;
use crate::guest::link::Route;
use crate::guest::ssh::{self, Login};
use crate::guest::wake::{self, Gateway, HostSettings};
use crate::helper::{self, Helper};
use crate::host::mirrors::Mirrors;
use crate::host::process::run;
use crate::host::{cancel, wait};
use crate::network::policy::Policy;
use crate::network::rule::Rule;
use crate::network::scope::Scope;
use crate::progress::Progress;
use crate::protocol::request::Request;
use crate::store;

/// On a first boot, sshd may greet before cloud-init has made the manager's account.
const LOGIN_LIMIT: Duration = Duration::from_secs(300);

pub struct Builder<'a> {
    pub cache: Cache<'a>,
    pub backend: &'a dyn Backend,
    /// Whether the host is known to confine a guest. If not, a firewall holds what a project's layer runs.
    pub confines: bool,
    pub progress: &'a dyn Progress,
}

/// A finished image.
pub struct Built {
    pub top: Build,
    /// The layers that this process built.
    pub names: Vec<String>,
}

impl Builder<'_> {
    /// Builds what is missing, and with `stale_before` also what is older than that.
    pub fn ensure(&self, recipe: &Recipe, stale_before: Option<Timestamp>) -> Result<Built> {
        let usable = |layer: &Layer| -> Result<Option<Build>> {
            let Some(build) = self.cache.current(&layer.key)? else { return Ok(None) };
            let stale = stale_before.map(|time| self.cache.is_older_than(&build, time)).transpose()?;
            // Someone may have deleted the disk, with limactl for one.
            Ok((stale != Some(true) && self.backend.disk_path(&build.disk).exists()).then_some(build))
        };
        let mut top = None;
        let mut missing = Vec::new();
        for layer in recipe.layers.iter().rev() {
            top = usable(layer)?;
            if top.is_some() {
                break;
            }
            missing.push(layer);
        }

        let mut names = Vec::new();
        for layer in missing.into_iter().rev() {
            let holder = format!("another bothy to build {}", layer.name);
            let _only_builder = self.cache.store.lock(&format!("image-{}", layer.key), &holder, self.progress)?;
            top = Some(match usable(layer)? {
                Some(built_meanwhile) => built_meanwhile,
                None => {
                    names.push(layer.name.clone());
                    self.build(layer, top.as_ref()).context(format_args!("cannot build the layer {}", layer.name))?
                }
            });
        }
        Ok(Built { top: top.ok_or_else(|| Error::failed("the image has no layers"))?, names })
    }

    fn build(&self, layer: &Layer, parent: Option<&Build>) -> Result<Build> {
        let id = store::new_id();
        let _claim = self.cache.claim(&id)?;
        let bootstraps = matches!(layer.work, Work::Base(Source::Bootstrap { .. }));
        let mut build = Build {
            key: layer.key.clone(),
            name: layer.name.clone(),
            backend: self.backend.kind(),
            parent: parent.map(|parent| parent.id.clone()),
            disk: store::new_id(),
            kernel_build: parent.map_or_else(|| bootstraps.then(|| id.clone()), |parent| parent.kernel_build.clone()),
            created: Timestamp::now(),
            hosts: Default::default(),
            host_settings: None,
            complete: false,
            pins: Default::default(),
            setup: None,
            bundle: layer.bundle.clone(),
            id,
        };
        self.cache.refer_to(build.parent.as_deref(), || self.cache.write(&build))?;

        let instance = self.cache.instance(&build);
        let folder = self.cache.build_dir(&build.id);
        let log = Log::create(&folder.join("build.log"), self.progress)?;
        let made = match (&layer.work, parent) {
            (Work::Provision(steps), Some(parent)) => {
                let policy = if layer.is_the_projects { self.project_policy(parent)? } else { Policy::open() };
                self.provision(&mut build, parent, (steps, &layer.tools), policy, &log)
            }
            (Work::Provision(_), None) => Err(Error::failed("it has no base")),
            (Work::Base(source), _) => self.import(&layer.name, source, &instance, &folder, &log),
        };
        let stopped = self.dismiss(&instance);
        if let Err(error) = made.and(stopped) {
            return Err(cancel::shielded(|| self.discard(&build, error)));
        }
        build.complete = true;
        self.cache.publish(&build)?;
        Ok(build)
    }

    fn import(&self, name: &str, source: &Source, instance: &Instance, folder: &Path, log: &Log) -> Result<()> {
        let image = base::fetch(name, source, folder, log, self.progress)?;
        self.progress.step(&format!("Importing {name}"));
        let manager_key = KeyPair::of_images(self.cache.store)?;
        self.backend.import(instance, &BaseDisk { image: &image, manager_key: &manager_key.path })?;
        if image.starts_with(folder) { store::remove(&image) } else { Ok(()) }
    }

    /// A project's layer runs third parties' installers: they reach public addresses and the package mirrors only.
    fn project_policy(&self, parent: &Build) -> Result<Policy> {
        let mirrors = self.cache.mirrors(Some(&parent.id), &Mirrors::of_host())?;
        let vouched = mirrors.into_values().flatten().map(Rule::Service).collect();
        Ok(Policy { vouched, others: Some(Scope::Public), ..Policy::default() })
    }

    fn provision(
        &self,
        build: &mut Build,
        parent: &Build,
        (steps, tools): (&[Step], &BTreeMap<String, String>),
        policy: Policy,
        log: &Log,
    ) -> Result<()> {
        self.progress.step(&format!("Building {}: booting", build.name));
        let instance = &self.cache.instance(build);
        let needs_firewall = !self.confines && policy != Policy::open();
        // Confined, so that all that a build fetches goes through the proxy.
        let helper = self.boot(instance, parent, self.confines, policy).context("booting")?;
        let connection = helper.connection()?;
        if needs_firewall {
            connection.ask(&Request::SetRouting(wake::routing(Gateway::Confined, Ipv4Addr::UNSPECIFIED)?))?;
        }

        let settings = HostSettings::read()?;
        let first = Step::new("passing on mirrors and certificates", settings.script.clone());
        let first = (parent.host_settings.as_ref() != Some(&settings.digest)).then_some(&first);
        build.host_settings = Some(settings.digest);
        if let Some(digest) = &build.bundle {
            self.progress.step(&format!("Building {}: sending the image", build.name));
            let archive = fs_err::File::open(self.cache.bundle_file(digest)?).map_err(|error| {
                Error::from(error).hint("this host lacks the container image; `bothy up` in the checkout sends it")
            })?;
            log.record(run(&mut connection.as_root(&format!("cat >{UPLOAD}"))).stdin(archive.into_file()))?;
            log.record(run(&mut connection.as_root(&format!("cat >{HOST_SETTINGS}"))).input(&settings.script))?;
            // A Dockerfile's programs may know of no proxy.
            connection.ask(&Request::SetRouting(wake::routing(Gateway::Confined, Ipv4Addr::UNSPECIFIED)?))?;
            helper.open()?;
        }
        for step in first.into_iter().chain(steps) {
            self.progress.step(&format!("Building {}: {}", build.name, step.title));
            helper.take_reached()?;
            if let Some(source) = &step.upload {
                let folder = self.cache.build_dir(&build.id);
                let file = base::fetch(&build.name, source, &folder, log, self.progress)?;
                let mut receive = connection.as_root(&format!("cat >{UPLOAD}"));
                log.record(run(&mut receive).stdin(fs_err::File::open(&file)?.into_file()))?;
                if file.starts_with(folder) {
                    store::remove(&file)?;
                }
            }
            // The braces keep a script that is cut short from running, and its commands from reading it.
            let (mut bash, script) =
                (connection.as_root("exec bash -s"), format!("{{\n{}\n}} </dev/null\n", step.script));
            let ran = backend::watch(self.backend, instance, |_| log.record(run(&mut bash).input(script)));
            match (&step.preset, ran) {
                (Some(preset), Ok(())) => drop(build.hosts.insert(preset.clone(), helper.take_reached()?)),
                // The software works, though this host may have no way to its registry.
                (Some(preset), Err(error)) if !error.is_cancelled() && !connection.has_closed() => {
                    self.progress.warn(&format!(
                        "the preset `{preset}` has learned no hosts, as the probe of {} failed (see {}); \
                         `bothy images build --refresh` tries again",
                        build.name,
                        self.cache.build_dir(&build.id).join("build.log").display(),
                    ));
                }
                (_, ran) => ran.context(step.title)?,
            }
        }
        if !tools.is_empty() {
            build.pins = tools::read_pins(&connection, tools)?;
        }
        self.progress.step(&format!("Building {}: shutting down", build.name));
        match build.bundle {
            Some(_) => {
                wait::until_true("the guest to turn itself off", LOGIN_LIMIT, || Ok(!self.backend.is_running(instance)))
            }
            None => self.shut_down(instance, &helper),
        }
    }

    pub(super) fn shut_down(&self, instance: &Instance, helper: &Helper) -> Result<()> {
        // An aarch64 guest without firmware has no power button. The connection may close before the answer comes.
        let _ = helper.connection()?.ask(&Request::PowerOff);
        helper.stop()?;
        self.backend.shut_down(instance)
    }

    /// Starts a clone of `parent`.
    pub(super) fn boot(&self, instance: &Instance, parent: &Build, confined: bool, policy: Policy) -> Result<Helper> {
        self.backend.clone_system(instance, &parent.disk)?;
        let key = KeyPair::of_images(self.cache.store)?;
        let helper = Helper::of(self.cache.store, &instance.id)?;
        let origin = if parent.parent.is_none() { Origin::FirstBoot(&key.public) } else { Origin::Boot };
        backend::start_and_reach(
            self.backend,
            instance,
            Launch { origin, confined },
            self.progress,
            |endpoint, alive| ssh::await_greeting(endpoint.ssh_port, endpoint.telling_console.as_deref(), alive),
            |endpoint, ()| {
                let (config, mut refusal) = (helper::Config::for_build(self.route(endpoint)?, policy.clone()), None);
                wait::until_true("the guest to let bothy in", LOGIN_LIMIT, || {
                    if !self.backend.is_running(instance) {
                        return Err(Error::failed("the guest has stopped"));
                    }
                    refusal = helper.start(&config, &|| Ok(())).err();
                    Ok(refusal.is_none())
                })
                .map_err(|error| error.detail(refusal.and_then(|refusal| refusal.detail).unwrap_or_default()))
            },
        )?;
        Ok(helper)
    }

    /// Starts disks that have the guest program, and lets them reach nothing.
    ///
    /// `key` is a VM's own. It goes first, since a Lima VM lets the key of images in to run only `true`.
    pub(super) fn start(&self, instance: &Instance, origin: Origin, key: Option<&Path>) -> Result<Helper> {
        let (helper, launch) =
            (Helper::of(self.cache.store, &instance.id)?, Launch { origin, confined: self.confines });
        let connect = |endpoint: &Endpoint, alive: backend::Alive| {
            let mut route = Route { port: endpoint.port_socket.clone(), ..self.route(endpoint)? };
            route.manager.keys.splice(..0, key.map(|key| self.cache.store.short_path(key)).transpose()?);
            helper.start(&helper::Config::for_build(route, Policy::default()), alive)
        };
        backend::start_and_reach(self.backend, instance, launch, self.progress, connect, |_, ()| Ok(()))?;
        Ok(helper)
    }

    /// Over ssh, since a base has nothing else.
    pub(super) fn route(&self, endpoint: &Endpoint) -> Result<Route> {
        let keys = vec![self.cache.store.short_path(&KeyPair::of_images(self.cache.store)?.path)?];
        let (port, console) = (endpoint.ssh_port, endpoint.telling_console.clone());
        let manager = Login { account: MANAGER.into(), port, keys, known_hosts: None, console };
        Ok(Route { manager, port: None })
    }

    /// Ends a building machine's processes and removes its sockets and logs.
    pub(super) fn dismiss(&self, instance: &Instance) -> Result<()> {
        cancel::shielded(|| {
            Helper::of(self.cache.store, &instance.id)?.stop()?;
            self.backend.power_off(instance)?;
            store::remove(&self.cache.store.runs_dir().join(&instance.id))
        })
    }

    /// Keeps only the log of a failed build. What cannot be removed now falls to the next sweep.
    fn discard(&self, build: &Build, mut error: Error) -> Error {
        let folder = self.cache.build_dir(&build.id);
        let kept_log = self.cache.store.state_dir.join("failed-build.log");
        if !error.is_cancelled() && std::fs::rename(folder.join("build.log"), &kept_log).is_ok() {
            error = error.hint(format!("the whole log is in {}", kept_log.display()));
        }
        let _ = self.backend.delete_disk(&build.disk).and_then(|()| store::remove(&folder));
        error
    }
}
