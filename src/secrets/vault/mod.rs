//! A private folder of secrets: those for any VM, or those of one.

#[cfg(test)]
mod tests;
mod values;

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::keychain::{self, Keychain};
use super::{Reference, Route, Secret};
use crate::error::{Context, Error, Result};
use crate::network::proxy::Authority;
use crate::progress::{Progress, Silent};
use crate::store::lock::Lock;
use crate::store::{self, Store, record};

const INDEX: &str = "secrets.json";
const AUTHORITY: &str = "authority.json";

#[derive(Clone)]
pub struct Vault<'a> {
    store: &'a Store,
    folder: PathBuf,
    keychain: &'a dyn Keychain,
}

#[derive(Default, Deserialize, Serialize)]
struct Index {
    secrets: BTreeMap<String, Secret>,
}

impl<'a> Vault<'a> {
    pub fn shared(store: &'a Store) -> Self {
        Self::of(store, "shared")
    }

    pub fn of(store: &'a Store, owner: &str) -> Self {
        Self { store, folder: store.secrets_dir().join(owner), keychain: &keychain::System }
    }

    pub fn secrets(&self) -> Result<BTreeMap<String, Secret>> {
        Ok(record::read::<Index>(&self.folder.join(INDEX))?.unwrap_or_default().secrets)
    }

    /// `typed` is the value of a [`Reference::Stored`]. It goes to the keychain if there is one.
    pub fn set(
        &self,
        name: &str,
        reference: Reference,
        route: Route,
        typed: Option<&[u8]>,
        progress: &dyn Progress,
    ) -> Result<Secret> {
        let has_keychain = (typed.is_some() || self.has_item(name)?) && self.keychain.unlock()?;
        let secret = self.change(progress, |secrets| {
            let reference = match typed {
                Some(value) if has_keychain => self.keep_in_keychain(name, value)?,
                Some(value) => self.keep_in_file(name, value)?,
                None => reference,
            };
            let earlier = secrets.get(name).filter(|earlier| route.is_within(&earlier.route));
            let id = earlier.map_or_else(store::new_id, |earlier| earlier.id.clone());
            let secret = Secret { id, reference, route };
            secrets.insert(name.to_owned(), secret.clone());
            Ok(secret)
        })?;
        match secret.reference {
            Reference::Item(_) => progress.note(&format!("{name} is kept in the keychain")),
            Reference::Stored => progress
                .warn(&format!("there is no keychain, so {name} is kept unencrypted in a file that only you can read")),
            _ => {}
        }
        Ok(secret)
    }

    /// Whether there was one.
    pub fn remove(&self, name: &str, progress: &dyn Progress) -> Result<bool> {
        if self.has_item(name)? {
            self.keychain.unlock()?;
        }
        self.change(progress, |secrets| Ok(secrets.remove(name).is_some()))
    }

    /// A file's value is exact. Any other loses what an editor or `echo` puts around a line.
    pub fn resolve(&self, name: &str, secret: &Secret) -> Result<Vec<u8>> {
        let fitted = secret.reference.resolve(&self.value_file(name), self.keychain).and_then(|value| {
            let line = match secret.reference {
                Reference::Env(_) => &value[..],
                _ => as_line(&value),
            };
            match secret.route {
                Route::File(_) => Ok(value),
                _ if line.is_empty() => Err(Error::failed("it is empty")),
                Route::Variable if line.contains(&0) => {
                    Err(Error::failed("it holds a NUL byte, which a variable cannot; is it saved as UTF-16?"))
                }
                Route::Bound { .. } if !line.iter().all(|byte| (b' '..=b'~').contains(byte)) => {
                    Err(Error::failed("it is not one line of ASCII, so it does not fit in a header"))
                }
                _ => Ok(line.to_vec()),
            }
        });
        fitted.context(format_args!("cannot get the secret {name} from {}", secret.reference))
    }

    pub fn authority(&self) -> Result<Option<Authority>> {
        record::read(&self.folder.join(AUTHORITY))
    }

