//! The private `LIMA_HOME`, and the files in it that bothy has to know.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use super::listing;
use crate::backend::Hypervisor;
use crate::error::{Error, Result};
use crate::store::{self, Store, record};

/// Lima's sockets must fit 104 bytes on macOS, after this path and an instance's name.
const MAX_HOME_BYTES: usize = 64;

pub struct Home {
    store: Store,
}

impl Home {
    pub fn new(store: Store) -> Self {
        Self { store }
    }

    /// Where Lima's files are, if there are any. Lima follows links before it measures a socket's path.
    fn path(&self) -> PathBuf {
        let inside = self.store.state_dir.join("lima");
        std::fs::canonicalize(&inside).unwrap_or(inside)
    }

    /// A state folder whose path is too long or too odd for Lima gets a link to a short folder in the user's home.
    pub fn create(&self) -> Result<PathBuf> {
        let inside = self.store.state_dir.join("lima");
        if !inside.exists() {
            store::create_private_dir(&self.store.state_dir)?;
            if store::is_short_and_plain(&fs_err::canonicalize(&self.store.state_dir)?.join("lima"), MAX_HOME_BYTES) {
                store::create_private_dir(&inside)?;
            } else {
                self.link_to_short_folder(&inside)?;
            }
        }
        Ok(self.path())
    }

    fn link_to_short_folder(&self, link: &Path) -> Result<()> {
        let folder = std::env::home_dir().map(|home| home.join(".bothy-lima").join(self.store.fingerprint()));
        let folder = folder.filter(|folder| store::is_short_and_plain(folder, MAX_HOME_BYTES)).ok_or_else(|| {
            Error::failed("both BOTHY_HOME and HOME have paths that are too long or too odd for Lima's sockets")
                .hint("set BOTHY_HOME to a short path of letters and digits")
        })?;
        store::create_private_dir(&folder)?;
        match fs_err::os::unix::fs::symlink(&folder, link) {
            Err(error) if !link.exists() => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// Lima lets this key in as the manager, and uses it for its own checks.
    pub fn install_key(&self, private_key: &Path) -> Result<()> {
        let config = self.create()?.join("_config");
        record::replace(&config.join("user.pub"), &fs_err::read(private_key.with_extension("pub"))?)?;
        record::replace(&config.join("user"), &fs_err::read(private_key)?)
    }

    pub fn install_program(&self, name: &str, script: &str) -> Result<PathBuf> {
        // Named for its text, so that it is never rewritten under a Lima that is about to run it.
        let path = self.create()?.join("_config").join(format!("{name}-{}", &store::digest(&[script.as_bytes()])[..8]));
        if !path.exists() {
            record::replace(&path, script.as_bytes())?;
        }
        fs_err::set_permissions(&path, std::fs::Permissions::from_mode(0o700))?;
        Ok(path)
    }

    pub fn instance_dir(&self, name: &str) -> PathBuf {
        self.path().join(name)
    }

    pub fn has_instance(&self, name: &str) -> bool {
        self.instance_dir(name).join("lima.yaml").exists()
    }

    /// `None` if there is no such instance.
    pub fn hypervisor(&self, name: &str) -> Option<Hypervisor> {
        let file = std::fs::read(self.instance_dir(name).join("lima.yaml")).ok()?;
        let settings: serde_yaml::Value = serde_yaml::from_slice(&file).ok()?;
        Some(if settings["vmType"] == Hypervisor::Qemu.name() { Hypervisor::Qemu } else { Hypervisor::Vz })
    }

    pub fn data_disk_dir(&self, name: &str) -> PathBuf {
        self.path().join("_disks").join(name)
    }

    pub fn unlock_data_disk(&self, name: &str) -> Result<()> {
        store::remove(&self.data_disk_dir(name).join("in_use_by"))
    }

    pub fn instances_then_data_disks(&self) -> Result<Vec<String>> {
        let mut names = store::names_in(&self.path())?;
        names.retain(|name| !name.starts_with('_') && self.instance_dir(name).is_dir());
        names.extend(store::names_in(&self.path().join("_disks"))?);
        Ok(names)
    }

    pub fn qmp_socket(&self, name: &str) -> PathBuf {
        self.instance_dir(name).join("qmp.sock")
    }

    /// What QEMU wrote to stderr, which only the host agent's log has.
    pub fn qemu_errors(&self, name: &str) -> Vec<String> {
        listing::qemu_errors(&fs_err::read_to_string(self.instance_dir(name).join("ha.stderr.log")).unwrap_or_default())
    }

    /// Lima believes pid files, which outlive a reboot of the host. A socket that answers does not.
    fn answers(&self, name: &str, socket: &str) -> bool {
        UnixStream::connect(self.instance_dir(name).join(socket)).is_ok()
    }

    pub fn has_processes(&self, name: &str) -> bool {
        self.answers(name, "ha.sock") || self.answers(name, "qmp.sock")
    }

    /// Both the host agent and the VM, which with vz is inside it.
    pub fn is_up(&self, name: &str) -> bool {
        self.answers(name, "ha.sock")
            && (self.answers(name, "qmp.sock") || self.instance_dir(name).join("vz.pid").exists())
    }

    /// Stale pid files block `limactl start`, and `limactl stop --force` would kill whatever has those pids now.
    pub fn forget_dead_processes(&self, name: &str) -> Result<()> {
        for (socket, pid_files) in [("ha.sock", &["ha.pid", "vz.pid"][..]), ("qmp.sock", &["qemu.pid"])] {
            if !self.answers(name, socket) {
                for file in pid_files.iter().chain([&socket]) {
                    store::remove(&self.instance_dir(name).join(file))?;
                }
            }
        }
        Ok(())
    }
}
