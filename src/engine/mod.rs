//! One host's VMs: their records, disks, images and power. It reads no project file, and asks nobody.
//!
//! A client observes a VM, and has the steps of a plan taken on it, through [`Engine`].

pub mod agents;
mod arrival;
mod background;
pub mod calls;
mod cargo;
mod chore;
mod code;
mod connect;
mod departure;
mod enforcement;
pub mod expiry;
pub mod find;
mod footprint;
mod fork;
pub mod guest;
pub mod host;
pub mod images;
pub mod interface;
mod lifecycle;
mod link;
mod listing;
mod local;
mod memory;
pub mod mirror;
mod mount;
mod near;
pub mod network;
mod network_status;
mod observe;
mod packages;
mod paper;
mod pool;
mod ports;
mod power;
mod record;
mod remove;
pub mod secrets;
mod services;
mod setup;
mod setup_cache;
pub mod snapshot;
mod space;
pub mod ssh_config;
mod step;
pub mod stock;
mod sweep;
pub mod system;
pub mod trash;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

pub use self::background::Notices;
pub use self::cargo::{Manifest, carry};
pub use self::chore::Chore;
pub use self::expiry::EXPIRE_COMMAND;
use self::guest::{Guest, Site};
use self::host::Host;
pub use self::images::Image;
pub use self::interface::{Claim, Dock, Dropped, Engine, Garbage, Key, Pulse, Token, Wish};
pub use self::lifecycle::Lifecycle;
pub use self::listing::Row;
pub use self::near::ATTEND_COMMAND;
pub use self::network_status::NetworkStatus;
pub use self::paper::Paper;
pub use self::pool::{LeaseRow, Pool, PoolRow, REFILL_COMMAND};
pub use self::ports::PortRow;
pub use self::record::{Following, Record};
use self::secrets::Refresh;
pub use self::setup_cache::{Candidate, FINISH_COMMAND, SetupWish};
pub use self::space::Space;
pub use self::ssh_config::CONNECT_COMMAND;
pub use self::step::{Effects, Supplies};
pub use self::sweep::Leftover;
pub use self::trash::{Fate, TIDY_COMMAND, TrashRow};
use crate::backend::{Backend, Backends, Instance};
use crate::catalog::Catalog;
use crate::error::Result;
use crate::host::Arch;
use crate::host::{cancel, joined};
use crate::image::{Cache, Contents, Recipe};
use crate::network::log::Log;
use crate::progress::Progress;
use crate::settings::{BackendKind, Settings};
use crate::size::Bytes;
use crate::store::lock::Lock;
use crate::store::{self, Store};

const RECORD_FILE: &str = "vm.json";
/// Marks a home that a named host keeps for one client.
pub const CLIENT_MARK: &str = "client";
/// How long a command that can do without the guest's answer waits for it.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// All of one user's VMs, and what they share.
pub struct Machines {
    pub store: Store,
    pub settings: Settings,
    pub catalog: Catalog,
    pub host: Box<dyn Host>,
    /// That of the guests, which on a named host may be another than here.
    pub arch: Arch,
    /// What a client calls in place of this.
    pub stand_in: Option<Box<dyn Dock>>,
    /// The user's files, ports and secrets are on another machine, which takes the steps that need them.
    serves_a_client: bool,
    /// Those that are held for a client.
    locks: Mutex<BTreeMap<Token, Reserved>>,
    /// By key, those that this command has planned with, so that what is built is what was shown.
    recipes: Mutex<BTreeMap<String, Arc<Recipe>>>,
}

/// A name with its lock.
type Reserved = (String, Arc<Lock>);

impl Machines {
    pub fn new(store: Store, settings: Settings) -> Self {
        let host = Box::new(Backends::new(&store, settings.accel));
        let catalog = Catalog::with_overrides(&store.config_dir);
        let (serves_a_client, (locks, recipes)) = (store.config_dir.join(CLIENT_MARK).exists(), Default::default());
        Self {
            catalog,
            store,
            settings,
            host,
            arch: Arch::of_guests(),
            stand_in: None,
            serves_a_client,
            locks,
            recipes,
        }
    }

    /// That of the named host on which these VMs are.
    fn far(&self) -> Option<&dyn Dock> {
        self.stand_in.as_deref().filter(|_| self.store.host.is_some())
    }

    pub fn engine(&self) -> &dyn Dock {
        self.stand_in.as_deref().unwrap_or(self)
    }

    /// Side by side where each would wait for a named host.
    pub fn both<A, B: Send>(
        &self,
        first: impl FnOnce() -> Result<A>,
        second: impl FnOnce() -> Result<B> + Send,
    ) -> Result<(A, B)> {
        if self.far().is_none() {
            return Ok((first()?, second()?));
        }
        std::thread::scope(|scope| {
            let second = scope.spawn(cancel::inherited(second));
            Ok((first()?, joined(second)?))
        })
    }

