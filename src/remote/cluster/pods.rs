//! Making, watching and deleting pods and claims, through the user's kubectl.

use std::collections::BTreeSet;
use std::io::BufReader;
use std::process::{Child, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::{Value, json};

use super::Cluster;
use super::berth::{Berth, DEPOT};
use super::objects::{GRACE, OWNER_LABEL};
use crate::error::{Error, Result};
use crate::host::process::{self, run};
use crate::host::{cancel, programs, wait};
use crate::progress::Progress;
use crate::size::Bytes;

/// For a queue. A command that cannot say what it waits for gives up much sooner.
const WAIT_LIMIT: Duration = Duration::from_hours(6);
const SILENT_WAIT_LIMIT: Duration = Duration::from_secs(120);
/// Before the cluster is asked again, or for a pod's events.
const RETRY_AFTER: Duration = Duration::from_secs(10);
const LOOK_UP: Duration = Duration::from_millis(100);
const HOPELESS: [&str; 4] = ["CreateContainerConfigError", "ErrImageNeverPull", "ImagePullBackOff", "InvalidImageName"];

#[derive(Debug, PartialEq)]
pub enum Phase {
    /// No node takes it yet, for this reason.
    Queued(String),
    Starting,
    Running,
    /// It is ending, has ended or cannot start.
    Over(String),
}

impl Phase {
    fn of(pod: &Value) -> Self {
        let (status, text) = (&pod["status"], |value: &Value| value.as_str().map(str::to_owned));
        let container = &status["containerStatuses"][0]["state"];
        let mut conditions = status["conditions"].as_array().into_iter().flatten();
        let refusal = conditions.find(|it| it["type"] == "PodScheduled" && it["status"] == "False");
        match status["phase"].as_str() {
            _ if !pod["metadata"]["deletionTimestamp"].is_null() => Self::Over("it was deleted".into()),
            Some("Running") => Self::Running,
            Some("Succeeded" | "Failed") => {
                Self::Over(text(&status["message"]).or(text(&container["terminated"]["message"])).unwrap_or_default())
            }
            _ if HOPELESS.iter().any(|reason| container["waiting"]["reason"] == *reason) => {
                Self::Over(text(&container["waiting"]["message"]).unwrap_or_default())
            }
            _ => refusal.and_then(|it| text(&it["message"])).map_or(Self::Starting, |why| Self::Queued(gist(&why))),
        }
    }
}

/// Without what the scheduler adds on the ways out that it has tried.
fn gist(refusal: &str) -> String {
    refusal.split(". ").next().unwrap_or(refusal).trim_end_matches('.').to_owned()
}

/// The wait for one pod.
pub struct Wait<'a> {
    pub title: &'a str,
    /// `None` if there is nobody to tell.
    pub progress: Option<&'a dyn Progress>,
    pub began: Instant,
    pub reason: String,
}

impl Wait<'_> {
    fn go_on(&mut self, reason: Option<String>) -> Result<()> {
        if let Some(reason) = reason.filter(|reason| *reason != self.reason) {
            self.progress.inspect(|it| it.step(&format!("Waiting for the pod of {}: {reason}", self.title)));
            self.reason = reason;
        }
        let limit = if self.progress.is_some() { WAIT_LIMIT } else { SILENT_WAIT_LIMIT };
        match self.began.elapsed() > limit {
            true => Err(wait::timed_out(&format!("the pod of {}", self.title), limit).detail(&self.reason)),
            false => cancel::check(),
        }
    }
}

struct Watch(Child, Receiver<Phase>);

impl Drop for Watch {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

impl Cluster {
    fn ask(&self, words: &[&str], input: String) -> Result<String> {
        programs::find_executable("kubectl").ok_or_else(|| {
            Error::failed("not installed: kubectl").hint("get it from https://kubernetes.io/docs/tasks/tools/")
        })?;
        let answer = run(self.kubectl().args(words)).input(input).limit(GRACE * 3).text();
        let message = format!("cannot {} in {}/{}", words[0], self.context, self.namespace);
        answer.map_err(|error| if error.is_cancelled() { error } else { Error { message, ..error } })
    }

