//! The guest of these tests is a local bash and the guest program, with a home folder of its own.

mod back;
mod create;
#[cfg(target_os = "linux")]
mod cuts;
mod fast_forward;
#[cfg(target_os = "linux")]
mod follow;
mod full_disk;
mod large_files;
mod liar;
mod lost_checkout;
mod remote;
mod sync;
mod tool;
mod unsaved;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::create::Copied;
use super::*;
use crate::guest::program::local_tool;
use crate::host::process::run;
use crate::progress::Silent;
use crate::protocol::Tool;

const DIR: &str = "code/it's a shop";

const FIRST_COMMIT: &str = "git init -q -b main
    mkdir src; echo first >README; echo library >src/lib.txt; echo .env >.gitignore
    git add -A; git commit -qm first";

/// Prints the head, the state of the index and every working file.
const EVERYTHING: &str = "git status --porcelain -b; git rev-parse HEAD
    find . -name .git -prune -o -type f -exec cksum {} + -o -print | LC_ALL=C sort";

const ADD_SUBMODULE: &str = "git init -q -b main ../library
    (cd ../library; echo code >code; git add -A; git commit -qm library)
    git -c protocol.file.allow=always submodule add -q ../library vendor; git commit -qm vendor";

struct World {
    root: tempfile::TempDir,
    checkout: PathBuf,
    home: PathBuf,
    state: PathBuf,
    sessions: AtomicUsize,
}

impl Shell for World {
    fn command(&self, script: &str) -> Command {
        self.sessions.fetch_add(1, Ordering::Relaxed);
        // Ends a program that has set out to read a huge file.
        bash(&self.home, &self.home, &format!("ulimit -t 10\n{script}"))
    }

    fn tool(&self, tool: &Tool) -> Command {
        self.tool_after("", tool)
    }
}

/// Runs a script before each tool, which is its `"$@"`.
struct Prepared<'a>(&'a World, &'a str);

impl Shell for Prepared<'_> {
    fn command(&self, script: &str) -> Command {
        self.0.command(script)
    }

    fn tool(&self, tool: &Tool) -> Command {
        self.0.tool_after(self.1, tool)
    }
}

impl World {
    fn tool_after(&self, script: &str, tool: &Tool) -> Command {
        let (tool, mut command) = (local_tool(tool, &self.home), self.command(&format!("{script}\nexec \"$@\"")));
        command.arg("bash").arg(tool.get_program()).args(tool.get_args()).env("TMPDIR", self.root.path());
        command.envs(tool.get_envs().filter_map(|(name, value)| Some((name, value?))));
        command
    }

    /// `script` prepares the checkout.
    fn new(script: &str) -> Self {
        let root = tempfile::tempdir().unwrap();
        let [checkout, home, state] = ["a: 'née', \"x\"", "guest", "state"].map(|name| root.path().join(name));
        fs_err::create_dir(&checkout).unwrap();
        fs_err::create_dir(&home).unwrap();
        let world = Self { root, checkout, home, state, sessions: AtomicUsize::new(0) };
        world.host(script);
        world
    }

    /// A repository with one commit, which `script` changes further.
    fn repository(script: &str) -> Self {
        Self::new(&format!("{FIRST_COMMIT}\n{script}"))
    }

    fn copied(self) -> Self {
        self.copy();
        self
    }

    fn copy(&self) -> Copied {
        self.workspace().copy_in(&self.checkout, &Silent).unwrap()
    }

    fn workspace(&self) -> Workspace<'_> {
        Workspace { shell: self, dir: DIR, state_dir: &self.state, is_trusted: true }
    }

    fn bin(&self) -> Bin {
        Bin { folder: self.root.path().join("replaced"), quota: crate::size::Bytes::gib(1) }
    }

    #[track_caller]
    fn host(&self, script: &str) -> String {
        output_of(self.root.path(), &self.checkout, script)
    }

    #[track_caller]
    fn guest(&self, script: &str) -> String {
        output_of(&self.home, &self.home.join(DIR), script)
    }

    #[track_caller]
    fn assert_alike(&self, question: &str) {
        assert_eq!(self.guest(question), self.host(question), "{question}");
    }

    #[track_caller]
    fn sync(&self, overwrite: &[&str]) -> Synced {
        let overwrite: Vec<_> = overwrite.iter().map(|name| name.to_string()).collect();
        self.workspace().sync(&self.checkout, &overwrite).unwrap()
    }

    fn guest_head(&self) -> Option<Head> {
        parse_head(&crate::guest::home::report(self, DIR).unwrap().head_line)
    }
}

fn bash(home: &Path, folder: &Path, script: &str) -> Command {
    let mut command = Command::new("bash");
    command.args(["--norc", "-c", script]).current_dir(folder).env("HOME", home).env_remove("XDG_CONFIG_HOME");
    command.env("GIT_ALLOW_PROTOCOL", "file");
    command
}

#[track_caller]
fn output_of(home: &Path, folder: &Path, script: &str) -> String {
    let mut command = bash(home, folder, &format!("set -e\n{script}"));
    for role in ["AUTHOR", "COMMITTER"] {
        command.env(format!("GIT_{role}_NAME"), "Tester").env(format!("GIT_{role}_EMAIL"), "tester@example.com");
    }
    run(&mut command).text().unwrap().trim_end().to_owned()
}

fn has_lfs() -> bool {
    let is_installed = which::which("git-lfs").is_ok();
    if !is_installed {
        skip("git-lfs is not installed");
    }
    is_installed
}

fn skip(reason: &str) {
    // Unlike `eprintln!`, this is shown although the test passes.
    std::io::Write::write_all(&mut std::io::stderr(), format!("skipping a test: {reason}\n").as_bytes()).unwrap();
}
