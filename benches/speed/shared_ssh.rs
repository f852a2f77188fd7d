//! The baseline for a command or a transfer: plain OpenSSH, on a connection that is open already.

use std::path::PathBuf;

use crate::support::{Cmd, Project, Running, eventually, read_json};

pub const OPTIONS: &str = "-F none -S ssh.sock -o ProxyCommand=false";

pub struct SharedSsh {
    dir: PathBuf,
    _master: Running,
}

impl SharedSsh {
    /// Straight to the guest's port, and without the login's variables that bothy has sshd add.
    pub fn to(project: &Project) -> Self {
        project.guest("sudo rm /etc/ssh/sshd_config.d/90-bothy-user.conf; sudo touch /run/bothy/sshd-is-stale");
        let (scenario, vm) = (project.scenario, crate::parts::VM);
        let config = scenario.record(vm).with_file_name("ssh_config");
        let ssh = || scenario.command("ssh").arg("-F").arg(&config);
        ssh().words(&format!("{vm}.bothy true")).ok();
        let port = &read_json(project.machinery().run_dir.join("helper.json"))["route"]["manager"]["port"];
        let direct = format!("-o ProxyCommand=none -o HostName=127.0.0.1 -p {port} -M -N -S ssh.sock {vm}.bothy");
        let master = ssh().words(&direct).start();
        eventually("ssh to connect", || scenario.dir.join("ssh.sock").exists());
        Self { dir: scenario.dir.clone(), _master: master }
    }

    pub fn command(&self, arguments: &str) -> Cmd {
        Cmd::new("ssh").words(OPTIONS).words(arguments).dir(&self.dir)
    }
}
