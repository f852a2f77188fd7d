//! Saving both of a VM's disks, and going back to them.

use std::path::{Path, PathBuf};

use jiff::Timestamp;

use super::record::{NextDisks, Snapshot, System};
use super::{Fate, Vm};
use crate::backend::{Instance, Layers};
use crate::error::{Context, Error, Result, unknown_name};
use crate::host::cancel;
use crate::progress::Progress;
use crate::size::Bytes;
use crate::store;

const MAX_TAG_LENGTH: usize = 64;

#[derive(serde::Serialize)]
pub struct SnapshotRow {
    pub tag: String,
    pub created: Timestamp,
    /// Of its own two files, without the layers below them.
    pub size: Bytes,
}

impl Vm<'_> {
    /// Whether saving its disks takes a stop and a new start.
    pub fn must_stop_for_snapshot(&self) -> bool {
        self.backend().layers().is_none() && self.is_running()
    }

    /// Without a tag, it gets the first free number. Returns the tag.
    pub fn save_snapshot(&mut self, tag: Option<&str>, progress: &dyn Progress) -> Result<String> {
        let tag = self.free_tag(tag)?;
        self.capture(Some(tag.clone()), progress).map(|_| tag)
    }

    /// Fails for a tag that is taken or badly formed.
    pub fn free_tag(&self, tag: Option<&str>) -> Result<String> {
        let Some(tag) = tag else {
            let numbers =
                self.record.snapshots.iter().filter_map(|it| it.tag.as_ref()?.strip_prefix('s')?.parse().ok());
            return Ok(format!("s{}", numbers.max().map_or(1, |last: u32| u64::from(last) + 1)));
        };
        let is_plain = tag.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
        if !is_plain || tag.len() > MAX_TAG_LENGTH || !tag.starts_with(|first: char| first.is_ascii_alphanumeric()) {
            let rule =
                format!("use up to {MAX_TAG_LENGTH} letters, digits, `.`, `_` and `-`, with a letter or digit first");
            return Err(Error::usage(format!("`{tag}` is not a tag")).hint(rule));
        }
        match self.snapshot(tag) {
            Ok(_) => Err(Error::in_the_way(format!("{} already has a snapshot {tag}", self.name))
                .hint(format!("to make room: bothy snapshot rm {tag} --vm {}", self.name))),
            Err(_) => Ok(tag.to_owned()),
        }
    }

    pub fn snapshot(&self, tag: &str) -> Result<&Snapshot> {
        let snapshots = &self.record.snapshots;
        snapshots.iter().find(|snapshot| snapshot.tag.as_deref() == Some(tag)).ok_or_else(|| {
            let hints = unknown_name("snapshot", tag, snapshots.iter().filter_map(|it| it.tag.as_deref())).hints;
            Error { hints, ..Error::not_found(format!("{} has no snapshot {tag}", self.name)) }
        })
    }

    /// Oldest first.
    pub fn snapshot_rows(&self) -> Vec<SnapshotRow> {
        let row = |snapshot: &Snapshot| {
            Some(SnapshotRow {
                tag: snapshot.tag.clone()?,
                created: snapshot.created,
                size: self.size_of(snapshot.disks()),
            })
        };
        self.record.snapshots.iter().filter_map(row).collect()
    }

    pub(super) fn capture(&mut self, tag: Option<String>, progress: &dyn Progress) -> Result<Snapshot> {
        if self.is_running() && !self.is_connected() {
            self.reconnect(progress)?;
        }
        let mut taken = None;
        let mut take = |vm: &mut Self| {
            progress.step(&format!("Saving the disks of {}", vm.name));
            let outcome = vm.take_snapshot(tag.clone());
            cancel::shielded(|| vm.settle_next_disks(progress))?;
            taken = Some(outcome.context(format_args!("cannot save the disks of {}", vm.name))?);
            Ok(())
        };
        if self.must_stop_for_snapshot() { self.while_stopped(progress, take) } else { take(self) }?;
        if let Some(layers) = self.backend().layers() {
            if let Err(error) = layers.merge(&self.instance(), &self.record.frozen) {
                progress.warn(&format!("cannot merge earlier snapshots, so the VM may slow down: {error}"));
            }
            self.release_frozen(progress)?;
        }
        taken.ok_or_else(|| Error::failed("no snapshot was taken"))
    }

    fn take_snapshot(&mut self, tag: Option<String>) -> Result<Snapshot> {
        let (layers, mut snapshot) = (self.backend().layers(), Snapshot { tag, ..self.record.as_snapshot() });
        layers.map(|layers| layers.await_merge(&self.instance())).transpose()?;
        let next = self.make_next_disks(&snapshot.system, &snapshot.data_disk)?;
        // A layer is kept as it is, with a new one on top. A copy is itself what is kept.
        if layers.is_none() {
            (snapshot.system.disk, snapshot.data_disk) = (next.system.clone(), next.data.clone());
        }
        self.without_sync(|| copy_notes(&self.workspace_notes(), &self.notes_of(&snapshot)))?;
        if let Some(layers) = layers.filter(|_| self.is_running()) {
            self.switch_while_running(layers, &next)?;
        }
        self.update(|record| {
            record.snapshots.push(snapshot.clone());
            if layers.is_some() { record.move_onto(next) } else { record.next_disks = None }
        })?;
        Ok(snapshot)
    }

    fn switch_while_running(&mut self, layers: &dyn Layers, next: &NextDisks) -> Result<()> {
        self.update(|record| record.next_disks = Some(NextDisks { may_be_live: true, ..next.clone() }))?;
        self.guest()?.while_frozen(&|| layers.switch(&self.instance_on(next)))
    }

    /// `fate` is that of its present state, whose id in the trash is returned.
    pub fn restore_snapshot(&mut self, tag: &str, fate: &Fate, progress: &dyn Progress) -> Result<Option<String>> {
        let mut snapshot = self.snapshot(tag)?.clone();
        let (was_running, old_disks, old_notes) = (self.is_running(), self.record.disks(), self.workspace_notes());
        if self.record.system.locked && !snapshot.system.locked {
            // A locked VM gets no system on which its user had root.
            progress.note(&format!("{tag} is from before the lock, so the system disk stays as it is"));
            self.stop(progress)?;
            let Snapshot { system, vars, setup, .. } = self.record.as_snapshot();
            snapshot = Snapshot { system, vars, setup, ..snapshot };
        }
        progress.step(&format!("Restoring {tag}"));
        let replaced = Snapshot { replaced_by: Some(tag.to_owned()), ..self.record.as_snapshot() };
        let replaced = Some(replaced).filter(|_| fate.keeps());
        let restored = self.switch_to(snapshot, replaced.clone());
        cancel::shielded(|| self.settle_next_disks(progress))?;
        restored.context(format_args!("cannot restore {tag}"))?;
        store::remove(&old_notes)?;
        self.drop_snapshots(None, progress)?;
        self.machines.release(&old_disks, progress);
        if was_running {
            self.start_as_it_was(progress)?;
        }
        Ok(replaced.map(|replaced| replaced.item_id().to_owned()))
    }

    /// A kill leaves it with the old disks in order, or with the new and with `replaced` among its snapshots.
    fn switch_to(&mut self, snapshot: Snapshot, replaced: Option<Snapshot>) -> Result<()> {
        let next = self.make_next_disks(&snapshot.system, &snapshot.data_disk)?;
        self.park()?;
        self.resize(self.record.size)?;
        let notes = format!("restored-{}", next.data);
        copy_notes(&self.notes_of(&snapshot), &self.dir().join(&notes))?;
        replaced.iter().try_for_each(|replaced| copy_notes(&self.workspace_notes(), &self.notes_of(replaced)))?;
        let below = self.backend().layers().map(|_| snapshot.disks());
        self.update(|record| {
            let Snapshot { system, code, earlier_code, vars, setup, claude, .. } = snapshot;
            record.system = System { disk: next.system, locked: record.system.locked, ..system };
            (record.data_disk, record.code, record.earlier_code) = (next.data, code, earlier_code);
            (record.vars, record.setup, record.claude) = (vars, setup, claude);
            (record.notes, record.next_disks) = (Some(notes), None);
            record.frozen.extend(below.into_iter().flatten());
            record.snapshots.extend(replaced);
        })
    }

    /// Returns its id in the trash.
    pub fn remove_snapshot(&mut self, tag: &str, fate: &Fate, progress: &dyn Progress) -> Result<Option<String>> {
        let kept = Some(self.snapshot(tag)?.clone()).filter(|_| fate.keeps());
        kept.iter().try_for_each(|snapshot| self.discard_snapshot(snapshot, progress))?;
        self.drop_snapshots(Some(tag), progress)?;
        let id = kept.map(|snapshot| snapshot.item_id().to_owned());
        id.iter().for_each(|id| self.machines.make_room(id, progress));
        Ok(id)
    }

    /// The state that a restore has replaced goes to the trash.
    pub(super) fn drop_snapshots(&mut self, tag: Option<&str>, progress: &dyn Progress) -> Result<()> {
        let (dropped, kept): (Vec<_>, Vec<_>) =
            self.record.snapshots.iter().cloned().partition(|it| it.tag.as_deref() == tag);
        if dropped.is_empty() {
            return Ok(());
        }
        let (disks, replaced) = (self.record.disks(), dropped.iter().filter(|it| it.replaced_by.is_some()));
        replaced.clone().try_for_each(|snapshot| self.discard_snapshot(snapshot, progress))?;
        self.update(|record| record.snapshots = kept)?;
        dropped.iter().try_for_each(|snapshot| store::remove(&self.notes_of(snapshot)))?;
        self.machines.release(&disks, progress);
        replaced.for_each(|snapshot| self.machines.make_room(snapshot.item_id(), progress));
        self.release_frozen(progress)
    }

    /// Finishes or undoes a snapshot, a restore or a fork's snapshot that was cut short.
    pub(super) fn settle_snapshots(&mut self, progress: &dyn Progress) -> Result<()> {
        let may_be_frozen = self.record.next_disks.as_ref().is_some_and(|next| next.may_be_live) && self.is_running();
        self.settle_next_disks(progress)?;
        if may_be_frozen && self.backend().trouble(&self.instance()).is_none() {
            self.guest()?.thaw()?;
        }
        self.drop_snapshots(None, progress)
    }

    fn settle_next_disks(&mut self, progress: &dyn Progress) -> Result<()> {
        let Some(next) = self.record.next_disks.clone() else { return Ok(()) };
        let are_live = match self.backend().layers().filter(|_| next.may_be_live) {
            Some(layers) if self.is_running() => layers.has_switched(&self.instance_on(&next))?,
            // Either they are empty or they hold the latest writes, so they are right in both cases.
            Some(_) => true,
            None => false,
        };
        if are_live {
            return self.update(|record| record.move_onto(next));
        }
        self.update(|record| record.next_disks = None)?;
        self.machines.release(&[next.system, next.data], progress);
        Ok(())
    }

    fn make_next_disks(&mut self, system: &System, data_disk: &str) -> Result<NextDisks> {
        let next = NextDisks { system: store::new_id(), data: store::new_id(), may_be_live: false };
        self.update(|record| record.next_disks = Some(next.clone()))?;
        self.backend().clone_system(&self.instance_on(&next), &system.disk)?;
        self.backend().create_data(&next.data, Some(data_disk), self.record.size.disk).map(|()| next)
    }

    /// Deletes the layers that a merge or a removal has left with no use.
    fn release_frozen(&mut self, progress: &dyn Progress) -> Result<()> {
        let backend = self.backend();
        self.machines.release(&Vec::from_iter(self.record.frozen.clone()), progress);
        self.update(|record| record.frozen.retain(|layer| backend.disk_path(layer).exists()))
    }

    fn instance_on(&self, next: &NextDisks) -> Instance {
        Instance { system_disk: next.system.clone(), data_disk: Some(next.data.clone()), ..self.instance() }
    }

    /// What `sync` knew of the guest's files then.
    pub(super) fn notes_of(&self, snapshot: &Snapshot) -> PathBuf {
        self.dir().join(format!("workspace-{}", snapshot.data_disk))
    }
}

pub(super) fn copy_notes(from: &Path, to: &Path) -> Result<()> {
    store::create_private_dir(to)?;
    let files = store::names_in(from)?.into_iter().filter(|name| from.join(name).is_file());
    files.into_iter().try_for_each(|name| Ok(fs_err::copy(from.join(&name), to.join(&name)).map(drop)?))
}
