//! What removing each thing in the state folder would give back.

use std::collections::{BTreeSet, HashMap};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::record::Holdings;
use super::sweep::with_backing;
use super::{Machines, PoolRow, snapshot};
use crate::error::Result;
use crate::size::Bytes;
use crate::workspace::Bin;

#[derive(Deserialize, Serialize)]
pub struct Space {
    pub items: Vec<SpaceRow>,
    /// Of the whole state folder.
    pub total: Bytes,
}

#[derive(Deserialize, Serialize)]
pub struct SpaceRow {
    /// `vm`, `snapshot`, `image`, `cache` or `trash`.
    pub kind: String,
    pub name: String,
    /// What nothing else needs.
    pub frees: Bytes,
    /// The command that removes it.
    pub command: String,
}

/// For each file, by device and inode, its size and all that need it.
#[derive(Default)]
struct Ledger {
    files: HashMap<(u64, u64), (u64, BTreeSet<usize>)>,
    holders: usize,
}

impl Ledger {
    /// Returns the new holder's number.
    fn add(&mut self, paths: impl IntoIterator<Item = PathBuf>, except: &[PathBuf]) -> usize {
        self.holders += 1;
        let walk =
            |path| walkdir::WalkDir::new(path).into_iter().filter_entry(|it| !except.iter().any(|no| no == it.path()));
        for file in paths.into_iter().flat_map(walk).flatten().filter_map(|entry| entry.path().symlink_metadata().ok())
        {
            let (_, holders) = self.files.entry((file.dev(), file.ino())).or_insert((file.blocks() * 512, [].into()));
            holders.insert(self.holders);
        }
        self.holders
    }

    fn freed_without(&self, gone: &BTreeSet<usize>) -> Bytes {
        Bytes(self.files.values().filter(|(_, holders)| holders.is_subset(gone)).map(|(size, _)| size).sum())
    }
}

impl Machines {
    pub(super) fn space(&self) -> Result<Space> {
        let (mut ledger, mut rows) = (Ledger::default(), Vec::<(_, String, String, BTreeSet<usize>)>::new());
        for vm in self.readable_vms()? {
            let (name, snapshots) = (&vm.name, &vm.record.snapshots);
            let notes = Vec::from_iter(snapshots.iter().map(|snapshot| snapshot::notes_of(&vm, snapshot)));
            let own = self.paths_held(vm.record.as_snapshot().holdings())?;
            let position = rows.len();
            let own = ledger.add(own.into_iter().chain([vm.dir()]), &notes);
            rows.push(("vm", name.clone(), format!("rm {name}"), [own].into()));
            for (snapshot, notes) in snapshots.iter().zip(notes) {
                let holder = ledger.add(self.paths_held(snapshot.holdings())?.into_iter().chain([notes]), &[]);
                rows[position].3.insert(holder);
                let row = |tag| {
                    ("snapshot", format!("{name}@{tag}"), format!("snapshot rm {tag} --vm {name}"), [holder].into())
                };
                rows.extend(snapshot.tag.as_ref().map(row));
            }
        }
        for PoolRow { pool, .. } in self.pool_rows()? {
            let mut paths = BTreeSet::new();
            for spare in self.spares_of(&pool.id)? {
                paths.extend(self.paths_held(spare.record.holdings())?.into_iter().chain([spare.dir()]));
            }
            let checkout = pool.checkout.display().to_string();
            let command = format!("pool rm {}", shlex::try_quote(&checkout).unwrap_or_default());
            rows.push(("pool", checkout, command, [ledger.add(paths, &[])].into()));
        }
        let (images, mut holders) = (self.all_images()?, Vec::new());
        for image in images.iter().filter(|image| image.current) {
            let held = self.paths_held(Holdings { disks: Vec::new(), builds: vec![image.build.clone()] })?;
            holders.push((image, ledger.add(held, &[])));
        }
        for (image, _) in &holders {
            // Those that are built on it go too.
            let gone = holders.iter().filter(|(it, _)| it.build == image.build || it.ancestors.contains(&image.build));
            let (kind, command) =
                (if image.is_setup { "cache" } else { "image" }, format!("images rm {}", image.short_key()));
            rows.push((kind, image.layers(), command, gone.map(|(_, holder)| *holder).collect()));
        }
        let mut trashed = vec![self.store.trash_dir(), Bin::of(&self.store).folder];
        for item in self.items()? {
            trashed.extend(self.paths_held(item.holdings())?);
        }
        rows.push(("trash", "trash".to_owned(), "trash empty".to_owned(), [ledger.add(trashed, &[])].into()));

        let row = |(kind, name, command, gone): (&str, _, _, _)| SpaceRow {
            kind: kind.to_owned(),
            name,
            frees: ledger.freed_without(&gone),
            command: format!("bothy {command}"),
        };
        let items = rows.into_iter().map(row).collect();
        ledger.add([self.store.state_dir.clone()], &[]);
        Ok(Space { items, total: ledger.freed_without(&(0..=ledger.holders).collect()) })
    }

    fn paths_held(&self, Holdings { mut disks, builds }: Holdings) -> Result<BTreeSet<PathBuf>> {
        let mut paths = BTreeSet::from_iter(builds.iter().map(|id| self.cache().build_dir(id)));
        for id in &builds {
            for build in self.cache().ancestry(id)? {
                paths.insert(self.cache().build_dir(&build.id));
                disks.extend(self.disks_of_build(&build)?);
            }
        }
        for backend in self.host.backends() {
            paths.extend(with_backing(backend, &disks)?.iter().map(|disk| backend.disk_path(disk)));
        }
        Ok(paths)
    }
}
