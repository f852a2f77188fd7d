//! What a client asks of an engine. Each argument and answer is plain data, so the two need not share a process.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{Read, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::images::{self, Image, Outlook};
pub use super::observe::Seen;
use super::record::Snapshot;
use super::snapshot::SnapshotRow;
use super::stock::{self, Goods, Offer};
use super::system::{self, Order, Source};
use super::trash::{Fate, Item, TrashRow, restore};
use super::{
    Candidate, Chore, Effects, LeaseRow, Leftover, Locked, Machines, Manifest, Paper, Pool, PoolRow, Record, Reserved,
    Row, SetupWish, Space, Supplies, arrival, cargo, expiry, listing, memory, observe, remove, step,
};
use crate::error::{Error, Result};
use crate::host::locked;
use crate::host::mirrors::Mirrors;
use crate::image::Contents;
use crate::network::destination::Destination;
use crate::plan::{Standing, State, Step};
use crate::progress::Progress;
use crate::project::{Folder, Pins};
use crate::settings::{BackendKind, Enforcement};
use crate::size::{Bytes, Size};
use crate::store;

pub trait Engine: Send + Sync {
    fn list(&self) -> Result<Vec<Row>>;
    /// A VM's name and record.
    fn find(&self, key: &Key) -> Result<Option<(String, Record)>>;
    /// Every VM's name with its record, or with why that cannot be read.
    fn records(&self) -> Result<Records>;
    /// A running guest is given `patience` to answer.
    fn observe(&self, vm: &str, patience: &Duration) -> Result<Seen>;
    /// With `is_used`, it is not idle from now on.
    fn pulse(&self, vm: &str, is_used: &bool) -> Result<Pulse>;
    fn state(&self, vm: &str) -> Result<State>;
    /// What removing it would free.
    fn size_of(&self, vm: &str) -> Result<Bytes>;
    fn snapshots(&self, vm: &str) -> Result<Vec<SnapshotRow>>;
    fn paper(&self, vm: &str, paper: &Paper) -> Result<Option<String>>;
    fn standing(&self, vm: &str) -> Result<Standing>;
    /// The folder with the socket that leads to its guest, if that is connected.
    fn run_dir(&self, vm: &str) -> Result<Option<PathBuf>>;

    /// `None` only for a claim that does not wait.
    fn lock(&self, claim: &Claim, progress: &dyn Progress) -> Result<Option<Token>>;
    fn unlock(&self, token: &Token) -> Result<()>;
    /// On the VM whose name `token` holds.
    fn take(&self, token: &Token, step: &Step, supplies: &Supplies, progress: &dyn Progress) -> Result<Taken>;
    fn assist(&self, token: &Token, chore: &Chore, progress: &dyn Progress) -> Result<()>;

    /// For this VM, or a new one. With `may_prove` it boots guests to find out, if need be.
    fn enforcement(&self, vm: &Option<String>, may_prove: &bool, progress: &dyn Progress) -> Result<Enforcement>;
    fn outlook(&self, wish: &Wish, progress: &dyn Progress) -> Result<Outlook>;
    /// Builds what the image with an outlook's key lacks.
    fn prepare(&self, image: &str, order: &Order, progress: &dyn Progress) -> Result<Source>;
    /// The exact versions of these tools of that image. With `afresh`, the newest.
    fn pin_tools(&self, image: &str, names: &BTreeSet<String>, afresh: &bool, progress: &dyn Progress) -> Result<Pins>;
    /// The cached setups for a new VM from that image, the last used first.
    fn kept_setups(&self, image: &str, wish: &SetupWish) -> Result<Vec<Candidate>>;
    /// Builds the layers that are missing or older than `stale_before`, and returns their names.
    fn build_image(
        &self,
        contents: &Contents,
        size: &Size,
        stale_before: &Option<Timestamp>,
        progress: &dyn Progress,
    ) -> Result<Vec<String>>;
    /// By preset, the package mirrors of a system from this build.
    fn mirrors(&self, build: &Option<String>) -> Result<BTreeMap<String, BTreeSet<Destination>>>;
    /// All of them, or those that go with the one whose key begins like `to_remove`, which no VM may need.
    fn images(&self, to_remove: &Option<String>) -> Result<Vec<Image>>;
    /// Whether it has the archive for the `from` with this digest.
    fn has_bundle(&self, digest: &str, progress: &dyn Progress) -> Result<bool>;
    /// To another engine of the same cluster.
    fn offer(&self, goods: &Goods) -> Result<Offer>;
    /// Takes what it lacks of that. For a VM that it is `to_run`, it takes only the memory that fits.
    fn fetch(&self, offer: &Offer, to_run: &Option<Size>, progress: &dyn Progress) -> Result<()>;

