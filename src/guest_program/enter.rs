//! Starting a command of the user's as a login would: in its folder, and with the profile's variables.

use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::account::Account;
use super::system_path;
use crate::protocol::{Entry, Place};

/// Reads what a login shell reads, without the cost of a second shell, and becomes the program.
const SCRIPT: &str = include_str!("enter.sh");

/// The command, for a process that is the user's. A folder that is missing is `NotFound`, with a message for the user.
pub fn command(entry: &Entry, home: &Path) -> io::Result<Command> {
    let mut bash = Command::new("/bin/bash");
    become_entry(&mut bash, entry, home).map(|()| bash)
}

/// Runs a script in the shell that has read the profile, and stops at its first failing line. A true login shell would
/// read `~/.bash_logout` at an `exit`, where a failure would replace the script's code.
pub fn script(file: &Path, folder: &Path) -> io::Result<Command> {
    let (mut bash, first) = (Command::new("/bin/bash"), file.with_extension("env"));
    fs_err::write(&first, SCRIPT)?;
    bash.arg0("bash").args(["--norc", "-e", "--"]).arg(file).env("BASH_ENV", first);
    bash.env("PWD", folder).current_dir(folder);
    Ok(bash)
}

pub fn become_entry(bash: &mut Command, entry: &Entry, home: &Path) -> io::Result<()> {
    let folder = folder(entry, home)?;
    bash.args(["--norc", "-c", SCRIPT, "bothy"]).args(&entry.argv).env("PWD", &folder).current_dir(folder);
    bash.envs(entry.variables.iter().map(|(name, value)| (format!("BOTHY_GIVEN_{name}"), value)));
    Ok(())
}

/// Returns what to tell the user.
pub fn become_login(shell: &mut Command, place: &Place, home: &Path) -> io::Result<String> {
    let mut entry = Entry { place: place.clone(), ..Entry::default() };
    let folder = folder(&entry, home)?;
    shell.arg("-l").env("PWD", &folder).current_dir(&folder);
    entry.argv.push(String::new());
    let notice = format!("bothy: the VM has no copy of this folder; starting in {}\r\n", folder.display());
    Ok(if self::folder(&entry, home).is_ok() { String::new() } else { notice })
}

/// What sshd runs for the user, so that `ssh NAME.bothy` is like `bothy exec`.
pub fn over_ssh() -> io::Result<u8> {
    super::allow_open_files();
    super::visit::note();
    let account = Account::user()?;
    let mut command = match std::env::var("SSH_ORIGINAL_COMMAND") {
        // In the home folder, from which scp and rsync count their paths.
        Ok(line) => {
            let argv = vec![account.shell.clone(), "-c".into(), line];
            command(&Entry { argv, ..Entry::default() }, &account.home)?
        }
        Err(_) => {
            let info = std::fs::read(system_path("/var/lib/bothy/user/info.json")).unwrap_or_default();
            let info: serde_json::Value = serde_json::from_slice(&info).unwrap_or_default();
            let place = Place { project: info["folder"].as_str().unwrap_or_default().into(), ..Place::default() };
            let mut shell = Command::new(&account.shell);
            become_login(&mut shell, &place, &account.home).map(|_| shell)?
        }
    };
    // ssh passes on locales that the guest may lack.
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"LC_")) {
        command.env_remove(name);
    }
    command.envs(std::env::var("TERM").map(|name| ("TERM", known_terminal(&name).to_owned())));
    Err(command.env_remove("SSH_ORIGINAL_COMMAND").envs(account.variables()).exec())
}

/// This name, or else one that every modern terminal answers to.
pub fn known_terminal(name: &str) -> &str {
    let file = format!("{}/{name}", name.get(..1).unwrap_or_default());
    let folders = ["/usr/share/terminfo", "/lib/terminfo", "/etc/terminfo", "/home/dev/.terminfo"];
    if folders.iter().any(|folder| Path::new(folder).join(&file).is_file()) { name } else { "xterm-256color" }
}

