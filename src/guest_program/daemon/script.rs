//! Running a program or one of bothy's scripts as root, to its end.

use std::io::{self, Read, Seek, SeekFrom};
use std::process::Command;

use crate::guest_program::account::Account;
use crate::guest_program::spawn;

const QUOTED_BYTES: u64 = 16 << 10;

/// The script is on stdin, since it may hold what users must not read. The braces keep its commands from reading it.
pub fn run(text: &str) -> io::Result<()> {
    finish(&mut Command::new("/bin/bash"), &format!("{{\n{text}\n}} </dev/null\n"), "a script")
}

pub fn program(name: &str, arguments: &[&str]) -> io::Result<()> {
    finish(Command::new(name).args(arguments), "", name)
}

/// Has systemd do this to all of them at once.
pub fn units(verb: &str, units: &[String]) -> io::Result<()> {
    let arguments = Vec::from_iter([verb, "--"].into_iter().chain(units.iter().map(String::as_str)));
    if units.is_empty() { Ok(()) } else { program("systemctl", &arguments) }
}

/// The error has the end of the output below its first line.
fn finish(command: &mut Command, input: &str, name: &str) -> io::Result<()> {
    let root = Account::named("root")?;
    let finished = spawn::finish(command.envs(root.variables()).env("LANG", "C").current_dir("/"), input, &root);
    let (code, mut output) = finished.map_err(|error| io::Error::other(format!("cannot run {name}: {error}")))?;
    if code == 0 {
        return Ok(());
    }
    let mut end = Vec::new();
    output.seek(SeekFrom::Start(output.metadata()?.len().saturating_sub(QUOTED_BYTES)))?;
    output.read_to_end(&mut end)?;
    Err(io::Error::other(format!("{name} in the guest exited with code {code}\n{}", String::from_utf8_lossy(&end))))
}
