//! A git repository on the host, and how git is run there.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::io::{BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use crate::error::{Error, Result};
use crate::host::home;
use crate::host::process::run;
use crate::host::programs::Program;

/// For whatever grows with the size of a repository.
pub const BULK_LIMIT: Duration = Duration::from_secs(4 * 3600);

/// No program of the repository's choosing runs, and nothing is fetched or repacked on the side. Filters are left to
/// [`Repository::edited`], since no other command reads a working file.
const SETTINGS: [&str; 6] = [
    "core.hooksPath=/dev/null",
    "core.fsmonitor=",
    "core.alternateRefsCommand=true",
    "gc.auto=0",
    "maintenance.auto=false",
    "protocol.allow=never",
];

/// Set when bothy itself is run by a hook or an alias.
const INHERITED: [&str; 9] = [
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_COMMON_DIR",
    "GIT_INDEX_FILE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_NAMESPACE",
    "GIT_CONFIG",
    "GIT_LITERAL_PATHSPECS",
];

#[derive(Clone, Debug)]
pub struct Repository {
    pub top: PathBuf,
    /// Holds this worktree's `HEAD` and index.
    pub git_dir: PathBuf,
    /// Holds what all worktrees share.
    pub common_dir: PathBuf,
}

impl Repository {
    /// The repository whose top folder is exactly `top`.
    pub fn at(top: &Path) -> Option<Self> {
        let mut git_dir = top.join(".git");
        if git_dir.is_file() {
            git_dir = top.join(path_in(&git_dir, "gitdir: ")?);
        }
        let common_dir = path_in(&git_dir.join("commondir"), "").map_or(git_dir.clone(), |path| git_dir.join(path));
        git_dir.join("HEAD").is_file().then(|| Self { top: top.to_owned(), git_dir, common_dir })
    }

    /// The repository whose own files are in `git_dir`, apart from any working files.
    pub fn without_checkout(git_dir: &Path) -> Option<Self> {
        let git_dir = std::fs::canonicalize(git_dir).ok()?;
        // Git does not ask who owns a repository that it is pointed at.
        let is_own = git_dir.metadata().ok()?.uid() == rustix::process::geteuid().as_raw();
        (is_own && git_dir.join("HEAD").is_file() && git_dir.join("objects").is_dir()).then(|| Self {
            top: git_dir.clone(),
            common_dir: git_dir.clone(),
            git_dir,
        })
    }

    pub fn has_checkout(&self) -> bool {
        self.top != self.git_dir
    }

    /// The checkout's own repository, or one around it that tracks some of its files.
    pub fn of(checkout: &Path) -> Result<Option<Self>> {
        if let Some(own) = Self::at(checkout) {
            return Ok(Some(own));
        }
        let checkout = fs_err::canonicalize(checkout)?;
        // A repository of dotfiles must not follow every project into its VM.
        let home = home::canonical();
        let outer = checkout.ancestors().take_while(|&folder| Some(folder) != home.as_deref()).find_map(Self::at);
        let Some(outer) = outer else { return Ok(None) };
        let tracked = output(git_in(&checkout)?.args(["ls-files", "-z"]))?;
        Ok((!tracked.is_empty()).then_some(outer))
    }

    /// The path from the top folder down to `checkout`; empty if they are the same.
    pub fn subfolder(&self, checkout: &Path) -> Result<String> {
        let (top, checkout) = (fs_err::canonicalize(&self.top)?, fs_err::canonicalize(checkout)?);
        let below = checkout.strip_prefix(top).ok().and_then(Path::to_str);
        below.map(str::to_owned).ok_or_else(|| Error::usage(format!("{} is not valid UTF-8", checkout.display())))
    }

    pub fn git(&self, arguments: &[&str]) -> Result<Command> {
        let mut command = git_in(&self.top)?;
        if !self.has_checkout() {
            // Git may be set to find no bare repository by itself, or to enter a working folder that is gone.
            command.env("GIT_DIR", &self.git_dir).env("GIT_WORK_TREE", &self.top);
        }
        command.args(arguments);
        Ok(command)
    }

    pub fn text(&self, arguments: &[&str]) -> Result<String> {
        Ok(String::from_utf8_lossy(&output(&mut self.git(arguments)?)?).trim_end().to_owned())
    }

    /// For the commands that answer with their exit code.
    pub fn succeeds(&self, arguments: &[&str]) -> Result<bool> {
        Ok(run(&mut self.git(arguments)?).capture()?.status.success())
    }

    /// False also when either commit is unknown here.
    pub fn is_ancestor(&self, older: &str, newer: &str) -> Result<bool> {
        self.succeeds(&["merge-base", "--is-ancestor", older, newer])
    }

    /// The id that a file of these bytes would have.
    pub fn blob_id(&self, bytes: &[u8]) -> Result<String> {
        let id = run(&mut self.git(&["hash-object", "--no-filters", "--stdin"])?).input(bytes).text()?;
        Ok(id.trim_end().to_owned())
    }

