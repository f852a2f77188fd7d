//! Real guests in real pods, on two nodes of two processors each, as a user who has only the role in `kubernetes/`.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::rig;
use crate::support::{
    Project, SHORT_DEADLINE, Scenario, Signal, check_all, eventually, eventually_within, get, items, read, read_json,
    string, write,
};

const ADD: &str = "host add fleet k8s://test/vms --no-kvm --image";
const IMAGE: &str = "localhost/bothy:test";
const FILE: &str = r#"cpus: 1
packs: [stamp]
ports: [8000]
secrets: [T_TOKEN]
start: exec perl -MIO::Socket -e '$s = IO::Socket::INET->new(LocalAddr => "127.0.0.1:8000", Listen => 9, Reuse => 1);
  while ($c = $s->accept) { 1 while <$c> =~ /\S/; print $c "HTTP/1.0 200 OK\r\n\r\n", `cat README`; close $c }'"#;
const DEADLINE: u64 = 24 * 3600;
const SMALL: &str = "cpus: 1\npacks: [stamp]";

#[test]
#[ignore = "needs VM tools"]
fn vms_run_in_pods() {
    let mut scenario = Scenario::begin().on_an_empty_home().with_the_setup_cache();
    scenario.variables.push(("KUBECONFIG", rig().join("user.yaml").into()));
    scenario.own_pack(
        "stamp",
        &[("pack.yaml", "description: a mark\n"), ("install.sh", "#!/bin/sh\ndate +%N >/etc/stamp\n")],
    );
    scenario.bothy("host add fleet k8s://test/vms").exits(2).says("--image");
    scenario.bothy("host add fleet k8s://test/default --no-kvm --image").arg(IMAGE).exits(1).says("forbidden");
    let mut waiting = scenario.bothy("host add fleet k8s://test/vms --image").arg(IMAGE).start();
    eventually("it to miss KVM", || waiting.stderr().contains("--no-kvm"));
    waiting.signal(Signal::TERM);
    waiting.wait().exited(130);
    scenario.bothy(ADD).arg(IMAGE).ok().says("is added");
    scenario.bothy("host use fleet").ok();

    let project = scenario.checkout("t-pod", FILE);
    write(scenario.dir.join("token"), "of the laptop");
    project.bothy("secrets set T_TOKEN file:../token --vm t-pod").ok();
    project.bothy("up --yes").ok().says("building stamp");
    check_all!(
        &project,
        [
            it_works_as_anywhere_in_a_pod_without_privileges,
            down_frees_the_pod_and_a_resize_gets_another,
            an_evicted_vm_is_shut_down_and_comes_back,
            a_fork_gets_its_own_pod_and_the_trash_keeps_its_claim,
            a_claim_that_is_missing_is_not_replaced,
            more_shards_than_fit_queue_and_share_image_and_setup,
            a_throwaway_goes_without_its_client,
            a_pool_waits_in_pods,
            the_depot_comes_back_under_a_full_quota,
            a_vm_that_queues_for_long_keeps_its_checkout,
            it_moves_here_and_back,
            an_upgrade_asks_and_nothing_is_left,
        ]
    );
}

fn admin(project: &Project, words: &str) -> String {
    let kubectl = project.scenario.command("kubectl").env("KUBECONFIG", rig().join("admin.yaml"));
    kubectl.words("--namespace vms").words(words).ok().text()
}

/// Not the depot's, and none that is being deleted.
fn objects(project: &Project, kind: &str) -> Vec<Value> {
    let all: Value = serde_json::from_str(&admin(project, &format!("get {kind} --output json"))).unwrap();
    let is_of_a_vm = |it: &&Value| !name(it).ends_with("-images") && it["metadata"]["deletionTimestamp"].is_null();
    items(&all["items"]).iter().filter(is_of_a_vm).cloned().collect()
}

fn counts(project: &Project) -> [usize; 2] {
    ["pods", "pvc"].map(|kind| objects(project, kind).len())
}

fn name(object: &Value) -> String {
    string(&object["metadata"]["name"])
}

