//! Lima, in plain mode and in a `LIMA_HOME` of bothy's own. A system disk is a Lima instance, a data disk a Lima disk.

mod config;
mod home;
mod listing;
mod mac;

use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use self::home::Home;
use self::listing::Listed;
use super::accel::kernel_release;
use super::qcow2::Header;
use super::share::Share;
use super::{
    Accelerator, Arch, Backend, BaseDisk, Endpoint, Hypervisor, INITRD, Instance, KERNEL, Launch, Layers, Logs, Memory,
    Power, Status, Trouble, boot, qmp,
};
use crate::catalog::script;
use crate::error::{Error, Result};
use crate::host::process::{self, run};
use crate::host::programs::Program;
use crate::host::{detach, wait};
use crate::progress::Silent;
use crate::settings::{AccelSetting, BackendKind};
use crate::size::{Bytes, Size};
use crate::store::lock::Lock;
use crate::store::{self, Store};

/// Long enough to copy a large disk on a file system that cannot share blocks.
const COMMAND_LIMIT: Duration = Duration::from_secs(1800);
const START_LIMIT: Duration = Duration::from_secs(300);
const SHUTDOWN_LIMIT: Duration = Duration::from_secs(200);
const EXIT_LIMIT: Duration = Duration::from_secs(20);

const OLDEST_VERSION: [u32; 2] = [2, 1];

pub struct Lima {
    store: Store,
    home: Home,
    accelerator: Accelerator,
    for_new_bases: Hypervisor,
}

impl Lima {
    pub fn new(store: Store, accel: AccelSetting) -> Self {
        let takes_vz = cfg!(target_os = "macos")
            && accel != AccelSetting::Tcg
            && mac::vz_runs_linux(Arch::of_guests(), &kernel_release());
        // An instance that was made for vz stays on vz, so there a failed boot cannot be tried again with emulation.
        let accelerator = Accelerator::new(&store, if takes_vz { AccelSetting::Hvf } else { accel });
        let for_new_bases = if takes_vz { Hypervisor::Vz } else { Hypervisor::Qemu };
        Self { home: Home::new(store.clone()), store, accelerator, for_new_bases }
    }

    fn uses_qemu(&self, instance: &Instance) -> bool {
        self.hypervisor(Some(&instance.system_disk)) == Hypervisor::Qemu
    }

    fn limactl(&self) -> Result<Command> {
        if rustix::process::geteuid().is_root() {
            return Err(Error::failed("Lima does not run as root")
                .hint("run bothy as an ordinary user, or use QEMU with BOTHY_BACKEND=qemu"));
        }
        let home = self.home.create()?;
        let mut command = Program::Limactl.command()?;
        // A rejected edit is dropped into the current folder.
        command.arg("--tty=false").env("LIMA_HOME", &home).current_dir(&home);
        Ok(command)
    }

    /// Lima takes no locks. This one passes to `limactl`, which may outlive a killed bothy.
    fn lock(&self, disk: &str) -> Result<Lock> {
        self.store.lock(&format!("lima-{disk}"), "limactl", &Silent)
    }

    fn change(&self, lock: &Lock, arguments: &[&str]) -> Result<()> {
        run(self.limactl()?.args(arguments)).stdin(lock.share()?).limit(COMMAND_LIMIT).text().map(drop)
    }

    fn list(&self, names: &[&str]) -> Result<Vec<Listed>> {
        listing::parse(&run(self.limactl()?.args(["list", "--format", "json"]).args(names)).text()?)
    }

    fn listed(&self, instance: &Instance) -> Result<Listed> {
        let name = &instance.system_disk;
        self.list(&[name])?.pop().ok_or_else(|| Error::failed(format!("Lima has no instance {name}")))
    }

    fn force_stop(&self, lock: &Lock, name: &str) -> Result<()> {
        self.home.forget_dead_processes(name)?;
        if self.home.has_processes(name) {
            self.change(lock, &["stop", "--force", name])?;
        }
        Ok(())
    }

