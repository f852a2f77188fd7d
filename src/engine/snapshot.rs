//! Saving both of a VM's disks, and going back to them.

use std::path::{Path, PathBuf};

use jiff::Timestamp;

use super::record::{NextDisks, Snapshot, System};
use super::{Locked, Vm, power, trash};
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
}

/// Fails for a tag that is taken or badly formed.
pub fn free_tag(vm: &Vm, tag: Option<&str>) -> Result<String> {
    let Some(tag) = tag else {
        let numbers = vm.record.snapshots.iter().filter_map(|it| it.tag.as_ref()?.strip_prefix('s')?.parse().ok());
        return Ok(format!("s{}", numbers.max().map_or(1, |last: u32| u64::from(last) + 1)));
    };
    let is_plain = tag.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    if !is_plain || tag.len() > MAX_TAG_LENGTH || !tag.starts_with(|first: char| first.is_ascii_alphanumeric()) {
        let rule =
            format!("use up to {MAX_TAG_LENGTH} letters, digits, `.`, `_` and `-`, with a letter or digit first");
        return Err(Error::usage(format!("`{tag}` is not a tag")).hint(rule));
    }
    match vm.snapshot(tag) {
        Ok(_) => Err(Error::in_the_way(format!("{} already has a snapshot {tag}", vm.name))
            .hint(format!("to make room: bothy snapshot rm {tag} --vm {}", vm.name))),
        Err(_) => Ok(tag.to_owned()),
    }
}

/// Without a tag it only serves a fork.
pub fn save(vm: &mut Locked, tag: Option<String>, progress: &dyn Progress) -> Result<()> {
    progress.step(&format!("Saving the disks of {}", vm.name));
    let outcome = take_snapshot(vm, tag);
    cancel::shielded(|| settle_next_disks(vm, progress))?;
    outcome.context(format_args!("cannot save the disks of {}", vm.name))?;
    let Some(layers) = vm.backend().layers() else { return Ok(()) };
    if let Err(error) = layers.merge(&vm.instance(), &vm.record.frozen) {
        progress.warn(&format!("cannot merge earlier snapshots, so the VM may slow down: {error}"));
    }
    release_frozen(vm, progress)
}

fn take_snapshot(vm: &mut Locked, tag: Option<String>) -> Result<()> {
    let (layers, mut snapshot) = (vm.backend().layers(), Snapshot { tag, ..vm.record.as_snapshot() });
    layers.map(|layers| layers.await_merge(&vm.instance())).transpose()?;
    let next = make_next_disks(vm, &snapshot.system, &snapshot.data_disk)?;
    // A layer is kept as it is, with a new one on top. A copy is itself what is kept.
    if layers.is_none() {
        (snapshot.system.disk, snapshot.data_disk) = (next.system.clone(), next.data.clone());
    }
    // Until the disks are switched, or they would hold files that the notes do not know of.
    let _no_sync = vm.lock_workspace()?;
    copy_notes(&vm.workspace_notes(), &notes_of(vm, &snapshot))?;
    if let Some(layers) = layers.filter(|_| vm.is_running()) {
        switch_while_running(vm, layers, &next)?;
    }
    vm.update(|record| {
        record.snapshots.push(snapshot);
        if layers.is_some() { record.move_onto(next) } else { record.next_disks = None }
    })
}

fn switch_while_running(vm: &mut Locked, layers: &dyn Layers, next: &NextDisks) -> Result<()> {
    vm.update(|record| record.next_disks = Some(NextDisks { may_be_live: true, ..next.clone() }))?;
    vm.guest()?.while_frozen(&|| layers.switch(&instance_on(vm, next)))
}

/// Leaves it stopped. Returns the id in the trash of its present state.
pub fn restore_snapshot(
    vm: &mut Locked,
    tag: &str,
    keeps_system: bool,
    to_trash: bool,
    progress: &dyn Progress,
) -> Result<Option<String>> {
    let mut snapshot = vm.snapshot(tag)?.clone();
    let (old_disks, old_notes) = (vm.record.disks(), vm.workspace_notes());
    if keeps_system {
        progress.note(&format!("{tag} is from before the lock, so the system disk stays as it is"));

        let Snapshot { system, vars, setup, .. } = vm.record.as_snapshot();
        snapshot = Snapshot { system, vars, setup, ..snapshot };
    }
    progress.step(&format!("Restoring {tag}"));
    let replaced = Snapshot { replaced_by: Some(tag.to_owned()), ..vm.record.as_snapshot() };
    let replaced = Some(replaced).filter(|_| to_trash);
    let restored = switch_to(vm, snapshot, replaced.clone());
    cancel::shielded(|| settle_next_disks(vm, progress))?;
    restored.context(format_args!("cannot restore {tag}"))?;
    store::remove(&old_notes)?;
    drop_snapshots(vm, None, progress)?;
    vm.machines.release(&old_disks, progress);

    Ok(replaced.map(|replaced| replaced.item_id().to_owned()))
}

