//! Where bothy keeps things: paths, versioned records and locks.

pub mod daemon;
pub mod lock;
pub mod record;

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use etcetera::BaseStrategy;
use sha2::{Digest, Sha256};

use self::lock::Lock;
use crate::error::{Error, Result};
pub use crate::host::files::{create_private_dir, disk_use, flush, names_in, remove};
use crate::host::process;
use crate::progress::Progress;

/// Leaves room for `/run/ID/NAME.sock` and ssh's suffix within the 104 bytes of a socket's path on macOS.
const MAX_SOCKET_ROOT_BYTES: usize = 54;
/// Tells a hidden command whose VMs it is for. `BOTHY_ON` is the user's, and would be inherited.
pub const HOST_VARIABLE: &str = "BOTHY_OWN_HOST";
pub const HOST_FILE: &str = "host.json";

#[derive(Clone, Debug)]
pub struct Store {
    pub config_dir: PathBuf,
    pub state_dir: PathBuf,
    /// The named host whose VMs it mirrors, in place of this machine's own.
    pub host: Option<String>,
}

impl Store {
    /// Finds the folders; creates nothing.
    pub fn locate() -> Result<Self> {
        if let Some(home) = std::env::var_os("BOTHY_HOME").filter(|home| !home.is_empty()) {
            return Ok(Self::under(&std::path::absolute(home)?));
        }
        let folders = etcetera::choose_base_strategy()
            .map_err(|error| Error::failed(error.to_string()).hint("set HOME or BOTHY_HOME"))?;
        Ok(Self {
            config_dir: folders.config_dir().join("bothy"),
            state_dir: folders.data_dir().join("bothy"),
            host: None,
        })
    }

    pub fn under(home: &Path) -> Self {
        Self { config_dir: home.to_owned(), state_dir: home.join("state"), host: None }
    }

    pub fn on(&self, host: Option<&str>) -> Self {
        Self { host: host.map(str::to_owned), ..self.clone() }
    }

    pub fn hosts_dir(&self) -> PathBuf {
        self.state_dir.join("hosts")
    }

    /// Of those that the user has added.
    pub fn host_names(&self) -> Result<Vec<String>> {
        let mut names = names_in(&self.hosts_dir())?;
        names.retain(|name| self.hosts_dir().join(name).join(HOST_FILE).exists());
        Ok(names)
    }

    /// For what each host has its own of.
    pub fn host_dir(&self) -> PathBuf {
        self.host.as_ref().map_or_else(|| self.state_dir.clone(), |host| self.hosts_dir().join(host))
    }

    pub fn vms_dir(&self) -> PathBuf {
        self.host_dir().join("vms")
    }

    pub fn images_dir(&self) -> PathBuf {
        self.state_dir.join("images")
    }

    pub fn builds_dir(&self) -> PathBuf {
        self.state_dir.join("builds")
    }

    pub fn runs_dir(&self) -> PathBuf {
        self.host_dir().join("run")
    }

    pub fn secrets_dir(&self) -> PathBuf {
        self.state_dir.join("secrets")
    }

    pub fn trash_dir(&self) -> PathBuf {
        self.state_dir.join("trash")
    }

    pub fn locks_dir(&self) -> PathBuf {
        self.host_dir().join("locks")
    }

    /// Takes the named lock, telling the user if that means waiting. `holder` completes "Waiting for …".
    pub fn lock(&self, name: &str, holder: &str, progress: &dyn Progress) -> Result<Lock> {
        Lock::acquire(&self.lock_file(name)?, || progress.step(&format!("Waiting for {holder}")))
    }

    pub fn try_lock(&self, name: &str) -> Result<Option<Lock>> {
        Lock::try_acquire(&self.lock_file(name)?)
    }

    /// A lock removes its file in the end, and a part of its name may be a named host's word.
    fn lock_file(&self, name: &str) -> Result<PathBuf> {
        match name.contains('/') {
            true => Err(Error::failed(format!("`{name}` cannot name a lock"))),
            false => Ok(self.locks_dir().join(name)),
        }
    }

