//! Mark and sweep: the only way in which a disk that a record once referred to is deleted.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::record::Holdings;
use super::trash::Item;
use super::{Machines, Record};
use crate::backend::{Backend, Instance};
use crate::error::{Context, Error, Result};
use crate::helper::Helper;
use crate::progress::{Progress, Silent};
use crate::secrets::Vault;
use crate::settings::BackendKind;
use crate::size::{Bytes, Size};
use crate::store::{self, lock};

const RELEASED: &str = "released-";

/// Something in the state folder to which no record refers.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Leftover {
    pub what: String,
    pub path: PathBuf,
    pub size: Bytes,
    #[serde(skip)]
    kind: Kind,
}

impl Leftover {
    pub fn new(what: &str, path: PathBuf) -> Self {
        leftover(what, path, Kind::Folder)
    }

    fn disk(&self) -> Option<&String> {
        if let Kind::Disk(_, disk) = &self.kind { Some(disk) } else { None }
    }
}

#[derive(Clone, Debug, Default)]
enum Kind {
    /// The sockets and logs of the machine with this id, which may still run.
    Run(String),
    #[default]
    Folder,
    /// It may have items in the keychain.
    Vault(String),
    Disk(BackendKind, String),
}

#[derive(Default)]
pub(super) struct Marks {
    vms: BTreeSet<Uuid>,
    pub builds: BTreeSet<String>,
    runs: BTreeSet<String>,
    pub disks: BTreeSet<String>,
    /// Those of the builds and memories that are leftovers.
    dropped_disks: Vec<String>,
}

impl Marks {
    pub fn add_vm(&mut self, record: &Record) {
        self.vms.insert(record.id);
        self.runs.insert(record.short_id());
        self.add(record.holdings());
    }

    /// Not its secrets.
    fn add_item(&mut self, item: &Item) {
        self.runs.extend(item.is_a_vm().then(|| item.record.short_id()));
        self.add(item.holdings());
    }

    fn add(&mut self, Holdings { disks, builds }: Holdings) {
        self.disks.extend(disks);
        self.builds.extend(builds);
    }
}

impl Machines {
    pub(super) fn all_leftovers(&self) -> Result<Vec<Leftover>> {
        let _references = self.store.lock_references()?;
        self.find_leftovers(None)
    }

    /// Removes those of `approved` that are still leftovers.
    pub(super) fn remove_leftovers(&self, approved: &[PathBuf], progress: &dyn Progress) -> Result<()> {
        let _references = self.store.lock_references()?;
        let is_approved = |leftover: &&Leftover| approved.contains(&leftover.path);
        self.find_leftovers(None)?
            .iter()
            .filter(is_approved)
            .try_for_each(|leftover| self.delete(leftover, progress))?;
        // A lock's file goes with its holder, unless that was killed. This also clears the notes of released disks.
        for name in store::names_in(&self.store.locks_dir())? {
            self.store.try_lock(&name)?;
        }
        Ok(())
    }

    /// Has `change` take these disks out of a record. They are noted first, so that a later release still knows them
    /// after a kill.
    pub(super) fn let_go(&self, disks: &[String], change: impl FnOnce() -> Result<()>) -> Result<()> {
        let _references = self.store.lock_references()?;
        self.note_as_released(disks).and_then(|()| change())
    }

