//! Which of the host's files belong in the guest: all that git tracks or would track.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::Metadata;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{SystemTime, UNIX_EPOCH};

use super::content::FileKind;
use crate::error::Result;
use crate::host::git::{Repository, fields, git_in, output};

/// The coarsest clock that a file system keeps.
const CLOCK_STEP_SECONDS: i64 = 2;

/// Changes whenever a file does, so that an untouched file need not be read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stamp {
    pub size: u64,
    pub inode: u64,
    /// Zero if unknown, or so recent that a further change could get the same time.
    pub changed_ns: u64,
}

impl Stamp {
    fn of(metadata: &Metadata, now_seconds: i64) -> Self {
        let (seconds, nanoseconds) =
            (metadata.ctime(), metadata.ctime_nsec()).max((metadata.mtime(), metadata.mtime_nsec()));
        let is_settled = seconds < now_seconds - CLOCK_STEP_SECONDS;
        let changed_ns =
            if is_settled { seconds.unsigned_abs() * 1_000_000_000 + nanoseconds.unsigned_abs() } else { 0 };
        Self { size: metadata.len(), inode: metadata.ino(), changed_ns }
    }

    /// Vouches for no file, so the next sync reads it.
    pub fn size_only(self) -> Self {
        Self { size: self.size, ..Self::default() }
    }
}

/// Paths are relative to `top`.
pub struct Scan {
    pub top: PathBuf,
    pub files: BTreeMap<OsString, Stamp>,
    /// The top one, submodules and other nested ones, outermost first.
    pub repositories: Vec<(PathBuf, Repository)>,
    /// Submodules that are not checked out.
    pub empty_folders: Vec<PathBuf>,
    /// Lets git apply ignore rules to a folder that is no repository.
    stand_in: PathBuf,
}

impl Scan {
    pub fn of(top: &Path, scratch: &Path) -> Result<Self> {
        let mut scan = Self {
            top: top.to_owned(),
            files: BTreeMap::new(),
            repositories: Vec::new(),
            empty_folders: Vec::new(),
            stand_in: std::path::absolute(scratch.join("stand-in.git"))?,
        };
        scan.add_folder(Path::new(""))?;
        Ok(scan)
    }

    /// What stays behind, with a folder standing for all that is in it.
    pub fn ignored(&self) -> Result<Vec<String>> {
        let nested = self.repositories.iter().map(|(path, _)| path.as_path()).filter(|path| *path != Path::new(""));
        let mut ignored = Vec::new();
        for folder in [Path::new("")].into_iter().chain(nested) {
            let listing = output(self.list_files(folder)?.args(["--ignored", "--directory"]))?;
            ignored.extend(fields(&listing).map(|path| folder.join(OsStr::from_bytes(path)).display().to_string()));
        }
        ignored.sort();
        ignored.dedup_by(|path, earlier| earlier.ends_with('/') && path.starts_with(earlier.as_str()));
        Ok(ignored)
    }

    fn add_folder(&mut self, folder: &Path) -> Result<()> {
        if let Some(repository) = Repository::at(&self.top.join(folder)) {
            self.repositories.push((folder.to_owned(), repository));
        }
        let listing = output(self.list_files(folder)?.arg("--cached"))?;
        let now = SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_secs().cast_signed());
        let mut real_folder = PathBuf::new();
        for name in fields(&listing) {
            let path = folder.join(OsStr::from_bytes(name.strip_suffix(b"/").unwrap_or(name)));
            let parent = path.parent().unwrap_or(folder);
            if parent.as_os_str() != real_folder.as_os_str() {
                // The index still lists the files of a folder that a link has replaced.
                if obstacle(&self.top, &path).is_some() {
                    continue;
                }
                real_folder = parent.to_owned();
            }
            let Some(metadata) = metadata_if_present(&self.top.join(&path))? else { continue };
            if FileKind::of(&metadata).is_some() {
                self.files.insert(path.into_os_string(), Stamp::of(&metadata, now));
            } else if Repository::at(&self.top.join(&path)).is_some() {
                // A submodule in conflict is listed once for each side.
                if !self.repositories.iter().any(|(known, _)| *known == path) {
                    self.add_folder(&path)?;
                }
            } else if metadata.is_dir() {
                self.empty_folders.push(path);
            }
        }
        Ok(())
    }

    fn list_files(&self, folder: &Path) -> Result<Command> {
        let folder = self.top.join(folder);
        let mut command = git_in(&folder)?;
        if Repository::at(&folder).is_none() {
            fs_err::create_dir_all(self.stand_in.join("objects"))?;
            fs_err::create_dir_all(self.stand_in.join("refs"))?;
            fs_err::write(self.stand_in.join("HEAD"), "ref: refs/heads/main\n")?;
            command.env("GIT_DIR", &self.stand_in).env("GIT_WORK_TREE", ".");
        }
        command.args(["ls-files", "-z", "--others", "--exclude-standard"]);
        Ok(command)
    }
}

/// The link or file that stands where `path` needs a folder.
pub fn obstacle<'a>(top: &Path, path: &'a Path) -> Option<&'a Path> {
    let folders = path.ancestors().skip(1).filter(|folder| !folder.as_os_str().is_empty());
    folders.filter(|folder| top.join(folder).symlink_metadata().is_ok_and(|metadata| !metadata.is_dir())).last()
}

pub fn metadata_if_present(path: &Path) -> Result<Option<Metadata>> {
    match fs_err::symlink_metadata(path) {
        Ok(metadata) => Ok(Some(metadata)),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        Err(error) => Err(error.into()),
    }
}
