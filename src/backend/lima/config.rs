//! What Lima is told. Nothing here comes from a project file but numbers.

use std::path::Path;

use serde_json::{Value, json};

use crate::backend::accel::Accel;
use crate::backend::{Arch, Hypervisor, INITRD, Instance, KERNEL, MANAGER, MANAGER_HOME, MANAGER_UID};
use crate::error::{Error, Result};
use crate::size::Bytes;

/// The template of a base. Every other instance descends from one by `limactl clone`.
pub fn template(instance: &Instance, image: &Path, arch: Arch, hypervisor: Hypervisor) -> Value {
    let mut image = json!({"location": image, "arch": arch.name()});
    if let Some(folder) = &instance.kernel_dir {
        image["kernel"] = json!({"location": folder.join(KERNEL), "cmdline": Accel::Kvm.kernel_command_line(arch)});
        image["initrd"] = json!({"location": folder.join(INITRD)});
    }
    json!({
        "minimumLimaVersion": "2.1.0",
        "vmType": hypervisor.name(),
        // No mounts, no port forwards, no guest agent and no containerd.
        "plain": true,
        "propagateProxyEnv": false,
        "hostResolver": {"enabled": false},
        "firmware": {"legacyBIOS": hypervisor == Hypervisor::Qemu && arch == Arch::X86_64},
        "images": [image],
        "user": {"name": MANAGER, "uid": MANAGER_UID, "home": MANAGER_HOME, "comment": MANAGER},
        "cpus": instance.size.cpus,
        "memory": mebibytes(instance.size.memory),
        "disk": mebibytes(instance.size.disk),
    })
}

/// An expression for `limactl edit --set`.
pub fn edits(instance: &Instance) -> String {
    // Left to format a disk, Lima wipes it on any boot on which it misses its label.
    let disks: Vec<Value> = instance.data_disk.iter().map(|disk| json!({"name": disk, "format": false})).collect();
    let size = instance.size;
    let (memory, disk) = (mebibytes(size.memory), mebibytes(size.disk));
    format!(r#".cpus = {} | .memory = "{memory}" | .disk = "{disk}" | .additionalDisks = {}"#, size.cpus, json!(disks))
}

/// For vz, where a shared folder and Rosetta are Lima's to give, and plain mode drops both.
pub fn vz_edits(share: Option<&Path>, rosetta: bool, ssh_port: u16) -> String {
    // Lima reads a location as a template.
    let mount =
        |folder: &Path| json!({"location": folder.to_string_lossy().replace("{{", r#"{{"{{"}}"#), "writable": true});
    let mounts = Vec::from_iter(share.map(mount));
    let ignored = json!([{"guestIP": "0.0.0.0", "proto": "any", "ignore": true}]);
    let settings = [
        (".plain", json!(mounts.is_empty() && !rosetta)),
        (".mounts", json!(mounts)),
        (".mountType", json!("virtiofs")),
        (".vmOpts.vz.rosetta.enabled", json!(rosetta)),
        (".containerd", json!({"system": false, "user": false})),
        (".portForwards", ignored),
        (".ssh.localPort", json!(ssh_port)),
    ];
    settings.map(|(key, value)| format!("{key} = {value}")).join(" | ")
}

/// The variable that names Lima's QEMU, and its value. Lima itself takes KVM whenever `/dev/kvm` exists.
pub fn qemu_override(program: &Path, arch: Arch, accel: Accel, boots_kernel: bool) -> Result<(String, String)> {
    let mut words = vec![program.to_string_lossy().into_owned()];
    if accel == Accel::Tcg {
        // Lima names its accelerator in `-machine` with `/dev/kvm`, and in `-accel` without. Both must be displaced.
        let board = if arch == Arch::Aarch64 { "virt" } else { "q35,vmport=off" };
        words.extend(["-machine", board, "-accel", "tcg", "-cpu", accel.cpu_model(arch)].map(str::to_owned));
        if boots_kernel {
            words.extend(["-append".to_owned(), accel.kernel_command_line(arch)]);
        }
    }
    let value = shlex::try_join(words.iter().map(String::as_str)).map_err(|error| Error::failed(error.to_string()))?;
    Ok((format!("QEMU_SYSTEM_{}", arch.name().to_uppercase()), value))
}

fn mebibytes(size: Bytes) -> String {
    format!("{}MiB", size.0.div_ceil(1 << 20))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::size::Size;

    fn instance() -> Instance {
        let size = Size { cpus: 3, memory: Bytes::mib(1536), disk: Bytes::gib(8) };
        Instance {
            id: "1d".into(),
            system_disk: "5a".into(),
            data_disk: Some("1e10".into()),
            size,
            kernel_dir: None,
            extras: Default::default(),
        }
    }

    #[test]
    fn a_mac_gets_vz_and_shares_nothing() {
        let template = template(&instance(), Path::new("/a b/disk.qcow2"), Arch::Aarch64, Hypervisor::Vz);
        assert_eq!((&template["vmType"], &template["plain"]), (&json!("vz"), &json!(true)));
        assert_eq!(template["images"], json!([{"location": "/a b/disk.qcow2", "arch": "aarch64"}]));
        assert!(template.get("base").is_none() && template.get("mounts").is_none());
    }

    #[test]
    fn vz_leaves_plain_mode_only_for_a_share_or_rosetta() {
        assert!(vz_edits(None, false, 22).starts_with(".plain = true | .mounts = []"));
        let edits = vz_edits(None, true, 22);
        assert!(edits.starts_with(".plain = false") && edits.contains("rosetta.enabled = true"), "{edits}");
        let edits = vz_edits(Some(Path::new("/a \" | b")), false, 22);
        assert!(edits.starts_with(r#".plain = false | .mounts = [{"location":"/a \" | b","#), "{edits}");
    }

    #[test]
    fn lima_never_formats_the_data_disk() {
        let expected = r#".cpus = 3 | .memory = "1536MiB" | .disk = "8192MiB" | .additionalDisks = "#;
        let edits = edits(&instance());
        let disks: Value = serde_json::from_str(edits.strip_prefix(expected).unwrap()).unwrap();
        assert_eq!(disks, json!([{"name": "1e10", "format": false}]));
    }

    #[test]
    fn only_emulation_overrides_limas_options() {
        let (variable, value) = qemu_override(Path::new("/a b/qemu"), Arch::Aarch64, Accel::Kvm, true).unwrap();
        assert_eq!((variable.as_str(), value.as_str()), ("QEMU_SYSTEM_AARCH64", "'/a b/qemu'"));
        let (_, value) = qemu_override(Path::new("/qemu"), Arch::X86_64, Accel::Tcg, false).unwrap();
        assert_eq!(shlex::split(&value).unwrap()[1..5], ["-machine", "q35,vmport=off", "-accel", "tcg"]);
    }
}
