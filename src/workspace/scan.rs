//! Which of the host's files belong in the guest: all that git tracks or would track.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::fs::Metadata;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{SystemTime, UNIX_EPOCH};

use super::content::FileKind;
use super::editor_copy;
use super::ignoring::{by_repository, git_for, ignored_among};
use super::on_disk::{metadata_if_present, obstacle};
use super::scope::Scope;
use super::spelling::Speller;
use super::stamp::Stamp;
use crate::error::Result;
use crate::host::git::{Repository, fields, output};
use crate::protocol::swap::is_staged;

pub const IGNORE_LIST: &str = ".gitignore";
pub const INCLUDE_LIST: &str = ".worktreeinclude";

/// Those below a project's folder, from there.
pub fn unignored_files(folder: &Path) -> Result<BTreeSet<PathBuf>> {
    let (repository, scratch) = (Repository::of(folder)?, tempfile::tempdir()?);
    let subfolder = repository.as_ref().map(|it| it.subfolder(folder)).transpose()?.unwrap_or_default();
    let files = Scan::of(repository.as_ref().map_or(folder, |it| &it.top), scratch.path())?.files.into_keys();
    Ok(files.filter_map(|file| Some(Path::new(&file).strip_prefix(&subfolder).ok()?.to_owned())).collect())
}

/// Paths are relative to `top`.
pub struct Scan {
    pub top: PathBuf,
    pub files: BTreeMap<OsString, Stamp>,
    /// The top one, submodules and other nested ones, outermost first.
    pub repositories: Vec<(PathBuf, Repository)>,
    /// Submodules that are not checked out.
    pub empty_folders: Vec<PathBuf>,
    /// The files and nested repositories that no index lists. A repository ends in a slash.
    pub untracked: Vec<PathBuf>,
    /// The files that an index lists, and that have been deleted.
    pub deleted: Vec<PathBuf>,
    pub scratch: PathBuf,
    now_seconds: i64,
    speller: Option<Speller>,
}

