//! Snapshots and forks.

use crate::support::{Cmd, Project, Scenario, Signal, check_all, items, on_lima, read_json, send, string, write};

const FILE: &str = "packs: [ledger]\nports: [22]\nsecrets: [T_TOKEN]\nnetwork: {allow: [a.test, b.test]}";
const FIRST_MERGE: usize = 9;
const MARKER: &str = "marker-81d3c6f2aa";

#[test]
#[ignore = "needs VM tools"]
fn snapshots_go_back_and_forks_are_independent() {
    let scenario = Scenario::begin();
    scenario.build_image("packs: [ledger]");
    let disks_before = disks(&scenario);
    let project = scenario.checkout("t-saved", FILE);
    write(scenario.dir.join("token"), MARKER);
    project.bothy("secrets set T_TOKEN file:../token --vm t-saved").ok();
    project.up();
    check_all!(
        &project,
        [
            a_snapshot_holds_both_disks_and_no_secret,
            tags_are_never_flags_or_paths,
            a_restore_asks_survives_a_rebuild_and_keeps_the_policy,
            a_fork_has_its_own_identity_and_no_secrets,
            a_fork_does_not_follow_and_says_so,
            removing_the_source_leaves_a_fork_whole,
        ]
    );
    scenario.bothy("trash empty").ok();
    assert_eq!(disks(&scenario), disks_before);
}

#[test]
#[ignore = "needs VM tools"]
fn a_long_chain_is_merged_and_its_snapshots_stay_whole() {
    // Lima's snapshots are copies, and slow.
    let count = if on_lima() { 2 } else { 24 };
    let scenario = Scenario::begin();
    let project = scenario.plain_folder("t-chain", "");
    project.up();
    let save = |number: usize| project.bothy(&format!("snapshot save n{number} --yes")).ok();
    let holds_up_to = |last: usize| project.guest(&format!("seq {last} | cmp - ~/numbers; cmp ~/numbers /etc/numbers"));
    let qemu = (!on_lima()).then(|| project.machinery().qemu());
    for number in 1..=count {
        project.guest(&format!("echo {number} >>~/numbers; echo {number} | sudo tee -a /etc/numbers"));
        if number <= FIRST_MERGE {
            project.guest(&format!("yes {number} | head -c 1M >~/only-in-{number}"));
        }
        save(number);
        if let Some(qemu) = qemu.filter(|_| number == FIRST_MERGE) {
            // Once the layers are copied, and before the guest next flushes a disk.
            std::thread::sleep(std::time::Duration::from_secs(1));
            send(qemu, Signal::KILL);
            project.up();
            project.guest(&format!("for n in $(seq {number}); do yes $n | head -c 1M | cmp - ~/only-in-$n; done"));
        } else if number == FIRST_MERGE + 1 {
            project.bothy("down").ok();
            assert!(!project.up().stderr.contains("Booting"));
        }
    }
    has_short_chains(&project);
    project.bothy("down").ok();
    (count + 1..=2 * count).for_each(|number| drop(save(number)));
    has_short_chains(&project);

    let kept = count / 2;
    for number in (1..=2 * count).filter(|number| *number != kept) {
        project.bothy(&format!("snapshot rm n{number} --vm t-chain --yes")).ok();
    }
    project.bothy("trash empty").ok();
    project.up();
    holds_up_to(count);
    project.bothy(&format!("snapshot restore n{kept} --vm t-chain --yes")).ok();
    holds_up_to(kept);
}

#[track_caller]
fn has_short_chains(project: &Project) {
    let record = read_json(project.scenario.record("t-chain"));
    for disk in [&record["system"]["disk"], &record["data_disk"]].into_iter().filter(|_| !on_lima()) {
        let file = project.scenario.state().join(format!("pool/{}.qcow2", string(disk)));
        let layers = Cmd::new("qemu-img").words("info --force-share --backing-chain").arg(file).ok().text();
        // With the image's own.
        assert!((2..16).contains(&layers.matches("\nfile format: qcow2").count()), "{layers}");
    }
}

fn disks(scenario: &Scenario) -> String {
    Cmd::new("ls")
        .arg(scenario.state().join(if on_lima() { "lima" } else { "pool" }))
        .ok()
        .text()
        .replace("_disks\n", "")
}

fn tags(project: &Project) -> Vec<String> {
    items(&project.bothy("snapshot ls --json").ok().json()["snapshots"]).iter().map(|it| string(&it["tag"])).collect()
}

fn a_snapshot_holds_both_disks_and_no_secret(project: &Project) {
    let boot = project.boot_id();
    // Neither file is flushed: the snapshot has to see to that.
    project.guest("echo before >~/note; echo before | sudo tee /etc/note");
    if on_lima() {
        project.bothy("snapshot save first").exits(3).says("stopped VM only");
    }
    assert_eq!(project.bothy("snapshot save first --yes").ok().text(), "first");
    assert_eq!(project.boot_id() == boot, !on_lima());
    assert_eq!(
        project.guest("echo after >~/note; echo after | sudo tee /etc/note >/dev/null; printenv T_TOKEN"),
        MARKER
    );
    assert_eq!(tags(project), ["first"]);

    let newer = project.scenario.dir.join("token");
    let search = Cmd::new("find").arg(project.scenario.state()).words("-type f -size +100k -newer").arg(newer);
    assert_eq!(search.words(&format!("-exec grep -lF {MARKER} {{}} +")).run().text(), "");
}