    /// Lima's word on how to run QEMU is one variable: a program, and options that replace Lima's own.
    fn qemu_override(&self, instance: &Instance, confined: bool) -> Result<[(String, String); 2]> {
        let mut added = vec!["-device virtio-balloon-pci,free-page-reporting=on,bus=pcie.0,addr=0x19".to_owned()];
        added.extend(confined.then(|| "-set netdev.net0.restrict=on".to_owned()));
        added.extend(instance.display_device(Arch::of_guests()).map(|device| format!("-device {device}")));
        if let Some(folder) = &instance.extras.share {
            let mib = self.listed(instance)?.size().memory.0 >> 20;
            added.push(format!(
                "-object memory-backend-memfd,id=shared,share=on,size={mib}M -machine memory-backend=shared"
            ));
            added.extend(Share::of(&self.store, instance)?.start(folder)?);
        }
        let wrapper =
            script::render("lima/qemu", minijinja::context! { qemu => Program::Qemu.path()?.to_string_lossy() })?;
        let program = self.home.install_program("qemu", &wrapper)?;
        let own = config::qemu_override(
            &program,
            Arch::of_guests(),
            self.accelerator.current(),
            instance.kernel_dir.is_some(),
        )?;
        Ok([own, ("BOTHY_QEMU_OPTIONS".to_owned(), added.join(" "))])
    }

    fn start_once(&self, lock: &Lock, instance: &Instance, launch: Launch) -> Result<()> {
        let name = &instance.system_disk;
        self.home.forget_dead_processes(name)?;
        // This also proves that the instance exists: `start` would make a default VM of an unknown name.
        self.resize(lock, instance)?;
        let logs = self.logs(instance);
        store::remove(&logs.console)?;

        store::create_private_dir(&self.store.runs_dir().join(&instance.id))?;
        let (uses_qemu, folder, mut limactl) =
            (self.uses_qemu(instance), self.home.instance_dir(name), self.limactl()?);
        mac::forget_confinement(&folder)?;
        instance.kernel_dir.iter().try_for_each(|kernel_dir| take_kernel(kernel_dir, &folder))?;
        if uses_qemu {
            limactl.envs(self.qemu_override(instance, launch.confined)?);
        } else {
            let ssh_port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
            let rosetta = wants_rosetta(instance) && mac::has_rosetta();
            let edits = config::vz_edits(instance.extras.share.as_deref(), rosetta, ssh_port);
            self.change(lock, &["edit", name, "--set", &edits])?;
            if launch.confined {
                limactl = mac::confined(&limactl, &folder.canonicalize()?, ssh_port)?;
            }
        }
        // Lima's host agent would open the terminal, and keep it open for as long as the VM runs.
        let mut start = detach::detached(&limactl)?;
        let log = fs_err::File::create(&logs.hypervisor)?.into_file();
        start.args(["start", name]).stdin(lock.share()?).stdout(Stdio::null()).stderr(log);
        let mut starting = process::spawn(&mut start)?;
        let started = wait::until_true("Lima to start the VM", START_LIMIT, || {
            let exited = starting.try_wait()?.is_some();
            // QEMU opens its socket first, and answers on it only once it has opened its disks and ports.
            let is_ready = || !uses_qemu || qmp::Qmp::connect(&self.home.qmp_socket(name)).is_ok();
            if self.home.is_up(name) && is_ready() && self.listed(instance)?.is_running() {
                return Ok(true);
            }
            if exited { Err(Error::failed(self.with_cause(name, "Lima could not start the VM"))) } else { Ok(false) }
        });
        // From here `limactl start` only polls the guest, every three seconds. Lima's host agent runs on without it.
        let _ = starting.kill();
        starting.wait()?;
        started?;
        if launch.confined && !uses_qemu { mac::note_confinement(&folder) } else { Ok(()) }
    }

    fn fill(&self, data_disk: &str, from: &Path) -> Result<()> {
        // APFS shares blocks only with a file that is new.
        store::remove(&self.disk_path(data_disk))?;
        fs_err::copy(from, self.disk_path(data_disk))?;
        store::flush(&self.home.data_disk_dir(data_disk))
    }

