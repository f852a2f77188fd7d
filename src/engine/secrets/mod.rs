//! Which secrets a VM may have.

pub mod deliver;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::{Locked, Machines, Vm};
use crate::error::Result;
use crate::progress::Progress;
use crate::project::Folder;
use crate::secrets::{Secret, Vault};
use crate::store::{self, Store};

pub use self::deliver::Refresh;

/// A secret that a VM could be given.
pub struct Held<'a> {
    pub name: String,
    pub secret: Secret,
    pub granted: bool,
    vault: Vault<'a>,
}

impl Machines {
    /// A VM's own secrets, and the shared ones that those do not hide. A VM to come has those set for its folder.
    pub fn offers<'a>(&'a self, vm: Option<&Vm>, folder: Option<&Path>) -> Result<Vec<Held<'a>>> {
        let own = match vm {
            Some(vm) => Some(vault_of(&self.store, vm.record.id)),
            None => folder.map(|folder| self.waiting_vault(folder)).transpose()?,
        };
        let mut offers = BTreeMap::new();
        for (vault, is_own) in [(Some(Vault::shared(&self.store)), false), (own, true)] {
            let Some(vault) = vault else { continue };
            for (name, secret) in vault.secrets()? {
                let granted = vm.map_or(is_own, |vm| vm.record.secrets.granted.get(&name) == Some(&secret.id));
                offers.insert(name.clone(), Held { name, secret, granted, vault: vault.clone() });
            }
        }
        Ok(offers.into_values().collect())
    }

    /// For the VM that this folder is about to get.
    pub fn waiting_vault(&self, folder: &Path) -> Result<Vault<'_>> {
        // With its identity, or whatever is cloned to this path next would get them.
        let digest = store::digest(&[&serde_json::to_vec(&Folder::at(folder)?)?]);
        Ok(Vault::of(&self.store, &format!("folder-{}", &digest[..32])))
    }
}

/// That of a VM on a named host has a name which this machine's sweep passes over.
pub(super) fn vault_of(store: &Store, id: uuid::Uuid) -> Vault<'_> {
    Vault::of(store, &store.host.as_ref().map_or_else(|| id.to_string(), |host| format!("on-{host}-{id}")))
}

impl<'a> Vm<'a> {
    pub fn vault(&self) -> Vault<'a> {
        vault_of(&self.machines.store, self.record.id)
    }

    /// Those that are named, set and granted.
    pub fn given_secrets(&self) -> Result<Vec<Held<'a>>> {
        let named = &self.record.secrets.named;
        let mut given = if named.is_empty() { Vec::new() } else { self.machines.offers(Some(self), None)? };
        given.retain(|held| held.granted && named.contains(&held.name));
        Ok(given)
    }
}

/// Takes over the secrets that were set for its folder before it existed.
pub fn take_waiting_secrets(vm: &mut Locked) -> Result<()> {
    let Some(folder) = vm.record.folder.as_ref().filter(|_| !vm.record.untrusted && !vm.machines.serves_a_client)
    else {
        return Ok(());
    };
    let waiting = vm.machines.waiting_vault(&folder.path)?;
    waiting.copy_to(&vm.vault())?;
    let granted = waiting.secrets()?.into_iter().map(|(name, secret)| (name, secret.id));
    vm.update(|record| record.secrets.granted.extend(granted))?;
    waiting.destroy().map(drop)
}

pub fn take_grants_of(vm: &mut Locked, source: &Vm) -> Result<()> {
    source.vault().copy_to(&vm.vault())?;
    let given = source.given_secrets()?.into_iter().map(|held| (held.name, held.secret.id));
    vm.update(|record| record.secrets.granted = given.collect())
}

pub fn approve_secrets(
    vm: &mut Locked,
    named: &BTreeSet<String>,
    grant: &BTreeSet<String>,
    ssh_agent: bool,
) -> Result<()> {
    let mut granted = vm.machines.offers(Some(vm), None)?;
    granted.retain(|held| grant.contains(&held.name));
    vm.update(|record| {
        let secrets = &mut record.secrets;
        secrets.granted.retain(|name, _| named.contains(name) || !secrets.named.contains(name));
        secrets.granted.extend(granted.into_iter().map(|held| (held.name, held.secret.id)));
        (secrets.named, secrets.ssh_agent, secrets.due) = (named.clone(), ssh_agent, true);
    })
}

/// A VM without a project file also names it.
pub fn grant(vm: &mut Locked, name: &str, id: &str, progress: &dyn Progress) -> Result<()> {
    vm.update(|record| {
        record.secrets.granted.insert(name.to_owned(), id.to_owned());
        if record.folder.is_none() {
            record.secrets.named.insert(name.to_owned());
        }
    })?;
    if vm.record.secrets.named.contains(name) {
        deliver::secrets_changed(vm, Refresh::Only(name), progress)
    } else {
        Ok(())
    }
}

pub fn revoke(vm: &mut Locked, name: &str, progress: &dyn Progress) -> Result<()> {
    vm.update(|record| {
        record.secrets.granted.remove(name);
        record.secrets.due = true;
        if record.folder.is_none() {
            record.secrets.named.remove(name);
        }
    })?;
    deliver::secrets_changed(vm, Refresh::Only(name), progress)
}
