//! What deleting something would free, given that VMs, images and the trash share layers.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::record::Holdings;
use super::sweep::{Marks, with_backing};
use super::trash::Item;
use super::{Machines, Record, Vm};
use crate::error::Result;
use crate::size::Bytes;
use crate::store;

impl Machines {
    /// What each of these items, the oldest first, keeps on disk that no VM, image or newer item does.
    pub(super) fn weigh(&self, items: &[Item]) -> Result<Vec<Bytes>> {
        let mut counted = self.paths_of(&self.marks_of(&self.live_records()?)?)?;
        let mut sizes = Vec::new();
        for item in items.iter().rev() {
            let held = self.count_anew(item.holdings(), &mut counted)?;
            sizes.push(Bytes(held.0 + store::disk_use(&self.item_dir(&item.id))));
        }
        Ok(sizes.into_iter().rev().collect())
    }

    /// The builds that a VM or a key needs. Any other is on disk for the trash alone, or until the next sweep.
    pub(super) fn builds_in_use(&self) -> Result<BTreeSet<String>> {
        self.marks_of(&self.live_records()?).map(|marks| marks.builds)
    }

    /// Figures can do without the records that cannot be read.
    fn live_records(&self) -> Result<Vec<Record>> {
        Ok(self.all_records()?.into_iter().flat_map(|(_, record)| record).collect())
    }

    /// With the images.
    fn marks_of(&self, records: &[Record]) -> Result<Marks> {
        let mut marks = Marks::default();
        records.iter().for_each(|record| marks.add_vm(record));
        self.mark_images(&mut marks, &mut Vec::new()).map(|()| marks)
    }

    fn count_anew(&self, Holdings { disks, builds }: Holdings, counted: &mut BTreeSet<PathBuf>) -> Result<Bytes> {
        let mut marks = Marks::default();
        marks.disks.extend(disks);
        for id in builds {
            for build in self.cache().ancestry(&id)? {
                marks.builds.insert(build.id);
                marks.disks.insert(build.disk);
            }
        }
        let new = self.paths_of(&marks)?.into_iter().filter(|path| counted.insert(path.clone()));
        Ok(Bytes(new.map(|path| store::disk_use(&path)).sum()))
    }

    fn paths_of(&self, marks: &Marks) -> Result<BTreeSet<PathBuf>> {
        let mut paths: BTreeSet<PathBuf> = marks.builds.iter().map(|id| self.cache().build_dir(id)).collect();
        for backend in self.host.backends() {
            paths.extend(with_backing(backend, &marks.disks)?.iter().map(|disk| backend.disk_path(disk)));
        }
        Ok(paths)
    }
}

impl Vm<'_> {
    pub(super) fn size_on_disk(&self) -> Result<Bytes> {
        Ok(Bytes(self.freed_by(self.record.holdings(), None)?.0 + store::disk_use(&self.dir())))
    }

    /// What of `dropped` nothing needs, once this VM is gone or has become `remaining`.
    pub(super) fn freed_by(&self, dropped: Holdings, remaining: Option<Record>) -> Result<Bytes> {
        let mut records = self.machines.live_records()?;
        records.retain(|record| record.id != self.record.id);
        records.extend(remaining);
        self.machines.count_anew(dropped, &mut self.machines.paths_of(&self.machines.marks_of(&records)?)?)
    }
}