/// The user's calls to the API server during `work`, by verb and resource.
fn calls_during(work: impl FnOnce()) -> BTreeMap<String, usize> {
    let (before, mut calls) = (read(rig().join("audit.log")).len(), BTreeMap::new());
    work();
    for line in read(rig().join("audit.log"))[before..].lines() {
        let call: Value = serde_json::from_str(line).unwrap();
        let target = &call["objectRef"];
        let resource = target["subresource"].as_str().or(target["resource"].as_str()).unwrap_or("discovery");
        *calls.entry(format!("{} {resource}", string(&call["verb"]))).or_default() += 1;
    }
    calls
}

fn it_works_as_anywhere_in_a_pod_without_privileges(project: &Project) {
    project.assert_settled();
    project.write("README", "second\n");
    let calls = calls_during(|| assert_eq!(project.guest("cat README; printenv T_TOKEN"), "second\nof the laptop"));
    assert_eq!(calls, [].into());
    eventually("the page", || get(project.host_port(8000), "").is_some_and(|page| page == "second\n"));
    let sum = project.host("head -c 50M /dev/urandom >../large; sha256sum <../large");
    project.bothy("cp ../large fleet/t-pod:/tmp/large").ok();
    assert_eq!(project.guest("sha256sum </tmp/large; rm /tmp/large"), sum);
    project.bothy("doctor").run().says("none is pending for t-pod");

    // The namespace admits only what meets the standard `restricted`.
    let pod = objects(project, "pods").remove(0);
    assert_eq!(pod["spec"]["containers"][0]["resources"]["requests"]["cpu"], "1");
    let inside = |script: &str| admin(project, &format!("exec {} -- sh -c '{script}'", name(&pod)));
    assert_eq!(inside("ls /var/run/secrets /dev/kvm 2>&1 | grep -c \"No such\"; id -u"), "2\n1000");
    assert_eq!(inside("grep -c \"CapBnd:.0000000000000000\" /proc/self/status"), "1");
}

fn down_frees_the_pod_and_a_resize_gets_another(project: &Project) {
    let work = project.plant_work();
    project.bothy("down").ok();
    assert_eq!(counts(project), [0, 1]);
    let calls = calls_during(|| assert_eq!(project.scenario.vm("t-pod")["state"], "stopped"));
    assert_eq!(calls, [].into());
    project.up();
    project.assert_whole(&work);

    project.describe(&format!("{FILE}\nmemory: 1280MiB"));
    project.up();
    let pod = objects(project, "pods").remove(0);
    assert_eq!(pod["spec"]["containers"][0]["resources"]["requests"]["memory"], (1664_u64 << 20).to_string());
    project.assert_whole(&work);
}

fn an_evicted_vm_is_shut_down_and_comes_back(project: &Project) {
    let unit = "[Service]\nRemainAfterExit=yes\nExecStart=true\nExecStop=touch /var/lib/was-shut-down";
    project.guest(&format!(
        "echo '{unit}' | sudo tee /run/systemd/system/t.service; sudo systemctl start t; echo unflushed >~/last"
    ));
    admin(project, &format!("delete pod {}", name(&objects(project, "pods")[0])));
    assert_eq!(project.scenario.vm("t-pod")["state"], "stopped");
    project.exec("true").exits(5).says("is stopped");
    project.up();
    assert_eq!(
        project.guest("ls /var/lib/was-shut-down; cat ~/last; printenv T_TOKEN"),
        "/var/lib/was-shut-down\nunflushed\nof the laptop"
    );
    eventually("the page", || get(project.host_port(8000), "").is_some());
}

fn a_fork_gets_its_own_pod_and_the_trash_keeps_its_claim(project: &Project) {
    project.guest("echo first >~/note");
    project.bothy("snapshot save before --yes").ok();
    project.guest("echo later >~/note");
    project.bothy("fork t-pod t-twin --yes").ok();
    assert_eq!(counts(project), [2, 2]);
    project.bothy("fork t-twin t-live --live --yes").exits(2).says("pod of its own");
    project.bothy("link t-twin t-pod:8000").exits(2).says("alone in its pod");
    project.bothy("snapshot restore before --vm t-pod --yes").ok();
    let note = || project.bothy("exec --vm t-twin -- cat /home/dev/note").ok().text();
    assert_eq!([project.guest("cat ~/note"), note()], ["first", "later"]);

    project.bothy("rm t-twin --yes --force").ok();
    assert_eq!(counts(project), [1, 2]);
    project.bothy("trash restore t-twin").ok();
    project.bothy("up t-twin --yes").ok();
    assert_eq!(note(), "later");
    project.bothy("down t-twin").ok();
    assert!(!project.bothy("up t-twin").ok().stderr.contains("Booting"));
    project.bothy("rm t-twin --yes --force").ok();
    project.bothy("trash empty").ok();
    assert_eq!(counts(project), [1, 1]);
}

