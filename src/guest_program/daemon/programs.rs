//! Bringing a guest back to how a boot leaves it, without one.

use std::collections::BTreeSet;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use rustix::process::{Pid, Signal, Uid, getpid};

use super::{hold, processes, remove_if_present, script, services, wake};
use crate::guest_program::account::Account;
use crate::guest_program::cgroup::members;

/// For the user's programs to save their work.
const GRACE: Duration = Duration::from_secs(10);
/// Is there while units are stopped that a boot may start.
const UNITS_ARE_DUE: &str = "/run/bothy/units-are-due";

/// `packs` are units, in the order in which they must stop. What will not end loses its power all the same.
pub fn end_cleanly(packs: &[String]) -> io::Result<()> {
    let user = Account::user()?.uid;
    let _ = services::end(|_| true);
    processes::end(in_sessions, Signal::TERM, GRACE);
    packs.iter().for_each(|unit| drop(script::units("stop", std::slice::from_ref(unit))));
    stop_units(added_units(&[]))?;
    processes::end(|| processes::of_user(user), Signal::TERM, GRACE);
    tidy(user)
}

/// For programs that are held, none of which takes another step.
pub fn kill(spared: &[String]) -> io::Result<()> {
    let (user, units) = (Account::user()?.uid, added_units(spared));
    let in_units = members().filter(|(_, group)| group.unit().is_some_and(|unit| units.contains(unit)));
    let doomed = [in_units.map(|(pid, _)| pid).collect(), in_sessions(), processes::of_user(user)].concat();
    processes::signal(&doomed, Signal::KILL);
    hold::release()?;
    services::end(|_| true)?;
    stop_units(units).and_then(|()| tidy(user))
}

pub fn start_what_a_boot_would() -> io::Result<()> {
    match remove_if_present(UNITS_ARE_DUE)? {
        true => script::program("systemctl", &["start", "--no-block", "multi-user.target"]),
        false => Ok(()),
    }
}

fn in_sessions() -> Vec<Pid> {
    let found = Vec::from_iter(members().filter(|(_, group)| group.holds_sessions()).map(|(pid, _)| pid));
    // Over ssh, each link is a session too, and the next command's may be waiting for its turn.
    let own = processes::command_line(getpid());
    let is_alike = |pid| processes::command_line(pid) == own;
    // A child looks alike until its program begins.
    let is_a_link = |pid: &Pid| is_alike(*pid) && !processes::parent(*pid).is_some_and(is_alike);
    let links = found.iter().copied().filter(is_a_link).chain([getpid()]);
    let lineage = |link| std::iter::successors(Some(link), |pid| processes::parent(*pid));
    let spared = Vec::from_iter(links.flat_map(lineage).chain(wake::sshd()));
    found.into_iter().filter(|pid| !spared.contains(pid)).collect()
}

fn added_units(except: &[String]) -> BTreeSet<String> {
    members().filter_map(|(_, group)| group.added_unit().map(str::to_owned)).filter(|it| !except.contains(it)).collect()
}

fn stop_units(units: BTreeSet<String>) -> io::Result<()> {
    if !units.is_empty() {
        fs_err::write(UNITS_ARE_DUE, "")?;
        // A container's scope goes with its last process.
        let _ = script::units("stop", &Vec::from_iter(units));
    }
    Ok(())
}

/// Secrets, locks and sockets.
fn tidy(user: Uid) -> io::Result<()> {
    let mounts = String::from_utf8_lossy(&fs_err::read("/proc/self/mounts")?).into_owned();
    // What is mounted there would be emptied too.
    for folder in ["/run/bothy/user/", "/tmp/", "/dev/shm/"].iter().filter(|it| !mounts.contains(&format!(" {it}"))) {
        for entry in fs_err::read_dir(folder)?.flatten() {
            let Ok(found) = entry.path().symlink_metadata() else { continue };
            if found.uid() == user.as_raw() || folder.starts_with("/run") {
                let _ = if found.is_dir() {
                    std::fs::remove_dir_all(entry.path())
                } else {
                    std::fs::remove_file(entry.path())
                };
            }
        }
    }
    Ok(())
}
