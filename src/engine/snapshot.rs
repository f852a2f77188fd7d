//! Saving both of a VM's disks, and going back to them.

use std::path::{Path, PathBuf};

use jiff::Timestamp;

use super::record::{KeptMemory, NextDisks, Snapshot, System};
use super::{Lifecycle, Locked, Vm, memory, power, trash};
use crate::backend::{Instance, Layers, MEMORY_FILE, Memory, SHARED_MEMORY_FILE};
use crate::error::{Context, Error, Result, unknown_name};
use crate::guest::program;
use crate::host::cancel;
use crate::plan::Keep;
use crate::progress::Progress;
use crate::size::Bytes;
use crate::store;

const MAX_TAG_LENGTH: usize = 64;

#[derive(serde::Deserialize, serde::Serialize)]
pub struct SnapshotRow {
    pub tag: String,
    pub created: Timestamp,
    /// Of its own files, without the layers below them.
    pub size: Bytes,
    /// Whether it has programs that go on.
    pub live: bool,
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
    pub(super) fn snapshot_rows(&self) -> Vec<SnapshotRow> {
        let row = |snapshot: &Snapshot| {
            Some(SnapshotRow {
                tag: snapshot.tag.clone()?,
                created: snapshot.created,
                size: Bytes(self.size_of(snapshot.disks()).0 + store::disk_use(&notes_of(self, snapshot))),
                live: snapshot.is_live(),
            })
        };
        self.record.snapshots.iter().filter_map(row).collect()
    }
}

impl Snapshot {
    pub fn is_live(&self) -> bool {
        self.memory == Some(KeptMemory::WithPrograms)
    }