fn a_claim_that_is_missing_is_not_replaced(first: &Project) {
    let project = first.scenario.checkout("t-lost", SMALL);
    project.up();
    project.bothy("down").ok();
    admin(first, "delete pvc --selector bothy-vm=t-lost");
    project.bothy("up --yes").exits(5).says("has no claim");
    assert_eq!((first.scenario.vms().len(), counts(first)), (2, [1, 1]));
    first.bothy("gc --yes").ok().says("whose claim is gone");
    project.up();
    project.bothy("rm t-lost --yes --force --purge").ok();
}

#[expect(clippy::print_stdout, reason = "the manual quotes it")]
fn more_shards_than_fit_queue_and_share_image_and_setup(first: &Project) {
    let project = first.scenario.checkout("t-shards", &format!("{SMALL}\nsetup: date +%N >~/installed"));
    let (mut nodes, script) = (BTreeSet::new(), "cat /etc/stamp ~/installed | xargs; sleep 20");
    let mut running = project.bothy("run --count 5 -- sh -c").arg(script).start();
    eventually_within(SHORT_DEADLINE * 3, "the shards to end", || {
        std::thread::sleep(std::time::Duration::from_secs(2));
        let pods = objects(first, "pods").into_iter().filter(|pod| pod["spec"]["activeDeadlineSeconds"] == DEADLINE);
        nodes.extend(pods.filter_map(|pod| pod["spec"]["nodeName"].as_str().map(str::to_owned)));
        running.has_ended()
    });
    let run = running.wait().exited(0).says("Insufficient cpu");
    let results = Vec::from_iter(run.text().lines().map(|line| line[4..].to_owned()));
    assert_eq!((results.len(), BTreeSet::from_iter(&results).len()), (5, 1));
    assert!(results[0].starts_with(&first.guest("cat /etc/stamp")));
    assert_eq!((nodes.len(), counts(first)), (2, [1, 1]));

    let calls = calls_during(|| {
        let steps = project.bothy("run -- true").ok().stderr;
        assert!(!steps.contains("Boot") && !steps.contains("Building"), "{steps}");
    });
    println!("one throwaway: {calls:?}");
    assert!(calls.values().sum::<usize>() < 20);
}

fn a_throwaway_goes_without_its_client(first: &Project) {
    let project = first.scenario.checkout("t-orphan", SMALL);
    let deadlines = || {
        let pods = objects(first, "pods").into_iter().filter(|pod| pod["status"]["phase"] == "Running");
        Vec::from_iter(pods.filter_map(|pod| pod["spec"]["activeDeadlineSeconds"].as_u64()))
    };
    let begin = || {
        let running = project.bothy("run -- sh -c").arg("echo begun; sleep 900").start();
        eventually_within(SHORT_DEADLINE, "the command to begin", || running.stdout().contains("begun"));
        running
    };
    project.bothy("pool set 1").ok();
    let lease = project.bothy("acquire --json").ok().json();
    let mut unpooled = begin();
    assert_eq!(deadlines(), [DEADLINE]);
    project.bothy("release --purge").arg(string(&lease["lease"])).ok();
    await_spare(&project);
    let mut pooled = begin();
    assert!(pooled.stderr().contains("from the pool"));
    assert_eq!(deadlines().into_iter().filter(|seconds| *seconds > DEADLINE).count(), 1);
    project.bothy("pool rm").ok();

    [&mut unpooled, &mut pooled].into_iter().for_each(|running| running.signal(Signal::KILL));
    eventually_within(SHORT_DEADLINE, "their pods to end", || {
        std::thread::sleep(std::time::Duration::from_secs(2));
        deadlines().is_empty()
    });
    first.up();
    assert_eq!((first.scenario.vms().len(), counts(first)), (1, [1, 1]));
}

