//! Names, and the rules that lead programs which ignore proxy settings to the host's proxy.

use std::io;
use std::sync::{Mutex, PoisonError};

use rustix::process::{Pid, Signal};

use super::{processes, remove_if_present, script, write_if_changed};
use crate::protocol::request::Routing;

const MARK: &str = "# bothy";
const SSH_SETTINGS: &str = "/etc/ssh/ssh_config.d/bothy-gateway.conf";
/// The script that ran last since the boot.
const APPLIED: &str = "/run/bothy/gateway.sh";

pub fn set(routing: &Routing) -> io::Result<()> {
    let lines = routing.hosts.iter().map(|(address, name)| format!("{address} {name} {MARK}\n"));
    let names_changed = replace_hosts(|line| line.ends_with(MARK), &String::from_iter(lines))?;
    write_if_changed("/etc/resolv.conf", &format!("nameserver {}\n", routing.nameserver))?;

    let applied = std::fs::read_to_string(APPLIED).ok();
    let is_untouched = routing.ssh_hosts.is_none() && applied.is_none() && !std::fs::exists(SSH_SETTINGS)?;
    // Before the script, since it also tells that the disk may hold a firewall.
    if let Some(hosts) = &routing.ssh_hosts {
        write_if_changed(SSH_SETTINGS, &format!("Match host {hosts}\n  ProxyCommand /usr/lib/bothy/connect %h %p\n"))?;
    }
    if !is_untouched && applied.as_ref() != Some(&routing.script) {
        fs_err::write(APPLIED, "")?;
        script::run(&routing.script)?;
        fs_err::write(APPLIED, &routing.script)?;
    } else if names_changed {
        let resolver = std::fs::read_to_string("/run/bothy/dnsmasq.pid").ok();
        processes::signal(resolver.and_then(|pid| Pid::from_raw(pid.trim().parse().ok()?)).as_slice(), Signal::HUP);
    }
    if routing.ssh_hosts.is_none() {
        remove_if_present(SSH_SETTINGS)?;
    }
    Ok(())
}

/// Puts `lines` in the place of the lines of `/etc/hosts` that are `replaced`. Says whether that changed it.
pub fn replace_hosts(replaced: impl Fn(&str) -> bool, lines: &str) -> io::Result<bool> {
    static ONLY_WRITER: Mutex<()> = Mutex::new(());
    let _only_writer = ONLY_WRITER.lock().unwrap_or_else(PoisonError::into_inner);
    let old = String::from_utf8_lossy(&std::fs::read("/etc/hosts").unwrap_or_default()).into_owned();
    let (gone, kept): (Vec<_>, Vec<_>) = old.lines().partition(|line| replaced(line));
    if gone.into_iter().eq(lines.lines()) {
        return Ok(false);
    }
    fs_err::write("/etc/hosts", String::from_iter(kept.into_iter().flat_map(|line| [line, "\n"])) + lines)
        .map(|()| true)
}
