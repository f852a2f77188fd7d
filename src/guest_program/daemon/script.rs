//! Running a program or one of bothy's scripts as root, to its end.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::process::{Command, Stdio};

use rustix::fs::{MemfdFlags, memfd_create};

use crate::guest_program::account::Account;
use crate::guest_program::kernel;

const QUOTED_BYTES: u64 = 16 << 10;

/// The script is on stdin, since it may hold what users must not read. The braces keep its commands from reading it.
pub fn run(text: &str) -> io::Result<()> {
    let mut script = memory_file()?;
    write!(script, "{{\n{text}\n}} </dev/null\n")?;
    script.rewind()?;
    finish(Command::new("/bin/bash").stdin(script), "a script")
}

pub fn program(name: &str, arguments: &[impl AsRef<std::ffi::OsStr>]) -> io::Result<()> {
    finish(Command::new(name).args(arguments).stdin(Stdio::null()), name)
}

/// The error has the end of the output below its first line.
fn finish(command: &mut Command, name: &str) -> io::Result<()> {
    // Not a pipe, which a daemon that it starts would hold open.
    let (mut output, root) = (memory_file()?, Account::named("root")?);
    command.env_clear().envs(root.variables()).env("LANG", "C").current_dir("/");
    kernel::begin_session(command.stdout(output.try_clone()?).stderr(output.try_clone()?), &root, false)?;
    let status = command.status().map_err(|error| io::Error::other(format!("cannot run {name}: {error}")))?;
    if status.success() {
        return Ok(());
    }
    let mut end = Vec::new();
    output.seek(SeekFrom::Start(output.metadata()?.len().saturating_sub(QUOTED_BYTES)))?;
    output.read_to_end(&mut end)?;
    let (code, end) = (super::processes::exit_code(status), String::from_utf8_lossy(&end));
    Err(io::Error::other(format!("{name} in the guest exited with code {code}\n{end}")))
}

fn memory_file() -> io::Result<File> {
    Ok(memfd_create("bothy", MemfdFlags::CLOEXEC)?.into())
}
