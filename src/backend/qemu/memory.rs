//! Saving and loading a guest's memory.
//!
//! The migration stream passes through bothy on a Unix socket. That works on every supported QEMU, lets QEMU run
//! without the right to start programs, and makes a full disk an error that is seen.

use std::io::{self, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::time::Duration;

use fs_err::os::unix::fs::OpenOptionsExt;
use serde_json::json;

use super::fit::{Fit, Hardware};
use super::split::split;
use super::{Qemu, command, relative};
use crate::backend::qmp::Qmp;
use crate::backend::{Instance, Launch, Layers, Memory, Origin, SHARED_MEMORY_FILE};
use crate::error::{Context, Error, Result};
use crate::host::counted::Counted;
use crate::host::programs::Program;
use crate::host::{cancel, wait};
use crate::progress::Progress;
use crate::size::Size;
use crate::store::{self, record};

/// The name of the block that clones can share.
pub const LOW_BLOCK: &str = "low";
const STREAM_SOCKET: &str = "memory.sock";
/// Has the [`Hardware`] of its last start.
const LAST_START: &str = "start.json";
/// Holds what a boot leaves in memory. QEMU cannot take a page of a shared file back, so the rest is ordinary memory.
const SHARED_MIB: u64 = 256;
const BUFFER_BYTES: usize = 1 << 20;
const STALL_LIMIT: Duration = Duration::from_secs(120);

impl Memory for Qemu {
    fn fingerprint(&self, size: Size) -> Result<String> {
        // The whole command line stands for the devices and the CPU model.
        let (id, disk) = (String::new(), String::new());
        let sample = Instance {
            id,
            system_disk: disk.clone(),
            data_disk: Some(disk),
            size,
            kernel_dir: Some("".into()),
            extras: Default::default(),
        };
        let launch = Launch { origin: Origin::BootToShare("".as_ref()), confined: true };
        let platform = self.platform(&sample, self.hardware_for(&sample, launch.origin)?)?;
        let line = command::arguments(&platform, &sample, launch).join(" ");
        let (fit, program) =
            (Fit::here(platform.hardware, size, platform.version), fs_err::metadata(Program::Qemu.path()?)?);
        Ok(store::digest(&[line.as_bytes(), &serde_json::to_vec(&(fit, program.len(), program.mtime()))?]))
    }

    fn misfit(&self, instance: &Instance, file: &Path, has_programs: bool) -> Option<String> {
        let compare = || -> Result<Option<String>> {
            let Some(saved) = Fit::read(file)?.0 else { return Ok(None) };
            let accel = if has_programs { saved.hardware.accel } else { self.accelerator.current() };
            Ok(saved.misfit(&Fit::here(Hardware { accel, ..saved.hardware.clone() }, instance.size, self.version()?)))
        };
        // Without a QEMU to ask, nothing is given up.
        self.version().ok().and_then(|_| compare().unwrap_or_else(|error| Some(error.message)))
    }

    fn pause(&self, instance: &Instance) -> Result<()> {
        self.qmp(instance)?.execute("stop").map(drop)
    }

    fn save(&self, instance: &Instance, file: &Path, for_forks: bool, progress: &dyn Progress) -> Result<fs_err::File> {
        // QEMU saves nothing while a job holds a disk.
        self.finish_merge(instance, false)?;
        let mut qmp = self.qmp(instance)?;
        let running = qmp.execute("query-version")?["qemu"].take();
        let version = serde_json::from_value(json!([running["major"], running["minor"]]))?;
        let machine = qmp.execute_with("qom-get", json!({"path": "/machine", "property": "type"}))?;
        let machine = machine.as_str().and_then(|name| name.strip_suffix("-machine")).map(str::to_owned);
        let last = self.last_hardware(instance);
        let has_balloon = Some(last.has_balloon.unwrap_or(command::returns_memory(version)));
        let (is_split, was_shared, low_mib) = (for_forks && last.low_mib > 0, last.is_shared, last.low_mib);
        let hardware = Hardware { machine, has_balloon, is_shared: was_shared || is_split, ..last };

        let shared = file.with_file_name(SHARED_MEMORY_FILE);
        let (mut saved, low) = (create_anew(file)?, is_split.then(|| create_anew(&shared)).transpose()?);
        writeln!(saved, "{}", json!(Fit { is_split, ..Fit::here(hardware, instance.size, version) }))?;
        leave_shared_out(&mut qmp, was_shared)?;
        self.receive_stream(&mut qmp, instance, |stream| {
            let mut stream = BufReader::with_capacity(BUFFER_BYTES, Counted::new(stream, None, progress));
            if let Some(low) = &low {
                low.set_len(low_mib << 20)?;
                let [rest, pages] = [&saved, low].map(|file| BufWriter::with_capacity(BUFFER_BYTES, file));
                split(&mut stream, rest, (LOW_BLOCK, pages))?;
            }
            io::copy(&mut stream, &mut saved).map(drop)
        })?;
        if was_shared {
            fs_err::File::open(shared)?.sync_all()?;
        }
        Ok(saved)
    }
}

impl Qemu {
    pub(super) fn hardware_for(&self, instance: &Instance, origin: Origin) -> Result<Hardware> {
        let plain = Hardware::plain(self.accelerator.current());
        Ok(match origin {
            Origin::Memory(file) => Fit::read(file)?.0.map_or_else(|| self.last_hardware(instance), |fit| fit.hardware),
            Origin::BootToShare(_) => {
                Hardware { low_mib: SHARED_MIB.min(instance.size.memory.0 >> 21), is_shared: true, ..plain }
            }
            Origin::Boot | Origin::FirstBoot(_) => plain,
        })
    }

    /// For when its memory is saved.
    pub(super) fn note_hardware(&self, instance: &Instance, hardware: &Hardware, origin: Origin) -> Result<()> {
        // What a clone writes to the shared block is its own.
        let own = Hardware { is_shared: matches!(origin, Origin::BootToShare(_)), ..hardware.clone() };
        let file = self.run_dir(instance).join(LAST_START);
        if record::read(&file).ok().flatten().as_ref() == Some(&own) { Ok(()) } else { record::write(&file, &own) }
    }

    fn last_hardware(&self, instance: &Instance) -> Hardware {
        let noted = record::read(&self.run_dir(instance).join(LAST_START)).ok().flatten();
        noted.unwrap_or_else(|| Hardware::plain(self.accelerator.of_unmarked_memory()))
    }

    /// Feeds a QEMU that waits for its memory.
    pub(super) fn load_memory(&self, qmp: &mut Qmp, instance: &Instance, file: &Path) -> Result<()> {
        let (fit, mut saved) = Fit::read(file)?;
        leave_shared_out(qmp, fit.is_some_and(|fit| fit.hardware.is_shared && !fit.is_split))?;
        qmp.execute_with("migrate-incoming", json!({"uri": self.fresh_stream_uri(instance)?}))?;
        let mut stream = UnixStream::connect(self.socket(instance, STREAM_SOCKET)?)?;
        stream.set_write_timeout(Some(STALL_LIMIT))?;
        // The kernel passes the file's pages on without a copy.
        while io::copy(&mut (&mut saved).take(32 << 20), &mut stream).context("QEMU did not take the memory")? > 0 {
            cancel::check()?;
        }
        drop(stream);
        wait::until_true("QEMU to load memory", STALL_LIMIT, || Ok(qmp.run_state()? != "inmigrate"))
    }

    fn receive_stream(
        &self,
        qmp: &mut Qmp,
        instance: &Instance,
        keep: impl FnOnce(UnixStream) -> io::Result<()>,
    ) -> Result<()> {
        let uri = self.fresh_stream_uri(instance)?;
        let listener = UnixListener::bind(self.socket(instance, STREAM_SOCKET)?)?;
        listener.set_nonblocking(true)?;
        qmp.execute("stop")?;
        qmp.execute_with("migrate-set-parameters", json!({"max-bandwidth": 1u64 << 40}))?;
        qmp.execute_with("migrate", json!({"uri": uri}))?;

        let accept = || wait::until("QEMU to send memory", STALL_LIMIT, || Ok(listener.accept().ok()));
        let (stream, _) = cancel::shielded(accept)?;
        stream.set_nonblocking(false)?;
        stream.set_read_timeout(Some(STALL_LIMIT))?;
        let copied = keep(stream);
        // Even after a failure: the guest cannot carry on until QEMU has given up too.
        let outcome = cancel::shielded(|| {
            wait::until("QEMU to save memory", STALL_LIMIT, || {
                let status = qmp.execute("query-migrate")?["status"].take();
                Ok((status == "completed" || status == "failed").then_some(status))
            })
        })?;
        copied.map_err(Error::from).or_else(|error| cancel::check().and(Err(error)))?;
        if outcome == "completed" { Ok(()) } else { Err(Error::failed("QEMU could not save the guest's memory")) }
    }

    fn fresh_stream_uri(&self, instance: &Instance) -> Result<String> {
        let socket = self.run_dir(instance).join(STREAM_SOCKET);
        store::remove(&socket)?;
        Ok(format!("unix:{}", relative(&socket, &self.store.state_dir)))
    }
}

/// Others may have a link to the old one.
fn create_anew(file: &Path) -> Result<fs_err::File> {
    store::remove(file)?;
    Ok(fs_err::OpenOptions::new().write(true).create_new(true).mode(0o600).open(file)?)
}

/// A block with a file of its own need not be in the stream.
fn leave_shared_out(qmp: &mut Qmp, state: bool) -> Result<()> {
    let capabilities = json!({"capabilities": [{"capability": "x-ignore-shared", "state": state}]});
    qmp.execute_with("migrate-set-capabilities", capabilities).map(drop)
}