    fn with_cause(&self, name: &str, failure: &str) -> String {
        self.home.qemu_errors(name).last().map_or_else(|| failure.to_owned(), |cause| format!("{failure}: {cause}"))
    }

    fn resize(&self, lock: &Lock, instance: &Instance) -> Result<()> {
        let listed = self.listed(instance)?;
        let mut wanted = instance.clone();
        wanted.size.disk = wanted.size.disk.max(Bytes(listed.disk));
        if listed.size() != wanted.size || listed.data_disk() != wanted.data_disk.as_deref() {
            self.change(lock, &["edit", &instance.system_disk, "--set", &config::edits(&wanted)])?;
        }
        let Some(disk) = &instance.data_disk else { return Ok(()) };
        // bothy's own lock keeps the disk to one instance; Lima's may be left from one that crashed.
        self.home.unlock_data_disk(disk)?;
        let disks = run(self.limactl()?.args(["disk", "list", "--json", disk])).text()?;
        if listing::parse_disk_size(&disks)? < instance.size.disk {
            self.change(lock, &["disk", "resize", disk, "--size", &instance.size.disk.0.to_string()])?;
        }
        Ok(())
    }
}

/// Lima copies them only when it makes an instance.
fn take_kernel(kernel_dir: &Path, instance_dir: &Path) -> Result<()> {
    for (ours, theirs) in [(KERNEL, "kernel"), (INITRD, "initrd")] {
        let (wanted, file) = (fs_err::read(kernel_dir.join(ours))?, instance_dir.join(theirs));
        if std::fs::read(&file).is_ok_and(|present| present != wanted) {
            store::record::replace(&file, &wanted)?;
        }
    }
    Ok(())
}

fn wants_rosetta(instance: &Instance) -> bool {
    instance.extras.runs_amd64 && Arch::of_guests() == Arch::Aarch64
}

impl Backend for Lima {
    fn kind(&self) -> BackendKind {
        BackendKind::Lima
    }

    fn programs(&self) -> Vec<Program> {
        let mut programs = vec![Program::Limactl];
        if self.for_new_bases == Hypervisor::Qemu {
            programs.extend([Program::Qemu, Program::QemuImg]);
            programs.extend((Arch::of_guests() == Arch::Aarch64).then_some(Program::UefiFirmware));
        }
        programs
    }

    fn describe_version(&self) -> Result<String> {
        let text = run(self.limactl()?.arg("--version")).text()?;
        let version = text.split_whitespace().last().unwrap_or_default().trim_start_matches('v');
        match version.split('.').take(2).map(str::parse).collect::<Result<Vec<u32>, _>>() {
            Ok(numbers) if numbers[..] < OLDEST_VERSION[..] => {
                Err(Error::failed(format!("Lima {version} is too old")).hint("upgrade it to 2.1 or newer"))
            }
            _ => Ok(format!("Lima {version}, on {}", self.for_new_bases.name())),
        }
    }

    fn describe_confinement(&self) -> Result<String> {
        let profile = store::digest(&[script::text(mac::PROFILE)?.as_bytes()]);
        Ok(format!("{}; profile {}", self.describe_version()?, &profile[..8]))
    }

    fn accelerator(&self) -> &Accelerator {
        &self.accelerator
    }

    fn memory(&self) -> Option<&dyn Memory> {
        None
    }

    fn layers(&self) -> Option<&dyn Layers> {
        None
    }

    fn hypervisor(&self, system_disk: Option<&str>) -> Hypervisor {
        system_disk.and_then(|name| self.home.hypervisor(name)).unwrap_or(self.for_new_bases)
    }

    fn shortcomings(&self, instance: &Instance) -> Vec<String> {
        let lacks_rosetta = wants_rosetta(instance) && !self.uses_qemu(instance) && !mac::has_rosetta();
        let advice = "amd64 containers need Rosetta: run `softwareupdate --install-rosetta`, then `bothy restart`";
        Vec::from_iter(lacks_rosetta.then(|| advice.to_owned()))
    }

    fn is_confined(&self, instance: &Instance) -> Result<bool> {
        match self.uses_qemu(instance) {
            true => qmp::Qmp::connect(&self.home.qmp_socket(&instance.system_disk))?.is_confined(),
            false => Ok(mac::is_confined(&self.home.instance_dir(&instance.system_disk))),
        }
    }

