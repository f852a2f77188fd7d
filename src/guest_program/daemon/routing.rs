//! Name servers, and the rules that lead what is meant for the outside to the gateway.

use std::io;
use std::sync::{Mutex, PoisonError};

use super::{remove_if_present, script, write_if_changed};
use crate::protocol::request::Routing;

/// The script that ran last since the boot.
const APPLIED: &str = "/run/bothy/gateway.sh";

pub fn set(routing: &Routing) -> io::Result<()> {
    let lines = routing.nameservers.iter().map(|address| format!("nameserver {address}\n"));
    write_if_changed("/etc/resolv.conf", &String::from_iter(lines))?;
    if std::fs::read_to_string(APPLIED).is_ok_and(|applied| applied == routing.script) {
        return Ok(());
    }
    // A disk of format 1 leads some names to addresses that are no longer served.
    replace_hosts(|line| line.ends_with("# bothy"), "")?;
    remove_if_present("/etc/ssh/ssh_config.d/bothy-gateway.conf")?;
    fs_err::write(APPLIED, "")?;
    script::run(&routing.script)?;
    fs_err::write(APPLIED, &routing.script)
}

/// Puts `lines` in the place of the lines of `/etc/hosts` that are `replaced`.
pub fn replace_hosts(replaced: impl Fn(&str) -> bool, lines: &str) -> io::Result<()> {
    static ONLY_WRITER: Mutex<()> = Mutex::new(());
    let _only_writer = ONLY_WRITER.lock().unwrap_or_else(PoisonError::into_inner);
    let old = String::from_utf8_lossy(&std::fs::read("/etc/hosts").unwrap_or_default()).into_owned();
    let (gone, kept): (Vec<_>, Vec<_>) = old.lines().partition(|line| replaced(line));
    if gone.into_iter().eq(lines.lines()) {
        return Ok(());
    }
    fs_err::write("/etc/hosts", String::from_iter(kept.into_iter().flat_map(|line| [line, "\n"])) + lines)
}
