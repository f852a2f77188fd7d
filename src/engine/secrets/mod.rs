//! Which secrets a VM may have, and the user's commands that change that.

mod deliver;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::Serialize;

pub use self::deliver::Refresh;
use super::{Machines, Vm};
use crate::error::{Error, Result};
use crate::network::destination::Destination;
use crate::progress::Progress;
use crate::project::Folder;
use crate::secrets::{Reference, Route, Secret, Vault};
use crate::store;

/// A secret that a VM could be given.
pub(super) struct Held<'a> {
    pub name: String,
    pub secret: Secret,
    pub granted: bool,
    vault: Vault<'a>,
}

#[derive(Serialize)]
pub struct SecretRow {
    pub name: String,
    /// The one VM that it is for. `None` for a secret that any VM can be granted.
    pub vm: Option<String>,
    /// `None` for one that a VM names and nobody has set.
    pub reference: Option<String>,
    pub hosts: Vec<String>,
    pub read_only: bool,
    pub path: Option<String>,
    pub granted_to: Vec<String>,
    #[serde(skip)]
    pub route: Option<Route>,
}

impl SecretRow {
    fn new(name: &str, vm: Option<&str>, secret: Option<&Secret>) -> Self {
        let route = secret.map(|secret| secret.route.clone());
        Self {
            name: name.to_owned(),
            vm: vm.map(str::to_owned),
            reference: secret.map(|secret| secret.reference.to_string()),
            hosts: route.iter().flat_map(Route::hosts).map(Destination::rule).collect(),
            read_only: matches!(route, Some(Route::Bound { read_only: true, .. })),
            path: if let Some(Route::File(path)) = &route { Some(path.clone()) } else { None },
            granted_to: Vec::new(),
            route,
        }
    }
}

impl Machines {
    /// A VM's own secrets, and the shared ones that those do not hide. A VM to come has those set for its folder.
    pub(super) fn offers<'a>(&'a self, vm: Option<&Vm>, folder: Option<&Path>) -> Result<Vec<Held<'a>>> {
        let own = match vm {
            Some(vm) => Some(Vault::of(&self.store, &vm.record.id.to_string())),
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

    pub fn secret_rows(&self) -> Result<Vec<SecretRow>> {
        let shared = Vault::shared(&self.store).secrets()?;
        let mut rows: Vec<_> = shared.iter().map(|(name, secret)| SecretRow::new(name, None, Some(secret))).collect();
        for vm in self.readable_vms()? {
            let (own, secrets) = (vm.vault().secrets()?, &vm.record.secrets);
            let unset = secrets.named.iter().filter(|name| !own.contains_key(*name) && !shared.contains_key(*name));
            rows.extend(own.keys().chain(unset).map(|name| SecretRow::new(name, Some(&vm.name), own.get(name))));
            for held in self.offers(Some(&vm), None)?.iter().filter(|held| held.granted) {
                let owner = own.contains_key(&held.name).then_some(&vm.name);
                let row = rows.iter_mut().find(|row| row.name == held.name && row.vm.as_ref() == owner);
                row.into_iter().for_each(|row| row.granted_to.push(vm.name.clone()));
            }
        }
        rows.sort_by(|one, other| (&one.name, &one.vm).cmp(&(&other.name, &other.vm)));
        Ok(rows)
    }

    /// The VMs lose it first, so that an interruption leaves it to be removed again.
    pub fn remove_shared_secret(&self, name: &str, progress: &dyn Progress) -> Result<()> {
        let vault = Vault::shared(&self.store);
        let secret = vault.secrets()?.remove(name).ok_or_else(|| {
            // Its removal may have been interrupted.
            vault.tidy(progress);
            Error::not_found(format!("there is no shared secret named {name}"))
                .hint("`bothy secrets ls` lists them; one that was set with --vm is removed with --vm")
        })?;
        let holders =
            self.readable_vms()?.into_iter().filter(|vm| vm.record.secrets.granted.get(name) == Some(&secret.id));
        let outcomes = Vec::from_iter(holders.map(|vm| vm.locked(progress)?.revoke(name, progress)));
        vault.remove(name, progress).and_then(|_| outcomes.into_iter().collect())
    }

    /// Brings a shared secret that was changed to the VMs that had been granted it.
    pub fn spread_secret(&self, name: &str, progress: &dyn Progress) -> Result<()> {
        let holders = self.readable_vms()?.into_iter().filter(|vm| vm.record.secrets.granted.contains_key(name));
        let outcomes = holders.map(|vm| vm.locked(progress)?.secrets_changed(Refresh::Only(name), progress));
        // One VM that fails must not keep the others from losing it.
        Vec::from_iter(outcomes).into_iter().collect()
    }
}