fn await_spare(project: &Project) {
    eventually_within(SHORT_DEADLINE, "a spare", || {
        std::thread::sleep(std::time::Duration::from_secs(2));
        project.bothy("pool ls --json").ok().json()["pools"][0]["waiting"] == 1
    });
}

fn the_depot_comes_back_under_a_full_quota(project: &Project) {
    admin(project, "create quota full --hard persistentvolumeclaims=2");
    admin(project, "wait quota/full --for jsonpath={.status.used.persistentvolumeclaims}=2 --timeout 120s");
    let depot = admin(project, "get pvc --output name").lines().find(|it| it.ends_with("-images")).unwrap().to_owned();
    admin(project, &format!("delete --ignore-not-found {}", depot.replace("persistentvolumeclaim/", "pod/")));
    let images = project.bothy("images").limit(SHORT_DEADLINE).run();
    admin(project, "delete quota full");
    images.exited(0).says("stamp");
}

fn a_pool_waits_in_pods(first: &Project) {
    let project = first.scenario.checkout("t-pooled", SMALL);
    let waiting = || project.bothy("pool ls --json").ok().json()["pools"][0]["waiting"].clone();
    project.bothy("pool set 1").ok();
    assert_eq!((waiting(), counts(first)), (1.into(), [2, 2]));
    let lease = project.bothy("acquire --json").ok().says("from the pool").json();
    assert_eq!(project.bothy("exec --vm").arg(string(&lease["vm"])).words("-- cat README").ok().text(), "first");
    project.bothy("acquire").exits(5).says("every VM");
    project.bothy("release --purge").arg(string(&lease["lease"])).ok();
    await_spare(&project);
    project.bothy("pool rm").ok();
    assert_eq!(counts(first), [1, 1]);

    admin(first, "cordon --selector kubernetes.io/os");
    let filling = project.bothy("pool set 1").start();
    eventually_within(SHORT_DEADLINE, "its spare to queue", || filling.stderr().contains("unschedulable"));
    project.bothy("pool rm").limit(SHORT_DEADLINE).ok();
    filling.wait();
    admin(first, "uncordon --selector kubernetes.io/os");
    assert_eq!(counts(first), [1, 1]);
}

fn a_vm_that_queues_for_long_keeps_its_checkout(first: &Project) {
    let project = first.scenario.checkout("t-queued", SMALL);
    first.bothy("images").ok();
    admin(first, "cordon --selector kubernetes.io/os");
    let waiting = project.bothy("up --yes").start();
    eventually_within(SHORT_DEADLINE, "it to queue", || waiting.stderr().contains("unschedulable"));
    let copy = first.scenario.state().join("hosts/fleet/vms/t-queued/vm.json");
    let mut record = read_json(&copy);
    record["created"] = "2020-01-01T00:00:00Z".into();
    write(copy, record.to_string());
    first.bothy("secrets ls").ok();
    admin(first, "uncordon --selector kubernetes.io/os");
    waiting.wait().exited(0);
    project.assert_settled();

    let tethers = || first.scenario.command("pgrep").words("-cf").arg("bothy _tethe[r]").run().text();
    assert_ne!(tethers(), "0");
    first.bothy("host rm fleet").ok();
    eventually("its connections to end", || tethers() == "0");
    first.bothy(ADD).arg(IMAGE).ok();
    first.bothy("host use fleet").ok();
    project.bothy("rm t-queued --yes --force --purge").ok();
}

fn it_moves_here_and_back(project: &Project) {
    let work = project.plant_work();
    project.bothy("move --to local --yes").ok();
    project.bothy("--on fleet trash empty").ok();
    assert_eq!(counts(project), [0, 0]);
    project.bothy("move --to fleet --yes").ok();
    project.assert_settled();
    project.assert_whole(&work);
}

fn an_upgrade_asks_and_nothing_is_left(project: &Project) {
    project.bothy("host upgrade fleet --image").arg(IMAGE).exits(3).says("t-pod");
    project.bothy("host upgrade fleet --yes --image").arg(IMAGE).ok();
    assert_eq!(project.scenario.vm("t-pod")["state"], "stopped");
    project.bothy("rm t-pod --yes --force --purge").ok();
    assert_eq!(counts(project), [0, 0]);
}
