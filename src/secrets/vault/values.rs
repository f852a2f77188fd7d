//! Where a vault keeps typed values, and how it gets rid of those to which its index no longer refers.
//!
//! Each has a file in the vault: the value itself, or a marker for an item of the keychain. A marker is written before
//! its item and removed after it, so no item is ever without one, wherever the program is killed.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use super::{AUTHORITY, INDEX, Vault};
use crate::error::Result;
use crate::secrets::{Reference, Secret};
use crate::store::{self, record};

const MARKER_ENDING: &str = ".item";

impl Vault<'_> {
    pub(super) fn keep_in_file(&self, name: &str, value: &[u8]) -> Result<Reference> {
        record::replace(&self.value_file(name), value).map(|()| Reference::Stored)
    }

    /// Always as a new item, so that an earlier value stays whole until the index has let go of it.
    pub(super) fn keep_in_keychain(&self, name: &str, value: &[u8]) -> Result<Reference> {
        let item = uuid::Uuid::new_v4().to_string();
        let maker = fs_err::canonicalize(&self.folder)?;
        record::replace(&marker(&self.folder, &item), maker.as_os_str().as_encoded_bytes())?;
        self.keychain.add(&item, &format!("bothy secret {name}"), value)?;
        Ok(Reference::Item(item))
    }

    /// By digest, as some file systems do not tell `token` from `TOKEN`.
    pub(super) fn value_file(&self, name: &str) -> PathBuf {
        self.folder.join(format!("{}.value", &store::digest(&[name.as_bytes()])[..16]))
    }

    /// Removes the files that `secrets` do not need, half-written ones too. Returns the items that they do not need.
    pub(super) fn remove_unused_files(&self, secrets: &BTreeMap<String, Secret>) -> Result<Vec<String>> {
        let values = secrets.iter().filter_map(|(name, secret)| match &secret.reference {
            Reference::Stored => Some(self.value_file(name)),
            Reference::Item(item) => Some(marker(&self.folder, item)),
            _ => None,
        });
        let used: BTreeSet<PathBuf> = values.chain([INDEX, AUTHORITY].map(|file| self.folder.join(file))).collect();
        let mut items = Vec::new();
        for entry in fs_err::read_dir(&self.folder)? {
            let entry = entry?;
            match entry.file_name().to_string_lossy().strip_suffix(MARKER_ENDING) {
                _ if used.contains(&entry.path()) => {}
                Some(item) => items.push(item.to_owned()),
                None => store::remove(&entry.path())?,
            }
        }
        Ok(items)
    }

    pub(super) fn delete_item(&self, item: &str) -> Result<()> {
        let own_marker = marker(&self.folder, item);
        let maker = PathBuf::from(OsString::from_vec(fs_err::read(&own_marker)?));
        // A copy of a state folder leaves the original's items alone. One that was moved still owns its own.
        let makers_marker = std::fs::canonicalize(marker(&maker, item)).ok();
        if makers_marker.is_none() || makers_marker == Some(fs_err::canonicalize(&own_marker)?) {
            self.keychain.delete(item)?;
        }
        store::remove(&own_marker)
    }
}

fn marker(vault: &Path, item: &str) -> PathBuf {
    vault.join(format!("{item}{MARKER_ENDING}"))
}
