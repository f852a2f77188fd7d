//! Taking in a VM from another host, which is not trusted: nothing that it sends may name a file of this one.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufReader, Read};
use std::path::PathBuf;

use super::cargo::{Manifest, digest_of, is_a_paper, kernel_files, kernels_of};
use super::guest::Waking;
use super::paper::write_notes;
use super::power::{self, Start};
use super::record::System;
use super::{Locked, Machines, Record, Reserved, Vm, mirror, network, ports, remove, snapshot};
use crate::backend::{BaseDisk, qcow2};
use crate::error::{Context, Error, Result};
use crate::guest::keys::KeyPair;
use crate::host::cancel;
use crate::image::Build;
use crate::progress::Progress;
use crate::protocol::tree::{BUFFER_BYTES, Reader};
use crate::store::{self, record};

/// In the folder of the VM to come, which the sweep spares for as long as its name is locked.
const HOLD: &str = "cargo";

fn nonsense() -> Error {
    Error::failed("the list of its files makes no sense")
}

impl Manifest {
    fn check(&self) -> Result<()> {
        let is_an_id = |id: &String| !id.is_empty() && id.bytes().all(|byte| byte.is_ascii_alphanumeric());
        let mut known = BTreeSet::new();
        let is_in_order = self.layers.iter().all(|(disk, below)| {
            is_an_id(disk) && below.iter().all(|below| known.contains(below)) && known.insert(disk)
        });
        let is_sound = |build: &Build| {
            let mut ids =
                [&build.id, &build.key, &build.disk].into_iter().chain(&build.parent).chain(&build.kernel_build);
            ids.all(is_an_id) && build.setup.is_none()
        };
        if is_in_order && self.builds.iter().all(is_sound) && self.kernels.iter().all(is_an_id) {
            Ok(())
        } else {
            Err(nonsense())
        }
    }

    fn digest(&self, piece: &str) -> Result<&str> {
        self.pieces.get(piece).map(|piece| &*piece.digest).ok_or_else(nonsense)
    }
}

pub(super) fn lacking(machines: &Machines, manifest: &Manifest, progress: &dyn Progress) -> Result<BTreeSet<String>> {
    manifest.check()?;
    let (backend, mut here) = (machines.host.backend(manifest.backend), BTreeSet::new());
    for (disk, below) in manifest.layers.iter().filter(|(disk, _)| manifest.shared.contains(disk)) {
        let file = backend.disk_path(disk);
        let may_be_it = below.iter().all(|below| here.contains(below)) && file.exists();
        if may_be_it && digest_of(&file, progress)? == manifest.digest(disk)? {
            here.insert(disk.clone());
        }
    }
    for build in &manifest.kernels {
        for (piece, file) in kernel_files(build) {
            let file = machines.cache().build_dir(build).join(file);
            if file.exists() && digest_of(&file, progress)? != manifest.digest(&piece)? {
                return Err(Error::failed("its kernel differs from the one that this host has of the same image"));
            }
            here.extend(file.exists().then_some(piece));
        }
    }
    Ok(manifest.pieces.keys().filter(|name| !here.contains(*name)).cloned().collect())
}

pub(super) fn receive(machines: &Machines, name: &str, source: &mut dyn Read) -> Result<()> {
    crate::project::check_name(name)?;
    if machines.record_file(name).exists() {
        return Err(Error::in_the_way(format!("there is already a VM named {name}")));
    }
    let (folder, hold) = (machines.vm_dir(name), machines.vm_dir(name).join(HOLD));
    store::remove(&folder).and_then(|()| store::create_private_dir(&hold))?;
    let unpacked = Reader::new(BufReader::with_capacity(BUFFER_BYTES, source)).unpack(&hold);
    Ok(unpacked.inspect_err(|_| drop(store::remove(&folder)))?)
}

/// Makes the VM that `like` describes from what was received, and leaves it running. A failure leaves nothing.
pub(super) fn arrive<'a>(
    machines: &'a Machines,
    (name, lock): Reserved,
    like: &Record,
    manifest: &Manifest,
    progress: &dyn Progress,
) -> Result<Locked<'a>> {
    progress.step("Checking what has arrived");
    let claimed =
        Cargo::checked(machines, &name, manifest, progress).and_then(|cargo| Ok((cargo.claim(&name, like)?, cargo)));
    let (record, cargo) = claimed.inspect_err(|_| drop(store::remove(&machines.vm_dir(&name))))?;
    let mut vm = Locked::new(Vm { machines, name, record }, lock);
    if let Err(error) = cargo.unload(&vm).and_then(|()| start(&mut vm, progress)) {
        // Its intent stands, so whatever stays now is cleared by the next command.
        let _ = cancel::shielded(|| remove::destroy(&vm, progress));
        return Err(error);
    }
    Ok(vm)
}

fn start(vm: &mut Locked, progress: &dyn Progress) -> Result<()> {
    let confined = network::must_be_confined(vm);
    let start = Start { memory: None, ends_programs: false, confined, waking: Waking::New };
    power::start_as(vm, start, progress).map(drop)
}

pub(super) fn take_over(vm: &mut Locked) -> Result<()> {
    vm.update(|record| record.lifecycle.settle()).and_then(|()| ports::reopen_ports(vm))
}

