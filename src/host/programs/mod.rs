//! The programs that bothy needs on the host: where they are, and what to say when they are missing.

mod installer;

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fmt, io};

pub use self::installer::Installer;
use super::{Arch, cancel, process};
use crate::error::{Error, Result};

/// Searched after `PATH`. Debian leaves the sbin folders off a user's, and a desktop gives only the system's.
const USUAL_FOLDERS: &[&str] = if cfg!(target_os = "macos") {
    &["/usr/sbin", "/sbin", "/opt/homebrew/bin", "/usr/local/bin", "/opt/local/bin", "/run/current-system/sw/bin"]
} else {
    &["/usr/sbin", "/sbin", "/home/linuxbrew/.linuxbrew/bin"]
};
const USUAL_FOLDERS_IN_HOME: [&str; 3] = [".local/bin", ".cargo/bin", ".nix-profile/bin"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Deserialize, serde::Serialize)]
pub enum Program {
    /// The system emulator for the host's own architecture.
    Qemu,
    QemuImg,
    /// A file, not a program. Needed on aarch64.
    UefiFirmware,
    Ssh,
    Git,
    Limactl,
    Mmdebstrap,
    Mke2fs,
    Fakeroot,
    Newuidmap,
    Virtiofsd,
}

impl Program {
    /// Where it is. The error says how to install it.
    pub fn path(self) -> Result<PathBuf> {
        self.find().ok_or_else(|| not_installed(&[self], Installer::detect()))
    }

    pub fn command(self) -> Result<Command> {
        self.path().map(command)
    }

    fn find(self) -> Option<PathBuf> {
        match self {
            Self::UefiFirmware => {
                let qemu = Self::Qemu.find().and_then(|path| path.canonicalize().ok());
                firmware_candidates(Arch::of_guests(), qemu.as_deref()).into_iter().find(|file| file.is_file())
            }
            // Distributions keep it off the PATH.
            Self::Virtiofsd => {
                ["virtiofsd", "/usr/libexec/virtiofsd", "/usr/lib/virtiofsd"].into_iter().find_map(find_executable)
            }
            _ => find_executable(self.name()),
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Qemu => match Arch::of_guests() {
                Arch::X86_64 => "qemu-system-x86_64",
                Arch::Aarch64 => "qemu-system-aarch64",
            },
            Self::QemuImg => "qemu-img",
            Self::UefiFirmware => "UEFI firmware",
            Self::Ssh => "ssh",
            Self::Git => "git",
            Self::Limactl => "limactl",
            Self::Mmdebstrap => "mmdebstrap",
            Self::Mke2fs => "mke2fs",
            Self::Fakeroot => "fakeroot",
            Self::Newuidmap => "newuidmap",
            Self::Virtiofsd => "virtiofsd",
        }
    }

    /// Where to get it when no package has it.
    fn home_page(self) -> &'static str {
        match self {
            Self::Qemu | Self::QemuImg => "https://www.qemu.org/download/",
            Self::UefiFirmware => "https://github.com/tianocore/edk2",
            Self::Ssh => "https://www.openssh.com/portable.html",
            Self::Git => "https://git-scm.com/downloads",
            Self::Limactl => "https://lima-vm.io/docs/installation/",
            Self::Mmdebstrap => "https://gitlab.mister-muffin.de/josch/mmdebstrap",
            Self::Mke2fs => "https://e2fsprogs.sourceforge.net/",
            Self::Fakeroot => "https://salsa.debian.org/clint/fakeroot",
            Self::Virtiofsd => "https://gitlab.com/virtio-fs/virtiofsd",
            Self::Newuidmap => "https://github.com/shadow-maint/shadow",
        }
    }
}

impl fmt::Display for Program {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}

/// Those of `programs` that are not installed, sorted, each once.
pub fn missing(programs: &[Program]) -> Vec<Program> {
    let mut missing: Vec<_> = programs.iter().copied().filter(|program| program.find().is_none()).collect();
    missing.sort();
    missing.dedup();
    missing
}

/// Fails unless all are installed, naming every missing one and how to get it.
pub fn require(programs: &[Program]) -> Result<()> {
    let missing = missing(programs);
    if missing.is_empty() { Ok(()) } else { Err(not_installed(&missing, Installer::detect())) }
}

/// Installs the missing ones with the host's package manager, on the user's terminal, where sudo can ask.
pub fn install(programs: &[Program]) -> Result<()> {
    let commands = Installer::detect().map(|installer| installer.commands(&missing(programs)));
    for words in commands.unwrap_or_default() {
        run_on_terminal(&words)?;
    }
    require(programs)
}

/// Has no deadline: the user watches it, and a package manager that is killed leaves its database half written.
fn run_on_terminal(words: &[String]) -> Result<()> {
    let program = find_executable(&words[0]).ok_or_else(|| {
        Error::failed(format!("cannot install packages without {}", words[0]))
            .hint(format!("as root, run: {}", words[1..].join(" ")))
    })?;
    let status = process::spawn(Command::new(program).args(&words[1..]).stdout(io::stderr()))?.wait()?;
    cancel::check()?;
    if status.success() { Ok(()) } else { Err(Error::failed(format!("`{}` failed ({status})", words.join(" ")))) }
}

