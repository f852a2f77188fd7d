//! Keeping the variables that a login's profile sets, so that a command needs no shell.
//!
//! Only a profile whose every input is known is kept: the files as they came, and plain assignments. Any other, such
//! as one that runs a program or reads a further file, is read anew for each command.

use std::ffi::{OsStr, OsString};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use super::account::Account;
use super::{enter, spawn, system_path};
use crate::protocol::{Entry, Place};

/// The argument that runs [`print`].
pub const COMMAND: &str = "profile";
const OWN_PROFILE: &str = include_str!("../../templates/system/profile.sh");
const SYSTEM_INPUTS: [&str; 5] = [
    "/etc/profile",
    "/etc/bothy/network.sh",
    "/etc/bothy/authorities.pem",
    "/var/lib/bothy/user/vars",
    "/var/lib/bothy/user/path",
];
const FOLDER_INPUTS: [&str; 2] = ["/etc/profile.d", "/run/bothy/user/secrets/vars"];
const HOME_FILES: [&str; 4] = [".bash_profile", ".bash_login", ".profile", ".bashrc"];
/// The stock `.profile` puts those of them on the `PATH` that exist.
const HOME_FOLDERS: [&str; 2] = ["bin", ".local/bin"];
/// bothy's own and the distribution's, which do the same each time for a shell without a prompt.
const STEADY_PARTS: [&str; 6] = [
    "zzz-bothy-path.sh",
    "bash_completion.sh",
    "70-systemd-shell-extra.sh",
    "gawk.sh",
    "01-locale-fix.sh",
    "apps-bin-path.sh",
];
/// Beginnings of the names whose values differ from one command to the next.
const UNSTEADY: [&str; 12] = [
    "BASH",
    "COLORTERM",
    "EPOCH",
    "HOSTNAME",
    "LINENO",
    "OLDPWD",
    "PPID",
    "PWD",
    "RANDOM",
    "SECONDS",
    "SRANDOM",
    "TERM",
];
const MAX_VARIABLES_BYTES: u64 = 8 << 20;
const MAX_FOLDER_ENTRIES: usize = 1000;
/// A file that changes again within one tick of the kernel's clock keeps its stamp.
const TICK: Duration = Duration::from_millis(20);

type Variables = Arc<[(OsString, OsString)]>;

#[derive(PartialEq)]
struct Inputs {
    given: Vec<(&'static str, String)>,
    folders: [bool; 2],
    /// The inode and the time of the last change.
    files: Vec<(PathBuf, u64, Duration)>,
}

/// The entry's program itself, if the profile's result is known.
pub fn without_shell(entry: &Entry, account: &Account) -> io::Result<Option<Command>> {
    let folder = enter::folder(entry, &account.home)?;
    Ok(variables(account)?.map(|variables| {
        let mut command = Command::new(&entry.argv[0]);
        command.args(&entry.argv[1..]).envs(variables.iter().cloned()).env("PWD", &folder);
        command.envs(entry.variables.iter().cloned()).current_dir(folder);
        command
    }))
}

pub fn read_ahead() -> io::Result<()> {
    variables(&Account::user()?).map(drop)
}

fn variables(account: &Account) -> io::Result<Option<Variables>> {
    static KEPT: Mutex<Option<(Inputs, Option<Variables>)>> = Mutex::new(None);
    let kept = || KEPT.lock().unwrap_or_else(PoisonError::into_inner);

    let inputs = Inputs::of(account);
    let known = kept().as_ref().filter(|(earlier, _)| *earlier == inputs).map(|(_, variables)| variables.clone());
    match known {
        Some(variables) => Ok(variables),
        None if inputs.are_fresh() => Ok(None),
        None => read(account).inspect(|variables| *kept() = Some((inputs, variables.clone()))),
    }
}

impl Inputs {
    fn of(account: &Account) -> Self {
        let mut paths = Vec::from(SYSTEM_INPUTS.map(system_path));
        paths.extend(HOME_FILES.map(|name| account.home.join(name)));
        paths.extend(FOLDER_INPUTS.into_iter().flat_map(|folder| entries(&system_path(folder))));
        let stamp = |path: PathBuf| {
            let file = path.metadata().ok()?;
            Some((path, file.ino(), Duration::new(file.ctime() as u64, file.ctime_nsec() as u32)))
        };
        let folders = HOME_FOLDERS.map(|name| account.home.join(name).is_dir());
        Self { given: account.variables(), folders, files: paths.into_iter().filter_map(stamp).collect() }
    }

