//! Saving and loading a guest's memory.
//!
//! The migration stream passes through bothy on a Unix socket. That works on every supported QEMU, lets QEMU run
//! without the right to start programs, and makes a full disk an error that is seen.

use std::io::{Read, Write};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::time::Duration;

use serde_json::json;

use super::{Qemu, command, relative};
use crate::backend::accel::{Accel, kernel_release};
use crate::backend::qmp::Qmp;
use crate::backend::{Instance, Launch, Memory, Origin};
use crate::error::{Context, Error, Result};
use crate::host::programs::Program;
use crate::host::{cancel, wait};
use crate::progress::{Progress, Silent};
use crate::size::Size;
use crate::store;

pub const RAM: &str = "ram";
const DEVICES: &str = "devices";
const STREAM_SOCKET: &str = "memory.sock";
const STALL_LIMIT: Duration = Duration::from_secs(120);

impl Memory for Qemu {
    fn fit(&self, size: Size) -> Result<String> {
        // The whole command line stands for the machine type, the devices, the accelerator and the CPU model.
        let (id, disk) = (String::new(), String::new());
        let sample = Instance {
            id,
            system_disk: disk.clone(),
            data_disk: Some(disk),
            size,
            kernel_dir: Some("".into()),
            extras: Default::default(),
        };
        let platform = self.platform(&sample)?;
        let line = command::arguments(&platform, &sample, Launch { origin: Origin::Boot, confined: true }).join(" ");
        let program = fs_err::metadata(Program::Qemu.path()?)?;
        // Each kernel saves its own list of registers.
        let processor = if platform.accel == Accel::Tcg { String::new() } else { host_processor() + &kernel_release() };
        let rest = format!("{} {} {} {processor}", size.disk.0, program.len(), program.mtime());
        Ok(store::digest(&[line.as_bytes(), rest.as_bytes()]))
    }

    fn save(&self, instance: &Instance, folder: &Path) -> Result<()> {
        let mut qmp = self.qmp(instance)?;
        leave_ram_out(&mut qmp, true)?;
        self.write_stream(&mut qmp, instance, &folder.join(DEVICES), &Silent)?;
        Ok(fs_err::File::open(folder.join(RAM))?.sync_all()?)
    }

    fn suspend(&self, instance: &Instance, file: &Path, progress: &dyn Progress) -> Result<()> {
        let mut qmp = self.qmp(instance)?;
        // A clone still has the setting with which it was loaded.
        leave_ram_out(&mut qmp, false)?;
        self.write_stream(&mut qmp, instance, file, progress)
    }
}

impl Qemu {
    /// Feeds a QEMU that waits for its memory.
    pub(super) fn load_memory(&self, qmp: &mut Qmp, instance: &Instance, origin: Origin) -> Result<()> {
        let file = match origin {
            Origin::Saved(folder) => leave_ram_out(qmp, true).map(|()| folder.join(DEVICES))?,
            Origin::Suspended(file) => file.to_owned(),
            _ => return Ok(()),
        };
        qmp.execute_with("migrate-incoming", json!({"uri": self.fresh_stream_uri(instance)?}))?;
        let mut stream = UnixStream::connect(self.socket(instance, STREAM_SOCKET)?)?;
        stream.set_write_timeout(Some(STALL_LIMIT))?;
        copy(&mut fs_err::File::open(file)?, &mut stream, &Silent).context("QEMU did not take the saved memory")?;
        drop(stream);
        wait::until_true("QEMU to load memory", STALL_LIMIT, || Ok(qmp.run_state()? != "inmigrate"))?;
        if matches!(origin, Origin::Saved(_)) {
            qmp.execute("cont")?;
        }
        Ok(())
    }

    fn write_stream(&self, qmp: &mut Qmp, instance: &Instance, path: &Path, progress: &dyn Progress) -> Result<()> {
        let uri = self.fresh_stream_uri(instance)?;
        let listener = UnixListener::bind(self.socket(instance, STREAM_SOCKET)?)?;
        listener.set_nonblocking(true)?;
        let mut file = fs_err::File::create(path)?;
        qmp.execute("stop")?;
        qmp.execute_with("migrate-set-parameters", json!({"max-bandwidth": 1u64 << 40}))?;
        qmp.execute_with("migrate", json!({"uri": uri}))?;

        let (mut stream, _) = wait::until("QEMU to send memory", STALL_LIMIT, || Ok(listener.accept().ok()))?;
        stream.set_nonblocking(false)?;
        stream.set_read_timeout(Some(STALL_LIMIT))?;
        let copied = copy(&mut stream, &mut file, progress);
        drop(stream);
        // Even after a failure: the guest cannot carry on until QEMU has given up too.
        let outcome = cancel::shielded(|| {
            wait::until("QEMU to save memory", STALL_LIMIT, || {
                let status = qmp.execute("query-migrate")?["status"].take();
                Ok((status == "completed" || status == "failed").then_some(status))
            })
        })?;
        copied?;
        if outcome != "completed" {
            return Err(Error::failed("QEMU could not save the guest's memory"));
        }
        Ok(file.sync_all()?)
    }

    fn fresh_stream_uri(&self, instance: &Instance) -> Result<String> {
        let socket = self.run_dir(instance).join(STREAM_SOCKET);
        store::remove(&socket)?;
        Ok(format!("unix:{}", relative(&socket, &self.store.state_dir)))
    }
}

/// When the RAM has a file of its own, the stream carries only the devices.
fn leave_ram_out(qmp: &mut Qmp, state: bool) -> Result<()> {
    let capabilities = json!({"capabilities": [{"capability": "x-ignore-shared", "state": state}]});
    qmp.execute_with("migrate-set-capabilities", capabilities).map(drop)
}

fn copy(from: &mut dyn Read, to: &mut dyn Write, progress: &dyn Progress) -> Result<()> {
    let mut buffer = vec![0; 1 << 20];
    let mut done = 0;
    loop {
        cancel::check()?;
        match from.read(&mut buffer) {
            Ok(0) => return Ok(()),
            Ok(count) => {
                to.write_all(&buffer[..count])?;
                done += count as u64;
                progress.bytes(done, None);
            }
            Err(error) if error.kind() == std::io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error.into()),
        }
    }
}

/// With `-cpu host`, saved memory fits only a processor with the same features.
fn host_processor() -> String {
    let info = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let telling = ["model name", "flags", "CPU part", "Features"];
    let first_processor = info.lines().take_while(|line| !line.is_empty());
    first_processor.filter(|line| telling.iter().any(|name| line.starts_with(name))).collect()
}
