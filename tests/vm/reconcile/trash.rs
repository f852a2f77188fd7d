//! What is removed or replaced can be had back.

use serde_json::{Value, json};

use crate::support::{Project, Scenario, check_all, items, string};

const FILE: &str = "packs: [ledger]\nsecrets: [T_TOKEN]\nnetwork: {allow: [a.test]}";
/// None of these is git's, and none is flushed.
const PLACES: &str = ".env ~/outside /var/lib/ledger/db /etc/by-hand";

#[test]
#[ignore = "needs VM tools"]
fn every_removal_can_be_undone() {
    let scenario = Scenario::begin();
    scenario.build_image("packs: [ledger]");
    let files = scenario.state_files();
    let project = scenario.checkout("t-binned", FILE);
    project.bothy("secrets set T_TOKEN --vm t-binned").input("granted").ok();
    project.up();
    check_all!(
        &project,
        [
            a_removed_vm_comes_back_with_its_files_and_policy_but_no_grants,
            a_restore_of_a_snapshot_can_be_undone,
            a_removed_snapshot_comes_back,
            an_earlier_state_becomes_a_vm_even_after_its_own_is_gone,
        ]
    );
    project.bothy("trash empty").ok();
    let left = &scenario.state_files() - &files;
    // What was approved for a repository outlives its VMs.
    assert!(left.iter().all(|file| file.starts_with("approvals") || file.starts_with("locks")), "{left:#?}");
}

fn trash(project: &Project) -> Vec<Value> {
    items(&project.bothy("trash ls --json").ok().json()["items"]).to_vec()
}

fn fill(project: &Project, text: &str) {
    project.guest(&format!("echo {text} | sudo tee {PLACES}"));
}

#[track_caller]
fn assert_holds(project: &Project, vm: &str, text: &str) {
    let found = project.bothy(&format!("exec --vm {vm} -- sh -ec")).arg(format!("sudo cat {PLACES}")).ok().text();
    assert_eq!(found, [text; 4].join("\n"));
}

fn a_removed_vm_comes_back_with_its_files_and_policy_but_no_grants(project: &Project) {
    assert_eq!(project.guest("printenv T_TOKEN"), "granted");
    fill(project, "first");
    let machinery = project.machinery();
    let removed = project.bothy("rm t-binned --yes").ok();
    machinery.assert_gone();
    let [item] = &trash(project)[..] else { panic!("the trash does not hold one item") };
    removed.says(&format!("bothy trash restore {}", string(&item["id"])));
    assert_eq!([&item["name"], &item["what"]], ["t-binned", "vm"]);
    assert!(item["size"].as_u64().unwrap() > 0);
    assert_eq!(project.scenario.vms().len(), 0);

    project.bothy("gc --yes").ok();
    project.bothy("trash restore t-binned").ok().says("bothy up t-binned");
    project.bothy("up").ok();
    assert_holds(project, "t-binned", "first");
    assert_eq!(project.ps()["network"]["allow"], json!(["a.test"]));
    assert_eq!(project.guest("echo \"${T_TOKEN-none}\""), "none");
    assert_eq!(trash(project).len(), 0);
}

fn a_restore_of_a_snapshot_can_be_undone(project: &Project) {
    project.bothy("snapshot save early --yes").ok();
    fill(project, "second");
    project.bothy("snapshot restore early --vm t-binned --yes").ok().says("bothy trash restore");
    assert_holds(project, "t-binned", "first");
    assert_eq!(trash(project)[0]["what"], "state before restoring early");

    fill(project, "third");
    project.bothy("trash restore t-binned").ok().says("bothy trash restore");
    assert_holds(project, "t-binned", "second");
    assert_eq!(trash(project).len(), 1);
}

fn a_removed_snapshot_comes_back(project: &Project) {
    let snapshots = || project.bothy("snapshot ls --json").ok().json()["snapshots"].take();
    let before = snapshots();
    assert_eq!(items(&before).len(), 1);
    project.bothy("snapshot rm early --vm t-binned").ok().says("bothy trash restore");
    assert_eq!(snapshots(), json!([]));
    project.bothy("gc --yes").ok();
    project.bothy("trash restore t-binned").ok().says("early");
    assert_eq!(snapshots(), before);
}

fn an_earlier_state_becomes_a_vm_even_after_its_own_is_gone(project: &Project) {
    let state = string(&trash(project)[0]["id"]);
    project.bothy("rm t-binned --yes --force").ok();
    project.bothy("trash restore").arg(&state).exits(5).says("--as");
    project.bothy("trash restore --as t-earlier").arg(&state).ok();
    project.bothy("trash empty").ok();
    project.bothy("exec --vm t-earlier -- sudo sysctl vm.drop_caches=3").ok();
    assert_holds(project, "t-earlier", "third");
    assert_eq!(project.scenario.vm("t-earlier")["network"]["allow"], json!(["a.test"]));
    project.bothy("rm t-earlier --yes --purge").ok();
    assert_eq!(trash(project).len(), 0);
}

#[test]
#[ignore = "needs VM tools"]
fn gc_offers_a_vm_whose_worktree_is_gone() {
    let scenario = Scenario::begin();
    let main = scenario.checkout("t-main", "");
    main.host("git worktree add -q -b topic ../t-topic");
    let topic = scenario.plain_folder("t-topic", "");
    topic.up();
    topic.bothy("remote").ok();
    topic.guest("echo mine >draft");
    main.host("git worktree remove --force ../t-topic");

    scenario.bothy("gc").ok().says("t-topic, whose folder is gone");
    let removed = || scenario.bothy("gc --yes --json").ok().json()["vms"][0]["removed"].take();
    assert_eq!(removed(), false, "it went with unsaved work");
    scenario.bothy("exec --vm t-topic -- rm draft").ok();
    assert_eq!(removed(), true);
    assert_eq!((scenario.vms().len(), main.host("git remote")), (0, String::new()));
    assert_eq!(trash(&main)[0]["name"], "t-topic");
}