    /// Held briefly by whoever makes a record refer to something, and by the sweep that deletes what none refers to.
    pub fn lock_references(&self) -> Result<Lock> {
        Lock::acquire(&self.locks_dir().join("references"), || {})
    }

    /// Another name for a path in the state folder, short enough for a socket and plain enough for ssh's options.
    pub fn short_path(&self, path: &Path) -> Result<PathBuf> {
        let Ok(inside) = path.strip_prefix(&self.state_dir) else { return Ok(path.to_owned()) };
        if is_short_and_plain(&self.host_dir(), MAX_SOCKET_ROOT_BYTES) {
            return Ok(path.to_owned());
        }
        Ok(self.link_from_tmp()?.join(inside))
    }

    /// Only a link lives in `/tmp`, so a cleaner that removes it takes nothing from a running VM.
    fn link_from_tmp(&self) -> Result<PathBuf> {
        let uid = rustix::process::geteuid().as_raw();
        let folder = PathBuf::from(format!("/tmp/bothy-{uid}"));
        create_private_dir(&folder)?;
        let found = fs_err::symlink_metadata(&folder)?;
        if !found.is_dir() || found.uid() != uid || found.mode() & 0o077 != 0 {
            let message = format!("{} is not a private folder of yours", folder.display());
            return Err(Error::in_the_way(message).hint("remove it, or set BOTHY_HOME to a short path"));
        }
        let link = folder.join(self.fingerprint());
        match fs_err::os::unix::fs::symlink(&self.state_dir, &link) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error.into()),
            _ => Ok(link),
        }
    }

    /// The words, after `env`, with which another program starts a bothy that uses these folders.
    pub fn own_command(&self) -> Result<Vec<String>> {
        let home = std::env::var_os("BOTHY_HOME").map(|_| format!("BOTHY_HOME={}", self.config_dir.display()));
        let host = self.host.as_ref().map(|host| format!("{HOST_VARIABLE}={host}"));
        Ok(home.into_iter().chain(host).chain([process::own_program()?.display().to_string()]).collect())
    }

    /// Tells this state folder from the user's others.
    pub fn fingerprint(&self) -> String {
        digest(&[self.state_dir.as_os_str().as_encoded_bytes()])[..10].to_owned()
    }
}

pub fn is_short_and_plain(path: &Path, max_bytes: usize) -> bool {
    let bytes = path.as_os_str().as_encoded_bytes();
    bytes.len() <= max_bytes && bytes.iter().all(|byte| byte.is_ascii_alphanumeric() || b"/._-".contains(byte))
}

/// SHA-256 of the parts, in hex. Each is hashed with its length, so that no two lists collide.
pub fn digest(parts: &[&[u8]]) -> String {
    let mut hasher = Sha256::new();
    for part in parts {
        hasher.update((part.len() as u64).to_le_bytes());
        hasher.update(part);
    }
    hex::encode(hasher.finalize())
}

/// A random name for a disk, build or run. Ten characters, as Lima can misjudge a disk with more than eleven.
pub fn new_id() -> String {
    uuid::Uuid::new_v4().simple().to_string()[..10].to_owned()
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::{UnixListener, UnixStream};

    use super::*;

    #[test]
    fn a_socket_works_under_a_long_and_odd_home() {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::under(&dir.path().join("a home, 100% ".repeat(12)));
        let run_dir = store.runs_dir().join("0123456789ab");
        create_private_dir(&run_dir).unwrap();
        let socket = store.short_path(&run_dir.join("helper.sock")).unwrap();
        assert!(is_short_and_plain(&socket, 80), "{socket:?}");
        let _listener = UnixListener::bind(&socket).unwrap();
        UnixStream::connect(&socket).unwrap();
        assert!(run_dir.join("helper.sock").exists());
        remove(&store.link_from_tmp().unwrap()).unwrap();
    }

    #[test]
    fn moving_a_boundary_changes_the_digest() {
        assert_ne!(digest(&[b"ab", b"c"]), digest(&[b"a", b"bc"]));
    }
}
