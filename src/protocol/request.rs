//! What the host asks of the guest program. Each request is the first message on a stream of its own.

use std::ffi::OsString;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::run::Run;
use super::service::Spec;

/// All but `Run` are answered with a [`Reply`].
#[derive(Deserialize, Serialize)]
pub enum Request {
    Run(Run),
    /// After the reply, the stream becomes a connection to this port on the guest's loopback.
    Connect(u16),
    /// For as long as the link lasts, each connection there opens a stream that begins with the address.
    Listen(Address),
    /// One of bothy's own scripts, as root. It runs to its end even if the host hangs up.
    Script(String),
    Wake(Box<Wake>),
    SetClock(SystemTime),
    SetRouting(Routing),
    AddLocale(String),
    /// The certificate of the VM's own authority, in place of any earlier one.
    Trust(Option<String>),
    /// Returns once sshd listens, with the VM's own host key.
    AwaitSshd,
    /// Starts each anew, whether or not it runs.
    LaunchServices(Vec<Spec>),
    EndServices(Vec<String>),
    Flush,
    /// Both file systems take no writes until the stream ends, as it does when the asker dies.
    Freeze(Freeze),
    /// No other program runs until `Release` or `Wake`, so a copy of the memory is woken before its programs go on.
    Hold,
    Release(SystemTime),
    /// Ends these units and all that a boot does not start, and leaves both disks whole, so that the power can be cut.
    /// Those of `ready` are started again first, for memory that is about to be saved.
    Park {
        units: Vec<String>,
        ready: Vec<String>,
    },
    PowerOff,
    /// Watches these folders of the copy too, and answers with the folders in them.
    Watch {
        /// Ends the earlier watch. It is the top of the copy, from the home folder.
        anew_at: Option<OsString>,
        folders: Vec<OsString>,
    },
    /// Answers with the `Changes` since it was last asked.
    TakeChanges,
    /// Answers once there may be any.
    AwaitChanges,
}

#[derive(Deserialize, Serialize)]
pub struct Freeze {
    /// For a host that has stopped without dying.
    pub limit: Duration,
    /// For a cached `setup`: these are stopped meanwhile, and the files in `/tmp` are kept from a boot.
    pub quiet_units: Option<Vec<String>>,
}

pub type Reply<T = ()> = Result<T, Failure>;

#[derive(Debug, Deserialize, Serialize)]
pub struct Failure {
    pub message: String,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Address {
    Tcp(SocketAddr),
    /// It is the user's.
    Unix(String),
    /// Whatever is meant for the outside.
    Gateway,
}

/// All that a guest needs after a start. It is safe to send again.
#[derive(Deserialize, Serialize)]
pub struct Wake {
    pub identity: Identity,
    pub now: SystemTime,
    /// `None` leaves them as they are.
    pub region: Option<Region>,
    pub disks: Disks,
    pub routing: Routing,
    pub locked: bool,
    /// Runs if the guest is not as `locked` says.
    pub lock_script: String,
    /// These run once all of the above is in place.
    pub scripts: Vec<String>,
    pub authority: Option<String>,
    pub services: Vec<String>,
    /// Those that are held end as at a power cut, but for `services`.
    pub ends_programs: bool,
}

/// What tells a guest from the other clones of its memory.
#[derive(Deserialize, Serialize)]
pub struct Identity {
    pub entropy: [u8; 32],
    pub hostname: String,
    pub machine_id: String,
    pub host_private_key: String,
    pub host_public_key: String,
    /// Lines of `authorized_keys`.
    pub manager_keys: String,
    pub user_key: String,
    /// Where ssh is the only way in, the keys must hold at once, and outlast a power cut.
    pub depends_on_ssh: bool,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Eq, Serialize)]
pub struct Region {
    /// Such as `de_DE.UTF-8`.
    pub locale: Option<String>,
    /// Such as `Europe/Berlin`.
    pub time_zone: Option<String>,
}

#[derive(Deserialize, Serialize)]
pub struct Disks {
    /// Only for a data disk that has never been used.
    pub format_script: Option<String>,
    /// Runs if a disk has grown, or the user has no home.
    pub fit_script: String,
    pub always_fit: bool,
}

/// How names and connections lead to the host's proxy.
#[derive(Deserialize, Serialize)]
pub struct Routing {
    pub nameservers: Vec<Ipv4Addr>,
    /// Sets the firewall and the redirects. It runs unless it was the last to do so.
    pub script: String,
}
