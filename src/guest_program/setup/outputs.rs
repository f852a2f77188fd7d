//! Parting what `setup` has made from the checkout that it ran in, and joining it to another.
//!
//! Both happen before any program of the user's runs.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{Metadata, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown};
use std::path::{Path, PathBuf};
use std::process::Command;

use serde::{Deserialize, Serialize};

use crate::protocol::message;
use crate::protocol::setup::KEPT_TMP;
use crate::protocol::tree::stage::merge;

const LIST: &str = "/var/lib/bothy/originals";
const KEPT_COPY: &str = "/home/.bothy/setup";

/// What was there before `setup`, by whole paths.
#[derive(Default, Deserialize, Serialize)]
pub struct Originals {
    pub top: OsString,
    pub untouched: Vec<OsString>,
    /// Files and folders that it has changed or deleted.
    pub replaced: Vec<OsString>,
    pub folders: Vec<OsString>,
    /// The folders whose mode, owner or group it has changed.
    pub modes: Vec<(OsString, [u32; 3])>,
    /// Those that it has started.
    pub units: BTreeSet<String>,
}

impl Originals {
    pub fn note_folder(&mut self, path: PathBuf, before: &Metadata, now: &Metadata) {
        let [before, now] = [before, now].map(|folder| [folder.mode(), folder.uid(), folder.gid()]);
        self.modes.extend((before != now).then(|| (path.clone().into(), now)));
        self.folders.push(path.into());
    }

    pub fn save(&self) -> io::Result<()> {
        fs_err::write(LIST, postcard::to_stdvec(self).map_err(io::Error::other)?)
    }

    fn load() -> io::Result<Self> {
        message::decode(&fs_err::read(LIST)?)
    }
}

pub fn scrub(home: &Path) -> io::Result<()> {
    let mut originals = Originals::load()?;
    // Root in another VM could read a deleted file's blocks.
    originals.untouched.iter().try_for_each(|file| overwrite(file.as_ref()))?;
    rustix::fs::sync();
    originals.untouched.drain(..).try_for_each(fs_err::remove_file)?;
    originals.folders.sort();
    // Those that hold anything of `setup`'s stay.
    let emptied = originals.folders.drain(..).rev().filter(|folder| Path::new(folder) != originals.top);
    emptied.for_each(|folder| drop(std::fs::remove_dir(folder)));
    fs_err::rename(&originals.top, KEPT_COPY)?;
    for entry in fs_err::read_dir(home.join("code"))?.flatten() {
        if entry.path().is_symlink() && !entry.path().exists() {
            fs_err::remove_file(entry.path())?;
        }
    }
    overwrite(LIST.as_ref())?;
    originals.save()
}

pub fn adopt(top: &Path) -> io::Result<()> {
    let mut originals = Originals::load()?;
    if top != originals.top {
        return Err(io::Error::other("setup ran in another folder"));
    }
    for path in std::mem::take(&mut originals.replaced) {
        // It may have gone with its folder.
        let _ = std::fs::remove_file(&path).or_else(|_| std::fs::remove_dir_all(&path));
    }
    // So that it is safe to do again.
    originals.save()?;
    if std::fs::exists(KEPT_COPY)? {
        merge(KEPT_COPY.as_ref(), top, true)?;
    }
    for (folder, [mode, owner, group]) in &originals.modes {
        if Path::new(folder).symlink_metadata().is_ok_and(|found| found.is_dir()) {
            lchown(folder, Some(*owner), Some(*group))?;
            fs_err::set_permissions(folder, Permissions::from_mode(*mode))?;
        }
    }
    if std::fs::exists(KEPT_TMP)? {
        merge(KEPT_TMP.as_ref(), "/tmp".as_ref(), true)?;
    }
    [KEPT_COPY, KEPT_TMP].iter().for_each(|emptied| drop(std::fs::remove_dir_all(emptied)));
    if !originals.units.is_empty()
        && !Command::new("systemctl").args(["start", "--"]).args(&originals.units).status()?.success()
    {
        return Err(io::Error::other("a service that setup had started does not start"));
    }
    // The host is about to record it as done.
    rustix::fs::sync();
    Ok(())
}

fn overwrite(file: &Path) -> io::Result<()> {
    let found = fs_err::symlink_metadata(file)?;
    if found.is_file() {
        let mut file = fs_err::OpenOptions::new().write(true).open(file)?;
        io::copy(&mut io::repeat(0).take(found.len()), &mut io::BufWriter::with_capacity(1 << 18, &mut file))?;
    }
    Ok(())
}
