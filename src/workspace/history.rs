//! Builds the files of a guest's `.git` on the host, since git is slow in an emulated guest.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io::Write;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use super::Head;
use super::archive::Archive;
use super::config::Config;
use super::on_disk::obstacle;
use crate::error::Result;
use crate::host::git::{BULK_LIMIT, Repository, is_object_id, output};
use crate::host::process::run;

/// Where the branches fetched from VMs are. They do not go on into other VMs.
pub const FETCHED_REFS: &str = "refs/remotes/bothy/";
/// Lists the commits whose parents a repository lacks.
const SHALLOW: &str = "shallow";

/// Files for a `.git` folder, by their path in it.
#[derive(Default)]
pub struct History {
    texts: Vec<(PathBuf, String)>,
    files: Vec<(PathBuf, PathBuf)>,
    pub lfs_objects: Vec<String>,
}

impl History {
    /// A whole `.git`: branches, tags, the index, and only the objects that these lead to.
    pub fn whole(repository: &Repository, head: &Head, config: &Config, scratch: &Path) -> Result<Self> {
        let mut history = Self::default();
        let mut tips = history.add_refs(repository, head)?;
        tips += &history.add_index(repository, head, scratch)?;
        history.texts.push(("config".into(), config.for_copy()));
        history.add_pack(repository, config, &tips, scratch)?;
        history.add_lfs_objects(repository, config, &BTreeSet::new());
        history.add_own_files(&repository.git_dir, ["info/sparse-checkout".into()]);
        history.add_own_files(&repository.common_dir, [SHALLOW, "info/exclude", "info/attributes"].map(String::from));
        Ok(history)
    }

    /// What a guest that has `known` lacks of `commit`. It has no parents of the commits in `boundary`.
    pub fn since(
        repository: &Repository,
        (known, boundary): (Option<&str>, &[String]),
        commit: &str,
        sent_lfs_objects: &BTreeSet<String>,
        scratch: &Path,
    ) -> Result<Self> {
        let (mut history, config) = (Self::default(), Config::of(repository)?);
        let range = Vec::from_iter(known.map(|known| format!("^{known}")).into_iter().chain([commit.to_owned()]));
        let revisions = boundary.iter().map(|id| format!("--shallow {id}")).chain(range.clone());
        history.add_pack(repository, &config, &String::from_iter(revisions.map(|line| line + "\n")), scratch)?;
        history.add_lfs_objects(repository, &config, sent_lfs_objects);
        if is_own_file(&repository.common_dir, SHALLOW) {
            let own = fs_err::read_to_string(repository.common_dir.join(SHALLOW))?;
            let roots = run(repository.git(&["rev-list", "--max-parents=0"])?.args(range).arg("--")).text()?;
            let mut whole = BTreeSet::from_iter(boundary.iter().map(String::as_str));
            for id in roots.lines().filter(|id| own.contains(id)) {
                let text = repository.text(&["cat-file", "commit", id])?;
                let mut parents = text.lines().skip(1).map_while(|line| line.strip_prefix("parent "));
                whole.extend(parents.any(|parent| Some(parent) != known).then_some(id));
            }
            if whole.len() > boundary.len() {
                history.texts.push((SHALLOW.into(), whole.into_iter().flat_map(|id| [id, "\n"]).collect()));
            }
        }
        Ok(history)
    }

    pub fn size_bytes(&self) -> u64 {
        self.files.iter().filter_map(|(_, source)| source.metadata().ok()).map(|metadata| metadata.len()).sum()
    }

    pub fn write(&self, archive: &mut Archive<impl Write>, git_dir: &Path) -> Result<()> {
        for folder in ["objects/pack", "refs/heads", "refs/tags", "info"] {
            archive.add_folder(&git_dir.join(folder))?;
        }
        self.texts.iter().try_for_each(|(name, text)| archive.add_text(&git_dir.join(name), text))?;
        self.files.iter().try_for_each(|(name, source)| archive.add_unhashed(&git_dir.join(name), source))
    }

    /// Returns the objects that the refs point at, one a line.
    fn add_refs(&mut self, repository: &Repository, head: &Head) -> Result<String> {
        let format = "--format=%(objectname) %(refname) %(symref)";
        let listing = repository.text(&["for-each-ref", format, "refs/heads", "refs/tags", "refs/remotes"])?;
        let (mut packed, mut tips) = (String::new(), String::new());
        for line in listing.lines() {
            match line.trim_end_matches(' ').split(' ').collect::<Vec<_>>()[..] {
                [_, name, ..] if name.starts_with(FETCHED_REFS) => {}
                [_, name, target] => self.texts.push((name.into(), format!("ref: {target}\n"))),
                [id, name] => {
                    packed += &format!("{id} {name}\n");
                    tips += &format!("{id}\n");
                }
                _ => {}
            }
        }
        self.texts.push(("packed-refs".into(), packed));
        let commit = head.commit.as_ref().map(|commit| format!("{commit}\n")).unwrap_or_default();
        tips += &commit;
        let text = head.branch.as_ref().map_or(commit, |branch| format!("ref: refs/heads/{branch}\n"));
        self.texts.push(("HEAD".into(), text));
        Ok(tips)
    }

