//! The part of the trash that keeps the checkout's files which a guest's have replaced or deleted.
//!
//! An item is a folder with a label, and under `files` the versions that one sync displaced.

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::content::{Content, FileKind};
use super::on_disk::metadata_if_present;
use super::replace::{Replacement, Source, copy, flush_folders, replace_all};
use crate::error::{Context, Error, Result};
use crate::project::{Folder, Presence};
use crate::size::Bytes;
use crate::store::{self, Store, record};

const LABEL_FILE: &str = "item.json";
const FILES: &str = "files";
const KEPT_FOR: SignedDuration = SignedDuration::from_hours(7 * 24);
/// The least that a file or a folder takes on a disk.
const BLOCK_BYTES: u64 = 4096;

pub struct Bin {
    pub folder: PathBuf,
    /// Only what comes home unasked has to stay within it.
    pub quota: Bytes,
}

#[derive(Deserialize, Serialize)]
pub struct Label {
    pub vm: String,
    top: Folder,
    pub removed: Timestamp,
    pub size: Bytes,
    pub first_file: String,
    pub count: usize,
}

impl Bin {
    pub fn of(store: &Store) -> Self {
        Self { folder: store.state_dir.join("replaced"), quota: Bytes::gib(1) }
    }

    /// By id, the oldest first. Those whose week is over go.
    pub fn items(&self) -> Result<Vec<(String, Label)>> {
        let mut items = Vec::new();
        for id in store::names_in(&self.folder)? {
            match record::read::<Label>(&self.folder.join(&id).join(LABEL_FILE))? {
                Some(label) if Timestamp::now().duration_since(label.removed) > KEPT_FOR => self.delete(&id)?,
                label => items.extend(label.map(|label| (id, label))),
            }
        }
        items.sort_by_key(|(_, label)| label.removed);
        Ok(items)
    }

    pub fn delete(&self, id: &str) -> Result<()> {
        let item = self.folder.join(id);
        // The label goes last, or a kill would leave files that nothing lists.
        store::remove(&item.join(FILES)).and_then(|()| store::remove(&item))
    }

    pub(super) fn has_room_for(&self, top: &Path, paths: &[&Path]) -> Result<bool> {
        let needed = size_of(top, paths);
        Ok(needed == 0 || self.items()?.iter().map(|(_, label)| label.size.0).sum::<u64>() + needed <= self.quota.0)
    }

    /// Keeps what the replacements displace, and then makes them. Returns whether each took place, and the item.
    pub(super) fn replace(
        &self,
        top: &Path,
        spared: &Path,
        vm: &str,
        replacements: Vec<Replacement>,
    ) -> Result<(Vec<bool>, Option<String>)> {
        let displaced = replacements.iter().filter(|each| each.expected.is_some()).map(|each| &*each.path);
        let id =
            self.keep(top, vm, &displaced.collect::<Vec<_>>()).context("cannot keep the host's files in the trash")?;
        let files = id.as_ref().map(|id| self.folder.join(id).join(FILES)).unwrap_or_default();
        let is_kept = |each: &Replacement| {
            each.expected.is_none() || Content::read(&files, &each.path).ok() == Some(each.expected)
        };
        let kept = Vec::from_iter(replacements.iter().map(is_kept));
        let safe = Vec::from_iter(replacements.into_iter().zip(&kept).filter(|(_, kept)| **kept).map(|(each, _)| each));
        let mut outcomes = replace_all(top, spared, &safe)?.into_iter();
        Ok((kept.into_iter().map(|is_kept| is_kept && outcomes.next() == Some(true)).collect(), id))
    }

    /// Puts an item's files back. Returns the item with those that they displace.
    pub fn restore(&self, id: &str, label: &Label) -> Result<Option<String>> {
        let (top, files) = (&label.top.path, self.folder.join(id).join(FILES));
        let by_hand = format!("the files are in {}", files.display());
        if label.top.presence() != Presence::Here {
            return Err(Error::in_the_way(format!("the checkout {} is gone", top.display())).hint(by_hand));
        }
        let mut replacements = Vec::new();
        for entry in walkdir::WalkDir::new(&files) {
            let kept = entry.map_err(std::io::Error::from)?.into_path();
            let source = match FileKind::of(&fs_err::symlink_metadata(&kept)?) {
                Some(FileKind::Link) => Source::Link(fs_err::read_link(&kept)?),
                Some(kind) => Source::File(kept.clone(), kind),
                None => continue,
            };
            let path = kept.strip_prefix(&files).unwrap_or(&kept).to_owned();
            replacements.push(Replacement { expected: Content::read(top, &path)?, path, source });
        }
        // A kill may have left an item with fewer files than its label counts, the last of them cut short.
        if replacements.len() != label.count || !self.folder.join(id).join("whole").exists() {
            return Err(
                Error::in_the_way("this item was never finished, so none of its files was replaced").hint(by_hand)
            );
        }
        let (outcomes, displaced) = self.replace(top, Path::new(""), &label.vm, replacements)?;
        if outcomes.contains(&false) {
            return Err(Error::in_the_way("something else is in the place of some of the files").hint(by_hand));
        }
        self.delete(id).map(|()| displaced)
    }

    fn keep(&self, top: &Path, vm: &str, paths: &[&Path]) -> Result<Option<String>> {
        let Some(first) = paths.first() else { return Ok(None) };
        let (id, size) = (store::new_id(), Bytes(size_of(top, paths)));
        let (item, first_file) = (self.folder.join(&id), first.display().to_string());
        let label = Label {
            vm: vm.into(),
            top: Folder::at(top)?,
            removed: Timestamp::now(),
            size,
            first_file,
            count: paths.len(),
        };
        record::write(&item.join(LABEL_FILE), &label)?;
        let keep = |path: &&Path| -> Result<()> {
            let (from, to) = (top.join(path), item.join(FILES).join(path));
            fs_err::create_dir_all(to.parent().unwrap_or(&item))?;
            match metadata_if_present(&from)? {
                Some(found) if found.is_file() => copy(&from, &to, found.permissions().mode() & 0o777)?,
                Some(found) if found.is_symlink() => fs_err::os::unix::fs::symlink(fs_err::read_link(from)?, to)?,
                _ => {}
            }
            Ok(())
        };
        let folders = BTreeSet::from_iter(paths.iter().flat_map(|path| path.ancestors().skip(1)));
        let folders = folders.into_iter().map(|folder| item.join(FILES).join(folder)).chain([self.folder.clone()]);
        let kept = paths.iter().try_for_each(keep).and_then(|()| flush_folders(folders));
        kept.and_then(|()| record::replace(&item.join("whole"), b"")).inspect_err(|_| drop(self.delete(&id)))?;
        Ok(Some(id))
    }
}

fn size_of(top: &Path, paths: &[&Path]) -> u64 {
    let sizes = Vec::from_iter(paths.iter().flat_map(|path| top.join(path).symlink_metadata()).map(|file| file.len()));
    let of_item = if sizes.is_empty() { 0 } else { 3 * BLOCK_BYTES };
    of_item + sizes.iter().map(|size| size.max(&1).next_multiple_of(BLOCK_BYTES)).sum::<u64>()
}
