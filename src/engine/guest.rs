//! All that the engine asks of a guest and of its helper. `link.rs` has the real thing.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use crate::backend::{Backend, Instance, Launch};
use crate::error::Result;
use crate::guest::Shell;
use crate::guest::agents::Briefing;
use crate::guest::agents::settings::Merged;
use crate::guest::home::Report;
use crate::guest::secrets::Parcel;
use crate::guest::user::User;
use crate::guest::wake::{Gateway, HostSettings, PackState};
use crate::helper::Forward;
use crate::network::log::Log;
use crate::network::policy::Policy;
use crate::network::proxy::{Authority, Binding};
use crate::progress::Progress;
use crate::project::{Admission, Marketplace};
use crate::protocol::service::{Spec, Started, Status};
use crate::protocol::task::Task;
use crate::store::Store;
use crate::workspace::{FastForward, Head, Unsaved, Watch};

/// Where a guest is found.
pub struct Site<'a> {
    pub store: &'a Store,
    pub backend: &'a dyn Backend,
    pub name: String,
    /// The VM's folder on the host, which holds its keys.
    pub dir: PathBuf,
    pub instance: Instance,
    /// Where the user's commands run, from the home folder.
    pub project_dir: String,
    /// The guest's copy of the project, from the home folder.
    pub code_dir: String,
    /// What the host remembers of the files in that copy.
    pub notes: PathBuf,
    pub is_trusted: bool,
}

/// How far a guest has come before.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Waking {
    /// A new system beside a data disk that has never been used.
    Blank,
    /// A new system, which has yet to get its host key.
    New,
    Again,
    /// It has been running all along.
    Reconnected,
}

/// What a guest and its helper are told after each start.
pub struct Orders {
    pub waking: Waking,
    /// Those that came with another's memory.
    pub ends_programs: bool,
    pub machine_id: String,
    pub locked: bool,
    /// Where to mount the shared folder.
    pub mount: Option<String>,
    pub packs: PackState,
    /// `None` leaves it those that it has.
    pub host_settings: Option<HostSettings>,
    pub policy: Policy,
    pub gateway: Gateway,
    /// Without their values.
    pub bindings: Option<(Authority, Vec<Binding>)>,
}

/// Called once the guest answers, and again if the boot is repeated.
pub type MakeOrders<'a> = &'a dyn Fn() -> Result<Orders>;

pub trait Guest {
    /// Before a fork's first boot: its disks still know only their source, a VM or an item in the trash.
    fn inherit_access(&self, source_dir: &Path) -> Result<()>;
    /// Puts what a fork has to inherit into the folder of a trashed snapshot, which may outlast this VM.
    fn leave_access(&self, item_dir: &Path) -> Result<()>;
    /// Powers it on, wakes it and connects its helper. If any of that fails, the power is off.
    fn start(&self, launch: Launch, orders: MakeOrders, progress: &dyn Progress) -> Result<Orders>;
    /// The same for a guest that has power already, and keeps it if this fails.
    fn reach(&self, orders: MakeOrders) -> Result<Orders>;
    fn is_connected(&self) -> bool;
    /// Leaves the connection, with the user's sessions on it, to the next helper.
    fn end_helper(&self) -> Result<()>;
    /// Ends the helper and its connection. The guest may run on.
    fn disconnect(&self) -> Result<()>;
    /// Also removes what was kept for this run.
    fn end_run(&self) -> Result<()>;
    /// Keeps this process's variables for the run, unless that has had a helper. Says whether the run's are known.
    fn keep_environment(&self) -> Result<bool>;
    /// For what else must hold until the run ends.
    fn note_file(&self) -> PathBuf;

    fn set_policy(&self, policy: Policy) -> Result<()>;
    /// Opens these and closes all others. Each comes back with the host port that it got, which is none of `reserved`.
    fn set_forwards(&self, forwards: Vec<Forward>, reserved: BTreeSet<u16>) -> Result<Vec<Forward>>;
    fn set_bindings(&self, authority: Authority, bindings: Vec<Binding>) -> Result<()>;
    /// The names of the bindings that have a value.
    fn held_secrets(&self) -> Result<BTreeSet<String>>;
    fn set_agent(&self, socket: Option<PathBuf>) -> Result<()>;
    /// Lets it reach any public address until the result is dropped.
    fn learn(&self) -> Result<Box<dyn Any>>;
    fn network_log(&self) -> Log;

    fn set_host_settings(&self, settings: &HostSettings) -> Result<()>;
    /// The certificate of the VM's own authority.
    fn trust(&self, certificate: &str) -> Result<()>;
    /// Runs `work` while both file systems are whole on their disks and take no writes.
    fn while_frozen(&self, work: &dyn Fn() -> Result<()>) -> Result<()>;
    /// None of its programs runs until it is released or woken.
    fn hold(&self) -> Result<()>;
    fn release(&self) -> Result<()>;
    fn flush(&self) -> Result<()>;
    /// Ends the user's programs and leaves both disks whole, so that the power can be cut. Then it starts `ready` again.
    fn park(&self, packs: &PackState, ready: Vec<String>) -> Result<()>;
    /// Returns once it is off.
    fn shut_down(&self) -> Result<()>;

    fn report(&self) -> Result<Report>;
    fn set_vars(&self, vars: &BTreeMap<String, String>) -> Result<()>;
    fn brief(&self, briefing: &Briefing) -> Result<()>;
    /// Returns the paths in the project that are taken by other files.
    fn hand_over(&self, parcel: &Parcel) -> Result<Vec<String>>;
    fn merge_marketplaces(&self, earlier: &Merged, wanted: &[Marketplace]) -> Result<Merged>;
    /// `None` unless it has a copy of a checkout.
    fn watch_setup(&self) -> Result<Option<Watch>>;
    /// Returns its exit code, or `None` if the guest was lost.
    fn run_setup(&self, script: &str, on_line: &(dyn Fn(&str) + Sync)) -> Result<Option<i32>>;
    /// Unless it is running.
    fn launch_start(&self, script: &str) -> Result<()>;
    fn end_start(&self) -> Result<()>;
    fn await_ports(&self, ports: &[u16], of_start: bool) -> Result<Started>;
    /// Starts each anew.
    fn launch_services(&self, specs: Vec<Spec>) -> Result<()>;
    fn end_services(&self, names: Vec<String>) -> Result<()>;
    /// Returns the first that has failed.
    fn await_services(&self, names: &[String]) -> Result<Option<(String, Status)>>;
    fn end_of_log(&self, task: Task) -> Result<String>;

    fn clone_repo(&self, url: &str, progress: &dyn Progress) -> Result<()>;
    /// Returns the checkout's commit, and the ignored paths that stay behind.
    fn copy_in(&self, checkout: &Path, progress: &dyn Progress) -> Result<(Option<Head>, Vec<String>)>;
    fn admit(&self, checkout: &Path, admission: &Admission) -> Result<()>;
    fn create_empty(&self, is_personal: bool) -> Result<()>;
    fn can_fast_forward(&self, checkout: &Path, to: &Head) -> Result<bool>;
    fn fast_forward(&self, checkout: &Path, to: &Head) -> Result<FastForward>;
    /// `None` if all its work exists elsewhere too.
    fn unsaved(&self, checkout: Option<&Path>) -> Result<Option<Unsaved>>;

    /// For the user's own commands, which the engine has no part in.
    fn run_dir(&self) -> Option<PathBuf>;
    fn user(&self) -> Result<User>;
    fn shell(&self) -> Result<Box<dyn Shell>>;
    fn ssh_port(&self) -> Result<u16>;
}