    fn are_fresh(&self) -> bool {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        self.files.iter().any(|(_, _, changed)| now.abs_diff(*changed) < TICK)
    }
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    std::fs::read_dir(folder).into_iter().flatten().flatten().take(MAX_FOLDER_ENTRIES).map(|entry| entry.path())
}

/// In a process of the user's, since the files are theirs.
fn read(account: &Account) -> io::Result<Option<Variables>> {
    let (mut command, mut printed) = (Command::new(spawn::OWN_PROGRAM), Vec::new());
    let Ok((0, output)) = spawn::finish(command.arg(COMMAND).envs(account.variables()), "", account) else {
        return Ok(None);
    };
    output.take(MAX_VARIABLES_BYTES).read_to_end(&mut printed)?;
    let variables = printed.split(|&byte| byte == 0).filter_map(|entry| {
        let (name, value) = entry.split_at(entry.iter().position(|&byte| byte == b'=')?);
        Some((OsStr::from_bytes(name).to_owned(), OsStr::from_bytes(&value[1..]).to_owned()))
    });
    Ok((printed.ends_with(b"\0") && (printed.len() as u64) < MAX_VARIABLES_BYTES).then(|| variables.collect()))
}

/// Prints the variables, or fails for a profile that cannot be kept.
pub fn print() -> io::Result<u8> {
    let home = std::env::current_dir()?;
    if !is_steady(&home) {
        return Ok(1);
    }
    let place = Place { cwd: Some("/".into()), ..Place::default() };
    let entry = Entry { place, argv: vec!["/usr/bin/env".into(), "-0".into()], variables: Vec::new() };
    Err(enter::command(&entry, &home)?.stderr(Stdio::null()).exec())
}

fn is_steady(home: &Path) -> bool {
    let text = |path: &Path| std::fs::read(path).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    let changed = |path: &str| system_path(path).metadata().and_then(|file| file.modified()).ok();
    // What was changed after bothy set the system up is not the distribution's.
    let stock = |path| text(&system_path(path)).ok().filter(|_| changed(path) < changed("/etc/bothy/network.sh"));
    // What follows the stock text. A file that is absent has nothing there.
    let added_to = |path: &Path, stock: Option<String>| match text(path) {
        Ok(own) => own.strip_prefix(&stock?).map(str::to_owned),
        Err(error) => (error.kind() == io::ErrorKind::NotFound).then(String::new),
    };
    let part_is_steady = |path: PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        !name.ends_with(".sh") || STEADY_PARTS.contains(&&*name) || text(&path).is_ok_and(|text| only_assigns(&text))
    };
    added_to(&system_path("/etc/profile"), Some(OWN_PROFILE.into())).is_some_and(|added| only_assigns(&added))
        && entries(&system_path("/etc/profile.d")).all(part_is_steady)
        && HOME_FILES[..2].iter().all(|name| !home.join(name).exists())
        && added_to(&home.join(".profile"), stock("/etc/skel/.profile")).is_some_and(|added| only_assigns(&added))
        // Without a prompt, the stock one returns before anything that follows it.
        && added_to(&home.join(".bashrc"), stock("/etc/skel/.bashrc")).is_some()
}

fn only_assigns(text: &str) -> bool {
    const VARIABLE: &str = r"\$(?:[A-Za-z]\w*|\{[A-Za-z]\w*\})";
    let word = format!(r#"(?:[\w./:=@%+,-]|{VARIABLE}|'[^']*'|"(?:[^"$`\\]|{VARIABLE})*")*"#);
    let lines = Vec::from_iter(text.split('\n').map(|line| line.trim_matches([' ', '\t'])));
    let mut commands = lines.into_iter().filter(|line| !line.is_empty() && !line.starts_with('#')).peekable();
    if commands.peek().is_none() {
        return true;
    }
    let pattern = regex_lite::Regex::new(&format!(r"^(?:export +)?(?:[A-Za-z]\w*={word}(?: +|$))+$"));
    let is_unsteady = |line: &str| UNSTEADY.iter().any(|name| line.replace('{', "").contains(&format!("${name}")));
    pattern.is_ok_and(|pattern| commands.all(|line| pattern.is_match(line) && !is_unsteady(line)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_assignments_of_steady_values_are_kept() {
        for text in ["", "# a\n\nexport A=1 B='$(x)'\nPATH=$PATH:${HOME}/go/bin", "  export G=\"$HOME/.gem x\""] {
            assert!(only_assigns(text), "{text}");
        }
        for text in [
            "A=$(date)",
            "A=`date`",
            "A=\"$(date)\"",
            "A=$RANDOM",
            "A=\"${PWD}/x\"",
            "A=$$",
            "A=1 program",
            "A=1; . ~/more",
            "A='1\nB=2'",
            "ulimit -n 9",
            ". ~/.cargo/env",
        ] {
            assert!(!only_assigns(text), "{text}");
        }
    }
}
