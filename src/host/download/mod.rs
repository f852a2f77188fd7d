//! Downloading a file and checking it against the checksums published beside it.

mod transfer;

use std::io::Write;
use std::path::Path;
use std::time::Duration;

use sha2::digest::DynDigest;
use sha2::{Sha256, Sha512};
use url::Url;

use super::http::{parse, shown};
use crate::error::{Context, Error, Result};
use crate::progress::Progress;

/// How long a server may send nothing. There is no limit on the whole, so a slow download continues.
const STALL_LIMIT: Duration = Duration::from_secs(60);
const MAX_CHECKSUMS_BYTES: usize = 4 << 20;

/// Saves `url` as `to`, if it matches its line in a file such as `SHA256SUMS` or `SHA512SUMS`.
///
/// A failure leaves `to` as it was.
pub fn checked(url: &str, checksums_url: &str, to: &Path, progress: &dyn Progress) -> Result<()> {
    let (url, checksums_url) = (parse(url)?, parse(checksums_url)?);
    let name = url.path().rsplit('/').next().unwrap_or_default();
    let name = percent_encoding::percent_decode_str(name).decode_utf8_lossy();
    let checksums = fetch_checksums(&checksums_url).context(format!("cannot download {}", shown(&checksums_url)))?;
    let checksum = published_checksum(&checksums, &name)
        .ok_or_else(|| Error::failed(format!("{} has no SHA-256 or SHA-512 line for {name}", shown(&checksums_url))))?;
    save((&url, None), Some(checksum), to, progress, || {
        format!("{name} does not match its checksum in {}", shown(&checksums_url))
    })
}

/// The same for a file that an API has named, with the bearer token and the SHA-256 that came along.
pub fn named(url: &str, token: Option<&str>, sha256: Option<&str>, to: &Path, progress: &dyn Progress) -> Result<()> {
    let (url, sum) = (parse(url)?, sha256.map(|sum| hex::decode(sum).unwrap_or_default()));
    let checksum = sum.map(|sum| (sum, Box::new(Sha256::default()) as _));
    save((&url, token), checksum, to, progress, || format!("{} does not match its checksum", shown(&url)))
}

/// The expected digest, and what makes one of its kind.
type Checksum = (Vec<u8>, Box<dyn DynDigest>);

fn save(
    source: (&Url, Option<&str>),
    mut checksum: Option<Checksum>,
    to: &Path,
    progress: &dyn Progress,
    mismatch: impl FnOnce() -> String,
) -> Result<()> {
    let folder = to.parent().unwrap_or(Path::new("."));
    let mut file = tempfile::NamedTempFile::new_in(folder).context(format!("cannot write in {}", folder.display()))?;
    let mut done = 0;
    transfer::get(source, STALL_LIMIT, |chunk, total| {
        file.write_all(chunk)?;
        checksum.iter_mut().for_each(|(_, hasher)| hasher.update(chunk));
        done += chunk.len() as u64;
        progress.bytes(done, total);
        Ok(())
    })
    .context(format!("cannot download {}", shown(source.0)))?;

    let digests = checksum.map(|(expected, hasher)| (expected, hasher.finalize()));
    if let Some((expected, actual)) = digests.filter(|(expected, actual)| **expected != **actual) {
        return Err(Error::failed(mismatch())
            .detail(format!("expected {}\nreceived {}", hex::encode(expected), hex::encode(actual)))
            .hint("try again: the server may have been in the middle of an update"));
    }
    file.as_file().sync_all()?;
    file.persist(to).map_err(|failure| failure.error).context(format!("cannot write {}", to.display()))?;
    Ok(())
}

fn fetch_checksums(url: &Url) -> Result<String> {
    let mut bytes = Vec::new();
    transfer::get((url, None), STALL_LIMIT, |chunk, _| {
        bytes.extend_from_slice(chunk);
        if bytes.len() > MAX_CHECKSUMS_BYTES { Err(Error::failed("too large for a list of checksums")) } else { Ok(()) }
    })?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// The checksum on the line `HASH  name` or `HASH *name`, and the hasher that its length implies.
fn published_checksum(checksums: &str, name: &str) -> Option<Checksum> {
    checksums.lines().find_map(|line| {
        let (hash, listed) = line.trim().split_once(' ')?;
        let listed = listed.strip_prefix([' ', '*']).unwrap_or(listed).trim_start_matches("./");
        let hash = hex::decode(hash).ok().filter(|_| listed == name)?;
        let hasher: Box<dyn DynDigest> = match hash.len() {
            32 => Box::new(Sha256::default()),
            64 => Box::new(Sha512::default()),
            _ => return None,
        };
        Some((hash, hasher))
    })
}

#[cfg(test)]
mod tests;