struct Cargo<'a> {
    machines: &'a Machines,
    manifest: &'a Manifest,
    /// By the name of their piece.
    files: BTreeMap<String, PathBuf>,
    /// What each disk is called here. One that can change gets a new id, as the trash may hold an earlier state of it.
    ids: BTreeMap<String, String>,
}

impl<'a> Cargo<'a> {
    fn checked(machines: &'a Machines, name: &str, manifest: &'a Manifest, progress: &dyn Progress) -> Result<Self> {
        let (hold, mut files) = (machines.vm_dir(name).join(HOLD), BTreeMap::new());
        let arrived = store::names_in(&hold)?;
        for piece in lacking(machines, manifest, progress)? {
            let file = hold.join(&piece);
            let is_a_file = arrived.contains(&piece) && fs_err::symlink_metadata(&file)?.is_file();
            if !is_a_file || digest_of(&file, progress)? != manifest.digest(&piece)? {
                return Err(Error::failed(format!("{piece} has not arrived whole")));
            }
            fs_err::File::open(&file)?.sync_all()?;
            files.insert(piece, file);
        }
        let (backend, mut ids) = (machines.host.backend(manifest.backend), BTreeMap::new());
        for (disk, below) in &manifest.layers {
            manifest.digest(disk)?;
            let is_free = manifest.shared.contains(disk) && !backend.disk_path(disk).exists();
            let is_as_it_was = is_free && below.iter().all(|below| ids.get(below) == Some(below));
            if let Some(file) = files.get(disk) {
                qcow2::check_rests_on(file, below.as_deref()).context(format_args!("the disk {disk}"))?;
            }
            let keeps_its_id = is_as_it_was || !files.contains_key(disk);
            ids.insert(disk.clone(), if keeps_its_id { disk.clone() } else { store::new_id() });
        }
        Ok(Self { machines, manifest, files, ids })
    }

    /// Writes the records, which keep the sweep from what follows.
    fn claim(&self, name: &str, like: &Record) -> Result<Record> {
        let (Self { machines, manifest, ids, .. }, mut record) = (self, like.clone());
        mirror::check_is_sound(&record)?;
        let of_snapshots = record.snapshots.iter_mut().flat_map(|it| [&mut it.system.disk, &mut it.data_disk]);
        for disk in of_snapshots.chain([&mut record.system.disk, &mut record.data_disk]) {
            *disk = ids.get(disk).filter(|id| *id != disk).ok_or_else(nonsense)?.clone();
        }
        record.frozen =
            record.frozen.iter().filter_map(|disk| ids.get(disk).filter(|id| *id != disk)).cloned().collect();
        let is_listed = |system: &System| manifest.builds.iter().any(|build| build.id == system.build);
        let is_all_there = record.kept_systems().all(is_listed) && kernels_of(&record) == manifest.kernels;
        if record.backend != manifest.backend || !is_all_there {
            return Err(nonsense());
        }

        let (cache, _references) = (machines.cache(), machines.store.lock_references()?);
        for build in &manifest.kernels {
            store::create_private_dir(&cache.build_dir(build))?;
            for (piece, file) in kernel_files(build) {
                let place = cache.build_dir(build).join(file);
                self.files.get(&piece).map(|arrived| fs_err::rename(arrived, place)).transpose()?;
            }
        }
        for build in manifest.builds.iter().filter(|build| matches!(cache.build(&build.id), Ok(None))) {
            // No key points at it, so no other VM is ever made from it.
            cache
                .write(&Build { disk: ids.get(&build.disk).cloned().unwrap_or_else(store::new_id), ..build.clone() })?;
        }
        record::write(&machines.record_file(name), &record).map(|()| record)
    }

    fn unload(&self, vm: &Vm) -> Result<()> {
        let (Self { machines, manifest, ids, .. }, record) = (self, &vm.record);
        let key = KeyPair::of_images(&machines.store)?;
        // From the top, so that each is needed as soon as it is there.
        for (disk, below) in manifest.layers.iter().rev() {
            let (Some(image), id) = (self.files.get(disk), &ids[disk]) else { continue };
            let system = record.kept_systems().find(|system| system.disk == *id);
            let instance = system.map(|system| record.instance(machines.cache(), system));
            let base = BaseDisk { image, manager_key: &key.path };
            vm.backend().take_in(id, &base, below.as_ref().map(|below| &*ids[below]), instance.as_ref())?;
        }
        if !ids.values().all(|disk| vm.backend().disk_path(disk).exists()) {
            return Err(Error::in_the_way("an image was removed meanwhile").hint("run the command again"));
        }
        let papers = manifest.papers.iter().filter(|(name, _)| is_a_paper(name));
        write_notes(&vm.dir(), &papers.map(|(name, bytes)| (name.clone(), bytes.clone())).collect())?;
        let of_snapshots = record.snapshots.iter().map(|snapshot| snapshot::notes_of(vm, snapshot));
        for (folder, notes) in [vm.workspace_notes()].into_iter().chain(of_snapshots).zip(&manifest.notes) {
            write_notes(&folder, notes)?;
        }
        store::remove(&vm.dir().join(HOLD))
    }
}
