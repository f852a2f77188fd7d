//! Disks, power, size and an ssh endpoint: all that differs between hypervisors.

mod accel;
mod boot;
mod checkpoint;
mod lima;
pub mod qcow2;
mod qemu;
mod qmp;
mod share;
mod stall;

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

pub use self::accel::Accelerator;
pub use self::boot::{Alive, start_and_reach, watch, with_logs};
pub use self::checkpoint::{Checkpoint, MEMORY_FILE, SHARED_MEMORY_FILE};
use crate::error::Result;
use crate::host::Arch;
use crate::host::programs::Program;
use crate::progress::Progress;
use crate::settings::{AccelSetting, BackendKind};
use crate::size::{Bytes, Size};
use crate::store::Store;

/// The account through which bothy manages a guest. cloud-init makes it on a base's first boot.
pub const MANAGER: &str = "bothy";
pub const MANAGER_UID: u32 = 2000;
/// Not under `/home`, which the data disk covers.
pub const MANAGER_HOME: &str = "/var/lib/bothy-manager";

/// The files in an [`Instance::kernel_dir`].
pub const KERNEL: &str = "vmlinuz";
pub const INITRD: &str = "small-initrd";

/// A machine that a backend can run: a user's VM, or one that builds an image.
#[derive(Clone, Debug)]
pub struct Instance {
    /// Names its folder of sockets and logs.
    pub id: String,
    pub system_disk: String,
    pub data_disk: Option<String>,
    pub size: Size,
    /// The kernel and initrd, for a system disk that has no boot loader.
    pub kernel_dir: Option<PathBuf>,
    pub extras: Extras,
}

impl Instance {
    /// Without a display, the GRUB of Debian's x86-64 image resets the machine as it starts the kernel. The address is
    /// out of the way of the other devices, which suspended memory expects where they were.
    fn display_device(&self, arch: Arch) -> Option<&'static str> {
        (arch == Arch::X86_64 && self.kernel_dir.is_none()).then_some("VGA,bus=pcie.0,addr=0x18")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hypervisor {
    Qemu,
    /// macOS's own.
    Vz,
}

impl Hypervisor {
    pub fn name(self) -> &'static str {
        match self {
            Self::Qemu => "qemu",
            Self::Vz => "vz",
        }
    }

    /// Whether the `.git` of a shared folder is read-only.
    pub fn guards_git(self) -> bool {
        self == Self::Qemu
    }
}

/// What few machines have.
#[derive(Clone, Debug, Default)]
pub struct Extras {
    /// A folder of the host's that the guest can mount. Such a machine cannot use saved memory.
    pub share: Option<PathBuf>,
    /// Whether to offer a translator for amd64 programs, where the hypervisor has one.
    pub runs_amd64: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Launch<'a> {
    pub origin: Origin<'a>,
    /// No route out: the guest reaches only what is carried over its link.
    pub confined: bool,
}