    /// Those of `ids` that are stored here.
    pub fn present<'a>(&self, ids: impl IntoIterator<Item = &'a str>) -> Result<BTreeSet<String>> {
        let answers = self.lines(&["cat-file", "--batch-check=%(objectname)"], ids)?;
        Ok(answers.into_iter().filter(|answer| is_object_id(answer)).collect())
    }

    /// Those of `commits` that a ref or a reflog leads to, so that git will keep them.
    pub fn kept<'a>(&self, commits: impl IntoIterator<Item = &'a str>) -> Result<BTreeSet<String>> {
        let present = self.present(commits)?;
        let loose =
            self.lines(&["rev-list", "--stdin", "--not", "--all", "--reflog"], present.iter().map(String::as_str))?;
        Ok(&present - &loose)
    }

    /// Whether `commit` is or was on a branch, or another ref leads to it that does not begin with `except`.
    pub fn has_taken(&self, commit: &str, except: &str) -> Result<bool> {
        let former = self.text(&["rev-list", "--walk-reflogs", "--branches", "--"])?;
        let former = Vec::from_iter(former.lines().map(|tip| format!("^{tip}")));
        let beyond =
            ["rev-list", "--max-count=1", "--stdin", "--not", &format!("--exclude={except}*"), "--glob=refs/*"];
        Ok(!self.present([commit])?.is_empty()
            && self.lines(&beyond, former.iter().map(String::as_str).chain([commit]))?.is_empty())
    }

    /// The tracked files that are not as the head has them, also deleted ones. Within `paths`, unless there are none.
    pub fn edited(&self, paths: &[&Path]) -> Result<BTreeSet<PathBuf>> {
        let (keys, mut command) = (output(&mut self.git(&["config", "--list", "--name-only", "-z"])?)?, self.git(&[])?);
        // Unlike `-c`, this takes a filter with `=` in its name.
        for key in fields(&keys).filter(|key| key.starts_with(b"filter.")) {
            command.arg(OsString::from_iter(["--config-env=".as_ref(), OsStr::from_bytes(key), "=NOTHING".as_ref()]));
        }
        let patterns = paths.iter().map(|path| OsString::from_iter([":(literal)".as_ref(), path.as_os_str()]));
        command.env("NOTHING", "").args(["status", "--porcelain", "-z", "--no-renames"]);
        let listing = output(command.args(["--untracked-files=no", "--ignore-submodules=all", "--"]).args(patterns))?;
        Ok(fields(&listing).filter_map(|entry| Some(OsStr::from_bytes(entry.get(3..)?).into())).collect())
    }

    /// Those of `blobs` that the index, a ref or a reflog leads to.
    pub fn kept_blobs<'a>(&self, blobs: impl IntoIterator<Item = &'a str>) -> Result<BTreeSet<String>> {
        let mut sought = self.present(blobs)?;
        let mut kept = BTreeSet::new();
        // The latest commits nearly always have them, and a whole history may take minutes.
        for depth in ["--max-count=100", "--max-count=-1"] {
            if sought.is_empty() {
                break;
            }
            let mut command = self.git(&["rev-list", "--objects", "--no-object-names", "--missing=allow-any"])?;
            command.args([depth, "--indexed-objects", "--all", "--reflog"]);
            let listed = run(&mut command).limit(BULK_LIMIT).drain(|stdout| {
                for id in BufReader::new(stdout).lines() {
                    kept.extend(sought.take(&id?));
                }
                Ok(())
            });
            listed?.success()?;
        }
        Ok(kept)
    }

    fn lines<'a>(&self, arguments: &[&str], input: impl IntoIterator<Item = &'a str>) -> Result<BTreeSet<String>> {
        let input: String = input.into_iter().flat_map(|line| [line, "\n"]).collect();
        if input.is_empty() {
            return Ok(BTreeSet::new());
        }
        Ok(run(&mut self.git(arguments)?).input(input).text()?.lines().map(str::to_owned).collect())
    }

    pub fn count_commits(&self, after: Option<&str>, up_to: &str) -> Result<u32> {
        let range = after.map_or(up_to.to_owned(), |after| format!("{after}..{up_to}"));
        let count = self.text(&["rev-list", "--count", &range, "--"])?;
        count.parse().map_err(|_| Error::failed(format!("git counted {count:?} commits")))
    }
}

pub fn git_in(folder: &Path) -> Result<Command> {
    let mut command = Program::Git.command()?;
    command.current_dir(folder).env("GIT_OPTIONAL_LOCKS", "0").env("GIT_TERMINAL_PROMPT", "0");
    command.env("GIT_NO_LAZY_FETCH", "1").env("GIT_NO_REPLACE_OBJECTS", "1");
    for name in INHERITED {
        command.env_remove(name);
    }
    command.args(SETTINGS.iter().flat_map(|setting| ["-c", setting]));
    Ok(command)
}

/// All that a git command prints, however long the list.
pub fn output(command: &mut Command) -> Result<Vec<u8>> {
    let finished = run(command).limit(BULK_LIMIT).drain(|stdout| {
        let mut bytes = Vec::new();
        stdout.read_to_end(&mut bytes)?;
        Ok(bytes)
    });
    finished?.success()
}

/// The parts of what git prints with `-z`.
pub fn fields(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output.split(|&byte| byte == 0).filter(|field| !field.is_empty())
}

pub fn is_object_id(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

fn path_in(file: &Path, prefix: &str) -> Option<PathBuf> {
    let bytes = std::fs::read(file).ok()?;
    let path = bytes.strip_prefix(prefix.as_bytes())?;
    Some(OsStr::from_bytes(path.strip_suffix(b"\n").unwrap_or(path)).into())
}
