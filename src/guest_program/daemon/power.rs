//! Leaving the disks whole: for a snapshot, or for the end of the power.

use std::io;

use super::{blocking, hold, programs, reply, script, wake};
use crate::guest_program::kernel;
use crate::protocol::mux::Stream;
use crate::protocol::request::Freeze;
use crate::protocol::setup::KEPT_TMP;

const FILE_SYSTEMS: [&str; 2] = ["/home", "/"];

pub fn flush() -> io::Result<()> {
    rustix::fs::sync();
    Ok(())
}

pub fn thaw() {
    FILE_SYSTEMS.into_iter().rev().for_each(kernel::thaw);
}

pub async fn while_frozen(mut stream: Stream, Freeze { limit, quiet_units }: Freeze) -> io::Result<()> {
    // The thaw of one whose asker has died must not undo the next.
    static ONLY_ONE: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
    let _only_one = ONLY_ONE.lock().await;
    let units = quiet_units.clone();
    let frozen = blocking(move || {
        if let Some(units) = units {
            units.chunks(1).try_for_each(|unit| script::units("stop", unit))?;
            script::run(&format!("rm -rf {KEPT_TMP}; cp --archive --link --one-file-system /tmp {KEPT_TMP}"))?;
        }
        // Writing out first keeps the pause short.
        flush().and_then(|()| FILE_SYSTEMS.into_iter().try_for_each(kernel::freeze))
    });
    let mut is_in_time = false;
    if reply(&mut stream, frozen.await).await.is_ok() {
        is_in_time = tokio::time::timeout(limit, stream.receiver.receive(1)).await.is_ok();
    }
    thaw();
    let restarted = blocking(move || {
        let Some(units) = quiet_units else { return Ok(()) };
        let _ = std::fs::remove_dir_all(KEPT_TMP);
        units.chunks(1).map(|unit| script::units("start", unit)).fold(Ok(()), io::Result::and)
    });
    let outcome = restarted.await.and(if is_in_time { Ok(()) } else { Err(io::Error::other("it thawed meanwhile")) });
    reply(&mut stream, outcome).await
}

/// The next wake thaws it, if the power is not cut after all.
pub fn park(units: &[String], ready: &[String]) -> io::Result<()> {
    thaw();
    fs_err::write(wake::USER_KEYS, "")?;
    hold::release()?;
    programs::end_cleanly(units)?;
    // The next wake tries again.
    let _ = script::units("start", ready);
    flush()?;
    if wake::has_data_disk()? { kernel::freeze("/home") } else { Ok(()) }
}

pub fn power_off() -> io::Result<()> {
    thaw();
    hold::release()?;
    script::program("systemctl", &["poweroff", "--no-block"])
}