    /// How many more VMs of this size it can run well. At least one.
    fn room_for(&self, size: &Size) -> Result<usize>;
    fn pools(&self) -> Result<Vec<PoolRow>>;
    /// Also those whose pool is gone.
    fn leases(&self) -> Result<Vec<LeaseRow>>;
    fn set_pool(&self, pool: &Pool, progress: &dyn Progress) -> Result<()>;
    /// With spares for VMs that are made of these supplies.
    fn fill_pool(&self, id: &str, supplies: &Supplies, progress: &dyn Progress) -> Result<()>;
    /// Has that done in the background.
    fn refill_pool(&self, id: &str) -> Result<()>;

    /// That of its guests. Fails unless VMs on this backend can come and go.
    fn architecture(&self, backend: &BackendKind) -> Result<String>;
    /// Of a VM that has no power.
    fn manifest(&self, token: &Token, progress: &dyn Progress) -> Result<Manifest>;
    /// The names of those of its pieces that have to be sent here.
    fn lacking(&self, manifest: &Manifest, progress: &dyn Progress) -> Result<BTreeSet<String>>;

    fn space(&self) -> Result<Space>;
    fn leftovers(&self) -> Result<Vec<Leftover>>;
    fn fate(&self, vm: &str, dropped: &Dropped) -> Result<Fate>;
    fn trash(&self, progress: &dyn Progress) -> Result<Trash>;
    /// The one with this id, or else the newest of the VM with this name.
    fn item(&self, wanted: &str) -> Result<Item>;
    fn delete(&self, garbage: &Garbage, progress: &dyn Progress) -> Result<()>;
}

/// What an engine does beside its calls: the files of a VM that moves, and container images, are too large for one.
pub trait Dock: Engine {
    fn send(&self, token: &Token, pieces: &BTreeSet<String>, sink: &mut dyn Write) -> Result<()>;
    /// They are kept for the VM that is to arrive under the token's name.
    fn receive(&self, token: &Token, source: &mut dyn Read) -> Result<()>;
    fn receive_bundle(&self, digest: &str, source: &mut dyn Read) -> Result<()>;
}

pub type Records = Vec<(String, Result<Record>)>;
/// The ids of all its folders, and the items that can be read, the oldest first.
pub type Trash = (Vec<String>, Result<Vec<TrashRow>>);

#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct Pulse {
    pub is_running: bool,
    pub is_connected: bool,
    /// Its time is up.
    pub is_due: bool,
    /// `None` if it has never been used.
    pub idle: Option<Duration>,
}

impl Pulse {
    /// So that nothing is skipped as needless.
    pub(super) const UNKNOWN: Self = Self { is_running: true, is_connected: false, is_due: false, idle: None };
}

#[derive(Deserialize, Serialize)]
pub enum Dropped {
    Vm,
    Snapshot(Snapshot),
    /// Its disks as they are now, when this snapshot is restored.
    StateFor(Snapshot),
}

#[derive(Deserialize, Serialize)]
pub enum Garbage {
    /// The items in the trash whose week is over, those and the cached setups that have to give way,
    /// and the spares of checkouts that are gone.
    Overdue,
    Items(Vec<String>),
    /// By key. A layer that a VM has begun to use meanwhile stays on disk for it.
    Images(Vec<String>),
    /// A pool makes new ones when it is next used.
    Spares,
    /// Those of these paths that still are.
    Leftovers(Vec<PathBuf>),
}

#[derive(Deserialize, Serialize)]
pub enum Key {
    Id(uuid::Uuid),
    Name(String),
    /// Also finds the VM of a folder that was moved here. That of a folder which this one replaced is in the way.
    Folder(Folder),
}