    fn import(&self, instance: &Instance, base: &BaseDisk) -> Result<()> {
        let lock = self.lock(&instance.system_disk)?;
        self.home.install_key(base.manager_key)?;
        let template = tempfile::Builder::new().prefix("base").suffix(".yaml").tempfile()?;
        // Lima refuses a disk that is smaller than its image.
        let image_size =
            Header::read(base.image).map_or(Bytes(fs_err::metadata(base.image)?.len()), |qcow2| qcow2.size);
        let mut instance = instance.clone();
        instance.size.disk = instance.size.disk.max(image_size);
        let text = config::template(&instance, base.image, Arch::of_guests(), self.for_new_bases).to_string();
        fs_err::write(template.path(), text)?;
        self.change(&lock, &["create", "--name", &instance.system_disk, &template.path().to_string_lossy()])
    }

    fn take_in(&self, disk: &str, file: &BaseDisk, backing: Option<&str>, system_of: Option<&Instance>) -> Result<()> {
        match (backing, system_of) {
            (Some(_), _) => Err(Error::failed("a disk of Lima's rests on no other")),
            (None, Some(instance)) => {
                self.import(instance, file)?;
                store::flush(&self.home.instance_dir(disk))
            }
            (None, None) => self.create_data(disk, None, Bytes::gib(1)).and_then(|()| self.fill(disk, file.image)),
        }
    }

    fn clone_system(&self, instance: &Instance, parent: &str) -> Result<()> {
        // The size follows at the start; an edit that `clone` rejects would leave an unedited clone anyway.
        self.change(&self.lock(&instance.system_disk)?, &["clone", parent, &instance.system_disk])?;
        store::flush(&self.home.instance_dir(&instance.system_disk))
    }

    fn create_data(&self, disk: &str, parent: Option<&str>, size: Bytes) -> Result<()> {
        self.change(&self.lock(disk)?, &["disk", "create", disk, "--size", &size.0.to_string()])?;
        parent.map_or_else(
            || store::flush(&self.home.data_disk_dir(disk)),
            |parent| self.fill(disk, &self.disk_path(parent)),
        )
    }

    fn disks(&self) -> Result<Vec<String>> {
        self.home.instances_then_data_disks()
    }

    fn disk_path(&self, disk: &str) -> PathBuf {
        let data = self.home.data_disk_dir(disk);
        if data.exists() { data.join("datadisk") } else { self.home.instance_dir(disk).join("disk") }
    }

    fn backing_disk(&self, _disk: &str) -> Result<Option<String>> {
        Ok(None)
    }

    fn delete_disk(&self, disk: &str) -> Result<()> {
        let lock = self.lock(disk)?;
        self.force_stop(&lock, disk)?;
        // `limactl delete` would also unlock the data disk, whoever holds it, and refuses a half-made clone.
        store::remove(&self.home.instance_dir(disk))?;
        store::remove(&self.home.data_disk_dir(disk))
    }

    fn start(&self, instance: &Instance, launch: Launch) -> Result<()> {
        let lock = self.lock(&instance.system_disk)?;
        self.start_once(&lock, instance, launch).or_else(|error| {
            // Now and then Lima's QEMU exits as it starts, before the guest has run at all.
            let guest_ran = fs_err::metadata(self.logs(instance).console).is_ok_and(|console| console.len() > 0);
            if error.is_cancelled() || guest_ran {
                return Err(error);
            }
            self.force_stop(&lock, &instance.system_disk)?;
            self.start_once(&lock, instance, launch)
        })
    }

    fn endpoint(&self, instance: &Instance) -> Result<Endpoint> {
        let listed = self.listed(instance)?;
        // With vz the gateway answers names; with QEMU the address after it does.
        let nameserver = Ipv4Addr::new(192, 168, 5, if listed.vm_type == "vz" { 2 } else { 3 });
        let telling_console = instance.kernel_dir.as_ref().map(|_| self.logs(instance).console);
        Ok(Endpoint { ssh_port: listed.ssh_local_port, port_socket: None, nameserver, telling_console })
    }

