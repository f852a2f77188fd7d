//! Starting a program in a session of its own, where it cannot get hold of the user's terminal.
//!
//! Safe Rust has no hook between fork and exec, so a bothy stands in between.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;

use super::process;
use crate::error::{Context, Result};

/// The hidden command that runs [`become_program`].
pub const COMMAND: &str = "_detach";

/// The same program, arguments, variables and folder. It must not be given a process group.
pub fn detached(command: &Command) -> Result<Command> {
    let mut detached = Command::new(process::own_program()?);
    detached.args([COMMAND, "--"]);
    Ok(process::around(detached, command))
}

pub fn become_program(program: OsString, arguments: Vec<OsString>) -> Result<()> {
    rustix::process::setsid().map_err(std::io::Error::from)?;
    Err(Command::new(&program).args(arguments).exec()).context(format_args!("cannot run {}", program.display()))
}