#[derive(Clone, Deserialize, Serialize)]
pub enum Claim {
    /// Whether or not a VM has it.
    Name(String),
    NameUnlessBusy(String),
    /// Held by the command that a throwaway VM of this name serves.
    Owner(String),
    /// Of the pool with this id, unless it is leased. It does not wait.
    Seat(String, u32),
}

impl Claim {
    /// The one that it lets steps be taken on.
    pub fn name(&self) -> Option<&str> {
        if let Self::Name(name) | Self::NameUnlessBusy(name) = self { Some(name) } else { None }
    }
}

/// Stands for a lock that the engine holds for its client.
#[derive(Clone, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub struct Token {
    id: String,
    /// That of a VM, if the lock was taken on one.
    pub name: String,
}

impl Token {
    pub fn new(name: &str) -> Self {
        Self { id: store::new_id(), name: name.to_owned() }
    }
}

/// What a project wants of a host.
#[derive(Clone, Deserialize, Serialize)]
pub struct Wish {
    pub contents: Contents,
    /// The one that it has.
    pub vm: Option<String>,
    pub folder: Option<PathBuf>,
    pub mounts: bool,
}

/// A step that fails halfway may still have changed the VM.
#[derive(Default, Deserialize, Serialize)]
pub struct Taken {
    pub vm: Option<(String, Record)>,
    pub effects: Effects,
    pub failure: Option<Error>,
    /// A named host says so after each step, and this machine after [`Step::Recover`].
    pub is_connected: bool,
}

pub(super) fn redeem(machines: &Machines, token: &Token) -> Result<Reserved> {
    locked(&machines.locks).get(token).cloned().ok_or_else(|| Error::failed("that lock is not held"))
}

impl Engine for Machines {
    fn list(&self) -> Result<Vec<Row>> {
        listing::list(self)
    }

    fn find(&self, key: &Key) -> Result<Option<(String, Record)>> {
        let vm = match key {
            Key::Id(id) => Ok(self.readable_vms()?.into_iter().find(|vm| vm.record.id == *id)),
            Key::Name(name) => self.load(name),
            Key::Folder(folder) => self.of_folder(folder),
        };
        Ok(vm?.map(|vm| (vm.name, vm.record)))
    }

    fn records(&self) -> Result<Records> {
        Machines::records(self)
    }

    fn observe(&self, vm: &str, patience: &Duration) -> Result<Seen> {
        observe::observe(&self.named(vm)?, *patience)
    }

    fn pulse(&self, vm: &str, is_used: &bool) -> Result<Pulse> {
        let vm = self.named(vm)?;
        if *is_used {
            expiry::note_use(&vm);
        }
        let (is_due, idle) = (expiry::is_due(&vm), expiry::idle_time(&vm));
        Ok(Pulse { is_running: vm.is_running(), is_connected: vm.is_connected(), is_due, idle })
    }

    fn state(&self, vm: &str) -> Result<State> {
        let vm = self.named(vm)?;
        Ok(Row::state(&vm.record, vm.backend().status(&[vm.instance()])?[0].power))
    }

    fn size_of(&self, vm: &str) -> Result<Bytes> {
        self.named(vm)?.size_on_disk()
    }

    fn snapshots(&self, vm: &str) -> Result<Vec<SnapshotRow>> {
        Ok(self.named(vm)?.snapshot_rows())
    }

    fn paper(&self, vm: &str, paper: &Paper) -> Result<Option<String>> {
        self.named(vm)?.read_paper(*paper)
    }

    fn standing(&self, vm: &str) -> Result<Standing> {
        let vm = self.named(vm)?;
        let (limits, work) = (vm.record.limits(), vm.record.work());
        let (is_running, stops_for_copies) = (vm.is_running(), vm.backend().layers().is_none());
        Ok(Standing { is_running, stops_for_copies, memory_refusal: memory::saver(&vm).err(), limits, work })
    }

    fn run_dir(&self, vm: &str) -> Result<Option<PathBuf>> {
        let vm = self.named(vm)?;
        Ok(vm.guest()?.run_dir().filter(|_| vm.is_connected()))
    }

