//! Telling which runs of git have said nothing of the branch. Each opens `HEAD`, if only to see that it has a repository.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::{OpenOptionsExt, chown};
use std::path::Path;

use crate::guest_program::account::Account;

/// While this folder exists, git leaves a file there for each run, whose name ends in the process's id.
pub const VARIABLE: (&str, &str) = ("GIT_TRACE2_EVENT", FOLDER);
const FOLDER: &str = "/run/bothy/git-runs";
const MAX_BYTES: u64 = 64 << 10;
/// What `rev-parse` can be asked of where things are.
const PLACES: [&str; 11] = [
    "--absolute-git-dir",
    "--git-common-dir",
    "--git-dir",
    "--git-path",
    "--is-bare-repository",
    "--is-inside-git-dir",
    "--is-inside-work-tree",
    "--path-format=absolute",
    "--show-cdup",
    "--show-prefix",
    "--show-toplevel",
];

pub fn begin() -> io::Result<()> {
    let _ = std::fs::remove_dir_all(FOLDER);
    fs_err::create_dir(FOLDER)?;
    chown(FOLDER, Some(Account::user()?.uid.as_raw()), None)
}

/// Returns the ids of those that were blind to the branch.
pub fn end() -> io::Result<BTreeSet<u32>> {
    let blind = fs_err::read_dir(FOLDER)?.flatten().filter_map(|entry| id_if_blind(&entry.path())).collect();
    // One that still runs may add a file.
    let _ = std::fs::remove_dir_all(FOLDER);
    Ok(blind)
}

fn id_if_blind(path: &Path) -> Option<u32> {
    let file = File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path).ok()?;
    let arguments = BufReader::new(file.take(MAX_BYTES)).lines().map_while(Result::ok).find_map(|line| {
        let mut event: serde_json::Value = serde_json::from_str(&line).ok()?;
        serde_json::from_value::<Vec<String>>(event.get_mut("argv")?.take()).ok()
    })?;
    let id = u32::from_str_radix(path.to_str()?.rsplit_once("-P")?.1, 16).ok()?;
    is_blind(&Vec::from_iter(arguments.iter().skip(1).map(String::as_str))).then_some(id)
}

fn is_blind(arguments: &[&str]) -> bool {
    match arguments {
        ["-C", _, rest @ ..] => is_blind(rest),
        ["config", ..] => true,
        ["rev-parse", ..] => arguments.windows(2).all(|pair| PLACES.contains(&pair[1]) || pair[0] == "--git-path"),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_installs_hooks_is_blind_to_the_branch() {
        for (line, is_blind) in [
            ("config core.hooksPath .husky/_", true),
            ("-C . rev-parse --show-toplevel --git-path hooks", true),
            ("rev-parse --git-dir --abbrev-ref HEAD", false),
            ("symbolic-ref HEAD", false),
            ("branch --show-current", false),
        ] {
            let [repository, runs] = [(); 2].map(|()| tempfile::tempdir().unwrap());
            let git = || std::process::Command::new("git");
            git().arg("init").arg(repository.path()).output().unwrap();
            let mut run = git();
            run.args(line.split(' ')).current_dir(&repository).env(VARIABLE.0, runs.path());
            let mut run = run.stdout(std::process::Stdio::null()).stderr(std::process::Stdio::null()).spawn().unwrap();
            run.wait().unwrap();
            let file = runs.path().read_dir().unwrap().next().unwrap().unwrap().path();
            assert_eq!(id_if_blind(&file), is_blind.then(|| run.id()), "{line}");
        }
    }
}
