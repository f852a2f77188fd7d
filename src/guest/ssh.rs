//! Logging in to a guest with OpenSSH, as its manager.

use std::collections::VecDeque;
use std::io::Read;
use std::net::{Ipv4Addr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::host::programs::Program;
use crate::host::{process, wait};

/// The name under which a guest's host key is pinned, as its port changes at each start.
pub const HOST_NAME: &str = "bothy";
/// Generous: eight emulated guests may be booting on two cores.
pub const BOOT_LIMIT: Duration = Duration::from_secs(900);

/// Paths in here are short and plain, since ssh reads spaces, quotes and `%` in them as syntax.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Login {
    pub account: String,
    pub port: u16,
    /// In the order in which they are tried.
    pub keys: Vec<PathBuf>,
    /// `None` while the guest may not have its own host key.
    pub known_hosts: Option<PathBuf>,
    /// One that tells when sshd has started.
    #[serde(default)]
    pub console: Option<PathBuf>,
}

impl Login {
    pub fn run(&self, command_line: &str) -> Result<Command> {
        let mut ssh = Program::Ssh.command()?;
        ssh.args(["-F", "none", "-T", "-l", &self.account, "-p", &self.port.to_string()]);
        for key in &self.keys {
            ssh.arg("-i").arg(key);
        }
        let pinning = match &self.known_hosts {
            Some(file) => ["StrictHostKeyChecking=yes".to_owned(), format!("UserKnownHostsFile={}", file.display())],
            None => ["StrictHostKeyChecking=no".to_owned(), "UserKnownHostsFile=/dev/null".to_owned()],
        };
        let fixed = [
            "HostName=127.0.0.1",
            "HostKeyAlias=bothy",
            "GlobalKnownHostsFile=/dev/null",
            "UpdateHostKeys=no",
            "BatchMode=yes",
            "IdentitiesOnly=yes",
            "IdentityAgent=none",
            "LogLevel=ERROR",
            "ConnectTimeout=120",
            "ServerAliveInterval=30",
            "ServerAliveCountMax=10",
            // The cheapest for an emulated guest; this traffic never leaves the host.
            "KexAlgorithms=curve25519-sha256",
            "Ciphers=aes128-gcm@openssh.com",
        ];
        for option in pinning.iter().map(String::as_str).chain(fixed) {
            ssh.args(["-o", option]);
        }
        ssh.args([HOST_NAME, command_line]);
        Ok(ssh)
    }
}

/// Waits until sshd greets on this port.
///
/// The emulator accepts a connection before the guest does, and retries it ever more slowly. So new ones keep being
/// opened, while the last few stay open for a guest that is merely slow to greet. Each has sshd start a process, so
/// there are few where a console tells.
pub fn await_greeting(port: u16, console: Option<&Path>, alive: &dyn Fn() -> Result<()>) -> Result<()> {
    const KNOCK_INTERVAL: Duration = Duration::from_millis(700);
    const OPEN_KNOCKS: usize = 12;

    let mut knocks: VecDeque<TcpStream> = VecDeque::new();
    let mut next_knock = Instant::now();
    wait::until_true("the guest to boot", BOOT_LIMIT, || {
        alive()?;
        let told = console.map(|file| process::log_tail(file).contains("Started ssh.service"));
        if told == Some(true) {
            return Ok(true);
        }
        if Instant::now() >= next_knock {
            next_knock = Instant::now() + KNOCK_INTERVAL * if told.is_some() { 15 } else { 1 };
            if let Ok(knock) = TcpStream::connect_timeout(&(Ipv4Addr::LOCALHOST, port).into(), KNOCK_INTERVAL) {
                knock.set_nonblocking(true)?;
                knocks.truncate(OPEN_KNOCKS - 1);
                knocks.push_front(knock);
            }
        }
        Ok(knocks.iter_mut().any(|knock| knock.read(&mut [0]).is_ok_and(|count| count == 1)))
    })
}
