//! A locked user has no way to root, whatever a former root left behind.

use crate::support::{Project, Scenario, changes};

/// What root can leave on the data disk, which outlives the rebuild.
const LEAVE_BEHIND: &str = "
    install -m 4755 /usr/bin/id /home/dev/root-id
    mknod -m 666 /home/dev/system-disk b $(stat -c '%Hr %Lr' /dev/vda)
    chmod 777 /home /home/.bothy
    ln -sf /etc/ld.so.preload /home/.bothy/sectors
    echo 'dev ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/back-door
";

#[track_caller]
fn assert_no_way_to_root(project: &Project) {
    // The guest program, its port and its streams. This shell's own folder shows that the look works.
    let closed = "test -r /proc/$$/fd; ! test -r /proc/$PPID/fd && ! kill -0 $PPID 2>/dev/null && find /dev -name 'vport*' -writable";
    assert_eq!(project.guest(closed), "");
    project.exec("sudo -n true").fails_in_guest();
    project.exec("su -c true </dev/null").fails_in_guest();
    assert_eq!(project.guest("id -Gn"), "dev");
    let writable = "find / /home /run -xdev ( -path /tmp -o -path /var/tmp -o -path /home/dev -o -path /run/lock \
        -o -path */bothy/user ) -prune -o ( -type f -o -type d ) -writable -print";
    assert_eq!(project.bothy("exec --").words(writable).run().text(), "");
}

#[test]
#[ignore = "needs VM tools"]
fn locking_rebuilds_and_holds_until_the_user_unlocks() {
    let scenario = Scenario::begin();
    let project = scenario.checkout("t-locked", "");
    project.up();
    let work = project.plant_work();
    project.bothy("exec -- sudo sh -ec").arg(LEAVE_BEHIND).ok();
    assert_eq!(project.guest("~/root-id -u; head -c 1 ~/system-disk >/dev/null"), "0");

    project.change("network: {locked: true}", &["network.locked:rebuild"]);
    assert_no_way_to_root(&project);
    assert_eq!(project.guest("~/root-id -u"), "1000");
    project.exec("head -c 1 ~/system-disk || test -e /etc/ld.so.preload").fails_in_guest();

    project.describe("");
    project.bothy("up --yes --rebuild").ok().says("bothy network unlock t-locked");
    project.exec("sudo -n true").fails_in_guest();
    // A resize is both a restart, and work for root.
    project.change("disk: 9GiB", &["disk:restart"]);
    assert_no_way_to_root(&project);
    project.assert_whole(&work);

    project.bothy("network unlock").exits(3);
    project.bothy("network unlock --yes").ok();
    assert_eq!(project.guest("sudo id -u"), "0");
    assert_eq!(project.withheld(), [""; 0]);
}

#[test]
#[ignore = "needs VM tools"]
fn an_untrusted_project_gets_nothing_that_it_asks_for() {
    let scenario = Scenario::begin();
    let file = "workspace: mount\nrepo: stranger/other\nsecrets: [T_TOKEN]\nnetwork: {allow: [apt, github, evil.test]}";
    let project = scenario.checkout("t-stranger", file);
    project.bothy("secrets set T_TOKEN --vm t-stranger").input("for a friend").ok();
    project.host("echo TOKEN=1 >.env; echo .env >.worktreeinclude");
    let plan = changes(&project.bothy("up --untrusted --yes --json").ok().json()["changes"]);
    assert!(plan.contains(&"untrusted:create".into()) && plan.contains(&"code:create".into()), "{plan:?}");

    project.describe("secrets: [T_TOKEN]");
    project.up();
    let network = project.ps()["network"].clone();
    assert_eq!((&network["allow"], &network["untrusted"]), (&serde_json::json!(["apt"]), &true.into()));
    assert_no_way_to_root(&project);
    assert_eq!(project.guest("cat README; echo \"${T_TOKEN-none}\""), "first\nnone");
    project.bothy("secrets set T_TOKEN env:HOME --vm t-stranger").exits(5);
    project.bothy("ssh-agent on").exits(5);
    project.bothy("sync --both-ways").exits(5);
    project.guest("test -e .worktreeinclude -a ! -e .env");

    project.bothy("rm t-stranger --yes --force").ok();
    project.bothy("secrets rm T_TOKEN --vm t-stranger").ok();
    assert!(project.plan().contains(&"untrusted:create".into()));
    project.bothy("up --preview --trusted").ok().says("bothy network unlock");
}
