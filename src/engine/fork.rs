//! New VMs that begin with another's disks, and with its memory where that was saved.

use std::path::Path;
use std::sync::Mutex;

use jiff::Timestamp;
use uuid::Uuid;

use super::guest::Waking;
use super::power::Start;
use super::record::{Secrets, Snapshot, System};
use super::snapshot::{self, copy_notes};
use super::{Lifecycle, Locked, Machines, Record, Reserved, Vm, network, ports, power, remove};
use crate::error::{Error, Result};
use crate::guest::program;
use crate::host::{cancel, joined, locked};
use crate::progress::{Aside, Progress};
use crate::secrets::Vault;
use crate::store::{self, record};

/// What a fork is made from.
pub struct Origin<'a> {
    pub source: &'a Record,
    pub snapshot: &'a Snapshot,
    /// The folder with the keys that its disks let in.
    pub keys: &'a Path,
    pub notes: &'a Path,
    /// The source's vault.
    pub grants: Option<&'a Vault<'a>>,
    /// Whether its programs go on.
    pub live: bool,
}

/// Without a tag, they begin with the snapshot that was saved for them. None is begun after one has failed.
pub fn make_forks(
    vm: &mut Locked,
    names: Vec<Reserved>,
    (tag, grants, live): (Option<&str>, bool, bool),
    then: impl Fn(&mut Locked, &dyn Progress) -> Result<()> + Sync,
    progress: &dyn Progress,
) -> Result<()> {
    let snapshot = vm.record.snapshots.iter().rfind(|snapshot| snapshot.tag.as_deref() == tag);
    let snapshot = snapshot.ok_or_else(|| Error::failed("no snapshot was taken"))?;
    let (keys, notes, vault) = (&vm.dir(), &snapshot::notes_of(vm, snapshot), grants.then(|| vm.vault()));
    let origin = Origin { source: &vm.record, snapshot, keys, notes, grants: vault.as_ref(), live };
    progress.step(&format!("Forking {}", Vec::from_iter(names.iter().map(|(name, _)| &**name)).join(", ")));
    let at_once = std::thread::available_parallelism().map_or(1, |cores| cores.get() + 1).min(names.len());
    let (machines, aside, waiting) = (vm.machines, Aside(progress), Mutex::new(names.into_iter()));
    let each: &dyn Progress = if at_once > 1 { &aside } else { progress };
    let work = || {
        let made = std::iter::from_fn(|| locked(&waiting).next())
            .try_for_each(|name| then(&mut fork_from(machines, name, &origin, each)?, each));
        made.inspect_err(|_| locked(&waiting).by_ref().for_each(drop))
    };
    let forked = std::thread::scope(|scope| {
        let others = Vec::from_iter((1..at_once).map(|_| scope.spawn(cancel::inherited(work))));
        others.into_iter().fold(work(), |outcome, other| outcome.and(joined(other)))
    });
    cancel::shielded(|| snapshot::drop_snapshots(vm, None, progress))?;
    forked
}

fn start_from(vm: &mut Locked, origin: &Origin, progress: &dyn Progress) -> Result<()> {
    let Origin { snapshot, notes, live, .. } = *origin;
    // Replacing the guest program would let them run before the fork has its identity.
    let memory = match &snapshot.program {
        Some(build) if *build != program::build()? => Err(Error::in_the_way("an earlier bothy has saved the programs")
            .hint("restore the snapshot, and fork the VM then")),
        _ => snapshot.memory_for(vm, notes),
    };
    let memory = memory.or_else(|misfit| if live { Err(misfit) } else { Ok(None) })?;
    vm.backend().clone_system(&vm.instance(), &snapshot.system.disk)?;
    vm.backend().create_data(&vm.record.data_disk, Some(&snapshot.data_disk), vm.record.size.disk)?;
    copy_notes(notes, &vm.workspace_notes())?;
    origin.grants.map(|vault| vault.copy_to(&vm.vault())).transpose()?;
    vm.guest()?.inherit_access(origin.keys)?;
    let (ends_programs, confined) = (snapshot.is_live() && !live, network::must_be_confined(vm));
    let start = Start { memory: memory.as_deref(), ends_programs, confined, waking: Waking::New };
    if power::start_as(vm, start, progress)? && live {
        return Err(Error::failed("the saved programs do not go on"));
    }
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

pub fn fork_from<'a>(
    machines: &'a Machines,
    (name, lock): Reserved,
    origin: &Origin,
    progress: &dyn Progress,
) -> Result<Locked<'a>> {
    let Origin { source, snapshot, grants, .. } = *origin;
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
        rests: false,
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
        secrets: Secrets {
            named,
            granted,
            ssh_agent,
            due: source.secrets.are_in_play(),
            in_memory: None,
            placeholders_of: Some(source.placeholders_of()),
        },
        expiry: None,
        spare: None,
        lease: None,
        asked: None,
        snapshots: Vec::new(),
        // Its disks rest on them too.
        frozen: source.frozen.clone(),
        next_disks: None,
        notes: None,
        following: Default::default(),
    };
    store::remove(&machines.vm_dir(&name))?;
    record::write(&machines.record_file(&name), &record)?;
    let mut fork = Locked::new(Vm { machines, name, record }, lock);
    if let Err(error) = start_from(&mut fork, origin, progress) {
        let error = error.context(format_args!("cannot make the fork {}", fork.name));
        // Its intent stands, so whatever stays now is cleared by the next command.
        let _ = cancel::shielded(|| remove::destroy(&fork, progress));
        return Err(error);
    }
    Ok(fork)
}
