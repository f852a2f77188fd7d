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
use crate::host::git::{BULK_LIMIT, Repository, is_object_id};
use crate::host::process::run;

/// Where the branches fetched from VMs are. They do not go on into other VMs.
pub const FETCHED_REFS: &str = "refs/remotes/bothy/";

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
        let tips = history.add_refs(repository, head)?;
        history.texts.push(("config".into(), config.for_copy()));
        history.add_pack(repository, config, &tips, &["--indexed-objects"], scratch)?;
        history.add_lfs_objects(repository, config, &BTreeSet::new());

        let (own, common) = (&repository.git_dir, &repository.common_dir);
        let shared_indexes = names_in(own).filter(|name| name.starts_with("sharedindex."));
        let own_files = shared_indexes.chain(["index".into(), "info/sparse-checkout".into()]).map(|name| (own, name));
        let common_files = ["shallow", "info/exclude", "info/attributes"].map(|name| (common, name.to_owned()));
        for (folder, name) in own_files.chain(common_files) {
            if is_own_file(folder, &name) {
                history.files.push((name.as_str().into(), folder.join(name)));
            }
        }
        Ok(history)
    }

    /// What a guest that has `known` lacks of `commit`.
    pub fn since(
        repository: &Repository,
        known: Option<&str>,
        commit: &str,
        sent_lfs_objects: &BTreeSet<String>,
        scratch: &Path,
    ) -> Result<Self> {
        let (mut history, config) = (Self::default(), Config::of(repository)?);
        let revisions = format!("{commit}\n{}", known.map(|known| format!("^{known}\n")).unwrap_or_default());
        history.add_pack(repository, &config, &revisions, &[], scratch)?;
        history.add_lfs_objects(repository, &config, sent_lfs_objects);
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

    fn add_pack(
        &mut self,
        repository: &Repository,
        config: &Config,
        revisions: &str,
        options: &[&str],
        scratch: &Path,
    ) -> Result<()> {
        let objects = std::path::absolute(tempfile::tempdir_in(scratch)?.keep())?;
        let packs = objects.join("pack");
        fs_err::create_dir(&packs)?;
        // Deltas that exist are reused; looking for more would take longer than sending the bytes.
        let mut command = repository.git(&["-c", "core.fsync=none", "pack-objects", "-q", "--revs", "--window=0"])?;
        command.args(["--delta-base-offset", "--non-empty"]).args(options);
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