impl Scan {
    pub fn empty(top: &Path, scratch: &Path) -> Result<Self> {
        let (files, repositories, empty_folders, untracked, deleted) = Default::default();
        let now_seconds = SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_secs().cast_signed());
        let (top, scratch) = (top.to_owned(), std::path::absolute(scratch)?);
        Ok(Self {
            speller: Speller::if_needed(&top),
            top,
            files,
            repositories,
            empty_folders,
            untracked,
            deleted,
            scratch,
            now_seconds,
        })
    }

    pub fn of(top: &Path, scratch: &Path) -> Result<Self> {
        let mut scan = Self::empty(top, scratch)?;
        scan.add_everything().map(|()| scan)
    }

    pub fn add_everything(&mut self) -> Result<()> {
        self.add_folder(Path::new(""))?;
        self.leave_out_copies()
    }

    fn leave_out_copies(&mut self) -> Result<()> {
        let is_copy = |path: &&PathBuf| editor_copy::is_nameless(path) || !editor_copy::originals(path).is_empty();
        let copies =
            ignored_among(&self.top, &self.scratch, &Vec::from_iter(self.untracked.iter().filter(is_copy).cloned()))?;
        self.untracked.retain(|path| !copies.contains(path));
        copies.iter().for_each(|path| _ = self.files.remove(path.as_os_str()));
        Ok(())
    }

    /// `known` are the repositories of an earlier scan.
    pub fn add_paths(&mut self, paths: &BTreeSet<PathBuf>, known: &[(PathBuf, Repository)]) -> Result<()> {
        let is_repository = |folder: &Path| known.iter().any(|(path, _)| path == folder);
        by_repository(paths, is_repository)
            .into_iter()
            .try_for_each(|(folder, paths)| self.add_listed(folder, &paths))?;
        self.leave_out_copies()
    }

    /// Whatever git says of it.
    pub fn add_file(&mut self, path: &Path) -> Result<()> {
        let is_there = obstacle(&self.top, path).is_none() && self.on_disk(path.to_owned()) == path;
        if is_there { self.add_if_file(path).map(drop) } else { Ok(()) }
    }

    fn on_disk(&mut self, path: PathBuf) -> PathBuf {
        self.speller.as_mut().map(|speller| speller.on_disk(&self.top, &path)).unwrap_or(path)
    }

    pub fn has_just_changed(&self, path: &Path) -> bool {
        self.top.join(path).symlink_metadata().is_ok_and(|file| Stamp::of(&file, self.now_seconds).changed_ns == 0)
    }

    /// With all that is below it.
    pub fn leave_out(&mut self, path: &Path) {
        if self.files.remove(path.as_os_str()).is_none() {
            self.files.retain(|file, _| !Path::new(file).starts_with(path));
            self.repositories.retain(|(folder, _)| !folder.starts_with(path));
            self.empty_folders.retain(|folder| !folder.starts_with(path));
        }
    }

    /// What stays behind, with a folder standing for all that is in it.
    pub fn ignored(&self) -> Result<Vec<String>> {
        let mut ignored = Vec::new();
        for folder in self.listed_folders() {
            let listing = output(self.list_others(folder)?.args(["--exclude-standard", "--ignored", "--directory"]))?;
            ignored.extend(fields(&listing).map(|path| folder.join(OsStr::from_bytes(path)).display().to_string()));
        }
        let has_come = |path: &String| {
            let next = self.files.range(OsString::from(path)..).next().map(|(file, _)| Path::new(file));
            next.is_some_and(|file| file.starts_with(path))
        };
        ignored.retain(|path| !has_come(path));
        ignored.sort();
        ignored.dedup_by(|path, earlier| earlier.ends_with('/') && path.starts_with(earlier.as_str()));
        Ok(ignored)
    }

    /// Those that git has read, even one that ignores itself.
    pub fn ignore_lists(&self) -> Result<BTreeSet<PathBuf>> {
        let mut lists = BTreeSet::from_iter(
            self.files.keys().map(Path::new).filter(|it| it.ends_with(IGNORE_LIST)).map(Path::to_owned),
        );
        for folder in self.listed_folders() {
            let listing =
                output(self.list_others(folder)?.args(["--exclude-standard", &format!("--exclude=!{IGNORE_LIST}")]))?;
            lists.extend(
                fields(&listing)
                    .map(|path| folder.join(OsStr::from_bytes(path)))
                    .filter(|it| it.ends_with(IGNORE_LIST)),
            );
        }
        Ok(lists)
    }

    fn listed_folders(&self) -> BTreeSet<&Path> {
        self.repositories.iter().map(|(path, _)| path.as_path()).chain([Path::new("")]).collect()
    }

    /// The untracked files that `.worktreeinclude` names.
    pub fn named(&self, scope: &Scope) -> Result<Vec<PathBuf>> {
        let mut command = self.list_others(Path::new(""))?;
        command.args(["--ignored", "--exclude-per-directory", INCLUDE_LIST, "--"]);
        if let Scope::Paths(paths) = scope {
            command.args(paths);
        }
        let listing = output(&mut command)?;
        Ok(fields(&listing).filter(|name| !name.ends_with(b"/")).map(|name| OsStr::from_bytes(name).into()).collect())
    }

    fn add_folder(&mut self, folder: &Path) -> Result<()> {
        if let Some(repository) = Repository::at(&self.top.join(folder)) {
            self.repositories.push((folder.to_owned(), repository));
        }
        self.add_listed(folder, &[])
    }

    /// All of it, if there are no `paths`.
    fn add_listed(&mut self, folder: &Path, paths: &[&Path]) -> Result<()> {
        let magic = OsStr::new(if self.speller.is_some() { ":(literal,icase)" } else { ":(literal)" });
        let patterns = paths.iter().map(|path| OsString::from_iter([magic, path.as_os_str()]));
        let mut command = git_for(&self.top.join(folder), &self.scratch)?;
        command.args(["ls-files", "-z", "--others", "--exclude-standard", "--cached", "-t", "--"]).args(patterns);
        let listing = output(&mut command)?;
        let mut real_folder = PathBuf::new();
        for (tag, name) in fields(&listing).filter_map(|field| field.split_at_checked(2)) {
            let path = self.on_disk(folder.join(OsStr::from_bytes(name.strip_suffix(b"/").unwrap_or(name))));
            let parent = path.parent().unwrap_or(folder);
            if parent.as_os_str() != real_folder.as_os_str() {
                // The index still lists the files of a folder that a link has replaced.
                if obstacle(&self.top, &path).is_some() {
                    continue;
                }
                real_folder = parent.to_owned();
            }
            if tag == b"? " {
                self.untracked.push(folder.join(OsStr::from_bytes(name)));
            }
            let found = self.add_if_file(&path)?;
            if found.is_none() && tag == b"H " {
                self.deleted.push(path.clone());
            }
            if !found.is_some_and(|metadata| metadata.is_dir()) {
                continue;
            }
            if Repository::at(&self.top.join(&path)).is_none() {
                self.empty_folders.push(path);
            // A submodule in conflict is listed once for each side.
            } else if !self.repositories.iter().any(|(known, _)| *known == path) {
                self.add_folder(&path)?;
            }
        }
        Ok(())
    }

    fn add_if_file(&mut self, path: &Path) -> Result<Option<Metadata>> {
        let metadata = metadata_if_present(&self.top.join(path))?;
        let is_file =
            |metadata: &&Metadata| FileKind::of(metadata).is_some() && !path.file_name().is_some_and(is_staged);
        self.files.extend(metadata.iter().find(is_file).map(|file| (path.into(), Stamp::of(file, self.now_seconds))));
        Ok(metadata)
    }

    fn list_others(&self, folder: &Path) -> Result<Command> {
        let mut command = git_for(&self.top.join(folder), &self.scratch)?;
        command.args(["--literal-pathspecs", "ls-files", "-z", "--others"]);
        Ok(command)
    }
}
