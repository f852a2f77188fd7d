//! The host's package manager, and what it calls each program's package.

use std::collections::BTreeSet;
use std::path::Path;

use super::{Program, find_executable};
use crate::host::Arch;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Installer {
    pub(super) manager: Manager,
    pub(super) architecture: Arch,
    pub(super) is_root: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Manager {
    Apt,
    Dnf,
    Pacman,
    Brew,
}

impl Manager {
    /// Distributions package each other's managers, so the program alone does not tell.
    fn manages_host(self) -> bool {
        let (program, release_file) = match self {
            Self::Apt => ("apt-get", Some("/etc/debian_version")),
            Self::Dnf => ("dnf", Some("/etc/system-release")),
            Self::Pacman => ("pacman", Some("/etc/arch-release")),
            Self::Brew => ("brew", None),
        };
        release_file.is_none_or(|file| Path::new(file).exists()) && find_executable(program).is_some()
    }
}

impl Installer {
    pub fn detect() -> Option<Self> {
        let managers = [Manager::Apt, Manager::Dnf, Manager::Pacman, Manager::Brew];
        let manager = managers.into_iter().find(|manager| manager.manages_host())?;
        Some(Self { manager, architecture: Arch::of_guests(), is_root: rustix::process::geteuid().is_root() })
    }

    /// The commands that install `programs`, in order. Programs that have no package are left out.
    pub fn commands(&self, programs: &[Program]) -> Vec<Vec<String>> {
        let packages: BTreeSet<_> = programs.iter().flat_map(|program| self.packages(*program)).copied().collect();
        if packages.is_empty() {
            return Vec::new();
        }
        let (refresh, install) = match self.manager {
            Manager::Apt => (
                Some("apt-get update"),
                "env DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends",
            ),
            Manager::Dnf => (None, "dnf install -y"),
            // No -y: on Arch, a refresh without a full upgrade can break the system.
            Manager::Pacman => (None, "pacman -S --needed --noconfirm"),
            Manager::Brew => (None, "brew install"),
        };
        let sudo = (!self.is_root && self.manager != Manager::Brew).then_some("sudo");
        let words = |line: &str| sudo.into_iter().chain(line.split(' ')).map(String::from).collect::<Vec<_>>();
        let mut install = words(install);
        install.extend(packages.into_iter().map(String::from));
        refresh.map(words).into_iter().chain([install]).collect()
    }

    /// Empty where the manager has no package.
    pub(super) fn packages(&self, program: Program) -> &'static [&'static str] {
        use Arch::{Aarch64, X86_64};
        use Manager::{Apt, Brew, Dnf, Pacman};

        match (program, self.manager, self.architecture) {
            (Program::Qemu | Program::QemuImg | Program::UefiFirmware, Brew, _) => &["qemu"],
            (Program::Qemu, Apt | Pacman, X86_64) => &["qemu-system-x86"],
            // The network card's boot ROM is only recommended there, yet QEMU does not start without it.
            (Program::Qemu, Apt, Aarch64) => &["qemu-system-arm", "ipxe-qemu"],
            (Program::Qemu, Dnf, X86_64) => &["qemu-system-x86-core"],
            (Program::Qemu, Dnf, Aarch64) => &["qemu-system-aarch64-core"],
            (Program::Qemu, Pacman, Aarch64) => &["qemu-system-aarch64"],
            (Program::QemuImg, Apt, _) => &["qemu-utils"],
            (Program::QemuImg, Dnf | Pacman, _) => &["qemu-img"],
            (Program::UefiFirmware, Apt, X86_64) => &["ovmf"],
            (Program::UefiFirmware, Apt, Aarch64) => &["qemu-efi-aarch64"],
            (Program::UefiFirmware, Dnf | Pacman, X86_64) => &["edk2-ovmf"],
            (Program::UefiFirmware, Dnf | Pacman, Aarch64) => &["edk2-aarch64"],
            (Program::Ssh, Apt, _) => &["openssh-client"],
            (Program::Ssh, Dnf, _) => &["openssh-clients"],
            (Program::Ssh, Pacman | Brew, _) => &["openssh"],
            (Program::Git, _, _) => &["git"],
            (Program::Limactl, Brew, _) => &["lima"],
            (Program::Limactl, Apt | Dnf | Pacman, _) => &[],
            (Program::Virtiofsd, Apt | Dnf | Pacman, _) => &["virtiofsd"],
            (Program::Virtiofsd, Brew, _) => &[],
            (Program::Mmdebstrap, Apt | Dnf, _) => &["mmdebstrap"],
            (Program::Mmdebstrap, Pacman | Brew, _) => &[],
            (Program::Mke2fs, _, _) => &["e2fsprogs"],
            (Program::Fakeroot, _, _) => &["fakeroot"],
            (Program::Newuidmap, Apt, _) => &["uidmap"],
            (Program::Newuidmap, Dnf, _) => &["shadow-utils"],
            (Program::Newuidmap, Pacman, _) => &["shadow"],
            (Program::Newuidmap, Brew, _) => &[],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Arch::{Aarch64, X86_64};
    use super::Manager::{Apt, Brew, Dnf, Pacman};
    use super::Program::*;
    use super::*;

    fn script(installer: Installer, programs: &[Program]) -> String {
        installer.commands(programs).iter().map(|words| words.join(" ") + "\n").collect()
    }

    #[test]
    fn every_manager_names_its_packages_on_both_architectures() {
        let all = [Qemu, QemuImg, UefiFirmware, Ssh, Git, Limactl, Mmdebstrap, Mke2fs, Fakeroot, Newuidmap];
        let mut scripts = String::new();
        for manager in [Apt, Dnf, Pacman, Brew] {
            for architecture in [X86_64, Aarch64] {
                scripts += &format!("{manager:?} on {architecture:?}:\n");
                scripts += &script(Installer { manager, architecture, is_root: false }, &all);
            }
        }
        insta::assert_snapshot!(scripts, @r"
        Apt on X86_64:
        sudo apt-get update
        sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends e2fsprogs fakeroot git mmdebstrap openssh-client ovmf qemu-system-x86 qemu-utils uidmap
        Apt on Aarch64:
        sudo apt-get update
        sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends e2fsprogs fakeroot git ipxe-qemu mmdebstrap openssh-client qemu-efi-aarch64 qemu-system-arm qemu-utils uidmap
        Dnf on X86_64:
        sudo dnf install -y e2fsprogs edk2-ovmf fakeroot git mmdebstrap openssh-clients qemu-img qemu-system-x86-core shadow-utils
        Dnf on Aarch64:
        sudo dnf install -y e2fsprogs edk2-aarch64 fakeroot git mmdebstrap openssh-clients qemu-img qemu-system-aarch64-core shadow-utils
        Pacman on X86_64:
        sudo pacman -S --needed --noconfirm e2fsprogs edk2-ovmf fakeroot git openssh qemu-img qemu-system-x86 shadow
        Pacman on Aarch64:
        sudo pacman -S --needed --noconfirm e2fsprogs edk2-aarch64 fakeroot git openssh qemu-img qemu-system-aarch64 shadow
        Brew on X86_64:
        brew install e2fsprogs fakeroot git lima openssh qemu
        Brew on Aarch64:
        brew install e2fsprogs fakeroot git lima openssh qemu
        ");
    }

    #[test]
    fn root_needs_no_sudo() {
        assert_eq!(
            script(Installer { manager: Dnf, architecture: X86_64, is_root: true }, &[Git]),
            "dnf install -y git\n"
        );
    }

    #[test]
    fn nothing_runs_when_there_is_no_package_to_install() {
        let apt = Installer { manager: Apt, architecture: X86_64, is_root: false };
        assert_eq!(script(apt, &[]), "");
        assert_eq!(script(apt, &[Limactl]), "");
    }
}