    pub(super) fn phase(&self, berth: &str) -> Result<Option<Phase>> {
        let pod =
            self.ask(&["get", "pod", &self.name_of(berth), "--ignore-not-found", "--output=json"], String::new())?;
        Ok(Some(pod.trim())
            .filter(|pod| !pod.is_empty())
            .map(serde_json::from_str)
            .transpose()?
            .as_ref()
            .map(Phase::of))
    }

    pub(super) fn has_claim(&self, berth: &str) -> Result<bool> {
        let found =
            self.ask(&["get", "pvc", &self.name_of(berth), "--ignore-not-found", "--output=name"], String::new())?;
        Ok(!found.trim().is_empty())
    }

    /// The ids of the berths whose pod runs.
    pub(super) fn running(&self) -> Result<BTreeSet<String>> {
        let own = format!("--selector={OWNER_LABEL}={}", self.owner);
        let pods: Value = serde_json::from_str(&self.ask(&["get", "pods", &own, "--output=json"], String::new())?)?;
        let running = pods["items"].as_array().into_iter().flatten().filter(|pod| Phase::of(pod) == Phase::Running);
        Ok(running.filter_map(|pod| Some(pod["metadata"]["name"].as_str()?.rsplit('-').next()?.to_owned())).collect())
    }

    /// With its claim, if it may have none yet.
    pub(super) fn create(&self, berth: &Berth, wait: &mut Wait) -> Result<()> {
        let claim = berth.claim.filter(|_| berth.is_new || berth.id == DEPOT);
        for object in claim.map(|size| self.claim(berth, size)).into_iter().chain([self.pod(berth)]) {
            while let Err(error) = self.ask(&["create", "--validate=false", "--filename=-"], object.to_string()) {
                let complaint = error.detail.as_deref().unwrap_or_default();
                match complaint.find("exceeded quota") {
                    _ if complaint.contains("(AlreadyExists)") => break,
                    // The quota is checked first, and counts one that exists twice.
                    Some(_) if object["kind"] != "Pod" && self.has_claim(&berth.id)? => break,
                    Some(at) => {
                        wait.go_on(Some(complaint[at..].trim().to_owned())).and_then(|()| wait::pause(RETRY_AFTER))?
                    }
                    None => return Err(error),
                }
            }
        }
        Ok(())
    }

    /// False if no node takes it at once, unless it `may_queue`.
    pub(super) fn await_start(&self, berth: &str, may_queue: bool, wait: &mut Wait) -> Result<bool> {
        let (mut watch, mut is_starting, mut last_news) = (self.watch(berth)?, true, Instant::now());
        loop {
            let phase = match watch.1.recv_timeout(LOOK_UP) {
                Err(RecvTimeoutError::Disconnected) => {
                    wait::pause(Duration::from_secs(1))?;
                    watch = self.watch(berth)?;
                    Some(self.phase(berth)?.unwrap_or(Phase::Over("it was deleted".into())))
                }
                phase => phase.ok(),
            };
            is_starting = phase.as_ref().map_or(is_starting, |phase| *phase == Phase::Starting);
            let reason = match phase {
                Some(Phase::Running) => return Ok(true),
                Some(Phase::Over(why)) => {
                    return Err(Error::failed(format!("the pod of {} does not start", wait.title)).detail(why));
                }
                Some(Phase::Queued(_)) if !may_queue => return Ok(false),
                Some(Phase::Queued(why)) => Some(self.with_advice(why)),
                _ if is_starting && last_news.elapsed() > RETRY_AFTER => {
                    last_news = Instant::now();
                    self.last_event(berth)
                }
                _ => None,
            };
            wait.go_on(reason)?;
        }
    }