    /// Returns the objects that it has beyond the head's, one a line. Other worktrees have indexes of their own.
    fn add_index(&mut self, repository: &Repository, head: &Head, scratch: &Path) -> Result<String> {
        let tree = head.commit.as_ref().map(|commit| format!("{commit}^{{tree}}"));
        // Without the merge that has left them, conflicts would keep the guest from committing.
        if let Some(tree) = &tree
            && !repository.text(&["ls-files", "--unmerged"])?.is_empty()
        {
            let index = std::path::absolute(tempfile::tempdir_in(scratch)?.keep())?.join("index");
            output(repository.git(&["-c", "core.splitIndex=false", "read-tree", tree])?.env("GIT_INDEX_FILE", &index))?;
            self.files.push(("index".into(), index));
            return Ok(String::new());
        }
        let shared = names_in(&repository.git_dir).filter(|name| name.starts_with("sharedindex."));
        self.add_own_files(&repository.git_dir, shared.chain(["index".into()]));
        let mut list = repository.git(&["rev-list", "--objects", "--no-object-names", "--missing=allow-any"])?;
        list.args(["--single-worktree", "--indexed-objects", "--not"]).args(tree).arg("--");
        run(&mut list).limit(BULK_LIMIT).text()
    }

    fn add_own_files(&mut self, folder: &Path, names: impl IntoIterator<Item = String>) {
        let own = names.into_iter().filter(|name| is_own_file(folder, name));
        self.files.extend(own.map(|name| (name.as_str().into(), folder.join(name))));
    }

    fn add_pack(&mut self, repository: &Repository, config: &Config, revisions: &str, scratch: &Path) -> Result<()> {
        let objects = std::path::absolute(tempfile::tempdir_in(scratch)?.keep())?;
        let packs = objects.join("pack");
        fs_err::create_dir(&packs)?;
        // Deltas that exist are reused; looking for more would take longer than sending the bytes.
        let mut command = repository.git(&["-c", "core.fsync=none", "pack-objects", "-q", "--revs", "--window=0"])?;
        command.args(["--delta-base-offset", "--non-empty"]);
        if config.is_partial_clone() {
            command.arg("--missing=allow-any");
        }
        // Otherwise git writes the pack inside the repository first, and cannot move it to another file system.
        let real_objects = quoted(&std::path::absolute(repository.common_dir.join("objects"))?);
        command.env("GIT_OBJECT_DIRECTORY", &objects).env("GIT_ALTERNATE_OBJECT_DIRECTORIES", real_objects);
        let ids = run(command.arg(packs.join("pack"))).input(revisions).limit(BULK_LIMIT).text()?;
        for id in ids.lines() {
            let name = |extension: &str| format!("pack-{id}.{extension}");
            let place = |extension: &str| Path::new("objects/pack").join(name(extension));
            if config.is_partial_clone() {
                self.texts.push((place("promisor"), String::new()));
            }
            // Git takes a pack for whole once it has an index.
            self.files.extend(["pack", "idx"].map(|extension| (place(extension), packs.join(name(extension)))));
        }
        Ok(())
    }

    fn add_lfs_objects(&mut self, repository: &Repository, config: &Config, except: &BTreeSet<String>) {
        let store = lfs_store(repository, config);
        let subfolders = |folder: PathBuf| names_in(&folder).map(move |name| folder.join(name));
        for folder in subfolders(store.clone()).flat_map(subfolders) {
            let is_wanted =
                |id: &String| is_object_id(id) && !except.contains(id) && is_own_file(&store, &lfs_path(id));
            for id in names_in(&folder).filter(is_wanted) {
                self.files.push((Path::new("lfs/objects").join(lfs_path(&id)), store.join(lfs_path(&id))));
                self.lfs_objects.push(id);
            }
        }
    }
}

pub fn lfs_store(repository: &Repository, config: &Config) -> PathBuf {
    repository.common_dir.join(config.get("lfs.storage").unwrap_or("lfs")).join("objects")
}

/// Where git-lfs keeps an object within its store.
pub fn lfs_path(id: &str) -> String {
    format!("{}/{}/{id}", &id[..2], &id[2..4])
}

/// A sandbox or a mounted guest may have left a link to any of the host's files.
fn is_own_file(folder: &Path, name: &str) -> bool {
    obstacle(folder, name.as_ref()).is_none() && folder.join(name).symlink_metadata().is_ok_and(|file| file.is_file())
}

fn names_in(folder: &Path) -> impl Iterator<Item = String> + use<> {
    std::fs::read_dir(folder).into_iter().flatten().flatten().filter_map(|entry| entry.file_name().into_string().ok())
}

/// For a list of paths in which a colon would be a separator.
fn quoted(path: &Path) -> OsString {
    let mut text = vec![b'"'];
    for &byte in path.as_os_str().as_bytes() {
        if matches!(byte, b'"' | b'\\') {
            text.push(b'\\');
        }
        text.push(byte);
    }
    text.push(b'"');
    OsString::from_vec(text)
}
