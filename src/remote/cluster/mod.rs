//! A Kubernetes namespace as a named host.
//!
//! Each VM has a *berth*: an engine of its own in a pod, with a claim for its state unless it is a throwaway. One more
//! berth, the *depot*, builds and keeps the images. A berth has a pod only while it is in use.

mod berth;
mod calls;
mod fleet;
mod objects;
mod pods;
mod spares;
mod steps;
mod supervisor;

use std::process::Command;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub(super) use self::berth::{folder_of, id_for};
pub use self::fleet::Fleet;
pub use self::supervisor::{POD_COMMAND, supervise};
use super::hosts;
use crate::error::{Error, Result};
use crate::host::programs;
use crate::store::Store;

pub const SCHEME: &str = "k8s://";
/// Whose home an engine in a pod serves. It never has another client.
pub(super) const CLIENT: &str = "pod";

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Cluster {
    context: String,
    namespace: String,
    /// Tells this client's pods and claims from others' in the namespace.
    owner: String,
    pub options: Options,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Options {
    /// The engine's container image.
    pub image: String,
    pub storage_class: Option<String>,
    /// The resource that stands for `/dev/kvm`. Without one, guests are emulated.
    pub kvm: Option<String>,
    /// Of a throwaway's pod.
    pub deadline: Duration,
}

impl Cluster {
    /// For the host that `store` is for.
    pub fn new(store: &Store, destination: &str, options: Options) -> Result<Self> {
        let (context, namespace) = split(destination)?;
        let owner = hosts::client_id(store)?;
        Ok(Self { context: context.to_owned(), namespace: namespace.to_owned(), owner, options })
    }

    fn kubectl(&self) -> Command {
        let mut kubectl = programs::command("kubectl");
        kubectl.args([format!("--context={}", self.context), format!("--namespace={}", self.namespace)]);
        kubectl
    }

    /// That of its pod, and of its claim.
    fn name_of(&self, berth: &str) -> String {
        format!("bothy-{}-{berth}", self.owner)
    }

    /// kubectl may drop what is under way when stdin ends, which a session's only does at its own end.
    pub(super) fn exec(&self, berth: &str, words: &[&str]) -> Command {
        let mut kubectl = self.kubectl();
        kubectl.args(["exec", "--stdin", "--container", objects::CONTAINER, &self.name_of(berth), "--"]).args(words);
        kubectl
    }
}

/// A context's name may have slashes, as those of EKS do.
fn split(destination: &str) -> Result<(&str, &str)> {
    let is_a_label = |name: &str| name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
    let parts = destination.strip_prefix(SCHEME).and_then(|rest| rest.trim_end_matches('/').rsplit_once('/'));
    parts.filter(|(context, namespace)| !context.is_empty() && is_a_label(namespace)).ok_or_else(|| {
        Error::usage(format!("`{destination}` is not of the form {SCHEME}CONTEXT/NAMESPACE"))
            .hint("`kubectl config get-contexts` lists the contexts")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_namespace_follows_the_last_slash() {
        assert_eq!(split("k8s://arn:aws:eks:1:cluster/big/vms/").unwrap(), ("arn:aws:eks:1:cluster/big", "vms"));
        for wrong in ["k8s://", "k8s://only", "k8s:///vms", "k8s://big/", "k8s://big/My VMs"] {
            assert!(split(wrong).is_err(), "{wrong}");
        }
    }
}