    pub fn cache(&self) -> Cache<'_> {
        Cache { store: &self.store }
    }

    pub fn recipe(&self, contents: Contents, backend: BackendKind) -> Result<Recipe> {
        let hypervisor = self.host.backend(backend).hypervisor(None);
        Recipe::new(contents, (backend, hypervisor), &self.settings.sources, &self.catalog)?.resting_on(self.cache())
    }

    fn vm_dir(&self, name: &str) -> PathBuf {
        self.store.vms_dir().join(name)
    }

    fn record_file(&self, name: &str) -> PathBuf {
        self.vm_dir(name).join(RECORD_FILE)
    }

    fn lock_name(&self, name: &str, progress: &dyn Progress) -> Result<Lock> {
        self.lock_here(name, progress).inspect(|_| self.start_watching_room())
    }

    fn lock_here(&self, name: &str, progress: &dyn Progress) -> Result<Lock> {
        self.store.lock(&format!("vm-{name}"), &format!("another bothy to finish with {name}"), progress)
    }

    fn try_lock_name(&self, name: &str) -> Result<Option<Lock>> {
        Ok(self.store.try_lock(&format!("vm-{name}"))?.inspect(|_| self.start_watching_room()))
    }
}

/// A VM as its record was when it was read.
#[derive(Clone)]
pub struct Vm<'a> {
    pub machines: &'a Machines,
    /// The name of its folder, so that a rename is atomic.
    pub name: String,
    pub record: Record,
}

/// A VM that no other command can change. Only this can write its record.
pub struct Locked<'a> {
    vm: Vm<'a>,
    lock: Arc<Lock>,
    /// Stands for its lock on a named host.
    token: Option<Token>,
}

impl<'a> std::ops::Deref for Locked<'a> {
    type Target = Vm<'a>;

    fn deref(&self) -> &Vm<'a> {
        &self.vm
    }
}

impl<'a> Vm<'a> {
    pub fn backend(&self) -> &'a dyn Backend {
        self.machines.host.backend(self.record.backend)
    }

    fn dir(&self) -> PathBuf {
        self.machines.vm_dir(&self.name)
    }

    pub fn instance(&self) -> Instance {
        self.record.instance(self.machines.cache(), &self.record.system)
    }

    pub fn network_log(&self) -> Result<Log> {
        match self.machines.far() {
            Some(_) => self.fetch(Paper::NetworkLog).map(Log::at),
            None => Ok(self.guest()?.network_log()),
        }
    }

    fn guest(&self) -> Result<Box<dyn Guest + 'a>> {
        self.guest_on(self.instance())
    }

    fn guest_on(&self, instance: Instance) -> Result<Box<dyn Guest + 'a>> {
        let code_dir = self.record.code.dir.clone();
        self.machines.host.guest(Site {
            store: &self.machines.store,
            backend: self.backend(),
            name: self.name.clone(),
            dir: self.dir(),
            instance,
            project_dir: self.project_dir(),
            code_dir,
            notes: self.workspace_notes(),
            is_trusted: !self.record.untrusted,
        })
    }

    pub fn is_running(&self) -> bool {
        self.far_pulse().map_or_else(|| self.backend().is_running(&self.instance()), |pulse| pulse.is_running)
    }

    /// `None` for a VM of this machine. A host that does not answer fails whatever is done next.
    fn far_pulse(&self) -> Option<Pulse> {
        self.machines.far().map(|far| far.pulse(&self.name, &false).unwrap_or(Pulse::UNKNOWN))
    }

    /// The project's folder, from the home folder.
    fn project_dir(&self) -> String {
        self.record.mount.as_ref().map_or_else(|| self.record.code.dir.clone(), |mount| format!("../..{mount}"))
    }

    /// The project's folder, as the guest knows it.
    pub fn project_path(&self) -> String {
        self.record.mount.clone().unwrap_or_else(|| format!("/home/{}/{}", crate::guest::USER, self.record.code.dir))
    }

    pub fn console_log(&self) -> Result<PathBuf> {
        match self.machines.far() {
            Some(_) => self.fetch(Paper::Console),
            None => Ok(self.backend().logs(&self.instance()).console),
        }
    }

    /// Of these disks' own files, without the layers below them.
    fn size_of(&self, disks: impl IntoIterator<Item = String>) -> Bytes {
        Bytes(disks.into_iter().map(|disk| store::disk_use(&self.backend().disk_path(&disk))).sum())
    }
}

impl<'a> Locked<'a> {
    fn new(vm: Vm<'a>, lock: Arc<Lock>) -> Self {
        Self { vm, lock, token: None }
    }

    /// Changes the record on disk, and only then here.
    fn update(&mut self, change: impl FnOnce(&mut Record)) -> Result<()> {
        let mut record = self.record.clone();
        change(&mut record);
        if record == self.record {
            return Ok(());
        }
        let write = || store::record::write(&self.machines.record_file(&self.name), &record);
        let kept = record.disks();
        let dropped = Vec::from_iter(self.record.disks().into_iter().filter(|disk| !kept.contains(disk)));
        if self.token.is_some() {
            mirror::write(&self.machines.store, &self.name, &record)?;
            self.have_done(Chore::Amend(Box::new(record.clone())), &crate::progress::Silent)?;
        } else if dropped.is_empty() {
            write()?;
        } else {
            self.machines.let_go(&dropped, write)?;
        }
        self.vm.record = record;
        Ok(())
    }
}