    fn lock(&self, claim: &Claim, progress: &dyn Progress) -> Result<Option<Token>> {
        let lock = match claim {
            Claim::Name(name) => Some(self.lock_name(name, progress)?),
            Claim::NameUnlessBusy(name) => self.try_lock_name(name)?,
            Claim::Owner(name) => Some(store::lock::Lock::acquire(&self.owner_file(name), || {})?),
            Claim::Seat(pool, seat) => self.try_lock_seat(pool, *seat)?,
        };
        let name = claim.name().unwrap_or_default();
        let (Some(lock), token) = (lock, Token::new(name)) else { return Ok(None) };
        locked(&self.locks).insert(token.clone(), (name.to_owned(), Arc::new(lock)));
        Ok(Some(token))
    }

    fn unlock(&self, token: &Token) -> Result<()> {
        locked(&self.locks).remove(token);
        Ok(())
    }

    fn take(&self, token: &Token, step: &Step, supplies: &Supplies, progress: &dyn Progress) -> Result<Taken> {
        let ((name, lock), mut effects) = (redeem(self, token)?, Effects::default());
        crate::project::check_name(&name)?;
        let is_free = !self.record_file(&name).exists();
        let made = |vm: Locked, effects| {
            let is_connected =
                (self.serves_a_client || *step == Step::Recover) && vm.guest().is_ok_and(|guest| guest.is_connected());
            Taken { vm: Some((vm.vm.name, vm.vm.record)), effects, failure: None, is_connected }
        };
        let vm = match step {
            Step::Forget => return remove::forget(self, &name, progress).map(|()| Taken::default()),
            Step::Create(_) if is_free => system::create(self, (name, lock), supplies, progress)?,
            Step::Arrive if is_free && let (Some(like), Some(manifest)) = (&supplies.like, &supplies.manifest) => {
                arrival::arrive(self, (name, lock), like, manifest, progress)?
            }
            Step::RestoreVm { item, place } if is_free => {
                restore::restore_vm(self, (name, lock), item, *place, progress)?
            }
            Step::ForkItem { item, then } if is_free && let Some(like) = &supplies.like => {
                restore::fork_item(self, (name, lock), item, (like, then), &mut effects, progress)?
            }
            _ => {
                let mut vm = Locked::new(self.named(&name)?, lock);
                let lease = vm.record.lease.clone();
                let failure = step::take(&mut vm, step, supplies, &mut effects, progress).err();
                let ended = lease.filter(|_| vm.record.lease.is_none() || !self.record_file(&vm.name).exists());
                if let Some(Err(error)) = ended.map(|lease| Machines::refill_pool(self, &lease.pool, false)) {
                    effects.warnings.push(format!("cannot fill the pool: {error}"));
                }
                // The token follows a VM that is renamed.
                locked(&self.locks).insert(token.clone(), (vm.name.clone(), vm.lock.clone()));
                return Ok(Taken { failure, ..made(vm, effects) });
            }
        };
        Ok(made(vm, effects))
    }

    fn assist(&self, token: &Token, chore: &Chore, progress: &dyn Progress) -> Result<()> {
        let (name, lock) = redeem(self, token)?;
        Locked::new(self.named(&name)?, lock).attend_to(chore, progress)
    }

    fn enforcement(&self, vm: &Option<String>, may_prove: &bool, progress: &dyn Progress) -> Result<Enforcement> {
        super::enforcement::decide(self, vm.as_deref(), *may_prove, progress)
    }

    fn outlook(&self, wish: &Wish, _: &dyn Progress) -> Result<Outlook> {
        images::outlook(self, wish)
    }

    fn prepare(&self, image: &str, order: &Order, progress: &dyn Progress) -> Result<Source> {
        system::prepare(self, &*images::planned(self, image)?, order, progress)
    }

    fn pin_tools(&self, image: &str, names: &BTreeSet<String>, afresh: &bool, progress: &dyn Progress) -> Result<Pins> {
        images::pin_tools(self, &*images::planned(self, image)?, (names, *afresh), progress)
    }

    fn kept_setups(&self, image: &str, wish: &SetupWish) -> Result<Vec<Candidate>> {
        self.candidates(image, wish)
    }

    fn build_image(
        &self,
        contents: &Contents,
        size: &Size,
        stale_before: &Option<Timestamp>,
        progress: &dyn Progress,
    ) -> Result<Vec<String>> {
        self.refresh_image(contents.clone(), *size, *stale_before, progress)
    }

    fn leftovers(&self) -> Result<Vec<Leftover>> {
        self.all_leftovers()
    }