    fn with_advice(&self, refusal: String) -> String {
        let lacks_kvm = self.options.kvm.as_ref().is_some_and(|device| refusal.contains(device));
        refusal + if lacks_kvm { " (it takes a device plugin for KVM, or `host add --no-kvm`)" } else { "" }
    }

    fn watch(&self, berth: &str) -> Result<Watch> {
        let mut kubectl = self.kubectl();
        kubectl.args(["get", "pod", &self.name_of(berth), "--watch", "--output=json"]);
        let mut child = process::spawn(kubectl.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()))?;
        let (output, (tell, told)) = (child.stdout.take().map(BufReader::new), mpsc::channel());
        std::thread::spawn(move || {
            let pods = serde_json::Deserializer::from_reader(output?).into_iter();
            pods.map_while(Result::ok).try_for_each(|pod: Value| tell.send(Phase::of(&pod))).ok()
        });
        Ok(Watch(child, told))
    }

    fn last_event(&self, berth: &str) -> Option<String> {
        let own = format!("--field-selector=involvedObject.name={}", self.name_of(berth));
        let words = ["get", "events", &own, "--sort-by=.lastTimestamp", "--output=json"];
        let events: Value = serde_json::from_str(&self.ask(&words, String::new()).ok()?).ok()?;
        Some(events["items"].as_array()?.last()?["message"].as_str()?.to_owned())
    }

    pub(super) fn delete(&self, berth: &str, kinds: &str, waits: bool) -> Result<()> {
        let words = ["delete", kinds, &self.name_of(berth), "--ignore-not-found", &format!("--wait={waits}")];
        self.ask(&words, String::new()).map(drop)
    }

    pub(super) fn grow_claim(&self, berth: &str, size: Bytes) -> Result<()> {
        self.patch(berth, "pvc", &json!({"resources": {"requests": {"storage": size.0.to_string()}}}))
    }

    /// Gives a pod that runs the time of a throwaway from now on. Kubernetes counts from the pod's start.
    pub(super) fn set_deadline(&self, berth: &str) -> Result<()> {
        let words = ["get", "pod", &self.name_of(berth), "--output=jsonpath-as-json={.status.startTime}"];
        let [began]: [Timestamp; 1] = serde_json::from_str(&self.ask(&words, String::new())?)?;
        let age = Duration::try_from(Timestamp::now().duration_since(began)).unwrap_or_default();
        self.patch(berth, "pod", &json!({"activeDeadlineSeconds": (age + self.options.deadline).as_secs().max(1)}))
    }

    fn patch(&self, berth: &str, kind: &str, spec: &Value) -> Result<()> {
        let change = format!("--patch={}", json!({"spec": spec}));
        self.ask(&["patch", kind, &self.name_of(berth), &change], String::new()).map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_says_why_it_does_not_run() {
        let phase = |status: Value| Phase::of(&json!({"status": status}));
        let message = "0/2 nodes are available: 2 Insufficient cpu. preemption: 0/2 nodes are available.";
        let queued = json!({"conditions": [{"type": "PodScheduled", "status": "False", "message": message}]});
        assert_eq!(phase(queued), Phase::Queued("0/2 nodes are available: 2 Insufficient cpu".into()));
        let waiting =
            |reason| json!({"containerStatuses": [{"state": {"waiting": {"reason": reason, "message": "why"}}}]});
        assert_eq!(phase(waiting("ContainerCreating")), Phase::Starting);
        assert_eq!(phase(waiting("ImagePullBackOff")), Phase::Over("why".into()));
        assert_eq!(phase(json!({"phase": "Failed", "message": "deadline"})), Phase::Over("deadline".into()));
        let leaving = json!({"metadata": {"deletionTimestamp": "now"}, "status": {"phase": "Running"}});
        assert!(matches!(Phase::of(&leaving), Phase::Over(_)));
    }
}
