//! The file system of a sandbox, as Bubblewrap's arguments.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::run_dir::RunDir;
use super::{Place, SHARED_DIR, Sandbox, environment, home, inside};
use crate::error::Result;

/// Each starts empty.
pub const PRIVATE_FOLDERS: [&str; 3] = ["/run", "/tmp", "/var/tmp"];
/// Links into `/run`, where NixOS keeps its programs.
const SYSTEM_LINKS: [&str; 2] = ["/run/current-system", "/run/opengl-driver"];

pub enum Kind {
    ReadOnly(PathBuf),
    Writable(PathBuf),
    Overlay,
    Empty,
    /// In what is mounted there already.
    Folder,
    Link(PathBuf),
    Devices,
    Processes,
}

pub struct Mount {
    kind: Kind,
    at: PathBuf,
}

impl Mount {
    pub fn new(kind: Kind, at: impl Into<PathBuf>) -> Self {
        Self { kind, at: at.into() }
    }

    pub fn read_only(path: impl AsRef<Path>) -> Self {
        Self::new(Kind::ReadOnly(path.as_ref().to_owned()), path.as_ref())
    }

    fn writable(path: &Path) -> Self {
        Self::new(Kind::Writable(path.to_owned()), path)
    }

    pub fn add_to(&self, bwrap: &mut Command) {
        let (before, after): (&str, &[&OsStr]) = match &self.kind {
            Kind::ReadOnly(source) => ("--ro-bind", &[source.as_os_str()]),
            Kind::Writable(source) => ("--bind", &[source.as_os_str()]),
            Kind::Overlay => ("--overlay-src", &[self.at.as_os_str(), OsStr::new("--tmp-overlay")]),
            Kind::Empty => ("--perms", &["0700", "--tmpfs"].map(OsStr::new)),
            Kind::Folder => ("--perms", &["0700", "--dir"].map(OsStr::new)),
            Kind::Link(target) => ("--symlink", &[target.as_os_str()]),
            Kind::Devices => ("--dev", &[]),
            Kind::Processes => ("--proc", &[]),
        };
        bwrap.arg(before).args(after).arg(&self.at);
    }
}

/// In the order to mount them.
pub fn of(sandbox: &Sandbox, masked: &[&Path], run_dir: &RunDir) -> Result<Vec<Mount>> {
    let mut mounts =
        vec![Mount::read_only("/"), Mount::new(Kind::Devices, "/dev"), Mount::new(Kind::Processes, "/proc")];
    for folder in PRIVATE_FOLDERS.into_iter().filter(|folder| Path::new(folder).is_dir()) {
        let on_disk = folder == "/tmp" && sandbox.options.disk_tmp;
        mounts.push(Mount::new(if on_disk { Kind::Writable(run_dir.create_tmp()?) } else { Kind::Empty }, folder));
    }
    mounts.push(Mount::new(Kind::Folder, environment::runtime_dir()));
    mounts.extend(needed_from_run());
    mounts.push(Mount::new(Kind::ReadOnly(run_dir.shared()), SHARED_DIR));
    mounts.push(Mount::new(Kind::ReadOnly(std::env::current_exe()?), inside::PROGRAM));
    mounts.extend(home::throwaway(&sandbox.place.home)?);
    for path in masked {
        mounts.push(Mount::new(if path.is_dir() { Kind::Empty } else { Kind::ReadOnly(run_dir.empty_file()) }, path));
    }
    mounts.extend(sandbox.hidden.revealed.iter().map(Mount::read_only));
    mounts.extend(repository(&sandbox.place));
    // Outer before inner. Of two at one place, the later stays on top.
    mounts.sort_by_key(|mount| mount.at.components().count());
    Ok(mounts)
}

fn needed_from_run() -> impl Iterator<Item = Mount> {
    let resolver = Path::new("/etc/resolv.conf").canonicalize().ok().filter(|file| file.starts_with("/run"));
    let link = |path| Some(Mount::new(Kind::Link(std::fs::read_link(path).ok()?), path));
    SYSTEM_LINKS.into_iter().filter_map(link).chain(resolver.map(Mount::read_only))
}

/// A mount point cannot be renamed, so each folder on the way to a read-only path becomes one.
fn repository(place: &Place) -> impl Iterator<Item = Mount> {
    let read_only = place.git.iter().flat_map(|git| &git.read_only);
    let on_the_way = read_only.clone().flat_map(|path| path.ancestors().skip(1)).filter(|path| place.can_write(path));
    let writable: BTreeSet<&Path> = on_the_way.chain(place.writable()).collect();
    writable.into_iter().map(Mount::writable).chain(read_only.map(Mount::read_only))
}
