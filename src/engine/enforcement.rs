//! Who can hold a VM to its limits on this host. Where that is in doubt, a guest is asked to get out.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::Machines;
use crate::backend::{Backend, Hypervisor};
use crate::error::Result;
use crate::host::programs;
use crate::image::{Builder, Contents, Verdict};
use crate::progress::Progress;
use crate::project::Project;
use crate::settings::Enforcement;
use crate::store::record;

#[derive(Default, Deserialize, Serialize)]
struct Proofs {
    /// By the versions that they were found for.
    verdicts: BTreeMap<String, Verdict>,
}

fn proofs_file(machines: &Machines) -> PathBuf {
    machines.store.state_dir.join("confinement.json")
}

fn proofs(machines: &Machines) -> Result<Proofs> {
    Ok(record::read(&proofs_file(machines))?.unwrap_or_default())
}

fn versions(backend: &dyn Backend) -> Result<String> {
    Ok(format!("{}; {}", rustix::system::uname().version().to_string_lossy(), backend.describe_confinement()?))
}

/// `None` if that has yet to be proved.
pub fn confines(machines: &Machines, backend: &dyn Backend, hypervisor: Hypervisor) -> Result<Option<bool>> {
    if hypervisor == Hypervisor::Qemu && !machines.settings.prove_confinement {
        return Ok(Some(true));
    }
    let proofs = proofs(machines)?;
    // A first run may lack the backend's programs, and says so itself.
    let versions = (!proofs.verdicts.is_empty()).then(|| versions(backend)).transpose()?;
    Ok(versions.and_then(|versions| proofs.verdicts.get(&versions).map(|verdict| *verdict == Verdict::Holds)))
}

/// For this VM, or a new one. Unless it `may_prove`, the host gets the benefit of the doubt.
pub fn decide(machines: &Machines, vm: Option<&str>, may_prove: bool, progress: &dyn Progress) -> Result<Enforcement> {
    let record = vm.map(|name| machines.named(name)).transpose()?.map(|vm| vm.record);
    let present = record.as_ref().filter(|record| record.allow.is_some()).map(|record| record.enforcement);
    if machines.settings.enforcement == Enforcement::Guest && present != Some(Enforcement::Host) {
        return Ok(Enforcement::Guest);
    }
    let backend = machines.host.backend(record.as_ref().map_or(machines.settings.backend, |record| record.backend));
    let hypervisor = backend.hypervisor(record.as_ref().map(|record| &*record.system.disk));
    if !may_prove && confines(machines, backend, hypervisor)?.is_none() {
        return Ok(present.unwrap_or(Enforcement::Host));
    }
    Ok(if find_out(machines, backend, hypervisor, progress)? { Enforcement::Host } else { Enforcement::Guest })
}

/// Whether it confines a guest.
pub fn find_out(
    machines: &Machines,
    backend: &dyn Backend,
    hypervisor: Hypervisor,
    progress: &dyn Progress,
) -> Result<bool> {
    match confines(machines, backend, hypervisor)? {
        Some(holds) => Ok(holds),
        // No pristine guest can be made for it.
        None if hypervisor != backend.hypervisor(None) => Ok(false),
        None => prove(machines, backend, progress),
    }
}

fn prove(machines: &Machines, backend: &dyn Backend, progress: &dyn Progress) -> Result<bool> {
    let _only_prover = machines.store.lock("confinement", "another bothy to test the confinement", progress)?;
    if let Some(proved_meanwhile) = confines(machines, backend, backend.hypervisor(None))? {
        return Ok(proved_meanwhile);
    }
    let pristine = Contents { packs: Vec::new(), ..(&Project::with_defaults("", &machines.settings.defaults)).into() };
    let recipe = machines.recipe(pristine, backend.kind())?;
    programs::require(&machines.programs_for(&recipe, machines.cache().cached_depth(&recipe)?))?;
    let builder = Builder { cache: machines.cache(), backend, confines: false, progress };
    let verdict = builder.test_confinement(&machines.host.image(&builder, &recipe, None)?.0)?;
    if let Some(why) = verdict.failure() {
        progress.warn(&format!(
            "this host cannot confine a VM, as {why}; VMs get a firewall and the lock instead (delete {} to test it again)",
            proofs_file(machines).display()
        ));
    }
    let mut proofs = proofs(machines)?;
    proofs.verdicts.insert(versions(backend)?, verdict);
    record::write(&proofs_file(machines), &proofs).map(|()| verdict == Verdict::Holds)
}
