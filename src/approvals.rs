//! What the user decided about a place rather than a VM, so that a new VM there is no way around it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::host::git::Repository;
use crate::network::allowlist::Limits;
use crate::progress::Silent;
use crate::store::{self, Store, record};

/// Those of one project folder.
pub struct Approvals<'a> {
    store: &'a Store,
    folder: &'a Path,
}

/// `place` is for whoever reads the file; its name is a digest.
#[derive(Deserialize, Serialize)]
struct Note<T> {
    place: String,
    decided: T,
}

impl<'a> Approvals<'a> {
    pub fn of(store: &'a Store, folder: &'a Path) -> Self {
        Self { store, folder }
    }

    /// The widest that a new VM of this repository may have.
    pub fn limits(&self) -> Result<Limits> {
        Ok(self.read("network", &self.repository())?.unwrap_or_default())
    }

    pub fn change_limits(&self, change: impl FnOnce(&mut Limits)) -> Result<()> {
        let _only_writer = self.store.lock("approvals", "another bothy to note an approval", &Silent)?;
        let before = self.limits()?;
        let mut limits = before.clone();
        change(&mut limits);
        if limits == before { Ok(()) } else { self.write("network", &self.repository(), limits) }
    }

    /// Never widens them.
    pub fn narrow_to(&self, approved: &Limits) -> Result<()> {
        self.change_limits(|limits| limits.narrow_to(approved))
    }

    /// The images that this repository's `from` may have beyond public ones, each with its terms.
    pub fn images<T: DeserializeOwned>(&self) -> Result<BTreeMap<String, T>> {
        Ok(self.read("images", &self.repository())?.unwrap_or_default())
    }

    pub fn set_image<T: DeserializeOwned + Serialize>(&self, name: &str, terms: Option<T>) -> Result<()> {
        let _only_writer = self.store.lock("approvals", "another bothy to note an approval", &Silent)?;
        let mut images = self.images()?;
        images.remove(name);
        images.extend(terms.map(|terms| (name.to_owned(), terms)));
        self.write("images", &self.repository(), images)
    }

    /// A mark also covers the folders below it, where a stranger could put another project file.
    pub fn is_untrusted(&self) -> Result<bool> {
        for folder in self.folder.ancestors() {
            if let Some(untrusted) = self.read("untrusted", folder)? {
                return Ok(untrusted);
            }
        }
        Ok(false)
    }

    pub fn set_untrusted(&self, untrusted: bool) -> Result<()> {
        if self.is_untrusted()? == untrusted { Ok(()) } else { self.write("untrusted", self.folder, untrusted) }
    }

    /// Such as one for a stranger's branch of the user's own repository.
    pub fn is_linked_worktree(&self) -> bool {
        !self.folder.starts_with(self.repository().parent().unwrap_or(self.folder))
    }

    /// The git folder that all its worktrees share, or else the project's folder.
    fn repository(&self) -> PathBuf {
        let common = self.folder.ancestors().find_map(Repository::at).map(|repository| repository.common_dir);
        common.and_then(|common| common.canonicalize().ok()).unwrap_or_else(|| self.folder.to_owned())
    }

    fn read<T: DeserializeOwned>(&self, kind: &str, place: &Path) -> Result<Option<T>> {
        Ok(record::read::<Note<T>>(&self.file(kind, place))?.map(|note| note.decided))
    }

    fn write(&self, kind: &str, place: &Path, decided: impl Serialize) -> Result<()> {
        record::write(&self.file(kind, place), &Note { place: place.display().to_string(), decided })
    }

    fn file(&self, kind: &str, place: &Path) -> PathBuf {
        let digest = store::digest(&[place.as_os_str().as_encoded_bytes()]);
        self.store.state_dir.join("approvals").join(format!("{kind}-{}.json", &digest[..32]))
    }
}
