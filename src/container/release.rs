//! Telling an image's distribution from its lowest layer, before the rest is pulled and a VM is started for it.
//!
//! What this cannot read is left to the builder, which looks again.

use std::io::{BufReader, Read};
use std::path::Path;

use crate::error::{Error, Result};

const FILES: [&str; 2] = ["etc/os-release", "usr/lib/os-release"];
const MAX_READ_BYTES: u64 = 1 << 30;

pub fn check_family(layer: &Path) -> Result<()> {
    let Some(release) = read(layer) else { return Ok(()) };
    let field = |name: &str| {
        release.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default().trim_matches(['"', '\''])
    };
    if [field("ID="), field("ID_LIKE=")].join(" ").split(' ').any(|id| ["debian", "ubuntu"].contains(&id)) {
        return Ok(());
    }
    let name = [field("PRETTY_NAME="), field("NAME="), field("ID=")].into_iter().find(|name| !name.is_empty());
    Err(Error::usage(format!("it is {}, and bothy boots only Debian's family", name.unwrap_or("of no distribution")))
        .hint("most images have such a tag, like trixie, bookworm or slim"))
}

fn read(layer: &Path) -> Option<String> {
    let unzipped = flate2::bufread::MultiGzDecoder::new(BufReader::new(std::fs::File::open(layer).ok()?));
    let mut archive = tar::Archive::new(unzipped.take(MAX_READ_BYTES));
    // Raw, or a long name would be held in memory whole.
    let file = archive.entries().ok()?.raw(true).map_while(Result::ok).find(|entry| {
        let is_it = |path: &Path| FILES.iter().any(|file| path.strip_prefix(".").unwrap_or(path) == Path::new(file));
        entry.header().entry_type().is_file() && entry.path().is_ok_and(|path| is_it(&path))
    })?;
    std::io::read_to_string(file.take(1 << 12)).ok()
}
