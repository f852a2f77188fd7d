//! Starting a guest and watching over it, so that a crash fails the step at once, with its console.

use std::io::{Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::{Mutex, OnceLock, mpsc};
use std::time::Duration;

use super::accel::Accel;
use super::stall::{Stall, StallWatch};
use super::{Backend, Endpoint, Instance, Launch, Trouble};
use crate::error::{Error, Result};
use crate::host::process::log_tail;
use crate::host::{cancel, locked, wait};
use crate::progress::Progress;

const WATCH_INTERVAL: Duration = Duration::from_millis(400);

/// Fails once the guest has died. Polling loops call it; a blocked read ends by itself, as the power is cut.
pub type Alive<'a> = &'a dyn Fn() -> Result<()>;

/// Starts the instance, waits with `await_boot` until the guest answers, and runs `reach`. If any of that fails, the
/// power is off.
pub fn start_and_reach<Booted, T>(
    backend: &dyn Backend,
    instance: &Instance,
    launch: Launch,
    progress: &dyn Progress,
    await_boot: impl Fn(&Endpoint, Alive) -> Result<Booted>,
    reach: impl Fn(&Endpoint, Booted) -> Result<T>,
) -> Result<T> {
    let (accelerator, boots) = (backend.accelerator(), launch.origin.boots());
    let mut may_retry = true;
    loop {
        let (end, stall, booting) = (OnceLock::new(), OnceLock::new(), Mutex::new(None::<StallWatch>));
        let stalled = || locked(&booting).as_mut()?.look().map(|seen| *stall.get_or_init(|| seen));
        let trouble = || backend.trouble(instance).or_else(|| Some(Trouble::Dead(stalled()?.describe().to_owned())));
        let started =
            backend.start(instance, launch).and_then(|()| if boots { Ok(()) } else { backend.unpause(instance) });
        let started = started.map_err(|error| with_logs(error, backend, instance));
        let has_started = started.is_ok();
        let reached = started.and_then(|()| {
            let (console, disk) = (backend.logs(instance).console, backend.disk_path(&instance.system_disk));
            *locked(&booting) = Some(StallWatch::new(console, disk, !boots));
            watch_for(backend, instance, &trouble, &end, |alive| {
                let endpoint = backend.endpoint(instance)?;
                let booted = await_boot(&endpoint, alive)?;
                *locked(&booting) = None;
                reach(&endpoint, booted)
            })
        });
        let error = match reached {
            Ok(reached) => return accelerator.boot_worked().map(|()| reached),
            Err(error) => error,
        };
        cancel::shielded(|| backend.power_off(instance))?;
        let has_died = matches!(end.get(), Some((Trouble::Dead(_), _)));
        // Only where no guest could run is the accelerator a suspect.
        if error.is_cancelled() || !boots || (has_started && !has_died) || stall.get() == Some(&Stall::BeforeKernel) {
            return Err(error);
        }
        // Now and then a race between the emulator's threads panics or stalls the guest, or crashes the emulator. Nor
        // is one failure enough to give up on the native accelerator.
        let may_be_chance = accelerator.is_on_trial() || (has_died && accelerator.current() == Accel::Tcg);
        if may_be_chance && stall.get() != Some(&Stall::Silent) && std::mem::take(&mut may_retry) {
            progress.warn(&format!("{error}; booting it again"));
        } else if accelerator.boot_failed() {
            progress.warn(&format!("{error}; trying again with emulation"));
        } else {
            return Err(error);
        }
    }
}

/// Runs work that needs the guest. If the guest dies, its power is cut and the error says how.
pub fn watch<T>(backend: &dyn Backend, instance: &Instance, work: impl FnOnce(Alive) -> Result<T>) -> Result<T> {
    watch_for(backend, instance, &|| backend.trouble(instance), &OnceLock::new(), work)
}

/// `end` gets the trouble that ended the guest, and the error that tells of it.
fn watch_for<T>(
    backend: &dyn Backend,
    instance: &Instance,
    trouble: &(dyn Fn() -> Option<Trouble> + Sync),
    end: &OnceLock<(Trouble, Error)>,
    work: impl FnOnce(Alive) -> Result<T>,
) -> Result<T> {
    let has_ended = || {
        let (trouble, error) = match trouble() {
            Some(Trouble::Paused) | None => return end.get().is_some(),
            Some(Trouble::HostDiskFull) => (Trouble::HostDiskFull, host_disk_full()),
            Some(dead) => (dead.clone(), with_logs(dead.into_error(), backend, instance)),
        };
        end.get_or_init(|| (trouble, error));
        true
    };
    let result = std::thread::scope(|scope| {
        let (working, done) = mpsc::channel::<()>();
        scope.spawn(move || {
            while done.recv_timeout(WATCH_INTERVAL) == Err(mpsc::RecvTimeoutError::Timeout) {
                if has_ended() {
                    let _ = backend.power_off(instance);
                    return;
                }
            }
        });
        let result = work(&|| end.get().map_or(Ok(()), |(_, error)| Err(error.clone())));
        drop(working);
        result
    });
    result.map_err(|error| {
        if error.is_cancelled() {
            return error;
        }
        // A dying process closes its sockets a moment before it counts as gone.
        let _ = wait::until_true("the guest's end", WATCH_INTERVAL, || Ok(has_ended()));
        match end.get() {
            Some((_, told)) => told.clone(),
            None if error.detail.is_none() => with_logs(error, backend, instance),
            None => error,
        }
    })
}

impl Trouble {
    pub fn into_error(self) -> Error {
        match self {
            Self::Paused => Error::failed("the VM is paused"),
            Self::HostDiskFull => host_disk_full(),
            Self::Dead(cause) => Error::failed(cause),
        }
    }
}

fn host_disk_full() -> Error {
    Error::failed("the VM cannot write: no space left on the host's disk")
        .hint("make room (`bothy gc` and `bothy images prune` help), then run `bothy up`")
}

pub fn with_logs(error: Error, backend: &dyn Backend, instance: &Instance) -> Error {
    let logs = backend.logs(instance);
    [logs.hypervisor, logs.console].iter().fold(error, |error, log| match log_tail(log) {
        tail if tail.trim().is_empty() => error,
        tail => error.detail(format!("{}:\n{tail}", log.display())),
    })
}

/// A guest whose kernel has panicked still counts as running; only its console tells.
pub(super) fn panic_on(console: &Path) -> Option<Trouble> {
    let end = end_of(console)?;
    // The closing line, which a kernel that is set to reboot after a panic does not print.
    let (_, cause) = end.rsplit_once("---[ end Kernel panic - not syncing: ")?;
    let cause = cause.lines().next()?.trim_end_matches([']', '-', ' ', '\r']);
    Some(Trouble::Dead(format!("the guest's kernel panicked: {cause}")))
}

pub(super) fn end_of(console: &Path) -> Option<String> {
    const LAST_BYTES: u64 = 16 << 10;

    let mut file = std::fs::File::open(console).ok()?;
    file.seek(SeekFrom::Start(file.metadata().ok()?.len().saturating_sub(LAST_BYTES))).ok()?;
    let mut end = Vec::new();
    file.take(LAST_BYTES).read_to_end(&mut end).ok()?;
    Some(String::from_utf8_lossy(&end).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_is_read_from_the_console() {
        let console = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&console, "[ OK ] Started ssh.service\r\n".repeat(2000)).unwrap();
        assert_eq!(panic_on(console.path()), None);
        let last = "[   3.1] ---[ end Kernel panic - not syncing: sysrq triggered crash ]---\r\n";
        std::fs::write(&console, "[ OK ] Started ssh.service\r\n".repeat(2000) + last).unwrap();
        let expected = Trouble::Dead("the guest's kernel panicked: sysrq triggered crash".into());
        assert_eq!(panic_on(console.path()), Some(expected));
    }
}
