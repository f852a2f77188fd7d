//! New VMs that begin with another's disks.

use jiff::Timestamp;
use uuid::Uuid;

use super::connect::Waking;
use super::record::{Intent, Secrets, Snapshot, System};
use super::snapshot::copy_notes;
use super::{Record, Vm};
use crate::backend::{Launch, Origin};
use crate::error::{Error, Result};
use crate::host::cancel;
use crate::progress::Progress;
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
        if let Some(tag) = from.filter(|_| self.record.system.locked)
            && !self.snapshot(tag)?.system.locked
        {
            return Err(Error::in_the_way(format!(
                "{tag} is from before {} was locked, and a fork has to be locked too",
                self.name
            ))
            .hint("fork it as it is now, without --from"));
        }
        from.map(|tag| self.snapshot(tag)).transpose()?;
        let reserve = |name: &String| {
            crate::project::check_name(name)?;
            let lock = self.machines.try_lock_name(name)?.filter(|_| !self.machines.record_file(name).exists());
            Ok((
                name.clone(),
                lock.ok_or_else(|| {
                    Error::in_the_way(format!("there is already a VM named {name}"))
                        .hint(format!("choose another name, or `bothy rm {name}` first"))
                })?,
            ))
        };
        names.iter().map(reserve).collect()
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
        let forks = names.into_iter().map(|name| self.fork_once(name, &snapshot, grants, progress)).collect();
        cancel::shielded(|| self.drop_snapshots(None, progress))?;
        forks
    }

    fn fork_once(
        &self,
        (name, lock): (String, Lock),
        snapshot: &Snapshot,
        grants: bool,
        progress: &dyn Progress,
    ) -> Result<Self> {
        progress.step(&format!("Forking {name}"));
        let (machines, source) = (self.machines, self.record.clone());
        let Snapshot { system, code, earlier_code, vars, setup, claude, .. } = snapshot.clone();
        // Even with none, it is due a delivery: that removes the links to the source's.
        let secrets = Secrets {
            due: source.secrets.are_in_play(),
            in_memory: None,
            ..if grants { source.secrets } else { Secrets::default() }
        };
        let record = Record {
            id: Uuid::new_v4(),
            created: Timestamp::now(),
            wanted_name: name.clone(),
            folder: None,
            origin: source.folder.or(source.origin),
            system: System { disk: store::new_id(), locked: source.system.locked, ..system },
            data_disk: store::new_id(),
            intent: Some(Intent::Create),
            suspended: false,
            ports: source.ports.iter().map(|port| port.elsewhere()).collect(),
            forwards: Vec::new(),
            expiry: None,
            snapshots: Vec::new(),
            code,
            earlier_code,
            vars,
            setup,
            claude,
            secrets,
            ..source
        };
        store::remove(&machines.vm_dir(&name))?;
        record::write(&machines.record_file(&name), &record)?;
        let mut fork = Vm { machines, name, record, lock: Some(lock) };
        if let Err(error) = fork.start_from(self, snapshot, grants, progress) {
            let error = error.context(format_args!("cannot make the fork {}", fork.name));
            // Its intent stands, so whatever stays now is cleared by the next command.
            let _ = cancel::shielded(|| fork.destroy(progress));
            return Err(error);
        }
        fork.resume_work(progress).map(|()| Vm { lock: None, ..fork })
    }

    fn start_from(&mut self, source: &Self, snapshot: &Snapshot, grants: bool, progress: &dyn Progress) -> Result<()> {
        self.backend().clone_system(&self.instance(), &snapshot.system.disk)?;
        self.backend().create_data(&self.record.data_disk, Some(&snapshot.data_disk), self.record.size.disk)?;
        copy_notes(&source.notes_of(snapshot), &self.workspace_notes())?;
        if grants {
            source.vault().copy_to(&self.vault())?;
        }
        progress.step(&format!("Booting {}", self.name));
        self.launch(Launch { origin: Origin::Boot, confined: self.must_be_confined() }, Waking::New, progress)?;
        self.update(|record| record.intent = None)?;
        self.reopen_ports()
    }
}
