//! Gathering, for a plan, what the user has approved and granted.

use std::collections::BTreeSet;
use std::path::Path;

use super::{Flags, claim};
use crate::approvals::Approvals;
use crate::engine::secrets::Held;
use crate::engine::{Machines, Vm};
use crate::error::{Error, Result};
use crate::network::allowlist::{Allowlist, Hosts, Presets};
use crate::plan::{Consent, Offer};
use crate::progress::Progress;
use crate::project::{Folder, Project};
use crate::secrets::Route;
use crate::settings::Enforcement;

/// Also cuts a stranger's project down, and a locked one's packs. The last result says what those have lost.
pub fn consent(
    machines: &Machines,
    project: Project,
    folder: Option<&Path>,
    vm: Option<&Vm>,
    (flags, may_prove): (&Flags, bool),
    progress: &dyn Progress,
) -> Result<(Project, Consent, Vec<String>)> {
    let approvals = folder.map(|folder| Approvals::of(&machines.store, folder));
    // A throwaway gets no more than the folder's own VM has, even if the folder has just moved.
    let elder = folder
        .filter(|_| vm.is_none())
        .map(|folder| claim::of_folder(machines, &Folder::at(folder)?))
        .transpose()?
        .flatten();
    let is_marked = approvals.as_ref().map(Approvals::is_untrusted).transpose()?.unwrap_or(false);
    let untrusted = flags.untrusted.unwrap_or(is_marked || vm.or(elder.as_ref()).is_some_and(|vm| vm.record.untrusted));
    if untrusted && flags.ssh_agent {
        return Err(Error::usage("an untrusted VM cannot have the ssh agent").hint("`bothy up --trusted` lifts that"));
    }
    let mut project = match untrusted {
        true => machines
            .catalog
            .package_presets(&project.preset_packs(&machines.catalog))
            .map(|presets| project.distrusted(presets))?,
        false => project,
    };
    let remembered = approvals.filter(|_| vm.is_none()).map(|approvals| approvals.limits()).transpose()?;
    let mut remembered = remembered.unwrap_or_default();
    elder.iter().for_each(|elder| remembered.narrow_to(&elder.record.limits()));
    let waived = vm.map(|vm| vm.record.waived).unwrap_or_default();
    let stays_open = waived.confinement && !flags.confine && project.limits().allow.is_none();
    let enforcement =
        machines.engine().enforcement(&vm.map(|vm| vm.name.clone()), &(may_prove && !stays_open), progress)?;
    if let Some(origin) = project.from.as_ref().filter(|_| enforcement == Enforcement::Guest && !stays_open) {
        return Err(Error::in_the_way(format!(
            "this host holds a VM by a firewall in it, which {} could lift",
            origin.title()
        ))
        .hint("use `base` and `packs`, or a host that confines its VMs; `bothy doctor` shows which this is"));
    }
    // Root could lift that firewall.
    if flags.lock || (enforcement == Enforcement::Guest && !stays_open && !waived.lock) {
        project.network.get_or_insert_default().locked = true;
    }
    let is_locked = project.limits().locked || remembered.locked || vm.is_some_and(|vm| vm.record.system.locked);
    let lost = if is_locked { project.suit_the_lock() } else { Vec::new() };

    let asked = project.limits().allow;
    let lists = [&asked, &remembered.allow].into_iter().chain(vm.map(|vm| &vm.record.allow)).flatten();
    let presets = presets(machines, lists, vm.map(|vm| vm.record.system.build.as_str()))?;
    let is_own = |name: &&String| machines.catalog.preset(name).is_ok_and(|preset| !preset.own.is_empty());
    let own_presets = presets.keys().filter(is_own).cloned().collect();
    let offers = if project.secrets.is_empty() { Vec::new() } else { machines.offers(vm, folder)? };
    let consent = Consent {
        untrusted,
        secrets: offers.into_iter().map(offer).collect(),
        may_grant: flags.may_grant,
        ssh_agent: flags.ssh_agent,
        has_own_files: machines.settings.copy_agent_files || !machines.settings.dotfiles.is_empty(),
        remembered,
        presets,
        own_presets,
        enforcement,
        stays_open,
        ..Consent::default()
    };
    Ok((project, consent, lost))
}

fn offer(Held { name, secret, granted, .. }: Held) -> (String, Offer) {
    let (is_file, is_bound) = (matches!(secret.route, Route::File(_)), !secret.route.enters_guest());
    (name, Offer { granted, is_file, is_bound, description: secret.describe(), id: secret.id })
}

/// A throwaway asks for no grant: it has those of `source`, or none.
pub fn lend_grants(consent: &mut Consent, source: Option<&Vm>) -> Result<()> {
    consent.grants_from = source.map(|source| source.name.clone());
    consent.secrets = source.map(Vm::given_secrets).transpose()?.into_iter().flatten().map(offer).collect();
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
    let mut mirrors = machines.engine().mirrors(&build.map(str::to_owned))?;
    let hosts = |name: &str| {
        Ok((name.to_owned(), Hosts::of_preset(name, &machines.catalog, mirrors.remove(name).unwrap_or_default())?))
    };
    names.into_iter().map(hosts).collect()
}
