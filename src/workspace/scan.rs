//! Which of the host's files belong in the guest: all that git tracks or would track.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::fs::Metadata;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{SystemTime, UNIX_EPOCH};

use super::content::FileKind;
use super::editor_copy;
use super::scope::Scope;
use super::spelling::Speller;
use crate::error::Result;
use crate::host::git::{BULK_LIMIT, Repository, fields, git_in, output};
use crate::host::process::run;
use crate::protocol::swap::{is_absence, is_staged};

pub const IGNORE_LIST: &str = ".gitignore";
pub const INCLUDE_LIST: &str = ".worktreeinclude";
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

    /// Whether a file that has `now` is sure to be unchanged.
    pub fn vouches_for(self, now: Self) -> bool {
        self == now && self.changed_ns != 0
    }

    /// Vouches for no file, so the next sync reads it.
    pub fn size_only(self) -> Self {
        Self { size: self.size, ..Self::default() }
    }
}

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

/// Those that stay behind if they are untracked: what git ignores, and an editor's copies of that. One that ends in a
/// slash is a folder, and need not exist.
pub fn ignored_among(top: &Path, scratch: &Path, paths: &[PathBuf]) -> Result<BTreeSet<PathBuf>> {
    let sources = Vec::from_iter(paths.iter().map(|path| [vec![path.clone()], editor_copy::originals(path)].concat()));
    let by_git = ignored_by_git(top, scratch, &sources.concat())?;
    let is_ignored =
        |names: &Vec<PathBuf>| editor_copy::is_nameless(&names[0]) || names.iter().any(|it| by_git.contains(it));
    Ok(sources.into_iter().filter(is_ignored).map(|mut names| names.swap_remove(0)).collect())
}

fn ignored_by_git(top: &Path, scratch: &Path, paths: &[PathBuf]) -> Result<BTreeSet<PathBuf>> {
    let mut ignored = BTreeSet::new();
    // Git refuses a path that leads through a link.
    let reachable =
        paths.iter().filter(|path| obstacle(top, &path.join(if is_folder(path) { "_" } else { "" })).is_none());
    let reachable = Vec::from_iter(reachable);
    let is_repository = |folder: &Path| Repository::at(&top.join(folder)).is_some();
    let folders = BTreeSet::from_iter(reachable.iter().filter(|path| is_folder(path)).map(|path| path.as_path()));
    for (folder, paths) in by_repository(reachable, is_repository) {
        let mut input = Vec::new();
        for path in paths {
            // With the slash, `dir/*` would match the folder too.
            let is_unseen = folders.contains(&*folder.join(path)) && !top.join(folder).join(path).is_dir();
            let end = if is_unseen { "/\0" } else { "\0" };
            input.extend(["./".as_bytes(), path.as_os_str().as_bytes(), end.as_bytes()].concat());
        }
        let mut command = git_for(&top.join(folder), scratch)?;
        command.args(["check-ignore", "--no-index", "-z", "--stdin"]);
        let finished = run(&mut command).input(input).limit(BULK_LIMIT).capture()?;
        if finished.status.code() != Some(1) {
            let names = finished.success()?;
            ignored.extend(fields(&names).filter_map(|name| Some(folder.join(OsStr::from_bytes(name.get(2..)?)))));
        }
    }
    Ok(ignored)
}

pub fn is_folder(path: &Path) -> bool {
    path.as_os_str().as_bytes().ends_with(b"/")
}

/// Each path as the innermost repository around it knows it.
pub fn by_repository<'a>(
    paths: impl IntoIterator<Item = &'a PathBuf>,
    is_repository: impl Fn(&Path) -> bool,
) -> BTreeMap<&'a Path, Vec<&'a Path>> {
    let (mut groups, mut known) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::new());
    for path in paths {
        let mut folders = path.ancestors().skip(1);
        let folder = folders.find(|&above| *known.entry(above).or_insert_with(|| is_repository(above)));
        let folder = folder.unwrap_or(Path::new(""));
        groups.entry(folder).or_default().extend(path.strip_prefix(folder));
    }
    groups
}

/// With a stand-in, git applies ignore rules to a folder that is no repository.
fn git_for(folder: &Path, scratch: &Path) -> Result<Command> {
    let mut command = git_in(folder)?;
    if Repository::at(folder).is_none() {
        let stand_in = std::path::absolute(scratch.join("stand-in.git"))?;
        make_stand_in(&stand_in)?;
        command.env("GIT_DIR", &stand_in).env("GIT_WORK_TREE", ".");
    }
    Ok(command)
}

pub fn make_stand_in(git_dir: &Path) -> Result<()> {
    ["objects", "refs"].iter().try_for_each(|folder| fs_err::create_dir_all(git_dir.join(folder)))?;
    Ok(fs_err::write(git_dir.join("HEAD"), "ref: refs/heads/main\n")?)
}

/// The link or file that stands where `path` needs a folder.
pub fn obstacle<'a>(top: &Path, path: &'a Path) -> Option<&'a Path> {
    let folders = path.ancestors().skip(1).filter(|folder| !folder.as_os_str().is_empty());
    folders.filter(|folder| top.join(folder).symlink_metadata().is_ok_and(|metadata| !metadata.is_dir())).last()
}

pub fn metadata_if_present(path: &Path) -> Result<Option<Metadata>> {
    match fs_err::symlink_metadata(path) {
        Ok(metadata) => Ok(Some(metadata)),
        Err(error) if is_absence(&error) => Ok(None),
        Err(error) => Err(error.into()),
    }
}
