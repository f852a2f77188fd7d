//! Plain QEMU: qcow2 overlays, and saved memory instead of a boot.
//!
//! QEMU runs in the state folder and is given relative paths, which need no quoting and fit a socket's address.

mod command;
mod fit;
mod layers;
mod memory;
mod pool;
mod seed;
mod split;

use std::net::Ipv4Addr;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use self::command::Platform;
use self::fit::Hardware;
use self::pool::Pool;
use super::qmp::{self, Qmp};
use super::share::Share;
use super::{
    Accelerator, Arch, Backend, BaseDisk, Endpoint, Hypervisor, Instance, Launch, Layers, Logs, Memory, Origin, Power,
    Status, Trouble, boot,
};
use crate::error::{Error, Result};
use crate::host::programs::Program;
use crate::host::{cancel, process, wait};
use crate::settings::BackendKind;
use crate::size::Bytes;
use crate::store::daemon::Daemon;
use crate::store::{self, Store, record};

const QMP_SOCKET: &str = "qmp.sock";
const AGENT_SOCKET: &str = "agent.sock";
const CONSOLE_LOG: &str = "console.log";
const VERSION_NOTE: &str = "qemu.json";
const LARGEST_SCRIPT_BYTES: u64 = 1 << 20;
const SEED: &str = "seed.img";
const START_LIMIT: Duration = Duration::from_secs(60);
const SHUTDOWN_LIMIT: Duration = Duration::from_secs(180);

#[derive(Deserialize, Serialize)]
struct KnownVersion {
    program: String,
    version: (u32, u32),
}

pub struct Qemu {
    store: Store,
    pool: Pool,
    accelerator: Accelerator,
    version: OnceLock<Result<(u32, u32)>>,
}

impl Qemu {
    pub fn new(store: Store, accelerator: Accelerator) -> Self {
        Self { pool: Pool::new(&store), store, accelerator, version: OnceLock::new() }
    }

    fn run_dir(&self, instance: &Instance) -> PathBuf {
        self.store.runs_dir().join(&instance.id)
    }

    fn process(&self, instance: &Instance) -> Daemon {
        Daemon::new(&self.run_dir(instance), "qemu")
    }

    fn socket(&self, instance: &Instance, name: &str) -> Result<PathBuf> {
        self.store.short_path(&self.run_dir(instance).join(name))
    }

    fn qmp(&self, instance: &Instance) -> Result<Qmp> {
        Qmp::connect(&self.socket(instance, QMP_SOCKET)?)
    }

    fn version(&self) -> Result<(u32, u32)> {
        // Asking takes a tenth of a new VM's time on the host.
        let recall_or_ask = || {
            let (file, path) = (self.store.state_dir.join(VERSION_NOTE), Program::Qemu.path()?);
            let program = fs_err::metadata(&path)?;
            let stamp = format!("{} {} {} {}", path.display(), program.ino(), program.ctime(), program.ctime_nsec());
            if let Ok(Some(KnownVersion { program, version })) = record::read(&file)
                && program == stamp
            {
                return Ok(version);
            }
            let version = command::parse_version(&process::run(Program::Qemu.command()?.arg("--version")).text()?)?;
            // A script may lead to another QEMU tomorrow. It only gets slower without the note.
            if program.len() > LARGEST_SCRIPT_BYTES && self.store.state_dir.exists() {
                let _ = record::write(&file, &KnownVersion { program: stamp, version });
            }
            Ok(version)
        };
        self.version.get_or_init(recall_or_ask).clone()
    }

    fn platform(&self, instance: &Instance, hardware: Hardware) -> Result<Platform<'_>> {
        let needs_firmware = Arch::of_guests() == Arch::Aarch64 && instance.kernel_dir.is_none();
        Ok(Platform {
            arch: Arch::of_guests(),
            hardware,
            version: self.version()?,
            firmware: needs_firmware.then(|| Program::UefiFirmware.path()).transpose()?,
            seccomp: cfg!(target_os = "linux"),
            state_dir: &self.store.state_dir,
        })
    }

    fn await_monitor(&self, instance: &Instance) -> Result<Qmp> {
        wait::until("QEMU to start", START_LIMIT, || {
            if !self.is_running(instance) {
                return Err(Error::failed("QEMU did not start"));
            }
            Ok(self.qmp(instance).ok())
        })
    }
}

impl Backend for Qemu {
    fn kind(&self) -> BackendKind {
        BackendKind::Qemu
    }

    fn programs(&self) -> Vec<Program> {
        let firmware = (Arch::of_guests() == Arch::Aarch64).then_some(Program::UefiFirmware);
        [Program::Qemu, Program::QemuImg].into_iter().chain(firmware).collect()
    }

    fn describe_version(&self) -> Result<String> {
        self.version().map(|(major, minor)| format!("QEMU {major}.{minor}"))
    }

    fn accelerator(&self) -> &Accelerator {
        &self.accelerator
    }

    fn memory(&self) -> Option<&dyn Memory> {
        Some(self)
    }

    fn layers(&self) -> Option<&dyn Layers> {
        Some(self)
    }

    fn hypervisor(&self, _system_disk: Option<&str>) -> Hypervisor {
        Hypervisor::Qemu
    }

    fn is_confined(&self, instance: &Instance) -> Result<bool> {
        self.qmp(instance)?.is_confined()
    }

    fn import(&self, instance: &Instance, base: &BaseDisk) -> Result<()> {
        self.pool.import(&instance.system_disk, base.image)?;
        self.pool.grow(&instance.system_disk, instance.size.disk)
    }

    fn take_in(&self, disk: &str, file: &BaseDisk, backing: Option<&str>, _: Option<&Instance>) -> Result<()> {
        self.pool.take_in(disk, file.image, backing)
    }

