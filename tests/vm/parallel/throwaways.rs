//! VMs that end by themselves.

use serde_json::{Value, json};

use crate::support::{
    Project, SHORT_DEADLINE, Scenario, Signal, check_all, eventually, eventually_within, on_lima, read_json,
};

#[test]
#[ignore = "needs VM tools"]
fn only_a_throwaway_is_ever_removed_unasked() {
    let scenario = Scenario::begin();
    let project = scenario.checkout("t-once", "secrets: [T_TOKEN]\nsetup: echo set up >~/done\nports: [3000]");
    check_all!(
        &project,
        [
            run_gives_the_commands_streams_and_code_and_leaves_nothing,
            a_signal_removes_it_too,
            a_new_vm_with_a_ttl_goes_to_the_trash,
            a_ttl_can_be_cancelled_and_only_stops_a_vm_with_unsaved_work,
            run_gets_secrets_with_grants_only,
            idle_spares_what_is_in_use,
            an_existing_vm_with_a_ttl_is_only_stopped,
        ]
    );
}

fn run_gives_the_commands_streams_and_code_and_leaves_nothing(project: &Project) {
    let run = project.bothy("run --rm -- sh -c").arg("cat - lib.txt ~/done; exit 7").dir(project.dir.join("src"));
    assert_eq!(run.input("piped\n").exits(7).text(), "piped\nlibrary\nset up");
    assert_eq!(project.scenario.vms().len(), 0);
}

fn a_signal_removes_it_too(project: &Project) {
    for signal in [Signal::INT, Signal::KILL] {
        let mut running = project.bothy("run -- sh -c").arg("echo begun; sleep 600").start();
        eventually_within(SHORT_DEADLINE, "the command to begin", || running.stdout().contains("begun"));
        running.signal(signal);
        if signal == Signal::INT {
            running.wait().exited(130);
            assert_eq!(project.scenario.vms().len(), 0);
        }
        eventually("the VM to go", || project.scenario.vms().is_empty());
    }
    assert_eq!(trash(project), json!([]));
}

fn trash(project: &Project) -> Value {
    project.bothy("trash ls --json").ok().json()["items"].take()
}

fn a_new_vm_with_a_ttl_goes_to_the_trash(project: &Project) {
    project.bothy("up --ttl 2").exits(2).says("unit");
    project.bothy("up --ttl 1h --yes").ok().says("it is removed");
    project.bothy("gc --yes").ok();
    project.guest("true");
    project.bothy("up --ttl 1s --yes").ok();
    eventually("it to be told", || project.bothy("ls").ok().stderr.contains("bothy trash restore"));
    let lock = project.scenario.state().join("locks/vm-t-once");
    eventually("the VM to go, and its name to be free", || project.scenario.vms().is_empty() && !lock.exists());
    assert_eq!(trash(project)[0]["name"], "t-once");
}

fn a_ttl_can_be_cancelled_and_only_stops_a_vm_with_unsaved_work(project: &Project) {
    let expiry = || read_json(project.scenario.record("t-once"))["expiry"].take();
    project.bothy("up --ttl 1h --yes").ok();
    project.guest("echo mine >draft");
    project.bothy("up --ttl 1s --yes").ok().says("it is removed");
    eventually_within(SHORT_DEADLINE, "its time to end", || expiry().is_null());
    project.bothy("ls").ok().says("only stopped").says("exists nowhere else");
    assert_eq!(project.scenario.vm("t-once")["state"], "stopped");

    project.bothy("up --ttl 1h --yes").ok();
    assert!(!expiry().is_null());
    project.bothy("up --ttl off --yes").ok().says("no longer ends");
    assert!(expiry().is_null());
    assert_eq!(project.guest("cat draft"), "mine");
}

fn run_gets_secrets_with_grants_only(project: &Project) {
    project.bothy("secrets set T_TOKEN --vm t-once").input("granted").ok();
    project.up();
    let token = |flags: &str| project.bothy(&format!("run {flags} -- sh -c")).arg("echo \"${T_TOKEN-none}\"");
    token("--grants").exits(3);
    assert_eq!(token("--grants --yes").ok().text(), "granted");
    // One boot fewer, where a boot is slow.
    if !on_lima() {
        assert_eq!(token("").ok().text(), "none");
    }
    assert_eq!(project.scenario.vms().len(), 1);
}

fn idle_spares_what_is_in_use(project: &Project) {
    // It is ready for commands before its boot has ended.
    eventually("it to come to rest", || project.bothy("down --idle 1h").ok().stderr.contains("used lately"));
    let job = project.bothy("exec --bg -- sleep 600").ok().text();
    project.bothy("down --idle 1s").ok().says("a job is running");
    project.bothy("kill").arg(job).ok();
    let session = project.exec("echo begun; sleep 20").start();
    eventually("the session", || session.stdout().contains("begun"));
    project.bothy("down --idle 1s").ok().says("a session is open");
    session.wait().exited(0);
    project.guest("tmux new-session -d 'until [ -e ~/done ]; do echo thinking; read -t 0.3; done; sleep 600'");
    project.bothy("down --idle 3s").ok().says("a terminal session is printing");
    project.guest("touch ~/done");
    eventually("it to count as idle", || project.bothy("down --idle 1s").ok().stderr.contains("is stopped"));
    assert_eq!(project.scenario.vm("t-once")["state"], "stopped");
}

fn an_existing_vm_with_a_ttl_is_only_stopped(project: &Project) {
    project.bothy("up --ttl 1s --yes").ok().says("it is stopped in");
    eventually_within(SHORT_DEADLINE, "it to stop", || project.scenario.vm("t-once")["state"] == "stopped");
}
