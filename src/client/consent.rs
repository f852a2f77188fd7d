//! Gathering, for a plan, what the user has approved and granted.

use std::collections::BTreeSet;
use std::path::Path;

use super::Flags;
use crate::approvals::Approvals;
use crate::engine::{Machines, Vm};
use crate::error::{Error, Result};
use crate::host::mirrors::Mirrors;
use crate::network::allowlist::{Allowlist, Hosts, Presets};
use crate::plan::{Consent, Offer};
use crate::project::{Folder, Project};
use crate::settings::Enforcement;

/// Also cuts a stranger's project down.
pub fn consent(
    machines: &Machines,
    project: Project,
    folder: Option<&Path>,
    vm: Option<&Vm>,
    flags: &Flags,
) -> Result<(Project, Consent)> {
    let approvals = folder.map(|folder| Approvals::of(&machines.store, folder));
    // A throwaway gets no more than the folder's own VM has, even if the folder has just moved.
    let elder =
        folder.filter(|_| vm.is_none()).map(|folder| machines.of_folder(&Folder::at(folder)?)).transpose()?.flatten();
    let is_marked = approvals.as_ref().map(Approvals::is_untrusted).transpose()?.unwrap_or(false);
    let untrusted = flags.untrusted.unwrap_or(is_marked || vm.or(elder.as_ref()).is_some_and(|vm| vm.record.untrusted));
    if untrusted && flags.ssh_agent {
        return Err(Error::usage("an untrusted VM cannot have the ssh agent").hint("`bothy up --trusted` lifts that"));
    }
    let project = match untrusted {
        true => machines.catalog.package_presets(&project.packs).map(|presets| project.distrusted(presets))?,
        false => project,
    };
    let remembered = approvals.filter(|_| vm.is_none()).map(|approvals| approvals.limits()).transpose()?;
    let mut remembered = remembered.unwrap_or_default();
    elder.iter().for_each(|elder| remembered.narrow_to(&elder.record.limits()));

    let asked = project.limits().allow;
    let lists = [&asked, &remembered.allow].into_iter().chain(vm.map(|vm| &vm.record.allow)).flatten();
    let presets = presets(machines, lists, vm.map(|vm| vm.record.system.build.as_str()))?;
    let offers = if project.secrets.is_empty() { Vec::new() } else { machines.offers(vm, folder)? };
    let secrets = offers.into_iter().map(|held| {
        let offer = Offer { granted: held.granted, description: held.secret.describe() };
        (held.name, offer)
    });
    let consent = Consent {
        untrusted,
        enforcement: vm.map_or_else(|| enforcement_for_new_vms(machines), |vm| vm.record.enforcement),
        secrets: secrets.collect(),
        may_grant: flags.may_grant,
        ssh_agent: flags.ssh_agent,
        copy_agent_files: machines.settings.copy_agent_files,
        grants_from: None,
        remembered,
        presets,
    };
    Ok((project, consent))
}

/// A throwaway asks for no grant: it has those of `source`, or none.
pub fn lend_grants(consent: &mut Consent, source: Option<&Vm>) -> Result<()> {
    consent.secrets.clear();
    consent.grants_from = source.map(|source| source.name.clone());
    for held in source.map(|source| source.given_secrets()).transpose()?.unwrap_or_default() {
        consent.secrets.insert(held.name, Offer { granted: true, description: held.secret.describe() });
    }
    consent.ssh_agent = source.is_some_and(|source| source.record.secrets.ssh_agent);
    Ok(())
}

/// What the presets in these lists stand for on a system from this build.
pub fn presets<'a>(
    machines: &Machines,
    lists: impl IntoIterator<Item = &'a Allowlist>,
    build: Option<&str>,
) -> Result<Presets> {
    let names: BTreeSet<&str> = lists.into_iter().flat_map(Allowlist::preset_names).collect();
    if names.is_empty() {
        return Ok(Presets::new());
    }
    let mut mirrors = machines.cache().mirrors(build, &Mirrors::of_host())?;
    let hosts = |name: &str| {
        Ok((name.to_owned(), Hosts::of_preset(name, &machines.catalog, mirrors.remove(name).unwrap_or_default())?))
    };
    names.into_iter().map(hosts).collect()
}

fn enforcement_for_new_vms(machines: &Machines) -> Enforcement {
    if machines.host.backend(machines.settings.backend).hypervisor(None).can_confine() {
        machines.settings.enforcement
    } else {
        Enforcement::Guest
    }
}
