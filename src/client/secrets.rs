//! The user's commands that change which secrets a VM may have.

use serde::Serialize;

use super::claim::Claimed;
use crate::engine::{Machines, Vm};
use crate::error::{Error, Result};
use crate::network::destination::Destination;
use crate::plan::Step;
use crate::progress::Progress;
use crate::secrets::{Reference, Route, Secret, Vault};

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

pub fn secret_rows(machines: &Machines) -> Result<Vec<SecretRow>> {
    let shared = Vault::shared(&machines.store).secrets()?;
    let mut rows: Vec<_> = shared.iter().map(|(name, secret)| SecretRow::new(name, None, Some(secret))).collect();
    for vm in machines.readable_vms()? {
        let (own, secrets) = (vm.vault().secrets()?, &vm.record.secrets);
        let unset = secrets.named.iter().filter(|name| !own.contains_key(*name) && !shared.contains_key(*name));
        rows.extend(own.keys().chain(unset).map(|name| SecretRow::new(name, Some(&vm.name), own.get(name))));
        for held in machines.offers(Some(&vm), None)?.iter().filter(|held| held.granted) {
            let owner = own.contains_key(&held.name).then_some(&vm.name);
            let row = rows.iter_mut().find(|row| row.name == held.name && row.vm.as_ref() == owner);
            row.into_iter().for_each(|row| row.granted_to.push(vm.name.clone()));
        }
    }
    rows.sort_by(|one, other| (&one.name, &one.vm).cmp(&(&other.name, &other.vm)));
    Ok(rows)
}

/// The VMs lose it first, so that an interruption leaves it to be removed again.
pub fn remove_shared_secret(hosts: &[&Machines], name: &str, progress: &dyn Progress) -> Result<()> {
    let vault = Vault::shared(&hosts[0].store);
    let secret = vault.secrets()?.remove(name).ok_or_else(|| {
        // Its removal may have been interrupted.
        vault.tidy(progress);
        Error::not_found(format!("there is no shared secret named {name}"))
            .hint("`bothy secrets ls` lists them; one that was set with --vm is removed with --vm")
    })?;
    let holders = hosts.iter().map(|machines| machines.recall_all()).collect::<Result<Vec<_>>>()?.into_iter().flatten();
    let holders = holders.filter(|vm| vm.record.secrets.granted.get(name) == Some(&secret.id));
    let outcomes = Vec::from_iter(holders.map(|vm| vm.locked(progress)?.only(Step::Revoke(name.to_owned()), progress)));
    vault.remove(name, progress).and_then(|_| outcomes.into_iter().collect())
}

/// Brings a shared secret that was changed to the VMs that had been granted it.
pub fn spread_secret(machines: &Machines, name: &str, progress: &dyn Progress) -> Result<()> {
    let holders = machines.recall_all()?.into_iter().filter(|vm| vm.record.secrets.granted.contains_key(name));
    let outcomes = holders.map(|vm| vm.locked(progress)?.only(Step::RenewSecrets(Some(name.to_owned())), progress));
    // One VM that fails must not keep the others from losing it.
    Vec::from_iter(outcomes).into_iter().collect()
}

/// What a fork or a throwaway would be given with its grants.
pub fn describe_grants(vm: &Vm) -> Result<Vec<String>> {
    let secrets = vm.given_secrets()?.into_iter().map(|held| format!("{}, {}", held.name, held.secret.describe()));
    Ok(secrets.chain(vm.record.secrets.ssh_agent.then(|| "your ssh agent".to_owned())).collect())
}

/// Sets a secret for this VM alone, and grants it. Says whether the VM names it, and so gets it.
pub fn set_secret(
    vm: &mut Claimed,
    name: &str,
    (reference, typed): (Reference, Option<&[u8]>),
    route: Route,
    progress: &dyn Progress,
) -> Result<bool> {
    refuse_if_untrusted(vm, "secrets")?;
    let secret = vm.vault().set(name, reference, route, typed, progress)?;
    vm.only(Step::Grant { name: name.to_owned(), id: secret.id }, progress)?;
    Ok(vm.record.secrets.named.contains(name))
}

/// Removes its own secret of this name, and its grant of a shared one.
pub fn remove_secret(vm: &mut Claimed, name: &str, progress: &dyn Progress) -> Result<()> {
    if !vm.record.secrets.granted.contains_key(name) && !vm.vault().secrets()?.contains_key(name) {
        // Its removal may have been interrupted.
        vm.vault().tidy(progress);
        return Err(Error::not_found(format!("{} has no secret {name}", vm.name)).hint("`bothy secrets ls` lists them"));
    }
    let revoked = vm.only(Step::Revoke(name.to_owned()), progress);
    vm.vault().remove(name, progress).and(revoked)
}

pub fn set_ssh_agent(vm: &mut Claimed, on: bool, progress: &dyn Progress) -> Result<()> {
    if on {
        refuse_if_untrusted(vm, "the ssh agent")?;
    }
    vm.only(Step::SetSshAgent(on), progress)
}

fn refuse_if_untrusted(vm: &Vm, what: &str) -> Result<()> {
    match vm.record.untrusted {
        true => Err(Error::in_the_way(format!("{} is untrusted, so it cannot have {what}", vm.name))
            .hint("`bothy up --trusted` lifts that")),
        false => Ok(()),
    }
}

pub fn sync_secrets(vm: &mut Claimed, progress: &dyn Progress) -> Result<()> {
    vm.only(Step::RenewSecrets(None), progress)
}

/// The names of the secrets whose values are in the guest, and the ssh agent if it has that.
pub fn exposed_grants(vm: &Vm) -> Result<Vec<String>> {
    let readable = vm.given_secrets()?.into_iter().filter(|held| held.secret.route.enters_guest());
    let agent = vm.record.secrets.ssh_agent.then(|| "your ssh agent".to_owned());
    Ok(readable.map(|held| held.name).chain(agent).collect())
}