impl<'a> Vm<'a> {
    pub(super) fn vault(&self) -> Vault<'a> {
        Vault::of(&self.machines.store, &self.record.id.to_string())
    }

    /// Those that are named, set and granted.
    pub(super) fn given_secrets(&self) -> Result<Vec<Held<'a>>> {
        let named = &self.record.secrets.named;
        let mut given = if named.is_empty() { Vec::new() } else { self.machines.offers(Some(self), None)? };
        given.retain(|held| held.granted && named.contains(&held.name));
        Ok(given)
    }

    pub(super) fn bound_hosts(&self) -> Result<BTreeSet<Destination>> {
        Ok(self.given_secrets()?.iter().flat_map(|held| held.secret.route.hosts().cloned()).collect())
    }

    /// Takes over the secrets that were set for its folder before it existed.
    pub(super) fn take_waiting_secrets(&mut self) -> Result<()> {
        let Some(folder) = self.record.folder.as_ref().filter(|_| !self.record.untrusted) else { return Ok(()) };
        let waiting = self.machines.waiting_vault(&folder.path)?;
        waiting.copy_to(&self.vault())?;
        let granted = waiting.secrets()?.into_iter().map(|(name, secret)| (name, secret.id));
        self.update(|record| record.secrets.granted.extend(granted))?;
        waiting.destroy().map(drop)
    }

    pub(super) fn take_grants_of(&mut self, source: &Self) -> Result<()> {
        source.vault().copy_to(&self.vault())?;
        let given = source.given_secrets()?.into_iter().map(|held| (held.name, held.secret.id));
        self.update(|record| record.secrets.granted = given.collect())
    }

    /// What a fork or a throwaway would be given with its grants.
    pub fn describe_grants(&self) -> Result<Vec<String>> {
        let secrets =
            self.given_secrets()?.into_iter().map(|held| format!("{}, {}", held.name, held.secret.describe()));
        Ok(secrets.chain(self.record.secrets.ssh_agent.then(|| "your ssh agent".to_owned())).collect())
    }

    pub(super) fn approve_secrets(
        &mut self,
        named: &BTreeSet<String>,
        grant: &BTreeSet<String>,
        ssh_agent: bool,
    ) -> Result<()> {
        let mut granted = self.machines.offers(Some(self), None)?;
        granted.retain(|held| grant.contains(&held.name));
        self.update(|record| {
            let secrets = &mut record.secrets;
            secrets.granted.retain(|name, _| named.contains(name) || !secrets.named.contains(name));
            secrets.granted.extend(granted.into_iter().map(|held| (held.name, held.secret.id)));
            (secrets.named, secrets.ssh_agent, secrets.due) = (named.clone(), ssh_agent, true);
        })
    }

    /// Sets a secret for this VM alone, and grants it. Says whether the VM names it, and so gets it.
    pub fn set_secret(
        &mut self,
        name: &str,
        (reference, typed): (Reference, Option<&[u8]>),
        route: Route,
        progress: &dyn Progress,
    ) -> Result<bool> {
        self.refuse_if_untrusted("secrets")?;
        let secret = self.vault().set(name, reference, route, typed, progress)?;
        self.update(|record| {
            record.secrets.granted.insert(name.to_owned(), secret.id);
            if record.folder.is_none() {
                record.secrets.named.insert(name.to_owned());
            }
        })?;
        let is_named = self.record.secrets.named.contains(name);
        if is_named { self.secrets_changed(Refresh::Only(name), progress).map(|()| true) } else { Ok(false) }
    }

    /// Removes its own secret of this name, and its grant of a shared one.
    pub fn remove_secret(&mut self, name: &str, progress: &dyn Progress) -> Result<()> {
        if !self.record.secrets.granted.contains_key(name) && !self.vault().secrets()?.contains_key(name) {
            // Its removal may have been interrupted.
            self.vault().tidy(progress);
            return Err(
                Error::not_found(format!("{} has no secret {name}", self.name)).hint("`bothy secrets ls` lists them")
            );
        }
        let revoked = self.revoke(name, progress);
        self.vault().remove(name, progress).and(revoked)
    }

    fn revoke(&mut self, name: &str, progress: &dyn Progress) -> Result<()> {
        self.update(|record| {
            record.secrets.granted.remove(name);
            record.secrets.due = true;
            if record.folder.is_none() {
                record.secrets.named.remove(name);
            }
        })?;
        self.secrets_changed(Refresh::Only(name), progress)
    }

    pub fn set_ssh_agent(&mut self, on: bool, progress: &dyn Progress) -> Result<()> {
        if on {
            self.refuse_if_untrusted("the ssh agent")?;
        }
        self.update(|record| record.secrets.ssh_agent = on)?;
        self.secrets_changed(Refresh::None, progress)
    }

    fn refuse_if_untrusted(&self, what: &str) -> Result<()> {
        match self.record.untrusted {
            true => Err(Error::in_the_way(format!("{} is untrusted, so it cannot have {what}", self.name))
                .hint("`bothy up --trusted` lifts that")),
            false => Ok(()),
        }
    }
}
