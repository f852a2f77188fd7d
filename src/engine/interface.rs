//! What a client asks of an engine. Each argument and answer is plain data, so the two need not share a process.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{Read, Write};
use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::images::{Built, Image, Outlook};
pub use super::observe::Seen;
use super::record::Snapshot;
use super::snapshot::SnapshotRow;
use super::stock::{Goods, Offer};
use super::system::{Order, Source};
use super::trash::{Fate, Item, TrashRow};
use super::{
    Candidate, Chore, Effects, LeaseRow, Leftover, Manifest, Paper, Pool, PoolRow, Record, Row, SetupWish, Space,
    Supplies,
};
use crate::error::{Error, Result};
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
    /// Builds the layers that are missing or older than `stale_before`.
    fn build_image(
        &self,
        contents: &Contents,
        size: &Size,
        stale_before: &Option<Timestamp>,
        progress: &dyn Progress,
    ) -> Result<Built>;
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
    /// The items in the trash whose week is over, and those and the cached setups that have to give way.
    Overdue,
    Items(Vec<String>),
    /// By key. A layer that a VM has begun to use meanwhile stays on disk for it.
    Images(Vec<String>),
    /// Of the pool with this id, or of all. A pool makes new ones when it is next used.
    Spares(Option<String>),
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
