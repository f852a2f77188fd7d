//! What a Mac's own hypervisor can do on this Mac.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

use crate::catalog::script;
use crate::error::Result;
use crate::host::{Arch, process};
use crate::store;

pub const PROFILE: &str = "lima/confined.sb";
/// A copy of the pid file of a host agent that was started under the profile.
const CONFINED_FILE: &str = "confined-agent";

/// macOS 15.5, as its kernel numbers it.
const FIRST_FOR_INTEL: [u32; 2] = [24, 5];

/// Before macOS 15.5, vz on an Intel Mac does not boot Linux 6.12 or later.
pub fn vz_runs_linux(arch: Arch, darwin_release: &str) -> bool {
    let release: Vec<u32> = darwin_release.split('.').map_while(|number| number.parse().ok()).collect();
    arch == Arch::Aarch64 || release[..] >= FIRST_FOR_INTEL[..]
}

/// Asked for a Rosetta that is missing, Lima opens a dialog and waits without end.
pub fn has_rosetta() -> bool {
    Path::new("/Library/Apple/usr/libexec/oah/RosettaLinux/rosetta").exists()
}

/// Lima's host agent runs vz's network, so what confines that process confines the guest. `folder` has no links in it.
pub fn confined(limactl: &Command, folder: &Path, ssh_port: u16) -> Result<Command> {
    let folder = OsString::from_iter(["FOLDER=".as_ref(), folder.as_os_str()]);
    let mut sandbox = Command::new("/usr/bin/sandbox-exec");
    sandbox.arg("-D").arg(folder).args(["-D", &format!("SSH=localhost:{ssh_port}"), "-p", script::text(PROFILE)?]);
    Ok(process::around(sandbox, limactl))
}

pub fn note_confinement(folder: &Path) -> Result<()> {
    Ok(fs_err::write(folder.join(CONFINED_FILE), fs_err::read(folder.join("ha.pid"))?)?)
}

pub fn forget_confinement(folder: &Path) -> Result<()> {
    store::remove(&folder.join(CONFINED_FILE))
}

pub fn is_confined(folder: &Path) -> bool {
    let read = |name| std::fs::read(folder.join(name)).ok();
    read(CONFINED_FILE).is_some_and(|noted| read("ha.pid") == Some(noted))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_stays_out_of_the_profile_and_lima_keeps_its_home() {
        let mut limactl = Command::new("/bin/limactl");
        let command = confined(limactl.arg("--tty=false").env("LIMA_HOME", "/l"), Path::new("/a\") (b"), 2222).unwrap();
        let profile = script::text(PROFILE).unwrap();
        let expected =
            ["-D", "FOLDER=/a\") (b", "-D", "SSH=localhost:2222", "-p", profile, "/bin/limactl", "--tty=false"];
        assert_eq!(Vec::from_iter(command.get_args()), expected);
        assert!(command.get_envs().eq(limactl.get_envs()));
    }

    #[test]
    fn only_the_agent_that_bothy_started_counts_as_confined() {
        let folder = tempfile::tempdir().unwrap();
        let start = |pid| std::fs::write(folder.path().join("ha.pid"), pid).unwrap();
        start("41");
        assert!(!is_confined(folder.path()));
        note_confinement(folder.path()).unwrap();
        assert!(is_confined(folder.path()));
        start("42");
        assert!(!is_confined(folder.path()));
    }

    #[test]
    fn only_an_old_intel_mac_goes_without_vz() {
        let on_intel = ["23.6.0", "24.4.0", "24.5.0", "25.0.0"].map(|release| vz_runs_linux(Arch::X86_64, release));
        assert_eq!(on_intel, [false, false, true, true]);
        assert!(vz_runs_linux(Arch::Aarch64, "23.6.0"));
    }
}
