//! QEMU's command line, and the two things that are read back from it.

use std::path::{Path, PathBuf};

use super::fit::Hardware;
use super::memory::LOW_BLOCK;
use super::{AGENT_SOCKET, CONSOLE_LOG, QMP_SOCKET, SEED, pool, relative};
use crate::backend::accel::Accel;
use crate::backend::{Arch, INITRD, Instance, KERNEL, Launch, Origin, SHARED_MEMORY_FILE};
use crate::error::{Error, Result};

const OLDEST_VERSION: (u32, u32) = (7, 2);
/// Before this version, emulation on several threads now and then panics the guest's kernel.
const SOUND_THREADS_VERSION: (u32, u32) = (8, 1);
/// From this version, a clone can open saved memory read-only. Without that, the pages which one clone gave back would
/// be cut out of the file that they all share.
const READ_ONLY_RAM_VERSION: (u32, u32) = (8, 2);

/// With more than four ranges to avoid, empty as these are, the kernel randomises only its virtual address. So its
/// 46 MiB stay in the block that clones share.
const LOW_KERNEL: &str = " memmap=0$1M,0$1M,0$1M,0$1M,0$1M";

pub struct Platform<'a> {
    pub arch: Arch,
    pub hardware: Hardware,
    pub version: (u32, u32),
    pub firmware: Option<PathBuf>,
    pub seccomp: bool,
    pub state_dir: &'a Path,
}

pub fn arguments(platform: &Platform, instance: &Instance, launch: Launch) -> Vec<String> {
    let mut arguments = vec!["-nodefaults".to_owned(), "-no-user-config".to_owned()];
    let mut add = |flag: &str, value: &str| arguments.extend([flag.to_owned(), value.to_owned()]);
    let Platform { arch, ref hardware, state_dir, .. } = *platform;
    let accel = hardware.accel;
    let run = format!("run/{}", instance.id);

    add("-name", &format!("bothy-{}", instance.id));
    add("-pidfile", &format!("{run}/qemu.pid"));
    add("-display", "none");
    if platform.seccomp {
        add("-sandbox", "on,obsolete=deny,spawn=deny");
    }
    let (newest, options) = match arch {
        Arch::X86_64 => ("q35", "vmport=off,smm=off,sata=off,smbus=off"),
        Arch::Aarch64 => ("virt", "gic-version=max"),
    };
    let backend = if hardware.low_mib == 0 { ",memory-backend=ram" } else { "" };
    add("-machine", &format!("{},{options}{backend}", hardware.machine.as_deref().unwrap_or(newest)));
    let threads = match accel {
        Accel::Tcg if platform.version < SOUND_THREADS_VERSION => ",thread=single",
        Accel::Tcg => ",thread=multi",
        _ => "",
    };
    add("-accel", &format!("{}{threads}", accel.name()));
    add("-cpu", accel.cpu_model(arch));
    add("-smp", &instance.size.cpus.to_string());

    let mib = instance.size.memory.0 >> 20;
    let ordinary = if instance.extras.share.is_some() { "memory-backend-memfd,share=on" } else { "memory-backend-ram" };
    add("-m", &mib.to_string());
    add("-object", &format!("{ordinary},id=ram,size={}M", mib - hardware.low_mib));
    if hardware.low_mib > 0 {
        let in_file = |file: &Path, share: &str| {
            let file = file.with_file_name(SHARED_MEMORY_FILE);
            format!("memory-backend-file,mem-path={},share={share}", relative(&file, state_dir))
        };
        let low = match launch.origin {
            _ if !hardware.is_shared => ordinary.to_owned(),
            // A private mapping: clones share the pages that none of them writes.
            Origin::Memory(file) if returns_memory(platform.version) => in_file(file, "off,readonly=on,rom=off"),
            Origin::Memory(file) => in_file(file, "off"),
            Origin::BootToShare(file) => in_file(file, "on"),
            Origin::Boot | Origin::FirstBoot(_) => ordinary.to_owned(),
        };
        add("-object", &format!("{low},id={LOW_BLOCK},size={}M", hardware.low_mib));
        // The guest fills the node of its processors first.
        add("-numa", &format!("node,memdev={LOW_BLOCK},cpus=0-{}", instance.size.cpus - 1));
        add("-numa", "node,memdev=ram");
    }
    if !launch.origin.boots() {
        add("-incoming", "defer");
    }

    if let Some(folder) = &instance.kernel_dir {
        add("-kernel", &relative(&folder.join(KERNEL), state_dir).to_string());
        add("-initrd", &relative(&folder.join(INITRD), state_dir).to_string());
        let keeps_low = if hardware.is_shared && arch == Arch::X86_64 { LOW_KERNEL } else { "" };
        add("-append", &(accel.kernel_command_line(arch) + keeps_low));
    } else if let Some(firmware) = &platform.firmware {
        add("-bios", &firmware.display().to_string());
    }

    let disks = [("system", Some(&instance.system_disk)), ("data", instance.data_disk.as_ref())];
    for (role, disk) in disks.into_iter().filter_map(|(role, disk)| Some((role, disk?))) {
        let file = format!("{}/{}", pool::FOLDER, pool::file_name(disk));
        add("-drive", &format!("if=none,id={role},format=qcow2,discard=unmap,detect-zeroes=unmap,file={file}"));
        add("-device", &format!("virtio-blk-pci,drive={role}"));
    }
    if let Origin::FirstBoot(_) = launch.origin {
        add("-drive", &format!("if=none,id=seed,format=raw,readonly=on,file={run}/{SEED}"));
        add("-device", "virtio-blk-pci,drive=seed");
    }

    // Lima's addresses, so that one guest set-up serves both backends. Port 0 lets the kernel choose.
    let network = "net=192.168.5.0/24,dhcpstart=192.168.5.15,ipv6=off,hostfwd=tcp:127.0.0.1:0-192.168.5.15:22";
    add("-netdev", &format!("user,id=net0,{network},restrict={}", if launch.confined { "on" } else { "off" }));
    add("-device", "virtio-net-pci,netdev=net0,romfile=");
    add("-device", "virtio-rng-pci");
    add("-device", "virtio-serial-pci,max_ports=2");
    add("-chardev", &format!("socket,id=agent,server=on,wait=off,path={run}/{AGENT_SOCKET}"));
    add("-device", "virtserialport,chardev=agent,name=bothy");
    if hardware.has_balloon.unwrap_or(returns_memory(platform.version)) {
        add("-device", "virtio-balloon-pci,free-page-reporting=on");
    }
    if let Some(display) = instance.display_device(arch) {
        add("-device", display);
    }
    add("-serial", &format!("file:{run}/{CONSOLE_LOG}"));
    add("-qmp", &format!("unix:{run}/{QMP_SOCKET},server=on,wait=off"));
    arguments
}

