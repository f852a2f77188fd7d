//! Running bothy's own scripts as root: through the guest's agent where there is a port for it, else over ssh.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::ssh::{self, BOOT_LIMIT, HOST_NAME, Login};
use crate::error::{Context, Error, Result};
use crate::host::process::{Finished, Run, run};
use crate::host::wait;
use crate::store;

const SCRIPT_LIMIT: Duration = Duration::from_secs(600);
const SSH_FAILED: i32 = 255;
const MAX_ANSWER_BYTES: usize = 1 << 20;
/// What the manager's account runs to become root.
pub const SUDO_SHELL: &str = "sudo bash -s";

#[derive(Clone, Debug, Deserialize, Serialize)]
pub enum Root {
    /// The socket of the agent's virtio port.
    Agent(PathBuf),
    Ssh(Login),
}

impl Root {
    /// Waits until a guest that was just started can run scripts.
    pub fn await_boot(&self, alive: &dyn Fn() -> Result<()>) -> Result<()> {
        match self {
            Self::Agent(socket) => ask_agent(socket, ":", BOOT_LIMIT),
            Self::Ssh(login) => ssh::await_greeting(login.port, alive),
        }
    }

    /// Whether a script arrives at once, as opposed to after a login.
    pub fn is_prompt(&self) -> bool {
        matches!(self, Self::Agent(_))
    }

    pub fn run(&self, script: &str) -> Result<()> {
        match self {
            Self::Agent(socket) => ask_agent(socket, script, SCRIPT_LIMIT),
            Self::Ssh(login) => over_ssh(login, script)?.success().map(drop),
        }
    }

    /// For a script that is safe to run again: a guest that is still booting may drop a login.
    pub fn run_insistently(&self, script: impl Fn() -> Result<String>) -> Result<()> {
        if let Self::Ssh(login) = self {
            let finished = over_ssh(login, &script()?)?;
            if finished.status.code() != Some(SSH_FAILED) {
                return finished.success().map(drop);
            }
        }
        self.run(&script()?)
    }
}

fn over_ssh(login: &Login, script: &str) -> Result<Finished<Vec<u8>>> {
    with_script(login.ssh()?.args([HOST_NAME, SUDO_SHELL]), script).limit(SCRIPT_LIMIT).capture()
}

/// Sends a script to [`SUDO_SHELL`]. The braces keep one that is cut short from running, and its commands from
/// reading it.
pub fn with_script<'a>(ssh: &'a mut Command, script: &str) -> Run<'a> {
    run(ssh).input(format!("{{\n{script}\n}} </dev/null\n"))
}

/// The protocol is described in `templates/system/agent.sh`.
fn ask_agent(socket: &Path, script: &str, limit: Duration) -> Result<()> {
    let token = store::new_id();
    let mut port = UnixStream::connect(socket).context("cannot reach the guest")?;
    port.set_write_timeout(Some(limit))?;
    port.set_read_timeout(Some(Duration::from_millis(100)))?;
    port.write_all(format!("{token} {}\n{script}", script.len()).as_bytes()).context("cannot reach the guest")?;

    let mut received = Vec::new();
    let (status, output) = wait::until("the guest to answer", limit, || {
        let mut buffer = [0; 1 << 16];
        match port.read(&mut buffer) {
            Ok(0) => return Err(Error::failed("the guest has stopped")),
            Ok(count) if received.len() > MAX_ANSWER_BYTES - count => {
                return Err(Error::failed("the guest says too much"));
            }
            Ok(count) => received.extend(&buffer[..count]),
            Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {}
            Err(error) => return Err(error).context("the guest has stopped"),
        }
        Ok(parse_answer(&String::from_utf8_lossy(&received), &token))
    })?;
    if status == "0" {
        Ok(())
    } else {
        Err(Error::failed(format!("a script in the guest exited with code {status}")).detail(output))
    }
}

/// The exit status and the output, once both are there. Answers to earlier requests may come first.
fn parse_answer(received: &str, token: &str) -> Option<(String, String)> {
    let (_, answer) = received.split_once(&format!("{token}\n"))?;
    let (output, status) = answer.split_once(&format!("\n{token} "))?;
    Some((status.split_once('\n')?.0.to_owned(), output.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_counts_only_when_it_is_whole_and_ours() {
        let received = "\nold\nleft over\nold 0\n\nab12\nno disk\n\nab12 32\n";
        assert_eq!(parse_answer(received, "ab12"), Some(("32".into(), "no disk\n".into())));
        for end in 0..received.len() {
            assert_eq!(parse_answer(&received[..end], "ab12"), None);
        }
    }
}
