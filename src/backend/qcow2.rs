//! The header of a qcow2 file. Read here because `qemu-img info` would be one more process for each layer, at every
//! start and sweep, and a Mac with vz has no `qemu-img`.

use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::error::{Context, Error, Result};
use crate::size::Bytes;

const MAX_NAME_BYTES: u64 = 1023;
/// The last byte of the features that a reader has to know, and the one that puts the data in another file.
const FEATURES_AT: u64 = 79;
const EXTERNAL_DATA: u8 = 1 << 2;
pub const EXTENSION: &str = ".qcow2";

pub struct Header {
    /// As the guest sees it.
    pub size: Bytes,
    pub backing_file: Option<String>,
}

impl Header {
    pub fn read(path: &Path) -> Result<Self> {
        Self::read_if_qcow2(path)?.ok_or_else(|| Error::failed(format!("{} is not a qcow2 file", path.display())))
    }

    pub fn read_if_qcow2(path: &Path) -> Result<Option<Self>> {
        let file = fs_err::File::open(path)?.into_file();
        let read = |offset: u64, length: u64| {
            let mut bytes = vec![0; length as usize];
            file.read_exact_at(&mut bytes, offset).context(path.display()).map(|()| bytes)
        };
        let start = if file.metadata()?.len() < 32 { Vec::new() } else { read(0, 32)? };
        if !start.starts_with(b"QFI\xfb") {
            return Ok(None);
        }
        let number =
            |range: std::ops::Range<usize>| start[range].iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte));
        let backing_file = match number(8..16) {
            0 => None,
            offset => Some(String::from_utf8_lossy(&read(offset, number(16..20).min(MAX_NAME_BYTES))?).into_owned()),
        };
        Ok(Some(Self { size: Bytes(number(24..32)), backing_file }))
    }
}

/// For a file from elsewhere: QEMU would let its guest read any other that it names.
pub fn check_rests_on(path: &Path, layer: Option<&str>) -> Result<()> {
    let (header, mut features) = (Header::read(path)?, [0]);
    fs_err::File::open(path)?.file().read_exact_at(&mut features, FEATURES_AT)?;
    if header.backing_file != layer.map(|layer| format!("{layer}{EXTENSION}")) || features[0] & EXTERNAL_DATA != 0 {
        return Err(Error::failed("it names a file that is not part of the VM"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_disk_from_elsewhere_can_name_only_its_own_layer() {
        let folder = tempfile::tempdir().unwrap();
        for (options, layer, is_taken) in [
            ("compat=1.1", None, true),
            ("backing_file=a.qcow2,backing_fmt=qcow2", Some("a"), true),
            ("backing_file=a.qcow2,backing_fmt=qcow2", None, false),
            ("backing_file=../a.qcow2,backing_fmt=raw", Some("a"), false),
            ("data_file=other", None, false),
        ] {
            let mut create = crate::host::programs::Program::QemuImg.command().unwrap();
            create.args(["create", "-qu", "-f", "qcow2", "-o", options, "disk", "1M"]).current_dir(&folder);
            assert!(create.status().unwrap().success());
            assert_eq!(check_rests_on(&folder.path().join("disk"), layer).is_ok(), is_taken, "{options}");
        }
    }
}