/// Where a guest's memory comes from. All but the first two need [`Backend::memory`].
#[derive(Clone, Copy, Debug)]
pub enum Origin<'a> {
    Boot,
    /// A base's first boot, on which cloud-init lets this public key in as the manager.
    FirstBoot(&'a str),
    /// A boot whose memory is to be saved as this file, for many clones to share.
    BootToShare(&'a Path),
    /// Loads this file and stays paused, so that the disks fit it until [`Backend::unpause`].
    Memory(&'a Path),
}

impl Origin<'_> {
    pub fn boots(self) -> bool {
        !matches!(self, Self::Memory(_))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Power {
    Running,
    Stopped,
    SystemDiskGone,
    DataDiskGone,
}

#[derive(Clone, Copy, Debug)]
pub struct Status {
    pub power: Power,
    /// As the backend has it, which someone may have changed.
    pub size: Size,
}

/// Why a guest that was started is not executing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Trouble {
    /// It can carry on.
    Paused,
    /// It can carry on once the host has room.
    HostDiskFull,
    Dead(String),
}

#[derive(Clone, Debug)]
pub struct Endpoint {
    /// On the host's loopback.
    pub ssh_port: u16,
    /// The socket of a virtio port on which the guest program waits.
    pub port_socket: Option<PathBuf>,
    pub nameserver: Ipv4Addr,
    /// If systemd says there what it has started.
    pub telling_console: Option<PathBuf>,
}

pub struct Logs {
    pub console: PathBuf,
    pub hypervisor: PathBuf,
}

/// A disk image that becomes the first layer.
pub struct BaseDisk<'a> {
    pub image: &'a Path,
    /// The manager's private key; its public half lies beside it, as `.pub`.
    pub manager_key: &'a Path,
}

pub trait Backend: Sync {
    fn kind(&self) -> BackendKind;
    fn programs(&self) -> Vec<Program>;
    /// For people. Fails if it is too old, or cannot run.
    fn describe_version(&self) -> Result<String>;
    /// All that a proof of [`Launch::confined`] depends on, beside the host's system.
    fn describe_confinement(&self) -> Result<String> {
        self.describe_version()
    }
    fn accelerator(&self) -> &Accelerator;
    /// Saved memory, where the hypervisor has it.
    fn memory(&self) -> Option<&dyn Memory>;

    /// Where a disk can rest on another. Elsewhere a copy is whole, and is made of a stopped instance only.
    fn layers(&self) -> Option<&dyn Layers>;
    /// The one that a system disk was made for, whatever the settings say now. Without a disk, the one for a new base.
    fn hypervisor(&self, system_disk: Option<&str>) -> Hypervisor;
    /// What such a machine has to do without on this host.
    fn shortcomings(&self, _instance: &Instance) -> Vec<String> {
        Vec::new()
    }
    /// Asks the hypervisor of a running instance, whoever started it.
    fn is_confined(&self, instance: &Instance) -> Result<bool>;

    /// Makes the instance's system disk from a base.
    fn import(&self, instance: &Instance, base: &BaseDisk) -> Result<()>;
    /// Makes a disk of a qcow2 file from another host, which it may use up. A system disk comes with its instance.
    fn take_in(&self, disk: &str, file: &BaseDisk, backing: Option<&str>, system_of: Option<&Instance>) -> Result<()>;
    /// Makes the instance's system disk as a copy of `parent`, which never changes again.
    fn clone_system(&self, instance: &Instance, parent: &str) -> Result<()>;
    /// Makes a data disk: blank, or a copy of `parent`.
    fn create_data(&self, disk: &str, parent: Option<&str>, size: Bytes) -> Result<()>;
    /// Every disk, whether or not a record refers to it.
    fn disks(&self) -> Result<Vec<String>>;
    fn disk_path(&self, disk: &str) -> PathBuf;
    /// The disk that this one cannot be read without.
    fn backing_disk(&self, disk: &str) -> Result<Option<String>>;
    fn delete_disk(&self, disk: &str) -> Result<()>;

    /// Powers a stopped instance on at its size, without waiting for the guest. Disks grow but never shrink.
    fn start(&self, instance: &Instance, launch: Launch) -> Result<()>;
    fn endpoint(&self, instance: &Instance) -> Result<Endpoint>;
    /// Enters no guest.
    fn status(&self, instances: &[Instance]) -> Result<Vec<Status>>;
    /// Whether any of its processes is alive. Cheap enough for every `exec`.
    fn is_running(&self, instance: &Instance) -> bool;
    fn trouble(&self, instance: &Instance) -> Option<Trouble>;
    fn unpause(&self, instance: &Instance) -> Result<()>;
    fn logs(&self, instance: &Instance) -> Logs;
    /// Presses the power button and waits for the guest to shut down.
    fn shut_down(&self, instance: &Instance) -> Result<()>;
    /// Cuts the power, in any state.
    fn power_off(&self, instance: &Instance) -> Result<()>;
}

/// Saving a running guest's memory, to clone it or to carry on later.
pub trait Memory {
    /// Changes with all that memory which is saved now would depend on.
    fn fingerprint(&self, size: Size) -> Result<String>;
    /// Why this file cannot be loaded into that machine here. One that `has_programs` keeps its accelerator.
    fn misfit(&self, instance: &Instance, file: &Path, has_programs: bool) -> Option<String>;
    fn pause(&self, instance: &Instance) -> Result<()>;
    /// Leaves the guest paused. Until the file is synced, a power cut may damage it. With `for_forks`, those who
    /// start from it share the [`SHARED_MEMORY_FILE`] beside it, which may be deleted once they run.
    fn save(&self, instance: &Instance, file: &Path, for_forks: bool, progress: &dyn Progress) -> Result<fs_err::File>;
}

/// Changing the layers under a guest, which may be running.
pub trait Layers {
    /// In one step, moves a running guest onto the instance's disks, which are empty and rest on those that it has.
    fn switch(&self, instance: &Instance) -> Result<()>;
    /// Whether a running guest writes to the instance's disks.
    fn has_switched(&self, instance: &Instance) -> Result<bool>;
    /// Shortens long chains, by copying some of the `own` layers into the top. A running guest does it in the
    /// background, and rests on them until [`Self::finish_merge`].
    fn merge(&self, instance: &Instance, own: &BTreeSet<String>) -> Result<()>;
    /// Unless it `may_wait`, one that is still copying is given up.
    fn finish_merge(&self, instance: &Instance, may_wait: bool) -> Result<()>;
}

/// Every backend, since each VM remembers its own. Making them touches nothing.
pub struct Backends {
    qemu: qemu::Qemu,
    lima: lima::Lima,
}

impl Backends {
    pub fn new(store: &Store, accel: AccelSetting) -> Self {
        Self {
            qemu: qemu::Qemu::new(store.clone(), Accelerator::new(store, accel)),
            lima: lima::Lima::new(store.clone(), accel),
        }
    }

    pub fn get(&self, kind: BackendKind) -> &dyn Backend {
        match kind {
            BackendKind::Qemu => &self.qemu,
            BackendKind::Lima => &self.lima,
        }
    }

    pub fn all(&self) -> [&dyn Backend; 2] {
        [&self.qemu, &self.lima]
    }
}
