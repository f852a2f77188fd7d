//! What Lima lists and logs: one JSON object a line, with zero values left out.

use serde::Deserialize;

use crate::error::{Context, Result};
use crate::size::{Bytes, Size};

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Listed {
    pub name: String,
    status: String,
    pub vm_type: String,
    pub cpus: u32,
    memory: u64,
    pub disk: u64,
    additional_disks: Vec<AdditionalDisk>,
    pub ssh_local_port: u16,
}

#[derive(Debug, Deserialize)]
struct AdditionalDisk {
    name: String,
}

impl Listed {
    /// Its processes are up, which does not mean that the guest is.
    pub fn is_running(&self) -> bool {
        self.status == "Running"
    }

    pub fn size(&self) -> Size {
        Size { cpus: self.cpus, memory: Bytes(self.memory), disk: Bytes(self.disk) }
    }

    pub fn data_disk(&self) -> Option<&str> {
        self.additional_disks.first().map(|disk| disk.name.as_str())
    }
}

pub fn parse(output: &str) -> Result<Vec<Listed>> {
    output.lines().map(|line| serde_json::from_str(line).context("cannot read Lima's list of instances")).collect()
}

pub fn parse_disk_size(output: &str) -> Result<Bytes> {
    #[derive(Deserialize)]
    struct Disk {
        size: u64,
    }
    // Lima exits with 0 and prints nothing for a disk that it cannot read.
    let disk: Disk = serde_json::from_str(output).context("Lima cannot read the data disk")?;
    Ok(Bytes(disk.size))
}

pub fn qemu_errors(host_agent_log: &str) -> Vec<String> {
    #[derive(Deserialize)]
    struct Entry {
        msg: String,
    }
    let entries = host_agent_log.lines().filter_map(|line| serde_json::from_str::<Entry>(line).ok());
    entries.filter_map(|entry| Some(entry.msg.strip_prefix("qemu[stderr]: ")?.to_owned())).collect()
}

/// The fixtures are what limactl 2.2.0 printed, with the home folder's path changed.
#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_running_vm_a_stopped_layer_and_a_base_that_never_started() {
        let listed = parse(include_str!("../../../tests/fixtures/lima/list.jsonl")).unwrap();
        let [vm, layer, base] = &listed[..] else { panic!("{listed:?}") };
        assert!(vm.is_running() && !layer.is_running() && !base.is_running());
        assert_eq!(vm.size(), Size { cpus: 2, memory: Bytes::gib(1), disk: Bytes::gib(8) });
        assert_eq!((vm.data_disk(), layer.data_disk()), (Some("bdd45364b9"), None));
        assert_eq!((vm.ssh_local_port, base.ssh_local_port), (43109, 0));
        assert_eq!((vm.name.as_str(), vm.vm_type.as_str()), ("84f22b7a8e", "qemu"));
    }

    #[test]
    fn qemus_errors_are_picked_from_the_host_agents_log() {
        let log = r#"{"level":"debug","msg":"Using internal driver \"qemu\""}
{"level":"debug","msg":"qemu[stderr]: qemu-system-x86_64: cannot set up guest memory"}
{"level":"in"#;
        assert_eq!(qemu_errors(log), ["qemu-system-x86_64: cannot set up guest memory"]);
    }

    #[test]
    fn a_disk_has_a_size_and_silence_is_an_error() {
        let output = include_str!("../../../tests/fixtures/lima/disk-list.jsonl");
        assert_eq!(parse_disk_size(output).unwrap(), Bytes::gib(8));
        assert!(parse_disk_size("").is_err());
    }
}
