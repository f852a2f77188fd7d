//! The header of a qcow2 file. Read here because `qemu-img info` would be one more process for each layer, at every
//! start and sweep, and a Mac with vz has no `qemu-img`.

use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::error::{Context, Error, Result};
use crate::size::Bytes;

const MAX_NAME_BYTES: u64 = 1023;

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
