//! The one line of the user's own ssh settings that reads those of the VMs.

use std::path::PathBuf;

use crate::engine::Machines;
use crate::engine::ssh_config::{FILE, quoted, read_if_any};
use crate::error::Result;
use crate::host::home;
use crate::store::record;

pub fn users_ssh_config() -> Result<PathBuf> {
    Ok(home::folder()?.join(".ssh/config"))
}

pub fn ssh_include_line(machines: &Machines) -> String {
    format!("Include {}", quoted(&machines.store.vms_dir().join("*").join(FILE)))
}

/// Below a `Host` or `Match` line it does not count: it holds for those hosts alone, and their settings come first.
pub fn has_ssh_include(machines: &Machines) -> Result<bool> {
    let (line, text) = (ssh_include_line(machines), read_if_any(&users_ssh_config()?)?);
    Ok(String::from_utf8_lossy(&text).lines().take_while(|own| !opens_a_block(own)).any(|own| own.trim() == line))
}

pub fn add_ssh_include(machines: &Machines) -> Result<()> {
    let file = users_ssh_config()?;
    let text = [format!("{}\n\n", ssh_include_line(machines,)).into_bytes(), read_if_any(&file)?].concat();
    // People keep it among their dotfiles, behind a link.
    record::replace(&file.canonicalize().unwrap_or(file), &text)
        .map_err(|error| error.hint("if another tool manages that file, add the line there, at the top"))
}

fn opens_a_block(line: &str) -> bool {
    let keyword = line.trim_start().split([' ', '\t', '=']).next().unwrap_or_default();
    keyword.eq_ignore_ascii_case("host") || keyword.eq_ignore_ascii_case("match")
}
