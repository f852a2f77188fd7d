//! Keeping every other program still while the memory is saved.
//!
//! It outlasts the link, which a copy of the memory loses before it is woken.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::power;
use crate::guest_program::cgroup::{self, Group};

/// The one group beside systemd's that runs on.
const REFUGE: &str = "bothy-holder";
/// For a host that has died. The guest's clock stands still while it is being saved.
const HOLD_LIMIT: Duration = Duration::from_secs(30);

/// Since when, and the group that this program has left for it.
static HELD: Mutex<Option<(Instant, Group)>> = Mutex::new(None);
/// The programs have run on before the host said so.
static HAS_LAPSED: AtomicBool = AtomicBool::new(false);

pub fn begin() -> io::Result<()> {
    // Writing out first keeps the pause short.
    power::flush()?;
    release()?;
    // A release in between, as by `power_off`, would put this program back in its group, to be frozen for good.
    let mut held = HELD.lock().unwrap_or_else(PoisonError::into_inner);
    let began = Instant::now();
    *held = Some((began, Group::own()?));
    std::thread::spawn(move || {
        std::thread::sleep(HOLD_LIMIT);
        release_if(|since| {
            HAS_LAPSED.fetch_or(since == began, Ordering::Relaxed);
            since == began
        })
    });
    Group(REFUGE.into()).take_in(std::process::id())?;
    set_frozen("1")?;
    drop(held);
    power::flush()
}

pub fn has_lapsed() -> bool {
    HAS_LAPSED.load(Ordering::Relaxed)
}

pub fn release() -> io::Result<()> {
    HAS_LAPSED.store(false, Ordering::Relaxed);
    release_if(|_| true)
}

fn release_if(is_meant: impl Fn(Instant) -> bool) -> io::Result<()> {
    let mut held = HELD.lock().unwrap_or_else(PoisonError::into_inner);
    let Some((_, home)) = held.take_if(|(since, _)| is_meant(*since)) else { return Ok(()) };
    set_frozen("0")?;
    home.take_in(std::process::id())?;
    let begun_meanwhile = fs_err::read_to_string(Group(REFUGE.into()).folder().join("cgroup.procs"))?;
    // One may have ended since.
    begun_meanwhile.lines().for_each(|pid| drop(home.take_in(pid)));
    Ok(())
}

fn set_frozen(value: &str) -> io::Result<()> {
    let groups =
        fs_err::read_dir(cgroup::ROOT)?.flatten().filter(|entry| entry.file_type().is_ok_and(|it| it.is_dir()));
    groups
        .filter(|group| group.file_name() != REFUGE && group.file_name() != "init.scope")
        .try_for_each(|group| fs_err::write(group.path().join("cgroup.freeze"), value))
}