fn not_installed(missing: &[Program], installer: Option<Installer>) -> Error {
    let names: Vec<_> = missing.iter().map(|program| program.name()).collect();
    let mut error = Error::failed(format!("not installed: {}", names.join(", ")));
    let commands = installer.map(|installer| installer.commands(missing)).unwrap_or_default();
    if !commands.is_empty() {
        let lines: Vec<_> = commands.iter().map(|words| words.join(" ")).collect();
        error = error.hint(format!("install with: {}", lines.join(" && ")));
        error = error.hint("or let bothy run that: bothy up --install-deps");
    }
    for program in missing {
        if installer.is_none_or(|installer| installer.packages(*program).is_empty()) {
            error = error.hint(format!("get {program} from {}", program.home_page()));
        }
    }
    error
}

/// A program that is sought where bothy seeks its own, as are those that it starts: `limactl` runs `qemu-img` by name.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    // Without a PATH, the system's default holds.
    if env::var_os("PATH").is_some() {
        command.envs(search_path().map(|path| ("PATH", path)));
    }
    command
}

pub fn find_executable(name: &str) -> Option<PathBuf> {
    which::which_in_global(name, Some(search_path()?)).ok()?.next()
}

fn search_path() -> Option<OsString> {
    env::join_paths(search_folders(&env::var_os("PATH").unwrap_or_default(), env::home_dir().as_deref())).ok()
}

/// A relative entry would let a checkout supply the program.
fn search_folders(path_variable: &OsStr, home: Option<&Path>) -> Vec<PathBuf> {
    let in_home = home.into_iter().flat_map(|home| USUAL_FOLDERS_IN_HOME.map(|folder| home.join(folder)));
    let folders = env::split_paths(path_variable).chain(USUAL_FOLDERS.iter().map(PathBuf::from)).chain(in_home);
    folders.filter(|folder| folder.is_absolute() && env::join_paths([folder]).is_ok()).collect()
}

/// The distributions' images that load with `-bios`, then the one that QEMU itself ships, as under Homebrew.
fn firmware_candidates(architecture: Arch, qemu: Option<&Path>) -> Vec<PathBuf> {
    let (packaged, bundled): (&[&str], _) = match architecture {
        Arch::X86_64 => (
            &["ovmf/OVMF.fd", "edk2/x64/OVMF.4m.fd", "edk2/x64/OVMF.fd", "edk2/ovmf/OVMF_CODE.fd"],
            // This one loads only as flash, which is how Lima loads it.
            "edk2-x86_64-code.fd",
        ),
        Arch::Aarch64 => (
            &["qemu-efi-aarch64/QEMU_EFI.fd", "edk2/aarch64/QEMU_EFI.fd", "AAVMF/AAVMF_CODE.fd"],
            "edk2-aarch64-code.fd",
        ),
    };
    let qemu_prefix = qemu.and_then(|qemu| qemu.ancestors().nth(2));
    let prefixes = qemu_prefix.into_iter().chain(["/opt/homebrew", "/usr/local"].map(Path::new));
    let packaged = packaged.iter().map(|file| Path::new("/usr/share").join(file));
    packaged.chain(prefixes.map(|prefix| prefix.join("share/qemu").join(bundled))).collect()
}

#[cfg(test)]
mod tests {
    use super::installer::Manager;
    use super::*;

    const APT: Installer = Installer { manager: Manager::Apt, architecture: Arch::X86_64, is_root: true };

    #[test]
    fn relative_path_entries_are_not_searched() {
        let folders = search_folders(OsStr::new(".:/opt/bin::node_modules/.bin:~/bin"), Some(Path::new("home")));
        assert_eq!(folders, Vec::from_iter(["/opt/bin"].iter().chain(USUAL_FOLDERS).map(PathBuf::from)));
    }

    #[test]
    fn a_home_that_no_path_can_hold_is_passed_over() {
        assert!(env::join_paths(search_folders(OsStr::new("/bin"), Some(Path::new("/home/a:b")))).is_ok());
    }

    #[test]
    fn an_executable_is_found_by_its_absolute_path() {
        assert!(find_executable("sh").unwrap().is_absolute());
        assert_eq!(find_executable("bothy-no-such-program"), None);
    }

    #[test]
    fn firmware_is_also_sought_beside_qemu() {
        let candidates = firmware_candidates(Arch::Aarch64, Some(Path::new("/tools/bin/qemu-system-aarch64")));
        assert!(candidates.contains(&"/tools/share/qemu/edk2-aarch64-code.fd".into()));
        assert_eq!(firmware_candidates(Arch::X86_64, None)[0], Path::new("/usr/share/ovmf/OVMF.fd"));
    }

    #[test]
    fn the_error_names_every_missing_program_and_how_to_get_it() {
        let error = not_installed(&[Program::QemuImg, Program::Limactl], Some(APT));
        assert_eq!(error.message, "not installed: qemu-img, limactl");
        assert_eq!(
            error.hints,
            [
                "install with: apt-get update && \
                 env DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends qemu-utils",
                "or let bothy run that: bothy up --install-deps",
                "get limactl from https://lima-vm.io/docs/installation/",
            ]
        );
    }

    #[test]
    fn no_command_is_offered_where_none_would_help() {
        for installer in [None, Some(APT)] {
            let hints = not_installed(&[Program::Limactl], installer).hints;
            assert_eq!(hints, ["get limactl from https://lima-vm.io/docs/installation/"]);
        }
    }

    #[test]
    fn a_failed_install_command_is_quoted() {
        let error = run_on_terminal(&["sh", "-c", "false"].map(String::from)).unwrap_err();
        assert_eq!(error.message, "`sh -c false` failed (exit status: 1)");
    }
}
