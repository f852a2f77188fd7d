//! `ssh NAME.bothy`: a file of ssh settings in each VM's folder.

use std::os::fd::OwnedFd;
use std::path::Path;

use super::Vm;
use super::link::{KNOWN_HOSTS, USER_KEY};
use crate::error::{Error, Result};
use crate::guest::USER;
use crate::guest::ssh::HOST_NAME;
use crate::host::relay;
use crate::protocol::request::Request;

use crate::store::record;

/// The hidden command that is ssh's way to a VM, whose port changes at each start.
pub const CONNECT_COMMAND: &str = "_connect";
pub const FILE: &str = "ssh_config";

impl Vm<'_> {
    pub fn ssh_host(&self) -> String {
        format!("{}.bothy", self.name)
    }

    /// A connection to its sshd.
    pub fn reach_sshd(&self) -> Result<OwnedFd> {
        if self.machines.far().is_none() {
            return relay::on_loopback(self.guest()?.ssh_port()?);
        }
        let guest = self.user()?.connection;
        guest.ask(&Request::AwaitSshd).and_then(|()| guest.to_port(22)).map(Into::into)
    }
}

pub fn write_ssh_config(vm: &Vm) -> Result<()> {
    let bothy = vm.machines.store.own_command()?;
    let words = ["env"].into_iter().chain(bothy.iter().map(String::as_str)).chain([CONNECT_COMMAND, &vm.name]);
    let command = shlex::try_join(words).map_err(|error| Error::failed(error.to_string()))?;
    let settings = [
        format!("User {USER}"),
        format!("ProxyCommand {command}"),
        format!("IdentityFile {}", quoted(&vm.dir().join(USER_KEY))),
        format!("UserKnownHostsFile {}", quoted(&vm.dir().join(KNOWN_HOSTS))),
        format!("HostKeyAlias {HOST_NAME}"),
    ];
    // These come before the user's own `Host *`, which may hand the agent or the display to every host.
    let fixed =
        ["StrictHostKeyChecking yes", "IdentitiesOnly yes", "ForwardAgent no", "ForwardX11 no", "UpdateHostKeys no"];
    let lines = settings.iter().map(String::as_str).chain(fixed).map(|line| format!("  {}\n", line.replace('%', "%%")));
    let text = format!("Host {}\n{}", vm.ssh_host(), String::from_iter(lines));
    let file = vm.dir().join(FILE);
    if read_if_any(&file)? == text.as_bytes() { Ok(()) } else { record::replace(&file, text.as_bytes()) }
}

pub fn quoted(path: &Path) -> String {
    format!("\"{}\"", path.display().to_string().replace('\\', "\\\\").replace('"', "\\\""))
}

pub fn read_if_any(file: &Path) -> Result<Vec<u8>> {
    if file.exists() { Ok(fs_err::read(file)?) } else { Ok(Vec::new()) }
}
