//! New VMs that begin with another's disks.

use std::path::Path;

use jiff::Timestamp;
use uuid::Uuid;

use super::guest::Waking;
use super::record::{Intent, Secrets, Snapshot, System};
use super::snapshot::copy_notes;
use super::{Machines, Record, Vm};
use crate::error::{Error, Result};
use crate::host::cancel;
use crate::progress::Progress;
use crate::secrets::Vault;
use crate::store::lock::Lock;
use crate::store::{self, record};

impl<'a> Vm<'a> {
    /// Reserves the names of forks, or says why there can be none.
    pub fn plan_forks(&self, names: &[String], from: Option<&str>) -> Result<Vec<(String, Lock)>> {
        if self.record.mount.is_some() {
            let error =
                Error::usage(format!("the files of {} are the host's own, so a fork would have none", self.name));
            return Err(error.hint("fork a VM with `workspace: copy`, or make a git worktree"));
        }
        from.map(|tag| self.record.check_lock_allows_fork(self.snapshot(tag)?)).transpose()?;
        names.iter().map(|name| self.machines.reserve_name(name)).collect()
    }

    /// Makes and starts them. One that fails leaves nothing; those before it stay.
    pub fn fork(
        mut self,
        names: Vec<(String, Lock)>,
        from: Option<&str>,
        grants: bool,
        progress: &dyn Progress,
    ) -> Result<Vec<Self>> {
        let snapshot = match from {
            Some(tag) => self.snapshot(tag)?.clone(),
            None => self.capture(None, progress)?,
        };
        let (dir, notes, vault) = (self.dir(), self.notes_of(&snapshot), grants.then(|| self.vault()));
        let fork = |name| {
            self.machines.fork_from(name, self.record.clone(), (&snapshot, &dir, &notes), vault.as_ref(), progress)
        };
        let forks = names.into_iter().map(fork).collect();
        cancel::shielded(|| self.drop_snapshots(None, progress))?;
        forks
    }

    fn start_from(
        &mut self,
        (snapshot, source_dir, notes): (&Snapshot, &Path, &Path),
        grants: Option<&Vault>,
        progress: &dyn Progress,
    ) -> Result<()> {
        self.backend().clone_system(&self.instance(), &snapshot.system.disk)?;
        self.backend().create_data(&self.record.data_disk, Some(&snapshot.data_disk), self.record.size.disk)?;
        copy_notes(notes, &self.workspace_notes())?;
        grants.map(|vault| vault.copy_to(&self.vault())).transpose()?;
        self.guest()?.inherit_access(source_dir)?;
        self.boot(self.must_be_confined(), Waking::New, progress)?;
        self.update(|record| record.intent = None)?;
        self.reopen_ports()
    }
}

impl Record {
    pub(super) fn check_lock_allows_fork(&self, snapshot: &Snapshot) -> Result<()> {
        if self.system.locked && !snapshot.system.locked {
            let (what, name) = (snapshot.tag.as_deref().unwrap_or("it"), &self.wanted_name);
            let message = format!("{what} is from before {name} was locked, and a fork has to be locked too");
            return Err(Error::in_the_way(message).hint("fork it as it is now, or restore the snapshot first"));
        }
        Ok(())
    }
}

impl Machines {
    /// For a VM that has to get exactly this name.
    pub(super) fn reserve_name(&self, name: &str) -> Result<(String, Lock)> {
        crate::project::check_name(name)?;
        let lock = self.try_lock_name(name)?.filter(|_| !self.record_file(name).exists());
        lock.map(|lock| (name.to_owned(), lock)).ok_or_else(|| {
            Error::in_the_way(format!("there is already a VM named {name}"))
                .hint(format!("choose another name, or `bothy rm {name}` first"))
        })
    }

    /// `notes` are what `sync` knew at the snapshot, and `grants` is the source's vault.
    pub(super) fn fork_from(
        &self,
        (name, lock): (String, Lock),
        source: Record,
        (snapshot, source_dir, notes): (&Snapshot, &Path, &Path),
        grants: Option<&Vault>,
        progress: &dyn Progress,
    ) -> Result<Vm<'_>> {
        progress.step(&format!("Forking {name}"));
        let Snapshot { system, code, earlier_code, vars, setup, claude, .. } = snapshot.clone();
        // Even with none, it is due a delivery: that removes the links to the source's.
        let secrets = Secrets {
            due: source.secrets.are_in_play(),
            in_memory: None,
            ..if grants.is_some() { source.secrets.clone() } else { Secrets::default() }
        };
        let record = Record {
            id: Uuid::new_v4(),
            created: Timestamp::now(),
            system: System { disk: store::new_id(), locked: source.system.locked, ..system },
            data_disk: store::new_id(),
            intent: Some(Intent::Create),
            suspended: false,
            forwards: Vec::new(),
            expiry: None,
            snapshots: Vec::new(),
            next_disks: None,
            code,
            earlier_code,
            vars,
            setup,
            claude,
            secrets,
            ..source.apart_as(&name)
        };
        store::remove(&self.vm_dir(&name))?;
        record::write(&self.record_file(&name), &record)?;
        let mut fork = Vm { machines: self, name, record, lock: Some(lock) };
        if let Err(error) = fork.start_from((snapshot, source_dir, notes), grants, progress) {
            let error = error.context(format_args!("cannot make the fork {}", fork.name));
            // Its intent stands, so whatever stays now is cleared by the next command.
            let _ = cancel::shielded(|| fork.destroy(progress));
            return Err(error);
        }
        fork.resume_work(progress).map(|()| Vm { lock: None, ..fork })
    }
}