    fn clone_system(&self, instance: &Instance, parent: &str) -> Result<()> {
        self.pool.create(&instance.system_disk, Some(parent), instance.size.disk)
    }

    fn create_data(&self, disk: &str, parent: Option<&str>, size: Bytes) -> Result<()> {
        self.pool.create(disk, parent, size)
    }

    fn disks(&self) -> Result<Vec<String>> {
        self.pool.layers()
    }

    fn disk_path(&self, disk: &str) -> PathBuf {
        self.pool.path(disk)
    }

    fn backing_disk(&self, disk: &str) -> Result<Option<String>> {
        self.pool.parent(disk)
    }

    fn delete_disk(&self, disk: &str) -> Result<()> {
        self.pool.delete(disk)
    }

    fn start(&self, instance: &Instance, launch: Launch) -> Result<()> {
        let run_dir = self.run_dir(instance);
        store::create_private_dir(&run_dir)?;
        for stale in [QMP_SOCKET, AGENT_SOCKET, CONSOLE_LOG] {
            store::remove(&run_dir.join(stale))?;
        }
        for disk in std::iter::once(&instance.system_disk).chain(&instance.data_disk) {
            self.pool.grow(disk, instance.size.disk)?;
        }
        match launch.origin {
            Origin::FirstBoot(public_key) => seed::write(&run_dir.join(SEED), public_key)?,
            Origin::BootToShare(file) => store::remove(&file.with_file_name(super::SHARED_MEMORY_FILE))?,
            _ => {}
        }

        let log = fs_err::File::create(self.logs(instance).hypervisor)?.into_file();
        let mut qemu = Program::Qemu.command()?;
        let platform = self.platform(instance, self.hardware_for(instance, launch.origin)?)?;
        self.note_hardware(instance, &platform.hardware, launch.origin)?;
        qemu.args(command::arguments(&platform, instance, launch));
        if let Some(folder) = &instance.extras.share {
            qemu.args(Share::of(&self.store, instance)?.start(folder)?);
        }
        // Its own process group keeps it from the terminal's Ctrl-C.
        qemu.current_dir(&self.store.state_dir).stdout(log.try_clone()?).stderr(log).process_group(0);
        self.process(instance).spawn(&mut qemu)?;
        let mut qmp = self.await_monitor(instance)?;
        if let Origin::Memory(file) = launch.origin { self.load_memory(&mut qmp, instance, file) } else { Ok(()) }
    }

    fn endpoint(&self, instance: &Instance) -> Result<Endpoint> {
        let table = self.qmp(instance)?.ask_human_monitor("info usernet")?;
        Ok(Endpoint {
            ssh_port: command::parse_forwarded_port(&table)?,
            port_socket: Some(self.socket(instance, AGENT_SOCKET)?),
            nameserver: Ipv4Addr::new(192, 168, 5, 3),
            telling_console: instance.kernel_dir.as_ref().map(|_| self.logs(instance).console),
        })
    }

    fn status(&self, instances: &[Instance]) -> Result<Vec<Status>> {
        let power = |instance: &Instance| match instance {
            _ if self.is_running(instance) => Power::Running,
            Instance { data_disk: Some(disk), .. } if !self.pool.path(disk).exists() => Power::DataDiskGone,
            Instance { system_disk, .. } if !self.pool.path(system_disk).exists() => Power::SystemDiskGone,
            _ => Power::Stopped,
        };
        Ok(instances.iter().map(|instance| Status { power: power(instance), size: instance.size }).collect())
    }

    fn is_running(&self, instance: &Instance) -> bool {
        self.process(instance).is_alive()
    }

    fn trouble(&self, instance: &Instance) -> Option<Trouble> {
        let reported = self.socket(instance, QMP_SOCKET).ok().and_then(|socket| qmp::trouble(&socket));
        reported
            .or_else(|| boot::panic_on(&self.run_dir(instance).join(CONSOLE_LOG)))
            .or_else(|| (!self.is_running(instance)).then(|| Trouble::Dead("QEMU has exited".to_owned())))
    }

    fn unpause(&self, instance: &Instance) -> Result<()> {
        qmp::unpause(&self.socket(instance, QMP_SOCKET)?)
    }

    fn logs(&self, instance: &Instance) -> Logs {
        let run_dir = self.run_dir(instance);
        Logs { console: run_dir.join(CONSOLE_LOG), hypervisor: run_dir.join("qemu.log") }
    }

    fn shut_down(&self, instance: &Instance) -> Result<()> {
        let mut next_press = std::time::Instant::now();
        wait::until_true("the guest to shut down", SHUTDOWN_LIMIT, || {
            // A guest that is still booting misses the button.
            if next_press.elapsed() > Duration::ZERO {
                next_press += Duration::from_secs(5);
                let _ = self.qmp(instance).and_then(|mut qmp| qmp.execute("system_powerdown"));
            }
            Ok(!self.is_running(instance))
        })
    }

    fn power_off(&self, instance: &Instance) -> Result<()> {
        // Asked to quit, QEMU first writes out what it holds of the disks.
        if let Ok(mut qmp) = self.qmp(instance) {
            // It may exit before it answers.
            let _ = qmp.execute("quit");
            let quit = wait::until_true("QEMU to quit", START_LIMIT, || Ok(!self.is_running(instance)));
            quit.or_else(|_| cancel::check())?;
        }
        self.process(instance).kill()?;
        Share::of(&self.store, instance)?.stop()
    }
}

/// A path as QEMU, running in the state folder, is given it.
fn relative<'a>(path: &'a Path, state_dir: &Path) -> std::path::Display<'a> {
    path.strip_prefix(state_dir).unwrap_or(path).display()
}
