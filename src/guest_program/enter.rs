//! Starting a command of the user's as a login would: in its folder, and with the profile's variables.

use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::protocol::Entry;

/// Reads what a login shell reads, without the cost of a second shell, and becomes the program.
const SCRIPT: &str = include_str!("enter.sh");

/// The command, for a process that is the user's. A folder that is missing is `NotFound`, with a message for the user.
pub fn command(entry: &Entry, home: &Path) -> io::Result<Command> {
    let mut bash = Command::new("/bin/bash");
    bash.arg0("bash").args(["--norc", "-c", SCRIPT, "bothy"]).args(&entry.argv).current_dir(folder(entry, home)?);
    bash.envs(entry.variables.iter().map(|(name, value)| (format!("BOTHY_GIVEN_{name}"), value)));
    Ok(bash)
}

fn folder(Entry { place, argv, .. }: &Entry, home: &Path) -> io::Result<PathBuf> {
    let missing =
        |message: String| Err(io::Error::new(io::ErrorKind::NotFound, format!("bothy: the VM has no {message}")));
    let (project, dir) = (home.join(&place.project), &place.project);
    let start = place.subfolder.as_ref().map_or(project.clone(), |subfolder| project.join(subfolder));
    match &place.cwd {
        Some(cwd) if start.join(cwd).is_dir() => Ok(start.join(cwd)),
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