    /// The memory among its `notes`, if it has any. Fails if that VM cannot start from it.
    pub(super) fn memory_for(&self, vm: &Vm, notes: &Path) -> Result<Option<PathBuf>> {
        let file = self.memory.map(|_| notes.join(MEMORY_FILE));
        let misfit = match &file {
            Some(_) if self.system.locked != vm.record.system.locked => Some("its lock has changed".to_owned()),
            file => file.as_ref().and_then(|file| memory::misfit(vm, file, self.is_live())),
        };
        misfit.map_or(Ok(file), |why| Err(Error::in_the_way(format!("the saved programs cannot go on, as {why}"))))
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
pub fn save(vm: &mut Locked, tag: Option<String>, keep: Keep, progress: &dyn Progress) -> Result<()> {
    let saver = match keep {
        Keep::Disks => None,
        Keep::Memory => memory::saver(vm).ok(),
        Keep::Programs => Some(memory::saver(vm)?),
    };
    progress.step(&format!("Saving the disks {}of {}", if saver.is_some() { "and the memory " } else { "" }, vm.name));
    let outcome = take_snapshot(vm, tag, saver, keep, progress);
    cancel::shielded(|| settle_next_disks(vm, progress))?;
    outcome.context(format_args!("cannot save the disks of {}", vm.name))?;
    let Some(layers) = vm.backend().layers() else { return Ok(()) };
    if let Err(error) = layers.merge(&vm.instance(), &vm.record.frozen) {
        progress.warn(&format!("cannot merge earlier snapshots, so the VM may slow down: {error}"));
    }
    release_frozen(vm, progress)
}

fn take_snapshot(
    vm: &mut Locked,
    tag: Option<String>,
    saver: Option<&dyn Memory>,
    keep: Keep,
    progress: &dyn Progress,
) -> Result<()> {
    let (layers, mut snapshot) = (vm.backend().layers(), Snapshot { tag, ..vm.record.as_snapshot() });
    layers.map(|layers| layers.finish_merge(&vm.instance(), true)).transpose()?;
    let next = make_next_disks(vm, &snapshot.system, &snapshot.data_disk)?;
    // A layer is kept as it is, with a new one on top. A copy is itself what is kept.
    if layers.is_none() {
        (snapshot.system.disk, snapshot.data_disk) = (next.system.clone(), next.data.clone());
    }
    // Until the disks are switched, or they would hold files that the notes do not know of.
    let _no_sync = vm.lock_workspace()?;
    copy_notes(&vm.workspace_notes(), &notes_of(vm, &snapshot))?;
    let file = notes_of(vm, &snapshot).join(MEMORY_FILE);
    store::remove(&file)?;
    if let Some(layers) = layers.filter(|_| vm.is_running()) {
        vm.update(|record| record.next_disks = Some(NextDisks { may_be_live: true, ..next.clone() }))?;
        let instance = instance_on(vm, &next);
        let target = (&*file, snapshot.tag.is_none());
        match saver.map(|saver| switch_and_save(vm, (layers, saver), &instance, target, progress)).transpose()? {
            None => vm.guest()?.while_frozen(&|| layers.switch(&instance))?,
            Some(Ok(saved)) => {
                snapshot.tag.iter().try_for_each(|_| saved.sync_all())?;
                (snapshot.memory, snapshot.program) = (Some(KeptMemory::WithPrograms), Some(program::build()?));
            }
            Some(Err(error)) if keep == Keep::Programs || error.is_cancelled() => return Err(error),
            Some(Err(error)) => progress.warn(&format!("it will take a boot, as its memory was not saved: {error}")),
        }
    } else if vm.record.rests {
        fs_err::hard_link(memory::file_of(vm), &file)?;
        snapshot.memory = Some(KeptMemory::Idle);
    }
    vm.update(|record| {
        record.snapshots.push(snapshot);
        if layers.is_some() { record.move_onto(next) } else { record.next_disks = None }
    })
}

/// The disks are switched unless this fails itself. Its programs are held, so that a copy is woken before they go on.
fn switch_and_save(
    vm: &Vm,
    (layers, saver): (&dyn Layers, &dyn Memory),
    next: &Instance,
    (file, for_forks): (&Path, bool),
    progress: &dyn Progress,
) -> Result<Result<fs_err::File>> {
    let guest = vm.guest()?;
    // Or the release could overtake it.
    let held = cancel::shielded(|| guest.hold()).and_then(|()| cancel::check());
    let switched = held.and_then(|()| saver.pause(next)).and_then(|()| layers.switch(next));
    let saved =
        switched.map(|()| saver.save(next, file, for_forks, progress).inspect_err(|_| drop(store::remove(file))));
    cancel::shielded(|| vm.backend().unpause(next).and_then(|()| guest.release())).and(saved)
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
    let old_notes = vm.workspace_notes();
    if keeps_system {
        progress.note(&format!("{tag} is from before the lock, so the system disk stays as it is"));

        let Snapshot { system, vars, setup, .. } = vm.record.as_snapshot();
        snapshot = Snapshot { system, vars, setup, memory: None, ..snapshot };
    }
    progress.step(&format!("Restoring {tag}"));
    let replaced = Snapshot { replaced_by: Some(tag.to_owned()), ..vm.record.as_snapshot() };
    let replaced = Some(replaced).filter(|_| to_trash);
    let restored = switch_to(vm, snapshot, replaced.clone(), progress);
    cancel::shielded(|| settle_next_disks(vm, progress))?;
    restored.context(format_args!("cannot restore {tag}"))?;
    store::remove(&old_notes)?;
    drop_snapshots(vm, None, progress)?;
    vm.machines.release(progress);

    Ok(replaced.map(|replaced| replaced.item_id().to_owned()))
}

/// A kill leaves it with the old disks in order, or with the new and with `replaced` among its snapshots.
fn switch_to(vm: &mut Locked, snapshot: Snapshot, replaced: Option<Snapshot>, progress: &dyn Progress) -> Result<()> {
    let next = make_next_disks(vm, &snapshot.system, &snapshot.data_disk)?;
    power::park(vm)?;
    memory::drop_memory(vm)?;
    let file = snapshot.memory_for(vm, &notes_of(vm, &snapshot));
    if let (Err(misfit), true) = (&file, snapshot.is_live()) {
        progress.warn(&misfit.message);
    }
    let linked = file.unwrap_or_default().map(|file| fs_err::hard_link(file, memory::file_of(vm))).transpose()?;
    let memory = linked.and(snapshot.memory);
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
        record.rests = memory == Some(KeptMemory::Idle);
        if memory == Some(KeptMemory::WithPrograms) {
            record.lifecycle = Lifecycle::Suspended;
        }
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
    let replaced = dropped.iter().filter(|it| it.replaced_by.is_some());
    replaced.clone().try_for_each(|snapshot| trash::discard_snapshot(vm, snapshot, progress))?;
    vm.update(|record| record.snapshots = kept)?;
    dropped.iter().try_for_each(|snapshot| store::remove(&notes_of(vm, snapshot)))?;
    release_frozen(vm, progress)?;
    replaced.for_each(|snapshot| vm.machines.make_room(snapshot.item_id(), progress));
    Ok(())
}

/// Finishes or undoes a snapshot, a restore or a fork's snapshot that was cut short.
pub fn settle_snapshots(vm: &mut Locked, progress: &dyn Progress) -> Result<()> {
    if vm.record.next_disks.as_ref().is_some_and(|next| next.may_be_live) {
        // Its programs may still be held, and the next helper wakes them.
        vm.guest()?.end_helper()?;
    }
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
    // Those of a snapshot that never came to be may hold memory.
    let is_a_snapshots = |disk: &&String| vm.record.snapshots.iter().any(|snapshot| snapshot.data_disk == **disk);
    let unkept = [&vm.record.data_disk, &next.data].into_iter().filter(|disk| !is_a_snapshots(disk));
    unkept.into_iter().try_for_each(|disk| store::remove(&notes_for(vm, disk)))?;
    vm.update(|record| if are_live { record.move_onto(next) } else { record.next_disks = None })?;
    vm.machines.release(progress);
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
    vm.machines.release_with(&Vec::from_iter(vm.record.frozen.clone()), progress);
    vm.update(|record| record.frozen.retain(|layer| backend.disk_path(layer).exists()))
}

fn instance_on(vm: &Vm, next: &NextDisks) -> Instance {
    Instance { system_disk: next.system.clone(), data_disk: Some(next.data.clone()), ..vm.instance() }
}

/// What `sync` knew of the guest's files then.
pub fn notes_of(vm: &Vm, snapshot: &Snapshot) -> PathBuf {
    notes_for(vm, &snapshot.data_disk)
}

fn notes_for(vm: &Vm, data_disk: &str) -> PathBuf {
    vm.dir().join(format!("workspace-{data_disk}"))
}

pub(super) fn copy_notes_and_memory(from: &Path, to: &Path) -> Result<()> {
    copy_notes(from, to)?;
    let [from, to] = [from, to].map(|folder| folder.join(MEMORY_FILE));
    if from.exists() && !to.exists() { Ok(fs_err::hard_link(from, to)?) } else { Ok(()) }
}

pub(super) fn copy_notes(from: &Path, to: &Path) -> Result<()> {
    store::create_private_dir(to)?;
    let copy = |name: String| store::record::replace(&to.join(&name), &fs_err::read(from.join(&name))?);
    names_of_notes(from)?.into_iter().try_for_each(copy)
}

/// Of the files in a folder, but for saved memory.
pub(super) fn names_of_notes(folder: &Path) -> Result<Vec<String>> {
    let mut names = store::names_in(folder)?;
    names.retain(|name| ![MEMORY_FILE, SHARED_MEMORY_FILE].contains(&&**name) && folder.join(name).is_file());
    Ok(names)
}