fn tags_are_never_flags_or_paths(project: &Project) {
    for tag in ["../up", "a/b", "-rf", ".hidden", "a b", "a@b", ""] {
        project.bothy("snapshot save --yes --").arg(tag).exits(2);
    }
    project.bothy("snapshot save first --yes").exits(5);
    project.bothy("snapshot restore first").exits(2);
    project.bothy("snapshot restore frist --vm t-saved").exits(4).says("first");
    project.bothy("fork t-saved -- ../t-out").exits(2);
    project.bothy("fork t-saved t-saved").exits(5);
}

fn a_restore_asks_survives_a_rebuild_and_keeps_the_policy(project: &Project) {
    project.write("README", "sent after the snapshot\n");
    project.bothy("sync").ok();
    project.describe(&FILE.replace("[ledger]", "[]").replace(", b.test", ""));
    project.up();
    assert_eq!(project.scenario.layer("packs: [ledger]", "ledger")["used_by"], serde_json::json!(["t-saved"]));

    project.bothy("sync --pause").ok();
    project.bothy("snapshot restore first --vm t-saved").exits(3);
    project.bothy("snapshot restore first --vm t-saved --yes").ok();
    assert_eq!(
        project.guest("cat ~/note /etc/note README; printenv T_TOKEN"),
        format!("before\nbefore\nfirst\n{MARKER}")
    );
    assert_eq!(project.ps()["network"]["allow"], serde_json::json!(["a.test"]));
    assert_eq!(project.plan(), ["packs:rebuild"]);
    project.bothy("sync --resume").ok();
    assert_eq!(project.guest("cat README"), "sent after the snapshot");
}

fn in_vm(project: &Project, vm: &str, script: &str) -> String {
    project.bothy(&format!("exec --vm {vm} -- sh -ec")).arg(script).ok().text()
}

fn a_fork_has_its_own_identity_and_no_secrets(project: &Project) {
    project.guest("echo present >~/note");
    project.bothy("fork t-saved t-granted --grants").exits(3).says("T_TOKEN");
    project.bothy("fork t-saved t-granted --grants --yes").ok().says("logins");
    project.bothy("up t-earlier --from t-saved@first").ok();
    let state = "cat ~/note; echo \"${T_TOKEN-none}\"";
    assert_eq!(in_vm(project, "t-granted", state), format!("present\n{MARKER}"));
    assert_eq!(in_vm(project, "t-earlier", state), "before\nnone");
    assert_eq!(tags(project), ["first"]);

    let identity = |vm: &str| {
        let status = project.bothy(&format!("ps {vm} --json")).ok().json();
        assert_eq!(status["network"]["allow"], serde_json::json!(["a.test"]));
        let own = in_vm(project, vm, "hostname; cat /etc/machine-id /etc/ssh/ssh_host_ed25519_key.pub");
        Vec::from_iter(own.lines().map(str::to_owned).chain([status["ports"][0]["host"].to_string()]))
    };
    let parts: std::collections::BTreeSet<String> =
        ["t-saved", "t-granted", "t-earlier"].into_iter().flat_map(identity).collect();
    assert_eq!(parts.len(), 12, "{parts:#?}");
    let key_of = |vm: &str| crate::support::read(project.scenario.record(vm).with_file_name("manager_key.pub"));
    for vm in ["t-saved", "t-granted"] {
        assert_eq!(in_vm(project, vm, "grep -v '^restrict,command=\"true\" ' /etc/bothy/keys/bothy"), key_of(vm));
    }
    assert_ne!(key_of("t-saved"), key_of("t-granted"));
    in_vm(project, "t-granted", "echo changed >~/note; sync");
    project.bothy("rm t-granted --yes --force").ok();
    assert_eq!(project.guest("cat ~/note"), "present");
}

fn a_fork_does_not_follow_and_says_so(project: &Project) {
    project.write("later", "edit");
    assert_eq!(project.guest("cat later"), "edit");
    project.bothy("exec --vm t-earlier -- test -e later").exits(1).says("later").says("bothy sync t-earlier");
    project.bothy("sync t-earlier --resume").exits(2);
    project.bothy("sync t-earlier").ok();
    assert_eq!(in_vm(project, "t-earlier", "cat later"), "edit");
}

fn removing_the_source_leaves_a_fork_whole(project: &Project) {
    project.bothy("snapshot rm first --vm t-saved --yes").ok();
    assert_eq!(tags(project), [""; 0]);
    project.bothy("rm t-saved --yes --force").ok();
    project.bothy("trash empty").ok();
    project.bothy("gc --yes").ok();
    let read_anew = "sync; echo 3 | sudo tee /proc/sys/vm/drop_caches >/dev/null; git fsck; cat ~/note /etc/note";
    assert_eq!(in_vm(project, "t-earlier", read_anew), "before\nbefore");
    project.bothy("rm t-earlier --yes").ok();
}