    fn status(&self, instances: &[Instance]) -> Result<Vec<Status>> {
        let present = instances.iter().filter(|instance| self.home.has_instance(&instance.system_disk));
        let names: Vec<&str> = present.map(|instance| instance.system_disk.as_str()).collect();
        let listed = if names.is_empty() { Vec::new() } else { self.list(&names)? };
        let status = |instance: &Instance| {
            let listed = listed.iter().find(|listed| listed.name == instance.system_disk);
            let power = match &instance.data_disk {
                _ if self.is_running(instance) => Power::Running,
                Some(disk) if !self.home.data_disk_dir(disk).exists() => Power::DataDiskGone,
                _ if listed.is_none() => Power::SystemDiskGone,
                _ => Power::Stopped,
            };
            // The system disk is never smaller than its image, so only the record knows the data disk's size.
            let size = listed.filter(|listed| listed.cpus > 0).map_or(instance.size, Listed::size);
            Status { power, size: Size { disk: instance.size.disk, ..size } }
        };
        Ok(instances.iter().map(status).collect())
    }

    fn is_running(&self, instance: &Instance) -> bool {
        self.home.has_processes(&instance.system_disk)
    }

    fn trouble(&self, instance: &Instance) -> Option<Trouble> {
        let name = &instance.system_disk;
        qmp::trouble(&self.home.qmp_socket(name))
            .or_else(|| boot::panic_on(&self.logs(instance).console))
            .or_else(|| (!self.home.is_up(name)).then(|| Trouble::Dead(self.with_cause(name, "Lima's VM has exited"))))
    }

    fn unpause(&self, instance: &Instance) -> Result<()> {
        qmp::unpause(&self.home.qmp_socket(&instance.system_disk))
    }

    fn logs(&self, instance: &Instance) -> Logs {
        let console = if self.uses_qemu(instance) { "serial.log" } else { "serialv.log" };
        Logs {
            console: self.home.instance_dir(&instance.system_disk).join(console),
            hypervisor: self.store.runs_dir().join(&instance.id).join("limactl.log"),
        }
    }

    fn shut_down(&self, instance: &Instance) -> Result<()> {
        let lock = self.lock(&instance.system_disk)?;
        let mut stop = self.limactl()?;
        let stopped = run(stop.args(["stop", &instance.system_disk])).stdin(lock.share()?).limit(SHUTDOWN_LIMIT).text();
        // Lima will not stop a guest that has powered itself off, or is just doing so.
        stopped.map(drop).or_else(|error| {
            let is_off = wait::until_true("Lima to stop", EXIT_LIMIT, || Ok(!self.is_running(instance)));
            is_off.map_err(|_| error)
        })
    }

    fn power_off(&self, instance: &Instance) -> Result<()> {
        let name = &instance.system_disk;
        let lock = self.lock(name)?;
        // Asked to quit, QEMU first writes out what it holds of the disks, and Lima's host agent follows it.
        if let Ok(mut qmp) = qmp::Qmp::connect(&self.home.qmp_socket(name)) {
            let _ = qmp.execute("quit");
            let _ = wait::until_true("Lima to stop", EXIT_LIMIT, || Ok(!self.home.has_processes(name)));
        }
        self.force_stop(&lock, name)?;
        Share::of(&self.store, instance)?.stop()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_instance_keeps_its_hypervisor_whatever_the_setting_says() {
        let home = tempfile::tempdir().unwrap();
        let lima = Lima::new(Store::under(home.path()), AccelSetting::Tcg);
        for (name, text) in [("old", "cpus: 2\nvmType: vz\n"), ("new", r#"{"vmType": "qemu", "cpus": 2}"#)] {
            store::record::replace(&lima.home.instance_dir(name).join("lima.yaml"), text.as_bytes()).unwrap();
        }
        let found = [Some("old"), Some("new"), None].map(|disk| lima.hypervisor(disk));
        assert_eq!(found, [Hypervisor::Vz, Hypervisor::Qemu, Hypervisor::Qemu]);
    }
}