/// A kill leaves it with the old disks in order, or with the new and with `replaced` among its snapshots.
fn switch_to(vm: &mut Locked, snapshot: Snapshot, replaced: Option<Snapshot>) -> Result<()> {
    let next = make_next_disks(vm, &snapshot.system, &snapshot.data_disk)?;
    power::park(vm)?;
    power::drop_memory(vm)?;
    let notes = format!("restored-{}", next.data);
    copy_notes(&notes_of(vm, &snapshot), &vm.dir().join(&notes))?;
    replaced.iter().try_for_each(|replaced| copy_notes(&vm.workspace_notes(), &notes_of(vm, replaced)))?;
    let below = vm.backend().layers().map(|_| snapshot.disks());
    vm.update(|record| {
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
pub fn remove_snapshot(vm: &mut Locked, tag: &str, to_trash: bool, progress: &dyn Progress) -> Result<Option<String>> {
    let kept = Some(vm.snapshot(tag)?.clone()).filter(|_| to_trash);
    kept.iter().try_for_each(|snapshot| trash::discard_snapshot(vm, snapshot, progress))?;
    drop_snapshots(vm, Some(tag), progress)?;
    let id = kept.map(|snapshot| snapshot.item_id().to_owned());
    id.iter().for_each(|id| vm.machines.make_room(id, progress));
    Ok(id)
}

/// The state that a restore has replaced goes to the trash.
pub fn drop_snapshots(vm: &mut Locked, tag: Option<&str>, progress: &dyn Progress) -> Result<()> {
    let (dropped, kept): (Vec<_>, Vec<_>) =
        vm.record.snapshots.iter().cloned().partition(|it| it.tag.as_deref() == tag);
    if dropped.is_empty() {
        return Ok(());
    }
    let (disks, replaced) = (vm.record.disks(), dropped.iter().filter(|it| it.replaced_by.is_some()));
    replaced.clone().try_for_each(|snapshot| trash::discard_snapshot(vm, snapshot, progress))?;
    vm.update(|record| record.snapshots = kept)?;
    dropped.iter().try_for_each(|snapshot| store::remove(&notes_of(vm, snapshot)))?;
    vm.machines.release(&disks, progress);
    replaced.for_each(|snapshot| vm.machines.make_room(snapshot.item_id(), progress));
    release_frozen(vm, progress)
}

/// Finishes or undoes a snapshot, a restore or a fork's snapshot that was cut short.
pub fn settle_snapshots(vm: &mut Locked, progress: &dyn Progress) -> Result<()> {
    settle_next_disks(vm, progress)?;
    drop_snapshots(vm, None, progress)
}

fn settle_next_disks(vm: &mut Locked, progress: &dyn Progress) -> Result<()> {
    let Some(next) = vm.record.next_disks.clone() else { return Ok(()) };
    let are_live = match vm.backend().layers().filter(|_| next.may_be_live) {
        Some(layers) if vm.is_running() => layers.has_switched(&instance_on(vm, &next))?,
        // Either they are empty or they hold the latest writes, so they are right in both cases.
        Some(_) => true,
        None => false,
    };
    if are_live {
        return vm.update(|record| record.move_onto(next));
    }
    vm.update(|record| record.next_disks = None)?;
    vm.machines.release(&[next.system, next.data], progress);
    Ok(())
}

fn make_next_disks(vm: &mut Locked, system: &System, data_disk: &str) -> Result<NextDisks> {
    let next = NextDisks { system: store::new_id(), data: store::new_id(), may_be_live: false };
    vm.update(|record| record.next_disks = Some(next.clone()))?;
    vm.backend().clone_system(&instance_on(vm, &next), &system.disk)?;
    vm.backend().create_data(&next.data, Some(data_disk), vm.record.size.disk).map(|()| next)
}

/// Deletes the layers that a merge or a removal has left with no use.
fn release_frozen(vm: &mut Locked, progress: &dyn Progress) -> Result<()> {
    let backend = vm.backend();
    vm.machines.release(&Vec::from_iter(vm.record.frozen.clone()), progress);
    vm.update(|record| record.frozen.retain(|layer| backend.disk_path(layer).exists()))
}

fn instance_on(vm: &Vm, next: &NextDisks) -> Instance {
    Instance { system_disk: next.system.clone(), data_disk: Some(next.data.clone()), ..vm.instance() }
}

/// What `sync` knew of the guest's files then.
pub fn notes_of(vm: &Vm, snapshot: &Snapshot) -> PathBuf {
    vm.dir().join(format!("workspace-{}", snapshot.data_disk))
}

pub(super) fn copy_notes(from: &Path, to: &Path) -> Result<()> {
    store::create_private_dir(to)?;
    let files = store::names_in(from)?.into_iter().filter(|name| from.join(name).is_file());
    files.into_iter().try_for_each(|name| Ok(fs_err::copy(from.join(&name), to.join(&name)).map(drop)?))
}
