//! The control groups, by which processes are told apart.

use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};

pub const ROOT: &str = "/sys/fs/cgroup";
/// Within the guest program's own.
pub const OF_SETUP: &str = "bothy-setup";
/// Where the commands of the host and of logins run.
const SESSION_UNITS: [&str; 2] = ["bothy-guest.service", "ssh.service"];
/// Beginnings of the names of the units that are the system itself.
const SYSTEM_UNITS: [&str; 7] = ["init.scope", "systemd-", "dbus", "polkit", "serial-getty", "bothy-lima", "lima-"];

/// Relative to [`ROOT`].
pub struct Group(pub PathBuf);

impl Group {
    pub fn of(pid: impl Display) -> Option<Self> {
        let listing = std::fs::read_to_string(format!("/proc/{pid}/cgroup")).ok()?;
        listing.lines().find_map(|line| line.strip_prefix("0::/")).map(|path| Self(path.into()))
    }

    pub fn own() -> io::Result<Self> {
        Self::of("self").ok_or_else(|| io::Error::other("the VM has no unified control groups"))
    }

    pub fn folder(&self) -> PathBuf {
        Path::new(ROOT).join(&self.0)
    }

    pub fn take_in(&self, pid: impl Display) -> io::Result<()> {
        fs_err::create_dir_all(self.folder())?;
        fs_err::write(self.folder().join("cgroup.procs"), pid.to_string())
    }

    pub fn unit(&self) -> Option<&str> {
        self.0
            .iter()
            .filter_map(|part| part.to_str())
            .find(|part| part.ends_with(".service") || part.ends_with(".scope"))
    }

    pub fn holds_sessions(&self) -> bool {
        self.unit().is_some_and(|unit| SESSION_UNITS.contains(&unit))
    }

    pub fn is_a_projects_service(&self) -> bool {
        self.unit().is_some_and(|unit| unit.starts_with("bothy-service@"))
    }

    /// Its unit, if that is neither the system's nor bothy's.
    pub fn added_unit(&self) -> Option<&str> {
        let is_added = !self.holds_sessions() && !self.is_a_projects_service();
        self.unit().filter(|unit| is_added && !SYSTEM_UNITS.iter().any(|start| unit.starts_with(start)))
    }
}

/// Each living process but the kernel's threads.
pub fn members() -> impl Iterator<Item = (rustix::process::Pid, Group)> {
    std::fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(|entry| {
        let pid = rustix::process::Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        std::fs::read_link(entry.path().join("exe")).ok()?;
        Some((pid, Group::of(pid.as_raw_nonzero())?))
    })
}
