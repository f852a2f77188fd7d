//! What a VM takes along to another host. Saved memory stays: it fits one machine, and QEMU trusts it.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::link::KEY_FILES;
use super::paper::{Notes, read_notes};
use super::sweep::with_backing;
use super::{Dock, Record, Token, Vm, setup, snapshot};
use crate::backend::{Backend, Hypervisor, INITRD, KERNEL};
use crate::error::{Error, Result};
use crate::host::counted::Counted;
use crate::host::{Arch, cancel, joined, programs};
use crate::image::Build;
use crate::progress::Progress;
use crate::protocol::tree::Writer;
use crate::settings::BackendKind;
use crate::size::Size;
use crate::store;

#[derive(Clone, Deserialize, Serialize)]
pub struct Manifest {
    pub(super) backend: BackendKind,
    pub size: Size,
    /// The large files. A disk is named by its id, and a build's kernel as in [`kernel_files`].
    pub(super) pieces: BTreeMap<String, Piece>,
    /// Each disk with the one that it rests on, which comes before it.
    pub(super) layers: Vec<(String, Option<String>)>,
    /// The layers of images, which never change.
    pub(super) shared: BTreeSet<String>,
    pub(super) builds: Vec<Build>,
    /// The builds that hold its kernels.
    pub(super) kernels: BTreeSet<String>,
    /// Its keys and the log of `setup`.
    pub(super) papers: Notes,
    /// Its own, and then those of each snapshot.
    pub(super) notes: Vec<Notes>,
}

#[derive(Clone, Deserialize, Serialize)]
pub(super) struct Piece {
    pub digest: String,
    /// Without its holes.
    bytes: u64,
}

pub fn architecture(backend: &dyn Backend) -> Result<String> {
    if backend.hypervisor(None) != Hypervisor::Qemu {
        return Err(Error::in_the_way("the disks of a VM on vz fit no other host"));
    }
    programs::require(&backend.programs()).map(|()| Arch::of_guests().name().to_owned())
}

impl Manifest {
    pub(super) fn of(vm: &Vm, progress: &dyn Progress) -> Result<Self> {
        if vm.is_running() {
            return Err(Error::in_the_way(format!("{} still runs", vm.name)));
        }
        let (record, backend) = (&vm.record, vm.backend());
        let (files, layers, builds) = contents(vm)?;
        let own = BTreeSet::from_iter(record.disks().into_iter().chain(record.frozen.clone()));
        let shared = layers.iter().map(|(disk, _)| disk.clone()).filter(|disk| !own.contains(disk)).collect();
        let piece = |(name, file): (String, PathBuf)| {
            Ok((name, Piece { digest: digest_of(&file, progress)?, bytes: store::disk_use(&file) }))
        };
        let pieces = files.into_iter().map(piece).collect::<Result<_>>()?;
        let mut papers = read_notes(&vm.dir())?;
        papers.retain(|name, _| is_a_paper(name));
        let of_snapshots = record.snapshots.iter().map(|snapshot| snapshot::notes_of(vm, snapshot));
        let notes = [vm.workspace_notes()].into_iter().chain(of_snapshots).map(|folder| read_notes(&folder));
        let (notes, kernels) = (notes.collect::<Result<_>>()?, kernels_of(record));
        Ok(Self { backend: backend.kind(), size: record.size, pieces, layers, shared, builds, kernels, papers, notes })
    }

    pub fn piece_names(&self) -> BTreeSet<String> {
        self.pieces.keys().cloned().collect()
    }

    fn bytes_of(&self, pieces: &BTreeSet<String>) -> u64 {
        pieces.iter().filter_map(|name| self.pieces.get(name)).fold(0, |sum, piece| sum.saturating_add(piece.bytes))
    }

    /// A public VM reaches these even if they are private.
    pub fn package_hosts(&self) -> BTreeSet<String> {
        let hosts = self.builds.iter().flat_map(|build| build.hosts.values().flatten());
        hosts.filter(|host| !host.is_host_alias()).map(ToString::to_string).collect()
    }
}

pub(super) fn is_a_paper(name: &str) -> bool {
    name == setup::LOG || KEY_FILES.contains(&name.trim_end_matches(".pub"))
}

/// Each with the name of its piece.
pub(super) fn kernel_files(build: &str) -> [(String, &'static str); 2] {
    [KERNEL, INITRD].map(|file| (format!("{build}-{file}"), file))
}

pub(super) fn kernels_of(record: &Record) -> BTreeSet<String> {
    record.kept_systems().filter_map(|system| system.kernel_build.clone()).collect()
}

type Contents = (BTreeMap<String, PathBuf>, Vec<(String, Option<String>)>, Vec<Build>);

/// The files by name, the layers, and the builds.
fn contents(vm: &Vm) -> Result<Contents> {
    let (backend, cache, holdings) = (vm.backend(), vm.machines.cache(), vm.record.holdings());
    let (mut files, mut layers, mut builds) = (BTreeMap::new(), Vec::new(), BTreeMap::new());
    for disk in with_backing(backend, &holdings.disks)? {
        files.insert(disk.clone(), backend.disk_path(&disk));
        layers.push((with_backing(backend, [&disk])?.len(), backend.backing_disk(&disk)?, disk));
    }
    layers.sort();
    for build in &holdings.builds {
        builds.extend(cache.ancestry(build)?.into_iter().map(|build| (build.id.clone(), build)));
    }
    for build in &kernels_of(&vm.record) {
        files.extend(kernel_files(build).map(|(name, file)| (name, cache.build_dir(build).join(file))));
    }
    Ok((files, layers.into_iter().map(|(_, below, disk)| (disk, below)).collect(), builds.into_values().collect()))
}

/// Brings one engine the pieces that it lacks from another, through this process.
pub fn carry(
    (from, old): (&dyn Dock, &Token),
    (to, new): (&dyn Dock, &Token),
    manifest: &Manifest,
    progress: &dyn Progress,
) -> Result<()> {
    let pieces = &to.lacking(manifest, progress)?;
    progress.step("Sending its disks");
    let (source, mut sink) = std::io::pipe()?;
    std::thread::scope(|scope| {
        let sending = scope.spawn(move || from.send(old, pieces, &mut sink));
        let received = to.receive(new, &mut Counted::new(source, Some(manifest.bytes_of(pieces)), progress));
        let sent = joined(sending);
        cancel::check().and(received).map_err(|error| error.detail(sent.err().map(|it| it.message).unwrap_or_default()))
    })
}

pub(super) fn send(vm: &Vm, pieces: &BTreeSet<String>, sink: &mut dyn Write) -> Result<()> {
    let mut tree = Writer::new(sink);
    for (name, file) in contents(vm)?.0.iter().filter(|(name, _)| pieces.contains(*name)) {
        tree.add_path(name.as_ref(), file)?;
    }
    Ok(tree.finish().map(drop)?)
}

pub(super) fn digest_of(file: &Path, progress: &dyn Progress) -> Result<String> {
    let (mut file, mut hasher, mut buffer) = (fs_err::File::open(file)?, Sha256::new(), vec![0; 4 << 20]);
    let (total, mut done) = (file.metadata()?.len(), 0);
    while let count @ 1.. = cancel::check().and_then(|()| Ok(file.read(&mut buffer)?))? {
        hasher.update(&buffer[..count]);
        done += count as u64;
        progress.bytes(done, Some(total));
    }
    Ok(hex::encode(hasher.finalize()))
}
