//! `ssh NAME.bothy`: a file of ssh settings in each VM's folder, and the one line of the user's own that reads them.

use std::path::{Path, PathBuf};

use super::link::HOST_NAME;
use super::{Machines, Vm};
use crate::error::{Error, Result};
use crate::guest::USER;

use crate::host::home;
use crate::store::record;

/// The hidden command that is ssh's way to a VM, whose port changes at each start.
pub const CONNECT_COMMAND: &str = "_connect";
const FILE: &str = "ssh_config";

impl Machines {
    pub fn users_ssh_config(&self) -> Result<PathBuf> {
        Ok(home::folder()?.join(".ssh/config"))
    }

    pub fn ssh_include_line(&self) -> String {
        format!("Include {}", quoted(&self.store.vms_dir().join("*").join(FILE)))
    }

    /// Below a `Host` or `Match` line it does not count: it holds for those hosts alone, and their settings come first.
    pub fn has_ssh_include(&self) -> Result<bool> {
        let (line, text) = (self.ssh_include_line(), read_if_any(&self.users_ssh_config()?)?);
        Ok(String::from_utf8_lossy(&text).lines().take_while(|own| !opens_a_block(own)).any(|own| own.trim() == line))
    }

    pub fn add_ssh_include(&self) -> Result<()> {
        let file = self.users_ssh_config()?;
        let text = [format!("{}\n\n", self.ssh_include_line()).into_bytes(), read_if_any(&file)?].concat();
        // People keep it among their dotfiles, behind a link.
        record::replace(&file.canonicalize().unwrap_or(file), &text)
            .map_err(|error| error.hint("if another tool manages that file, add the line there, at the top"))
    }
}

impl Vm<'_> {
    pub fn ssh_host(&self) -> String {
        format!("{}.bothy", self.name)
    }

    pub fn ssh_port(&self) -> Result<u16> {
        self.guest()?.ssh_port()
    }

    pub(super) fn write_ssh_config(&self) -> Result<()> {
        let bothy = self.machines.store.own_command()?;
        let words = ["env"].into_iter().chain(bothy.iter().map(String::as_str)).chain([CONNECT_COMMAND, &self.name]);
        let command = shlex::try_join(words).map_err(|error| Error::failed(error.to_string()))?;
        let settings = [
            format!("User {USER}"),
            format!("ProxyCommand {command}"),
            format!("IdentityFile {}", quoted(&self.dir().join("user_key"))),
            format!("UserKnownHostsFile {}", quoted(&self.dir().join("known_hosts"))),
            format!("HostKeyAlias {HOST_NAME}"),
        ];
        // These come before the user's own `Host *`, which may hand the agent or the display to every host.
        let fixed = [
            "StrictHostKeyChecking yes",
            "IdentitiesOnly yes",
            "ForwardAgent no",
            "ForwardX11 no",
            "UpdateHostKeys no",
        ];
        let lines =
            settings.iter().map(String::as_str).chain(fixed).map(|line| format!("  {}\n", line.replace('%', "%%")));
        let text = format!("Host {}\n{}", self.ssh_host(), String::from_iter(lines));
        let file = self.dir().join(FILE);
        if read_if_any(&file)? == text.as_bytes() { Ok(()) } else { record::replace(&file, text.as_bytes()) }
    }
}

fn opens_a_block(line: &str) -> bool {
    let keyword = line.trim_start().split([' ', '\t', '=']).next().unwrap_or_default();
    keyword.eq_ignore_ascii_case("host") || keyword.eq_ignore_ascii_case("match")
}

fn quoted(path: &Path) -> String {
    format!("\"{}\"", path.display().to_string().replace('\\', "\\\\").replace('"', "\\\""))
}

fn read_if_any(file: &Path) -> Result<Vec<u8>> {
    if file.exists() { Ok(fs_err::read(file)?) } else { Ok(Vec::new()) }
}
