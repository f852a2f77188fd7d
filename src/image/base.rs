//! Getting a base's disk image, or another large file: bootstrapped from the host's apt mirror, downloaded, or already on disk.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::log::Log;
use super::recipe::Source;
use crate::error::{Context, Error, Result};
use crate::host::mirrors::Mirrors;
use crate::host::process::run;
use crate::host::programs::Program;
use crate::host::{download, user_namespaces};
use crate::progress::Progress;
use crate::store;

/// Returns the image's path. A bootstrapped base also leaves its kernel and initrds in `folder`.
pub fn fetch(name: &str, source: &Source, folder: &Path, log: &Log, progress: &dyn Progress) -> Result<PathBuf> {
    let image = folder.join("disk.qcow2");
    match source {
        Source::File { path, .. } => return Ok(fs_err::canonicalize(path)?),
        Source::Download { url, checksums } => {
            progress.step(&format!("Downloading {name}"));
            download::checked(url, checksums, &image, progress)?;
        }
        Source::Bootstrap { suite, script, small_initrd_script } => {
            progress.step(&format!("Making {name} with mmdebstrap"));
            let mut bash = Command::new("bash");
            bash.args(["-c", script, "bootstrap"]).args(apt_sources(suite)?).current_dir(folder);
            bash.env("MODE", if rustix::process::geteuid().is_root() { "root" } else { "unshare" });
            bash.env("SMALL_INITRD_SCRIPT", small_initrd_script);
            // The user's own temporary folder may be closed to the ids under which mmdebstrap works, or small.
            bash.env("TMPDIR", "/var/tmp").env("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin");
            log.record(run(&mut bash)).context("mmdebstrap").map_err(user_namespaces::explain)?;

            let mut convert = Program::QemuImg.command()?;
            log.record(run(convert
                .args(["convert", "-f", "raw", "-O", "qcow2", "disk.raw"])
                .arg(&image)
                .current_dir(folder)))?;
            store::remove(&folder.join("disk.raw"))?;
        }
    }
    Ok(image)
}

fn apt_sources(suite: &str) -> Result<Vec<String>> {
    let mirrors = Mirrors::of_host();
    let main = mirrors.debian.ok_or_else(|| {
        Error::failed("apt on this host names no Debian mirror")
            .hint("use the cloud image: BOTHY_BASE_SOURCE=cloud-image")
    })?;
    let security = mirrors.debian_security.map(|mirror| format!("deb {mirror} {suite}-security main"));
    Ok([format!("deb {main} {suite} main")].into_iter().chain(security).collect())
}
