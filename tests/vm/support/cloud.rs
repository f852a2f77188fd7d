//! A stand-in for Debian's published cloud image, served on loopback.

use std::path::{Path, PathBuf};

use serde_json::json;

use super::scenario::shared_home;
use super::{DEADLINE, FileServer, Scenario, write};

const SCRIPT: &str = include_str!("../../make-cloud-image.sh");

/// The folder with `cloud.qcow2` and its `SHA512SUMS`, which is kept between runs. `arch` is Debian's name for it.
pub fn cloud_image(scenario: &Scenario, arch: &str, packages: &str) -> PathBuf {
    let digest = bothy::store::digest(&[SCRIPT.as_bytes(), packages.as_bytes()]);
    let folder = shared_home().with_file_name(format!("cloud-{arch}-{}", &digest[..8]));
    if !folder.join("SHA512SUMS").exists() {
        let script = scenario.command("bash").arg("-c").arg(SCRIPT).arg("make-cloud-image");
        script.arg(arch).arg(&folder).words(packages).limit(2 * DEADLINE).ok();
    }
    folder
}

impl Scenario {
    /// From now on the default base is downloaded from this folder, as it is on every host but Debian.
    pub fn publish_base(&mut self, folder: &Path) -> FileServer {
        let server = FileServer::start(folder);
        let url = |file| format!("http://127.0.0.1:{}/{file}", server.port);
        let image = json!({"url": url("cloud.qcow2"), "checksums": url("SHA512SUMS")});
        let template = json!({"cloud_image": {"x86_64": image, "aarch64": image}});
        write(self.home.join("templates/debian-13.yaml"), template.to_string());
        self.variables.push(("BOTHY_BASE_SOURCE", "cloud-image".into()));
        server
    }
}
