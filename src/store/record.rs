//! JSON records that carry a format version and are replaced atomically.

use std::io;
use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
pub use crate::host::files::replace;

/// The newest format that this version reads, and the one that it writes.
pub const FORMAT: u32 = 1;

#[derive(Serialize)]
struct Versioned<'a, T> {
    format: u32,
    #[serde(flatten)]
    record: &'a T,
}

#[derive(Deserialize)]
struct Header {
    format: u32,
}

/// `None` if there is no such file. A damaged or newer one is an error.
pub fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let bytes = match fs_err::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        bytes => bytes?,
    };
    let damaged = |error| Error::failed(format!("{} is damaged: {error}", path.display()));
    let Header { format } = serde_json::from_slice(&bytes).map_err(damaged)?;
    if format > FORMAT {
        let message = format!("{} has format {format}, from a newer bothy; this one reads {FORMAT}", path.display());
        return Err(Error::failed(message).hint("upgrade bothy"));
    }
    serde_json::from_slice(&bytes).map(Some).map_err(damaged)
}

pub fn write<T: Serialize>(path: &Path, record: &T) -> Result<()> {
    let mut bytes = serde_json::to_vec_pretty(&Versioned { format: FORMAT, record })?;
    bytes.push(b'\n');
    replace(path, &bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, Deserialize, PartialEq, Serialize)]
    struct Note {
        text: String,
    }

    #[test]
    fn a_record_comes_back_and_a_newer_or_damaged_one_is_named() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("deep/note.json");
        assert_eq!(read::<Note>(&path).unwrap(), None);
        write(&path, &Note { text: "hello".into() }).unwrap();
        assert_eq!(read::<Note>(&path).unwrap().unwrap().text, "hello");

        std::fs::write(&path, r#"{"format": 2, "text": "hello"}"#).unwrap();
        assert!(read::<Note>(&path).unwrap_err().message.contains("newer bothy"));
        for damaged in ["", r#"{"format": 1, "te"#, r#"{"format": 1}"#, r#"{"text": "hello"}"#] {
            std::fs::write(&path, damaged).unwrap();
            assert!(read::<Note>(&path).unwrap_err().message.contains("is damaged"), "{damaged}");
        }
    }
}