    pub fn make_authority(&self, vm_id: &str) -> Result<Authority> {
        let authority = Authority::generate(vm_id)?;
        let _only_writer = self.lock()?;
        record::write(&self.folder.join(AUTHORITY), &authority).map(|()| authority)
    }

    /// Gives `other` these secrets too, under the same ids. A typed value is copied to the same kind of place.
    pub fn copy_to(&self, other: &Self) -> Result<()> {
        // Read before the lock is taken, as the keychain may ask the user.
        let mut copies = Vec::new();
        for (name, secret) in self.secrets()? {
            let is_typed = matches!(secret.reference, Reference::Stored | Reference::Item(_));
            let typed = is_typed.then(|| secret.reference.resolve(&self.value_file(&name), self.keychain));
            let typed = typed.transpose().context(format_args!("cannot copy the secret {name}"))?;
            copies.push((name, secret, typed));
        }
        if copies.is_empty() {
            return Ok(());
        }
        other.change(&Silent, |theirs| {
            for (name, secret, typed) in copies {
                let reference = match (secret.reference, typed) {
                    (Reference::Item(_), Some(value)) => other.keep_in_keychain(&name, &value)?,
                    (_, Some(value)) => other.keep_in_file(&name, &value)?,
                    (reference, None) => reference,
                };
                theirs.insert(name, Secret { reference, ..secret });
            }
            Ok(())
        })
    }

    /// Its secrets go whatever the keychain does. If that keeps an item, this returns why, and the folder stays with
    /// nothing but what another call needs to finish.
    pub fn destroy(&self) -> Result<Option<Error>> {
        if !self.folder.exists() {
            return Ok(None);
        }
        let _only_writer = self.lock()?;
        [INDEX, AUTHORITY].iter().try_for_each(|file| store::remove(&self.folder.join(file)))?;
        self.remove_unused()
    }

    /// Removes the values that an interrupted change, or one without the keychain, has left.
    pub fn tidy(&self, progress: &dyn Progress) {
        match self.lock().and_then(|_only_writer| self.remove_unused()) {
            Ok(Some(error)) | Err(error) if !error.is_cancelled() => {
                progress.warn(&format!("{error}; the next `bothy secrets set` or `rm` tries again"));
            }
            _ => {}
        }
    }

    /// Under the lock. Returns why an item stays in the keychain, if one does.
    fn remove_unused(&self) -> Result<Option<Error>> {
        if !self.folder.exists() {
            return Ok(None);
        }
        let secrets = self.secrets()?;
        match self.remove_unused_files(&secrets)?.iter().try_for_each(|item| self.delete_item(item)) {
            Err(error) if error.is_cancelled() => Err(error),
            Err(error) => Ok(Some(error.context("an old value is still in the keychain"))),
            Ok(()) if secrets.is_empty() && self.authority()?.is_none() => store::remove(&self.folder).map(|()| None),
            Ok(()) => Ok(None),
        }
    }

    /// It takes effect when the index is written: new values are kept before that, and old ones go after it.
    fn change<T>(
        &self,
        progress: &dyn Progress,
        change: impl FnOnce(&mut BTreeMap<String, Secret>) -> Result<T>,
    ) -> Result<T> {
        let outcome = self.lock().and_then(|_only_writer| {
            store::create_private_dir(&self.folder)?;
            let mut secrets = self.secrets()?;
            let outcome = change(&mut secrets)?;
            record::write(&self.folder.join(INDEX), &Index { secrets }).map(|()| outcome)
        });
        self.tidy(progress);
        outcome
    }

    fn has_item(&self, name: &str) -> Result<bool> {
        Ok(self.secrets()?.get(name).is_some_and(|secret| matches!(secret.reference, Reference::Item(_))))
    }

    fn lock(&self) -> Result<Lock> {
        self.store.lock("secrets", "another bothy to change a secret", &Silent)
    }
}

fn as_line(value: &[u8]) -> &[u8] {
    let value = value.strip_prefix("\u{feff}".as_bytes()).unwrap_or(value);
    value.strip_suffix(b"\r\n").or_else(|| value.strip_suffix(b"\n")).unwrap_or(value)
}
