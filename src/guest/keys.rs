//! ssh keys, all made on the host.

use std::path::{Path, PathBuf};

use ssh_key::private::Ed25519Keypair;
use ssh_key::{LineEnding, PrivateKey};

use crate::error::{Error, Result};
use crate::progress::Silent;
use crate::store::{Store, record};

/// In the folder of a VM, or of what is made from its disks.
pub const MANAGER_KEY: &str = "manager_key";

pub struct KeyPair {
    /// The private key's file; the public key lies beside it, as `.pub`.
    pub path: PathBuf,
    pub public: String,
}

impl KeyPair {
    /// The manager's key in images, until a VM has its own. It never leaves the host.
    pub fn of_images(store: &Store) -> Result<Self> {
        let path = store.state_dir.join("keys/manager");
        let _lock = (!path.exists()).then(|| store.lock("keys", "another bothy", &Silent)).transpose()?;
        Self::at(&path)
    }

    /// Loads the key, or makes it if there is none.
    pub fn at(path: &Path) -> Result<Self> {
        let public_path = path.with_extension("pub");
        if !path.exists() {
            let key = PrivateKey::from(Ed25519Keypair::from_seed(&random()?));
            let unwritable = |error: ssh_key::Error| Error::failed(format!("cannot make an ssh key: {error}"));
            record::replace(&public_path, key.public_key().to_openssh().map_err(unwritable)?.as_bytes())?;
            record::replace(path, key.to_openssh(LineEnding::LF).map_err(unwritable)?.as_bytes())?;
        }
        Ok(Self { path: path.to_owned(), public: fs_err::read_to_string(public_path)?.trim().to_owned() })
    }
}

pub(super) fn random() -> Result<[u8; 32]> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(|error| Error::failed(format!("no random numbers: {error}")))?;
    Ok(bytes)
}
