//! Leaving the disks whole: for a snapshot, or for the end of the power.

use std::io;
use std::time::Duration;

use rustix::process::Signal;

use super::{blocking, processes, reply, script, services, wake};
use crate::guest_program::account::Account;
use crate::guest_program::kernel;
use crate::protocol::mux::Stream;

const FILE_SYSTEMS: [&str; 2] = ["/home", "/"];
/// For a host that has stopped without dying.
const FREEZE_LIMIT: Duration = Duration::from_secs(30);
/// For the user's programs to save their work.
const PARK_GRACE: Duration = Duration::from_secs(10);

pub fn flush() -> io::Result<()> {
    rustix::fs::sync();
    Ok(())
}

pub fn thaw() {
    FILE_SYSTEMS.into_iter().rev().for_each(kernel::thaw);
}

pub async fn while_frozen(mut stream: Stream) -> io::Result<()> {
    // The thaw of one whose asker has died must not undo the next.
    static ONLY_ONE: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
    let _only_one = ONLY_ONE.lock().await;
    // Writing out first keeps the pause short.
    let frozen = blocking(|| flush().and_then(|()| FILE_SYSTEMS.into_iter().try_for_each(kernel::freeze))).await;
    let mut is_in_time = false;
    if reply(&mut stream, frozen).await.is_ok() {
        is_in_time = tokio::time::timeout(FREEZE_LIMIT, stream.receiver.receive(1)).await.is_ok();
    }
    thaw();
    reply(&mut stream, if is_in_time { Ok(()) } else { Err(io::Error::other("the guest thawed meanwhile")) }).await
}

/// The next wake thaws it, if the power is not cut after all.
pub fn park(units: &[String]) -> io::Result<()> {
    thaw();
    fs_err::write(wake::USER_KEYS, "")?;
    // One that will not stop loses its power all the same.
    let _ = services::end(|_| true);
    for unit in units {
        let _ = script::program("systemctl", &["stop", "--", unit]);
    }
    let user = Account::user()?.uid;
    processes::end(|| processes::of_user(user), Signal::TERM, PARK_GRACE);
    flush()?;
    if wake::has_data_disk()? { kernel::freeze("/home") } else { Ok(()) }
}

pub fn power_off() -> io::Result<()> {
    thaw();
    script::program("systemctl", &["poweroff", "--no-block"])
}