pub fn returns_memory(version: (u32, u32)) -> bool {
    version >= READ_ONLY_RAM_VERSION
}

/// Reads the output of `--version`.
pub fn parse_version(output: &str) -> Result<(u32, u32)> {
    let parse = || {
        let mut numbers = output.split_once("version ")?.1.split(['.', ' ', '\n']).map(|number| number.parse().ok());
        Some((numbers.next()??, numbers.next()??))
    };
    let version = parse().ok_or_else(|| Error::failed("cannot tell QEMU's version").detail(output))?;
    if version < OLDEST_VERSION {
        let ((major, minor), (oldest_major, oldest_minor)) = (version, OLDEST_VERSION);
        return Err(Error::failed(format!(
            "QEMU {major}.{minor} is too old; bothy needs {oldest_major}.{oldest_minor}"
        )));
    }
    Ok(version)
}

/// Reads the host's port from the monitor's `info usernet`.
pub fn parse_forwarded_port(table: &str) -> Result<u16> {
    let row = table.lines().find(|row| row.contains("HOST_FORWARD"));
    let port = row.and_then(|row| row.split_whitespace().nth(3)?.parse().ok());
    port.ok_or_else(|| Error::failed("QEMU forwards no ssh port").detail(table))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::size::{Bytes, Size};

    const STATE: &str = "/home/a b,c/state";

    fn line(arch: Arch, accel: Accel, version: (u32, u32), direct: bool, launch: Launch) -> String {
        let firmware = (arch == Arch::Aarch64).then(|| "/usr/share/efi.fd".into());
        let is_clone = !launch.origin.boots();
        let machine = is_clone.then(|| "pc-q35-9.2".to_owned());
        let hardware =
            Hardware { machine, low_mib: 256 * u64::from(is_clone), is_shared: is_clone, ..Hardware::plain(accel) };
        let platform = Platform { arch, hardware, version, firmware, seccomp: true, state_dir: Path::new(STATE) };
        let instance = Instance {
            id: "1d".into(),
            system_disk: "5a".into(),
            data_disk: Some("da".into()),
            size: Size { cpus: 2, memory: Bytes::gib(1), disk: Bytes::gib(8) },
            kernel_dir: direct.then(|| Path::new(STATE).join("builds/b1")),
            extras: Default::default(),
        };
        arguments(&platform, &instance, launch).join(" ")
    }

    const BOOT: Launch = Launch { origin: Origin::Boot, confined: false };

    #[test]
    fn aarch64_gets_its_own_board_console_and_firmware() {
        let direct = line(Arch::Aarch64, Accel::Kvm, (10, 0), true, BOOT);
        assert!(direct.contains("-machine virt,gic-version=max,memory-backend=ram -accel kvm -cpu host"), "{direct}");
        assert!(direct.contains("console=ttyAMA0") && !direct.contains("-bios") && !direct.contains("mitigations"));
        let firmware = line(Arch::Aarch64, Accel::Hvf, (10, 0), false, BOOT);
        assert!(firmware.contains("-accel hvf") && firmware.contains("-bios /usr/share/efi.fd"), "{firmware}");
    }

    #[test]
    fn only_a_pcs_boot_loader_gets_a_display() {
        let has_display = |arch, direct| line(arch, Accel::Kvm, (10, 0), direct, BOOT).contains("-device VGA");
        assert!(has_display(Arch::X86_64, false));
        assert!(!has_display(Arch::X86_64, true) && !has_display(Arch::Aarch64, false));
    }

    #[test]
    fn old_emulation_runs_on_one_thread() {
        assert!(line(Arch::X86_64, Accel::Tcg, (7, 2), true, BOOT).contains("tcg,thread=single"));
        assert!(line(Arch::X86_64, Accel::Tcg, (8, 1), true, BOOT).contains("tcg,thread=multi"));
    }

    #[test]
    fn a_clone_maps_saved_memory_privately_and_no_path_needs_quoting() {
        let folder = Path::new(STATE).join("builds/b2/memory/m1/memory");
        let line =
            line(Arch::X86_64, Accel::Kvm, (10, 0), true, Launch { origin: Origin::Memory(&folder), confined: true });
        assert!(line.contains("mem-path=builds/b2/memory/m1/ram,share=off") && line.contains("-incoming defer"));
        assert!(
            line.contains("-machine pc-q35-9.2,") && line.contains("memory-backend-ram,id=ram,size=768M"),
            "{line}"
        );
        assert!(line.contains("restrict=on") && !line.contains("a b"), "{line}");
    }

    #[test]
    fn a_guest_gives_memory_back_only_where_that_cannot_harm_the_saved_file() {
        let folder = Path::new(STATE).join("m1");
        let clone = Launch { origin: Origin::Memory(&folder), confined: false };
        let [old, new] = [(8, 1), (8, 2)].map(|version| line(Arch::X86_64, Accel::Kvm, version, true, clone));
        assert!(!old.contains("balloon") && !old.contains("rom=off"), "{old}");
        assert!(new.contains("free-page-reporting=on") && new.contains("share=off,readonly=on,rom=off"), "{new}");
    }

    #[test]
    fn versions_and_ports_are_read() {
        let version = "QEMU emulator version 10.0.2 (Debian 1:10.0.2+ds-2+deb13u1~bpo12+1)\nCopyright";
        assert_eq!(parse_version(version).unwrap(), (10, 0));
        assert!(parse_version("QEMU emulator version 6.2.0").unwrap_err().message.contains("too old"));
        let table = "Hub -1 (net0):\r\n  Protocol[State]    FD  Source Address  Port   Dest. Address  Port RecvQ SendQ\r\n  \
                     TCP[HOST_FORWARD]  10       127.0.0.1 40211    192.168.5.15    22     0     0\r\n";
        assert_eq!(parse_forwarded_port(table).unwrap(), 40211);
    }
}