pub fn folder(Entry { place, argv, .. }: &Entry, home: &Path) -> io::Result<PathBuf> {
    let missing =
        |message: String| Err(io::Error::new(io::ErrorKind::NotFound, format!("bothy: the VM has no {message}")));
    // A mounted project is named by its way up from the home folder.
    let (project, dir) = (tidy(&home.join(&place.project)), &place.project);
    let start = place.subfolder.as_ref().map_or(project.clone(), |subfolder| project.join(subfolder));
    match &place.cwd {
        Some(cwd) if (cwd.starts_with('/') || start.is_dir()) && tidy(&start.join(cwd)).is_dir() => {
            Ok(tidy(&start.join(cwd)))
        }
        Some(cwd) if cwd.starts_with('/') || start.is_dir() => missing(format!("folder {cwd}")),
        None if start.is_dir() => Ok(start),
        None if argv.is_empty() => Ok(if project.is_dir() { project } else { home.to_owned() }),
        _ => match place.subfolder.as_ref().filter(|_| project.is_dir()) {
            Some(below) => {
                missing(format!("folder ~/{dir}/{below}; run this from another folder, or give --cwd /PATH"))
            }
            None => missing(format!("folder ~/{dir}; \"bothy up\" brings it back, and --cwd /PATH runs elsewhere")),
        },
    }
}

/// Without `.` and `..`, as a shell's `cd` takes it.
fn tidy(path: &Path) -> PathBuf {
    let mut tidy = PathBuf::new();
    for part in path.components() {
        if part == std::path::Component::ParentDir {
            tidy.pop();
        } else {
            tidy.push(part)
        }
    }
    tidy
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The exit code and all output, in a home that has `code/it's/src` and an empty `code/empty`.
    fn enter(project: &str, subfolder: Option<&str>, cwd: Option<&str>, argv: &[&str]) -> (i32, String) {
        let home = tempfile::tempdir().unwrap();
        let path = home.path().canonicalize().unwrap();
        for folder in ["code/it's/src", "code/empty"] {
            fs_err::create_dir_all(path.join(folder)).unwrap();
        }
        fs_err::write(path.join(".profile"), "export GIVEN=profile; [ $# = 0 ] || exit 9; set -- false").unwrap();
        let place = Place { project: project.into(), subfolder: subfolder.map(Into::into), cwd: cwd.map(Into::into) };
        let argv = Vec::from_iter(argv.iter().map(|word| word.to_string()));
        let entry = Entry { place, argv, variables: vec![("GIVEN".into(), "a\nb".into())] };
        let (code, text) = match command(&entry, &path) {
            Err(error) => (1, error.to_string().into_bytes()),
            Ok(_) if entry.argv.is_empty() => {
                (0, become_login(&mut Command::new("sh"), &entry.place, &path).unwrap().into_bytes())
            }
            Ok(mut bash) => {
                let output = bash.env("HOME", &path).env(crate::protocol::TEST_ROOT_VARIABLE, &path).output().unwrap();
                (output.status.code().unwrap(), [output.stdout, output.stderr].concat())
            }
        };
        (code, String::from_utf8_lossy(&text).trim_end().replace(path.to_str().unwrap(), "~"))
    }

    #[test]
    fn a_command_runs_in_its_folder_or_not_at_all() {
        assert_eq!(enter("code/it's", Some("src"), None, &["pwd"]), (0, "~/code/it's/src".into()));
        assert_eq!(enter("code/it's", None, Some("src"), &["pwd"]), (0, "~/code/it's/src".into()));
        assert_eq!(enter("code/empty", None, Some(".."), &["pwd"]), (0, "~/code".into()));
        assert_eq!(enter("code/gone", Some("build"), Some("/"), &["pwd"]), (0, "/".into()));
        for (dir, subfolder, cwd) in
            [("code/gone", None, None), ("code/it's", Some("build"), None), ("code/it's", Some("build"), Some(".."))]
        {
            let (code, text) = enter(dir, subfolder, cwd, &["pwd"]);
            assert!(code == 1 && text.contains(&format!("has no folder ~/{dir}")), "{text}");
        }
    }

    #[test]
    fn a_shell_starts_further_up() {
        assert_eq!(enter("code/it's", Some("src"), None, &[]).1, "");
        assert!(enter("code/it's", Some("build"), None, &[]).1.ends_with("starting in ~/code/it's"));
        assert!(enter("code/gone", Some("code"), None, &[]).1.ends_with("starting in ~"));
    }

    #[test]
    fn only_programs_run_and_their_arguments_stay_text() {
        let exec = |argv: &[&str]| enter("code/empty", None, None, argv);
        assert_eq!(exec(&["eval", "echo 1"]), (127, "bothy: the VM has no program named eval".into()));
        assert_eq!(exec(&["./gone"]).0, 127);
        assert_eq!(exec(&["printf", "[%s]", "", "it's\n$HOME", "*"]), (0, "[][it's\n$HOME][*]".into()));
        assert_eq!(exec(&["printenv", "GIVEN"]), (0, "a\nb".into()));
    }
}