    fn note_as_released<'a>(&self, disks: impl IntoIterator<Item = &'a String>) -> Result<()> {
        disks.into_iter().try_for_each(|disk| Ok(fs_err::write(self.note_of(disk), "")?))
    }

    /// An empty file among the locks needs no room, so a full disk can still be freed.
    fn note_of(&self, disk: &str) -> PathBuf {
        self.store.locks_dir().join(format!("{RELEASED}{disk}"))
    }

    fn released_disks(&self) -> Result<Vec<String>> {
        let names = store::names_in(&self.store.locks_dir())?;
        Ok(names.iter().filter_map(|name| name.strip_prefix(RELEASED)).map(str::to_owned).collect())
    }

    /// Deletes the disks that records have let go of, and builds that nothing needs any more. A disk of unknown origin
    /// is left for `gc`, which asks.
    pub(super) fn release(&self, progress: &dyn Progress) {
        self.release_with(&[], progress);
    }

    /// Also those of `layers` on which nothing rests any more.
    pub(super) fn release_with(&self, layers: &[String], progress: &dyn Progress) {
        if let Err(error) = self.try_to_release(layers) {
            progress.warn(&format!("{error}; `bothy gc` frees the space later"));
        }
    }

    pub(super) fn try_to_release(&self, layers: &[String]) -> Result<()> {
        let _references = self.store.lock_references()?;
        let swept = self.find_leftovers(Some(&[&self.released_disks()?, layers].concat())).and_then(|found| {
            // A disk is known by the build or the layer above it, which may go first.
            self.note_as_released(found.iter().filter_map(Leftover::disk))?;
            found.iter().try_for_each(|leftover| self.delete(leftover, &Silent))
        });
        // What has failed is for `gc`, or it would hold up every later release.
        if !swept.as_ref().is_err_and(Error::is_cancelled) {
            self.released_disks()?.iter().try_for_each(|disk| store::remove(&self.note_of(disk)))?;
        }
        swept
    }

    /// In the order in which they can go: processes, then records, then disks.
    fn find_leftovers(&self, released: Option<&[String]>) -> Result<Vec<Leftover>> {
        let mut marks = Marks::default();
        let mut folders = Vec::new();
        let marked = self.mark_vms(&mut marks, &mut folders);
        let hint = "`bothy ls` shows a damaged VM, and `bothy rm NAME --force` removes it";
        let marked = marked.map_err(|error| error.hint(hint)).and_then(|()| self.mark_trash(&mut marks, &mut folders));
        let marked = marked.and_then(|()| self.mark_images(&mut marks, &mut folders));
        marked.context("nothing is deleted while a record cannot be read")?;

        let runs = store::names_in(&self.store.runs_dir())?.into_iter().filter(|id| !marks.runs.contains(id));
        let runs = runs.map(|id| leftover("abandoned machine", self.store.runs_dir().join(&id), Kind::Run(id)));
        let mut found: Vec<Leftover> = runs.chain(folders).collect();
        for name in store::names_in(&self.store.secrets_dir())? {
            let what = match name.parse::<Uuid>() {
                Ok(id) if !marks.vms.contains(&id) => "secrets of a VM that is gone",
                Err(_) if name.starts_with("folder-") && released.is_none() => "secrets for a VM to come",
                _ => continue,
            };
            found.push(leftover(what, self.store.secrets_dir().join(&name), Kind::Vault(name)));
        }
        for backend in self.host.backends() {
            let needed = with_backing(backend, &marks.disks)?;
            let let_go =
                released.map(|disks| with_backing(backend, disks.iter().chain(&marks.dropped_disks))).transpose()?;
            for disk in backend.disks()? {
                if !needed.contains(&disk) && let_go.as_ref().is_none_or(|let_go| let_go.contains(&disk)) {
                    found.push(leftover("disk", backend.disk_path(&disk), Kind::Disk(backend.kind(), disk)));
                }
            }
        }
        Ok(found)
    }

    fn mark_vms(&self, marks: &mut Marks, folders: &mut Vec<Leftover>) -> Result<()> {
        let mut without_record: BTreeSet<String> = store::names_in(&self.store.vms_dir())?.into_iter().collect();
        for (name, record) in self.all_records()? {
            let record = record?;
            without_record.remove(&name);
            marks.add_vm(&record);
        }
        without_record.retain(|name| !lock::is_held(&self.store.locks_dir().join(format!("vm-{name}"))));
        folders.extend(without_record.iter().map(|name| Leftover::new("keys and logs", self.vm_dir(name))));
        Ok(())
    }

    fn mark_trash(&self, marks: &mut Marks, folders: &mut Vec<Leftover>) -> Result<()> {
        for id in self.trash_ids()? {
            match self.read_item(&id)? {
                Some(item) => marks.add_item(&item),
                None if lock::is_held(&self.store.locks_dir().join(Self::item_lock_name(&id))) => {}
                None => folders.push(Leftover::new("part of a trashed item", self.item_dir(&id))),
            }
        }
        Ok(())
    }

    pub(super) fn mark_images(&self, marks: &mut Marks, folders: &mut Vec<Leftover>) -> Result<()> {
        let cache = self.cache();
        let ids = cache.build_ids()?;
        for key in cache.keys()? {
            marks.builds.extend(cache.current(&key)?.map(|build| build.id));
        }
        for id in &ids {
            let being_made = cache.memory_ids(id)?.into_iter().chain([id.clone()]).filter(|id| cache.is_being_made(id));
            for machine in being_made {
                marks.runs.insert(machine);
                marks.builds.insert(id.clone());
            }
        }
        for id in marks.builds.clone() {
            marks.builds.extend(cache.ancestry(&id)?.into_iter().map(|build| build.id));
        }

        let (mut kept_bundles, mut dropped_bundles) = (Vec::new(), Vec::new());
        for id in &ids {
            let needed = marks.builds.contains(id);
            match cache.build(id)? {
                Some(build) if needed => kept_bundles.extend(build.bundle),
                build => dropped_bundles.extend(build.filter(|build| build.complete).and_then(|build| build.bundle)),
            }
            let mut own_disks = cache.build(id)?.map(|build| build.disks()).unwrap_or_default();
            for memory_id in cache.memory_ids(id)? {
                let memory = cache.memory(id, &memory_id)?;
                let usable =
                    marks.runs.contains(&memory_id) || memory.as_ref().is_some_and(|memory| memory.fit.is_some());
                let disks = memory.into_iter().flat_map(|memory| [memory.system_disk, memory.data_disk]);
                if needed && !usable {
                    marks.dropped_disks.extend(disks);
                    folders.push(Leftover::new("half-saved memory", cache.memory_dir(id, &memory_id)));
                } else {
                    own_disks.extend(disks);
                }
            }
            if needed {
                marks.disks.extend(own_disks);
            } else {
                marks.dropped_disks.extend(own_disks);
                folders.push(Leftover::new("image layer", cache.build_dir(id)));
            }
        }
        let idle = cache.idle_bundles(&kept_bundles, &dropped_bundles)?;
        folders.extend(idle.into_iter().map(|file| Leftover::new("container image", file)));
        Ok(())
    }

    fn delete(&self, leftover: &Leftover, progress: &dyn Progress) -> Result<()> {
        match &leftover.kind {
            Kind::Disk(backend, disk) => self.host.backend(*backend).delete_disk(disk),
            Kind::Folder => store::remove(&leftover.path),
            Kind::Vault(owner) => Vault::of(&self.store, owner)
                .destroy()
                .map(|kept| kept.iter().for_each(|why| progress.warn(&why.message))),
            Kind::Run(id) => {
                Helper::of(&self.store, id)?.stop()?;
                // A backend that knows its machines by their disks ends them along with those.
                let size = Size { cpus: 0, memory: Bytes(0), disk: Bytes(0) };
                let instance = Instance {
                    id: id.clone(),
                    system_disk: id.clone(),
                    data_disk: None,
                    size,
                    kernel_dir: None,
                    extras: Default::default(),
                };
                self.host.backends().iter().try_for_each(|backend| backend.power_off(&instance))?;
                store::remove(&leftover.path)
            }
        }
    }
}

/// These disks, and all that they rest on.
pub(super) fn with_backing<'a>(
    backend: &dyn Backend,
    tops: impl IntoIterator<Item = &'a String>,
) -> Result<BTreeSet<String>> {
    let mut chain = BTreeSet::new();
    for top in tops {
        let mut next = Some(top.clone());
        while let Some(disk) = next.take().filter(|disk| chain.insert(disk.clone())) {
            next = backend.backing_disk(&disk)?;
        }
    }
    Ok(chain)
}

fn leftover(what: &str, path: PathBuf, kind: Kind) -> Leftover {
    Leftover { what: what.to_owned(), size: Bytes(store::disk_use(&path)), path, kind }
}
