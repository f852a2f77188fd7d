//! Finding Bubblewrap, and the namespaces that it is asked for.

use std::env;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use semver::Version;
use serde::{Deserialize, Serialize};

use super::Place;
use crate::error::{Error, Result};
use crate::host::process::run;
use crate::store::{Store, record};

/// Older ones can follow a link out of the sandbox while they set it up.
const OLDEST: Version = Version::new(0, 12, 0);

pub struct Bubblewrap {
    program: PathBuf,
    /// Present if the program had to be asked.
    news: Option<Answer>,
}

/// What `--version` said. It is kept, since asking takes a tenth of a start.
#[derive(Deserialize, Serialize)]
struct Answer {
    /// Changes whenever the program's file does.
    stamp: String,
    text: String,
}

impl Bubblewrap {
    /// Skips what an earlier sandbox could have put on `PATH`, as in an active virtual environment.
    pub fn find(place: &Place, store: &Store) -> Result<Self> {
        let is_safe = |program: &PathBuf| {
            let mut parts = program.ancestors().map(|part| part.canonicalize());
            parts.all(|part| part.is_ok_and(|part| !place.can_write(&part)))
        };
        let path = env::var_os("PATH").unwrap_or_default();
        let folders = env::join_paths(env::split_paths(&path).filter(|folder| folder.is_absolute())).ok();
        let program = which::which_in_global("bwrap", folders).ok().and_then(|mut found| found.find(is_safe));
        let program = program.ok_or_else(|| unusable("bwrap is not installed"))?;
        let stamp = stamp_of(&program)?;
        let known = record::read::<Answer>(&answer_file(store)).ok().flatten().filter(|known| known.stamp == stamp);
        let is_new = known.is_none();
        let text = known.map_or_else(|| run(Command::new(&program).arg("--version")).text(), |known| Ok(known.text))?;
        match text.split_whitespace().nth(1).and_then(|version| Version::parse(version).ok()) {
            Some(version) if version >= OLDEST => Ok(Self { program, news: is_new.then_some(Answer { stamp, text }) }),
            _ => Err(unusable(&format!("{} is {}", program.display(), text.trim()))),
        }
    }

    pub fn remember(&self, store: &Store) -> Result<()> {
        self.news.iter().try_for_each(|answer| record::write(&answer_file(store), answer))
    }

    pub fn command(&self, shares_network: bool) -> Command {
        let mut command = Command::new(&self.program);
        command.args(["--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try"]);
        command.args((!shares_network).then_some("--unshare-net"));
        // Without a session of its own, a sandbox could type into the user's terminal.
        command.args(["--new-session", "--die-with-parent", "--as-pid-1", "--cap-drop", "ALL"]);
        // Ctrl-C is for the command, and would end Bubblewrap.
        command.process_group(0);
        command
    }
}

fn stamp_of(program: &Path) -> Result<String> {
    let file = fs_err::metadata(program)?;
    Ok(format!("{} {} {} {}.{}", program.display(), file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
}

fn answer_file(store: &Store) -> PathBuf {
    store.state_dir.join("sandbox/bubblewrap.json")
}

fn unusable(problem: &str) -> Error {
    Error::failed(format!("the sandbox needs Bubblewrap {OLDEST} or newer, and {problem}"))
        .hint("Debian 12 and 13 have it, as the package `bubblewrap` with its security updates")
        .hint("where the package is older, as on Ubuntu 24.04, build it: https://github.com/containers/bubblewrap")
}