    fn mirrors(&self, build: &Option<String>) -> Result<BTreeMap<String, BTreeSet<Destination>>> {
        self.cache().mirrors(build.as_deref(), &Mirrors::of_host())
    }

    fn images(&self, to_remove: &Option<String>) -> Result<Vec<Image>> {
        to_remove.as_ref().map_or_else(|| self.all_images(), |prefix| self.images_to_remove(prefix))
    }

    fn has_bundle(&self, digest: &str, _: &dyn Progress) -> Result<bool> {
        Ok(self.cache().bundle_file(digest)?.exists())
    }

    fn offer(&self, goods: &Goods) -> Result<Offer> {
        stock::offer(self, goods)
    }

    fn fetch(&self, offer: &Offer, to_run: &Option<Size>, progress: &dyn Progress) -> Result<()> {
        stock::fetch(self, offer, *to_run, progress)
    }

    fn room_for(&self, size: &Size) -> Result<usize> {
        Ok(crate::host::room::for_vms(size.cpus, size.memory.0))
    }

    fn leases(&self) -> Result<Vec<LeaseRow>> {
        Ok(self.readable_vms()?.iter().filter_map(|vm| vm.record.lease_row(&vm.name)).collect())
    }

    fn pools(&self) -> Result<Vec<PoolRow>> {
        self.pool_rows()
    }

    fn set_pool(&self, pool: &Pool, progress: &dyn Progress) -> Result<()> {
        Machines::set_pool(self, pool, progress)
    }

    fn fill_pool(&self, id: &str, supplies: &Supplies, progress: &dyn Progress) -> Result<()> {
        Machines::fill_pool(self, id, supplies, progress)
    }

    fn refill_pool(&self, id: &str) -> Result<()> {
        Machines::refill_pool(self, id, true)
    }

    fn architecture(&self, backend: &BackendKind) -> Result<String> {
        cargo::architecture(self.host.backend(*backend))
    }

    fn manifest(&self, token: &Token, progress: &dyn Progress) -> Result<Manifest> {
        Manifest::of(&self.named(&redeem(self, token)?.0)?, progress)
    }

    fn lacking(&self, manifest: &Manifest, progress: &dyn Progress) -> Result<BTreeSet<String>> {
        arrival::lacking(self, manifest, progress)
    }

    fn space(&self) -> Result<Space> {
        Machines::space(self)
    }

    fn fate(&self, vm: &str, dropped: &Dropped) -> Result<Fate> {
        self.named(vm)?.fate_of_dropping(dropped)
    }

    fn trash(&self, progress: &dyn Progress) -> Result<Trash> {
        Ok((self.trash_ids()?, self.trash_rows(progress)))
    }

    fn item(&self, wanted: &str) -> Result<Item> {
        self.find_item(wanted)
    }

    fn delete(&self, garbage: &Garbage, progress: &dyn Progress) -> Result<()> {
        match garbage {
            Garbage::Overdue => {
                self.tidy_trash(progress);
                if let Err(error) = self.trim_setups(progress) {
                    progress.warn(&format!("cannot tidy the cache of setup: {error}"));
                }
                if let Err(error) = self.pause_pools(|pool| !self.serves_a_client && !pool.checkout.exists(), progress)
                {
                    progress.warn(&format!("cannot empty the pool of a checkout that is gone: {error}"));
                }
            }
            Garbage::Spares => self.pause_pools(|_| true, progress)?,
            Garbage::Leftovers(paths) => self.remove_leftovers(paths, progress)?,
            Garbage::Items(ids) => self.delete_items(ids, progress)?,
            Garbage::Images(keys) => {
                keys.iter().try_for_each(|key| self.cache().forget(key))?;
                self.release(&[], progress);
            }
        }
        Ok(())
    }
}

impl Dock for Machines {
    fn send(&self, token: &Token, pieces: &BTreeSet<String>, sink: &mut dyn Write) -> Result<()> {
        cargo::send(&self.named(&redeem(self, token)?.0)?, pieces, sink)
    }

    fn receive(&self, token: &Token, source: &mut dyn Read) -> Result<()> {
        arrival::receive(self, &redeem(self, token)?.0, source)
    }

    fn receive_bundle(&self, digest: &str, source: &mut dyn Read) -> Result<()> {
        self.cache().keep_bundle(digest, source)
    }
}
