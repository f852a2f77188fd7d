//! A berth's pod and claim, as Kubernetes takes them.

use std::time::Duration;

use serde_json::{Value, json};

use super::berth::{Berth, DEPOT};
use super::{Cluster, POD_COMMAND};
use crate::engine::stock::ADDRESS_VARIABLE;
use crate::size::Bytes;

pub const CONTAINER: &str = "engine";
pub const OWNER_LABEL: &str = "bothy-owner";
/// The account in the container file.
const USER: u32 = 1000;
const HOME: &str = "/data";
/// What QEMU and the engine take beside a guest's memory.
const OVERHEAD: Bytes = Bytes(384 << 20);
/// That of a VM which builds a layer.
const BUILDER_MEMORY: Bytes = Bytes::gib(2);
/// For a guest to shut down.
pub const GRACE: Duration = Duration::from_secs(120);
/// How long a pod stays once nothing uses it. The next VM may soon want the depot.
const LINGER_SECONDS: u32 = 60;
const DEPOT_LINGER_SECONDS: u32 = 300;

impl Cluster {
    fn metadata(&self, berth: &Berth) -> Value {
        let labels =
            json!({"app.kubernetes.io/name": "bothy", OWNER_LABEL: self.owner, "bothy-vm": berth.names.first()});
        json!({"name": self.name_of(&berth.id), "labels": labels})
    }

    pub(super) fn claim(&self, berth: &Berth, size: Bytes) -> Value {
        json!({
            "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": self.metadata(berth),
            "spec": {
                "accessModes": ["ReadWriteOnce"],
                "storageClassName": self.options.storage_class,
                "resources": {"requests": {"storage": size.0.to_string()}},
            },
        })
    }

    /// It meets the Pod Security Standard `restricted`.
    pub(super) fn pod(&self, berth: &Berth) -> Value {
        let (is_depot, options) = (berth.id == DEPOT, &self.options);
        let memory = berth.room.map(|room| room.memory).or(is_depot.then_some(BUILDER_MEMORY));
        let mut resources = json!({"requests": {
            "cpu": berth.room.map_or("100m".to_owned(), |room| room.cpus.to_string()),
            "memory": (memory.unwrap_or_default().0 + OVERHEAD.0).to_string(),
        }});
        if let Some(device) = options.kvm.as_ref().filter(|_| memory.is_some()) {
            resources["limits"] = json!({device: "1"});
        }
        let accelerator = if options.kvm.is_some() { "kvm" } else { "tcg" };
        let settings = [("BOTHY_HOME", HOME), ("BOTHY_BACKEND", "qemu"), ("BOTHY_ACCEL", accelerator)];
        let settings = settings.into_iter().chain((!is_depot).then_some(("BOTHY_REFRESH_DAYS", "0")));
        let address = json!({"name": ADDRESS_VARIABLE, "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}});
        let variables = settings.map(|(name, value)| json!({"name": name, "value": value})).chain([address]);
        let state = match berth.claim {
            Some(_) => json!({"name": "state", "persistentVolumeClaim": {"claimName": self.name_of(&berth.id)}}),
            None => json!({"name": "state", "emptyDir": {}}),
        };
        let linger = if is_depot { DEPOT_LINGER_SECONDS } else { LINGER_SECONDS };
        json!({
            "apiVersion": "v1", "kind": "Pod", "metadata": self.metadata(berth),
            "spec": {
                "restartPolicy": "Never",
                "activeDeadlineSeconds": berth.claim.is_none().then(|| options.deadline.as_secs().max(1)),
                "terminationGracePeriodSeconds": GRACE.as_secs(),
                "automountServiceAccountToken": false,
                "enableServiceLinks": false,
                "securityContext": {
                    "runAsNonRoot": true, "runAsUser": USER, "runAsGroup": USER, "fsGroup": USER,
                    // Each start would open the keys to the group, and ssh refuses such keys.
                    "fsGroupChangePolicy": "OnRootMismatch",
                    "seccompProfile": {"type": "RuntimeDefault"},
                },
                "volumes": [state, {"name": "tmp", "emptyDir": {}}],
                "containers": [{
                    "name": CONTAINER,
                    "image": options.image,
                    "command": ["tini", "--", "bothy", POD_COMMAND, linger.to_string()],
                    "envFrom": [{"configMapRef": {"name": "bothy", "optional": true}}],
                    "env": Vec::from_iter(variables),
                    "resources": resources,
                    "terminationMessagePolicy": "FallbackToLogsOnError",
                    "volumeMounts": [{"name": "state", "mountPath": HOME}, {"name": "tmp", "mountPath": "/tmp"}],
                    "securityContext": {
                        "allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]},
                    },
                }],
            },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::super::Options;
    use super::*;
    use crate::size::Size;

    #[test]
    fn only_a_pod_that_may_run_a_guest_asks_for_kvm_and_only_a_throwaway_has_a_deadline() {
        let (kvm, deadline) = (Some("example/kvm".to_owned()), Duration::from_secs(9));
        let options = Options { image: "engine".into(), storage_class: None, kvm, deadline };
        let cluster = Cluster { context: "test".into(), namespace: "vms".into(), owner: "me".into(), options };
        let asked = |id: &str, room, claim| {
            let spec = &cluster.pod(&Berth { id: id.into(), room, claim, ..Berth::default() })["spec"];
            let resources = &spec["containers"][0]["resources"];
            json!([resources["requests"]["cpu"], resources["limits"]["example/kvm"], spec["activeDeadlineSeconds"]])
        };
        let (size, claim) = (Size { cpus: 3, memory: Bytes::gib(1), disk: Bytes::gib(8) }, Some(Bytes::gib(9)));
        assert_eq!(asked("1", Some(size), claim), json!(["3", "1", null]));
        assert_eq!(asked("1", Some(size), None), json!(["3", "1", 9]));
        assert_eq!(asked("1", None, claim), json!(["100m", null, null]));
        assert_eq!(asked(DEPOT, None, claim), json!(["100m", "1", null]));
    }
}
