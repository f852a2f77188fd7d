//! The baseline for a boot: QEMU by itself on bothy's base, with the stock initrd, units and devices.

use std::time::Instant;

use bothy::error::Error;
use serde_json::json;

use crate::samples::Samples;
use crate::support::{Cmd, SHORT_DEADLINE, Scenario, eventually_within, free_port, read, string, write};

const MAKE_SEED: &str = "/usr/sbin/mkfs.vfat -n CIDATA -C seed.img 1024; mcopy -i seed.img seed/* ::";

pub struct BareQemu<'a> {
    scenario: &'a Scenario,
    kernel_folder: String,
}

impl<'a> BareQemu<'a> {
    /// Boots once with cloud-init, which makes the keys and the network's settings.
    pub fn provision(scenario: &'a Scenario) -> Self {
        let base = scenario.layer("", "debian-13");
        let qemu = Self { scenario, kernel_folder: string(&base["path"]) };
        scenario.command("qemu-img").words("convert -O qcow2").arg(string(&base["disk"])).arg("bare.qcow2").ok();
        scenario.command("ssh-keygen").words("-q -t ed25519 -N '' -f key").ok();
        let user = json!({
            "ssh_authorized_keys": [read(scenario.dir.join("key.pub"))],
            "ssh_genkeytypes": ["ed25519"],
            // sshd would make the baseline wait for each login that was tried too early.
            "write_files": [{"path": "/etc/ssh/sshd_config.d/bench.conf", "content": "PerSourcePenalties no\n"}],
        });
        write(scenario.dir.join("seed/user-data"), format!("#cloud-config\n{user}\n"));
        write(scenario.dir.join("seed/meta-data"), "instance-id: bare\n");
        let network = json!({"version": 2, "ethernets": {"card": {"match": {"driver": "virtio_net"}, "dhcp4": true}}});
        write(scenario.dir.join("seed/network-config"), network.to_string());
        scenario.command("sh").arg("-ec").arg(MAKE_SEED).ok();
        let seed = "-drive if=virtio,file=seed.img,format=raw";
        qemu.boot("ds=nocloud", seed, "cloud-init status --wait || true", &mut Samples::default());
        qemu
    }

    pub fn time_a_boot(&self, samples: &mut Samples) {
        self.boot("cloud-init=disabled", "", "true", samples);
    }

    fn boot(&self, kernel_options: &str, devices: &str, command: &str, samples: &mut Samples) {
        let (port, accelerator, folder) = (free_port(), Scenario::accelerator(), &self.kernel_folder);
        let qemu = (self.scenario.command("qemu-system-x86_64"))
            .words(&format!("-machine q35,accel={accelerator} -cpu max -smp 2 -m 1024 -display none -serial stdio"))
            .words(&format!("-nic user,model=virtio,restrict=on,hostfwd=tcp:127.0.0.1:{port}-:22"))
            .words(&format!("-drive if=virtio,file=bare.qcow2 {devices}"))
            .words(&format!("-append 'root=/dev/vda rw console=ttyS0 {kernel_options}'"))
            .arg("-kernel")
            .arg(format!("{folder}/vmlinuz"))
            .arg("-initrd")
            .arg(format!("{folder}/initrd"));
        let mut running = samples.time(|| {
            let running = qemu.start();
            let began = Instant::now();
            let in_time = || (began.elapsed() < SHORT_DEADLINE).then_some(()).ok_or_else(|| Error::failed("no sshd"));
            bothy::guest::ssh::await_greeting(port, None, &in_time).unwrap();
            eventually_within(SHORT_DEADLINE, "a login", || self.ssh(port, command).run().status.success());
            running
        });
        eventually_within(SHORT_DEADLINE, "the guest to shut down", || {
            // The connection may be cut before it answers.
            self.ssh(port, "sudo systemctl poweroff").run();
            running.has_ended()
        });
        running.wait().exited(0);
    }

    fn ssh(&self, port: u16, command: &str) -> Cmd {
        let options = "-F none -i key -o BatchMode=yes -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null";
        self.scenario.command("ssh").words(&format!("{options} -p {port} debian@127.0.0.1")).arg(command)
    }
}
