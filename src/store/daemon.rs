//! Starting and ending a background process, which is known to be alive by the lock that it holds.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal};

use super::lock::{Lock, is_held};
use crate::error::Result;
use crate::host::{process, wait};

const EXIT_LIMIT: Duration = Duration::from_secs(30);

/// A background process that holds `NAME.lock` for as long as it lives, and writes `NAME.pid`.
pub struct Daemon {
    lock: PathBuf,
    pid_file: PathBuf,
}

impl Daemon {
    pub fn new(folder: &Path, name: &str) -> Self {
        Self { lock: folder.join(format!("{name}.lock")), pid_file: folder.join(format!("{name}.pid")) }
    }

    pub fn is_alive(&self) -> bool {
        is_held(&self.lock)
    }

    /// Starts it with the lock as its stdin.
    pub fn spawn(&self, command: &mut Command) -> Result<()> {
        // Before the lock is taken, or a pid from before a reboot would pass for the holder's.
        super::remove(&self.pid_file)?;
        let lock = wait::until("the last process to end", EXIT_LIMIT, || Lock::try_acquire(&self.lock))?;
        let spawned = process::spawn(command.stdin(lock.share()?));
        command.stdin(Stdio::null());
        let mut child = spawned?;
        lock.hand_over();
        std::thread::spawn(move || child.wait());
        Ok(())
    }

    /// Kills it and waits until it is gone. A pid is signalled only while the lock is held.
    pub fn kill(&self) -> Result<()> {
        let mut signalled = false;
        wait::until_true(&format!("the holder of {} to end", self.lock.display()), EXIT_LIMIT, || {
            if !self.is_alive() {
                return Ok(true);
            }
            if let Some(pid) = self.pid().filter(|_| !signalled) {
                signalled = rustix::process::kill_process(pid, Signal::KILL).is_ok();
            }
            Ok(false)
        })?;
        super::remove(&self.pid_file)
    }

    /// As `NAME=value`, each ended by a zero byte. Only Linux tells.
    pub fn variables(&self) -> Option<Vec<u8>> {
        std::fs::read(format!("/proc/{}/environ", self.pid().filter(|_| self.is_alive())?)).ok()
    }

    fn pid(&self) -> Option<Pid> {
        let text = std::fs::read_to_string(&self.pid_file).ok()?;
        // Without its newline the number may be only half written.
        Pid::from_raw(text.strip_suffix('\n')?.parse().ok().filter(|&pid| pid > 1)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_daemon_is_killed_but_a_stale_pid_is_not_signalled() {
        let dir = tempfile::tempdir().unwrap();
        let daemon = Daemon::new(dir.path(), "nap");
        let mut bystander = Command::new("sleep").arg("60").spawn().unwrap();
        std::fs::write(dir.path().join("nap.lock"), "").unwrap();
        std::fs::write(dir.path().join("nap.pid"), format!("{}\n", bystander.id())).unwrap();
        daemon.kill().unwrap();

        daemon.spawn(Command::new("sh").args(["-c", "echo $$ >nap.pid; exec sleep 60"]).current_dir(&dir)).unwrap();
        assert!(daemon.is_alive());
        daemon.kill().unwrap();
        assert!(!daemon.is_alive());
        assert!(bystander.try_wait().unwrap().is_none());
        bystander.kill().unwrap();
        bystander.wait().unwrap();
    }
}
