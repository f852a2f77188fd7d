//! VMs that wait, and their leases.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::{Project, SHORT_DEADLINE, Scenario, check_all, eventually_within, items, read_json, string};

const FILE: &str = "setup: cat src/lib.txt >~/installed; mktemp -u >~/run";
const TAKING: &str = "from the pool";

#[test]
#[ignore = "needs VM tools"]
fn a_pool_has_vms_waiting_and_never_hands_one_on() {
    let scenario = Scenario::begin().with_the_setup_cache();
    let project = scenario.checkout("t-pool", FILE);
    project.bothy("acquire").exits(4).says("bothy pool set");
    assert!(!project.bothy("pool set 1").ok().stderr.contains("not cached"));
    assert_eq!((counts(&project), scenario.vms().len()), (json!([1, 1, 0]), 0));
    check_all!(
        &project,
        [
            run_and_a_new_worktree_take_one,
            a_stranger_or_other_inputs_take_none,
            racing_callers_never_share_one,
            a_removed_pool_leaves_nothing
        ]
    );
}

/// Its size, and how many wait and are leased.
fn counts(project: &Project) -> Value {
    let pool = project.bothy("pool ls --json").ok().json()["pools"][0].clone();
    json!([pool["size"], pool["waiting"], pool["leased"]])
}

fn await_counts(project: &Project, expected: [u8; 3]) {
    eventually_within(SHORT_DEADLINE, "the pool to be filled", || {
        std::thread::sleep(std::time::Duration::from_millis(500));
        counts(project) == json!(expected)
    });
}

fn run_and_a_new_worktree_take_one(project: &Project) {
    project.write("README", "edited\n");
    let run = project.bothy("run -- sh -c").arg("cat ~/run README; hostname; touch ~/left").ok().says(TAKING).text();
    let lines = Vec::from_iter(run.lines());
    assert!(lines[1] == "edited" && lines[2].starts_with("t-pool-run-"), "{run}");
    await_counts(project, [1, 1, 0]);

    let second = project.worktree("t-second");
    second.up().says(TAKING);
    assert_eq!(second.guest("cat ~/run README; hostname; [ ! -e ~/left ]"), format!("{}\nfirst\nt-second", lines[0]));
    second.write("README", "followed\n");
    assert_eq!(second.guest("cat README"), "followed");
    let config = project.scenario.record("t-second").with_file_name("ssh_config");
    assert_eq!(
        project.scenario.command("ssh").arg("-F").arg(config).words("t-second.bothy hostname").ok().text(),
        "t-second"
    );
    second.bothy("rm t-second --yes --force --purge").ok();
    await_counts(project, [1, 1, 0]);
}

fn a_stranger_or_other_inputs_take_none(project: &Project) {
    let other = project.worktree("t-other");
    other.write("src/lib.txt", "changed\n");
    let run = other.bothy("run -- sh -c").arg("cat ~/installed").ok();
    assert!(run.text() == "changed" && !run.stderr.contains(TAKING));
    let spares = spares_of(project);
    let run = project.bothy("run -- date +%Z").env("TZ", "Asia/Tokyo").ok().says("another locale, time zone");
    assert!(run.text() == "JST" && !run.stderr.contains(TAKING));
    assert!(!other.bothy("up --untrusted --yes").ok().stderr.contains(TAKING));
    other.bothy("rm t-other --yes --force --purge").ok();
    // Or they would still be in the making when the next scenario begins.
    project.scenario.await_setups(3);
    assert_eq!((spares_of(project), counts(project)), (spares, json!([1, 1, 0])));
}

fn racing_callers_never_share_one(project: &Project) {
    let size = if crate::support::on_lima() { 2 } else { 3 };
    project.bothy(&format!("pool set {size}")).ok();
    let callers = Vec::from_iter((0..20).map(|_| project.bothy("acquire --json").start()));
    let (won, lost): (Vec<_>, Vec<_>) = callers.into_iter().map(|it| it.wait()).partition(|it| it.status.success());
    lost.into_iter().for_each(|refused| drop(refused.exited(5)));
    let leases = Vec::from_iter(won.into_iter().map(|outcome| outcome.says(TAKING).json()));
    let inside = |vm: &str, script: &str| project.bothy(&format!("exec --vm {vm} -- sh -ec")).arg(script).ok().text();
    let identity = |vm: &str| inside(vm, "[ ! -e mine ]; echo work >mine; cat /etc/machine-id");
    let mut seen = BTreeSet::from_iter(leases.iter().map(|lease| identity(&string(&lease["vm"]))));
    assert_eq!((leases.len(), seen.len(), counts(project)), (size, size, json!([size, 0, size])));

    let mut waiter = project.bothy("acquire --wait").start();
    eventually_within(SHORT_DEADLINE, "it to wait", || waiter.stderr().contains("Waiting"));
    assert!(!waiter.has_ended());
    project.bothy("release").arg(string(&leases[0]["lease"])).ok().says("bothy trash restore");
    project.bothy("renew").arg(string(&leases[0]["lease"])).exits(4);
    let line = waiter.wait().exited(0).text();
    let (vm, lease) = line.split_once(' ').unwrap();
    assert!(seen.insert(identity(vm)));

    project.bothy(&format!("renew {lease} --ttl 1s")).ok();
    eventually_within(SHORT_DEADLINE, "the lease to end", || read_json(project.scenario.record(vm))["lease"].is_null());
    assert_eq!(project.scenario.vm(vm)["state"], "stopped", "it has unsaved work");
    await_counts(project, [size as u8, 1, size as u8 - 1]);
}

fn spares_of(project: &Project) -> Vec<String> {
    let folders = std::fs::read_dir(project.scenario.state().join("vms")).unwrap().flatten();
    folders.map(|folder| folder.file_name().display().to_string()).filter(|name| name.starts_with("spare-")).collect()
}

fn a_removed_pool_leaves_nothing(project: &Project) {
    let spares = || spares_of(project).len();
    assert!(spares() > 0);
    project.bothy("pool set 0").ok();
    assert_eq!((spares(), counts(project)), (0, json!([null, null, null])));
    for lease in items(&project.bothy("leases --json").ok().json()["leases"]) {
        project.bothy("release --purge").arg(string(&lease["lease"])).ok();
    }
    assert_eq!(project.scenario.vms().len(), 1);
}
