//! The baseline for a new VM: Lima by itself, in plain mode and with cloud-init, on bothy's base and size.

use serde_json::json;

use crate::samples::Samples;
use crate::support::{Cmd, Scenario, string, write};

const SOURCE: &str = "source";
const CLONE: &str = "clone";

pub struct BareLima {
    home: tempfile::TempDir,
}

impl BareLima {
    pub fn is_installed() -> bool {
        which::which("limactl").is_ok()
    }

    /// Boots one instance and stops it, ready to be cloned.
    pub fn provision(scenario: &Scenario) -> Self {
        // Short for Lima's sockets, and on disk like bothy's images.
        let lima = Self { home: tempfile::tempdir_in("/var/tmp").unwrap() };
        let base = scenario.layer("", "debian-13");
        let folder = string(&base["path"]);
        let config = json!({
            "vmType": "qemu",
            "plain": true,
            "cpus": 2,
            "memory": "1GiB",
            "disk": "8GiB",
            "propagateProxyEnv": false,
            "hostResolver": {"enabled": false},
            "firmware": {"legacyBIOS": true},
            "images": [{
                "location": base["disk"],
                "arch": "x86_64",
                "kernel": {"location": format!("{folder}/vmlinuz"), "cmdline": "root=/dev/vda rw console=ttyS0"},
                "initrd": {"location": format!("{folder}/initrd")},
            }],
        });
        let file = scenario.dir.join("bare.yaml");
        write(&file, config.to_string());
        lima.limactl(&format!("create --name {SOURCE}")).arg(file).ok();
        lima.limactl(&format!("start {SOURCE}")).ok();
        lima.limactl(&format!("stop {SOURCE}")).ok();
        lima
    }

    pub fn time_a_new_vm(&self, samples: &mut Samples) {
        samples.time(|| {
            for arguments in
                [format!("clone {SOURCE} {CLONE}"), format!("start {CLONE}"), format!("shell {CLONE} true")]
            {
                self.limactl(&arguments).ok();
            }
        });
        self.limactl(&format!("delete --force {CLONE}")).ok();
    }

    /// Leaves the source stopped, which spares the baseline a second boot.
    pub fn time_a_fork(&self, samples: &mut Samples) {
        self.limactl(&format!("start {SOURCE}")).ok();
        samples.time(|| {
            for arguments in [format!("stop {SOURCE}"), format!("clone {SOURCE} {CLONE}"), format!("start {CLONE}")] {
                self.limactl(&arguments).ok();
            }
        });
    }

    fn limactl(&self, arguments: &str) -> Cmd {
        let limactl = Cmd::new("limactl").arg("--tty=false").words(arguments).env("LIMA_HOME", self.home.path());
        match Scenario::accelerator().as_str() {
            "tcg" => limactl.env("QEMU_SYSTEM_X86_64", "qemu-system-x86_64 -machine q35 -accel tcg -cpu max"),
            _ => limactl,
        }
    }
}

impl Drop for BareLima {
    fn drop(&mut self) {
        self.limactl(&format!("delete --force {CLONE} {SOURCE}")).run();
    }
}
