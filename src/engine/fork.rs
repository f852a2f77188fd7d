//! New VMs that begin with another's disks.

use std::path::Path;

use jiff::Timestamp;
use uuid::Uuid;

use super::guest::Waking;
use super::record::{Secrets, Snapshot, System};
use super::snapshot::{self, copy_notes};
use super::{Lifecycle, Locked, Machines, Record, Reserved, Vm, network, ports, power, remove};
use crate::error::{Error, Result};
use crate::host::cancel;
use crate::progress::Progress;
use crate::secrets::Vault;
use crate::store::{self, record};

/// Without a tag, they begin with the snapshot that was saved for them.
pub fn make_forks(
    vm: &mut Locked,
    names: Vec<Reserved>,
    (tag, grants): (Option<&str>, bool),
    mut then: impl FnMut(&mut Locked) -> Result<()>,
    progress: &dyn Progress,
) -> Result<()> {
    let snapshot = vm.record.snapshots.iter().rfind(|snapshot| snapshot.tag.as_deref() == tag);
    let snapshot = snapshot.ok_or_else(|| Error::failed("no snapshot was taken"))?;
    let (dir, notes, vault) = (vm.dir(), snapshot::notes_of(vm, snapshot), grants.then(|| vm.vault()));
    let forked = names.into_iter().try_for_each(|name| {
        then(&mut fork_from(vm.machines, name, &vm.record, (snapshot, &dir, &notes), vault.as_ref(), progress)?)
    });
    cancel::shielded(|| snapshot::drop_snapshots(vm, None, progress))?;
    forked
}

fn start_from(
    vm: &mut Locked,
    (snapshot, source_dir, notes): (&Snapshot, &Path, &Path),
    grants: Option<&Vault>,
    progress: &dyn Progress,
) -> Result<()> {
    vm.backend().clone_system(&vm.instance(), &snapshot.system.disk)?;
    vm.backend().create_data(&vm.record.data_disk, Some(&snapshot.data_disk), vm.record.size.disk)?;
    copy_notes(notes, &vm.workspace_notes())?;
    grants.map(|vault| vault.copy_to(&vm.vault())).transpose()?;
    vm.guest()?.inherit_access(source_dir)?;
    power::boot(vm, network::must_be_confined(vm), Waking::New, progress)?;
    vm.update(|record| record.lifecycle.settle())?;
    ports::reopen_ports(vm)
}

impl Record {
    pub fn check_lock_allows_fork(&self, snapshot: &Snapshot) -> Result<()> {
        if self.system.locked && !snapshot.system.locked {
            let (what, name) = (snapshot.tag.as_deref().unwrap_or("it"), &self.wanted_name);
            let message = format!("{what} is from before {name} was locked, and a fork has to be locked too");
            return Err(Error::in_the_way(message).hint("fork it as it is now, or restore the snapshot first"));
        }
        Ok(())
    }
}

/// `notes` are what `sync` knew at the snapshot, and `grants` is the source's vault.
pub fn fork_from<'a>(
    machines: &'a Machines,
    (name, lock): Reserved,
    source: &Record,
    (snapshot, source_dir, notes): (&Snapshot, &Path, &Path),
    grants: Option<&Vault>,
    progress: &dyn Progress,
) -> Result<Locked<'a>> {
    progress.step(&format!("Forking {name}"));
    let Snapshot { system, code, earlier_code, vars, setup, claude, .. } = snapshot.clone();
    let Secrets { named, granted, ssh_agent, .. } = grants.map(|_| source.secrets.clone()).unwrap_or_default();
    let record = Record {
        id: Uuid::new_v4(),
        created: Timestamp::now(),
        backend: source.backend,
        wanted_name: name.clone(),
        folder: None,
        origin: source.folder.clone().or_else(|| source.origin.clone()),
        mount: None,
        size: source.size,
        system: System { disk: store::new_id(), locked: source.system.locked, ..system },
        data_disk: store::new_id(),
        lifecycle: Lifecycle::Creating,
        code,
        earlier_code,
        vars,
        setup,
        claude,
        start: source.start.clone(),
        services: source.services.clone(),
        path: source.path.clone(),
        ports: source.ports.iter().map(|port| port.elsewhere()).collect(),
        forwards: Vec::new(),
        allow: source.allow.clone(),
        enforcement: source.enforcement,
        waived: source.waived,
        links: Default::default(),
        untrusted: source.untrusted,
        // Even with none, it is due a delivery: that removes the links to the source's.
        secrets: Secrets { named, granted, ssh_agent, due: source.secrets.are_in_play(), in_memory: None },
        expiry: None,
        snapshots: Vec::new(),
        // Its disks rest on them too.
        frozen: source.frozen.clone(),
        next_disks: None,
        notes: None,
        following: Default::default(),
    };
    store::remove(&machines.vm_dir(&name))?;
    record::write(&machines.record_file(&name), &record)?;
    let mut fork = Locked { vm: Vm { machines, name, record }, lock };
    if let Err(error) = start_from(&mut fork, (snapshot, source_dir, notes), grants, progress) {
        let error = error.context(format_args!("cannot make the fork {}", fork.name));
        // Its intent stands, so whatever stays now is cleared by the next command.
        let _ = cancel::shielded(|| remove::destroy(&fork, progress));
        return Err(error);
    }
    Ok(fork)
}
