//! What saved memory depends on. It stands on the first line of the memory's file.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::backend::accel::{Accel, kernel_release};
use crate::error::{Context, Result};
use crate::size::Size;
use crate::store;

/// How QEMU's own stream begins. Memory of format 1 has nothing before that.
const STREAM_MARK: &[u8] = b"QEVM";
const MAX_LINE_BYTES: u64 = 4096;

/// What a guest has had since it booted.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Hardware {
    pub accel: Accel,
    /// With its version. `None` is the newest that QEMU has.
    #[serde(default)]
    pub machine: Option<String>,
    /// The MiB that form a block of their own, which clones can share.
    #[serde(default)]
    pub low_mib: u64,
    /// That block is a file beside the rest of the saved memory.
    #[serde(default)]
    pub is_shared: bool,
    /// `None` is wherever QEMU is new enough.
    #[serde(default)]
    pub has_balloon: Option<bool>,
}

impl Hardware {
    pub fn plain(accel: Accel) -> Self {
        Self { accel, machine: None, low_mib: 0, is_shared: false, has_balloon: None }
    }
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Fit {
    pub hardware: Hardware,
    pub size: Size,
    pub qemu: (u32, u32),
    pub processor: String,
    pub kernel: String,
    /// It was bothy that took the shared block out of the stream, which QEMU reads as a whole one.
    #[serde(default)]
    pub is_split: bool,
}

impl Fit {
    pub fn here(hardware: Hardware, size: Size, qemu: (u32, u32)) -> Self {
        // An emulated processor is the same everywhere. Each kernel saves its own list of a real one's registers.
        let (processor, kernel) =
            if hardware.accel == Accel::Tcg { Default::default() } else { (host_processor(), kernel_release()) };
        Self { hardware, size, qemu, processor, kernel, is_split: false }
    }

    /// Also returns the stream that follows.
    pub fn read(file: &Path) -> Result<(Option<Self>, BufReader<std::fs::File>)> {
        let (mut stream, mut line) = (BufReader::new(fs_err::File::open(file)?.into_file()), Vec::new());
        if stream.fill_buf()?.starts_with(STREAM_MARK) {
            return Ok((None, stream));
        }
        stream.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line)?;
        Ok((Some(serde_json::from_slice(&line).context("its memory is damaged")?), stream))
    }

    /// A newer QEMU still has the machine of an older one.
    pub fn misfit(&self, now: &Self) -> Option<String> {
        let (major, minor) = self.qemu;
        let reasons = [
            (self.size != now.size, "it was saved at another size".to_owned()),
            (self.qemu > now.qemu, format!("it was saved by the newer QEMU {major}.{minor}")),
            (self.hardware.accel != now.hardware.accel, "it was saved under another accelerator".to_owned()),
            (self.processor != now.processor, "it was saved on another processor".to_owned()),
            (self.kernel != now.kernel, format!("it was saved under the host's kernel {}", self.kernel)),
        ];
        reasons.into_iter().find_map(|(differs, reason)| differs.then_some(reason))
    }
}

fn host_processor() -> String {
    let info = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let telling = ["model name", "flags", "CPU part", "Features"];
    let first_processor = info.lines().take_while(|line| !line.is_empty());
    let lines = first_processor.filter(|line| telling.iter().any(|name| line.starts_with(name)));
    store::digest(&Vec::from_iter(lines.map(str::as_bytes)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::size::Bytes;

    const SIZE: Size = Size { cpus: 2, memory: Bytes::gib(1), disk: Bytes::gib(8) };

    #[test]
    fn memory_fits_a_newer_qemu_but_no_other_size_processor_or_kernel() {
        let saved = Fit::here(Hardware::plain(Accel::Kvm), SIZE, (9, 2));
        assert_eq!(saved.misfit(&Fit { qemu: (10, 0), ..saved.clone() }), None);
        for (now, reason) in [
            (Fit { qemu: (9, 1), ..saved.clone() }, "newer QEMU 9.2"),
            (Fit { size: Size { cpus: 1, ..SIZE }, ..saved.clone() }, "another size"),
            (Fit { processor: "other".into(), ..saved.clone() }, "another processor"),
            (Fit { kernel: "0.1".into(), ..saved.clone() }, "kernel"),
        ] {
            assert!(saved.misfit(&now).unwrap().contains(reason));
        }
    }

    #[test]
    fn memory_of_format_1_is_a_bare_stream() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let line = serde_json::to_string(&Fit::here(Hardware::plain(Accel::Tcg), SIZE, (10, 0))).unwrap() + "\n";
        for before in ["", &line] {
            fs_err::write(&file, format!("{before}QEVM\nrest")).unwrap();
            let (fit, stream) = Fit::read(file.path()).unwrap();
            assert_eq!((fit.is_none(), &*std::io::read_to_string(stream).unwrap()), (before.is_empty(), "QEVM\nrest"));
        }
    }
}
