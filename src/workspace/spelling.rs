//! Names as the disk has them, on a file system that ignores case. Git's index keeps the case that it first saw.

use std::collections::{BTreeSet, HashMap};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

/// Each folder's names, by their lower case.
#[derive(Default)]
pub struct Speller(HashMap<PathBuf, HashMap<String, BTreeSet<OsString>>>);

impl Speller {
    /// `None` where case counts, or no index has names of its own.
    pub fn if_needed(top: &Path) -> Option<Self> {
        top.join(".GIT").symlink_metadata().is_ok().then(Self::default)
    }

    pub fn on_disk(&mut self, top: &Path, path: &Path) -> PathBuf {
        let mut spelt = PathBuf::new();
        for name in path {
            let folder = top.join(&spelt);
            let names = self.0.entry(folder.clone()).or_insert_with(|| names_in(&folder));
            let others = names.get(&lower_case(name)).filter(|spellings| !spellings.contains(name));
            // One folder may tell case where its neighbours do not.
            let other = others.and_then(BTreeSet::first).filter(|_| folder.join(name).symlink_metadata().is_ok());
            spelt.push(other.map_or(name, OsString::as_os_str));
        }
        spelt
    }
}

fn names_in(folder: &Path) -> HashMap<String, BTreeSet<OsString>> {
    let mut names = HashMap::<_, BTreeSet<_>>::new();
    for name in folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.file_name()) {
        names.entry(lower_case(&name)).or_default().insert(name);
    }
    names
}

fn lower_case(name: &OsStr) -> String {
    name.to_string_lossy().to_lowercase()
}
