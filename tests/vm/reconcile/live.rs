//! Changes that need no restart. Each check leaves out the keys of the one before, which removes them.

use std::net::{Ipv4Addr, TcpListener};

use serde_json::json;

use crate::support::{
    FileServer, Project, Scenario, Signal, assert_warns, changes, check_all, eventually, free_port, get, string,
};

#[test]
#[ignore = "needs VM tools"]
fn changes_apply_to_the_running_vm() {
    let scenario = Scenario::begin();
    let project = scenario.checkout("t-live", "");
    project.up();
    let (boot, work) = (project.boot_id(), project.plant_work());
    check_all!(
        &project,
        [
            vars_are_set_changed_and_removed,
            vars_that_steer_programs_are_refused,
            what_is_applied_is_what_was_shown,
            ports_open_move_and_close,
            start_never_runs_twice_at_once,
            a_changed_start_waits_for_approval,
            setup_runs_once_unless_asked,
            a_failed_setup_is_reported_until_it_succeeds,
            new_commits_arrive_before_start,
            a_smaller_disk_is_only_a_warning,
            a_new_name_renames_the_vm,
            a_new_repo_goes_beside_the_old_work,
        ]
    );
    assert_eq!(project.boot_id(), boot, "the VM restarted");
    project.assert_whole(&work);
}

fn reset(project: &Project) {
    project.describe("");
    project.up();
}

fn vars_are_set_changed_and_removed(project: &Project) {
    let awkward = "it's \"$HOME\" `id` {{ x }} \\\nnée";
    project.change(&format!("vars: {{PORT: 3000, TEXT: {}}}", json!(awkward)), &["vars.PORT:live", "vars.TEXT:live"]);
    assert_eq!(project.guest("printenv PORT TEXT"), format!("3000\n{awkward}"));

    project.describe("vars: {PORT: 4000}");
    assert_eq!(changes(&project.ps()["pending"]), ["vars.PORT:live", "vars.TEXT:live"]);
    project.bothy("up").exits(3).says("PORT").says("3000").says("4000");
    assert_eq!(project.guest("printenv PORT"), "3000");
    project.up();
    assert_eq!(project.guest("echo $PORT ${TEXT-unset}"), "4000 unset");
}

fn vars_that_steer_programs_are_refused(project: &Project) {
    for name in ["PATH", "HOME", "LD_PRELOAD"] {
        project.describe(&format!("vars: {{{name}: /tmp}}"));
        project.bothy("up --yes").exits(2).says(name);
    }
}

fn what_is_applied_is_what_was_shown(project: &Project) {
    project.describe("vars: {WORD: shown}");
    let mut terminal = project.bothy("up").on_terminal();
    assert!(terminal.await_question().contains("shown"));
    project.describe("vars: {WORD: slipped-in}");
    terminal.type_line("y");
    terminal.exits(0);
    assert_eq!(project.guest("printenv WORD"), "shown");
    assert_eq!(project.plan(), ["vars.WORD:live"]);
}

fn ports_open_move_and_close(project: &Project) {
    // cloud-init brings Python to every base.
    let server = "start: python3 -m http.server --bind 127.0.0.1 8000";
    project.describe(server);
    project.up();
    let wanted = free_port();
    project.change(&format!("{server}\nports: ['{wanted}:8000']"), &["ports:live"]);
    assert_eq!(project.host_port(8000), wanted);
    project.await_page(8000, "README");
    let listening = project.host(&format!("ss -Hltn 'sport = :{wanted}' | awk '{{print $4}}'"));
    assert!(listening.lines().all(|address| address.starts_with("127.0.0.1:") || address.starts_with("[::1]:")));

    let occupant = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let busy = occupant.local_addr().unwrap().port();
    let report = project.change(&format!("{server}\nports: ['{busy}:8000']"), &["ports:live"]).json();
    let substitute = project.host_port(8000);
    assert_ne!(substitute, busy);
    assert_eq!(report["ports"][0]["host"], substitute);
    project.await_page(8000, "README");
    project.bothy("ps").ok().says(&string(&report["ports"][0]["url"]));
    drop(occupant);
    project.bothy("up").ok().says(&format!(":{busy}"));
    project.await_page(8000, "README");

    project.change(server, &["ports:live"]);
    assert_eq!([wanted, substitute, busy].map(|port| get(port, "README")), [None, None, None]);
}

fn start_never_runs_twice_at_once(project: &Project) {
    reset(project);
    project.change("start: echo run >>~/runs; echo started; exec sleep 7001", &["start:live"]);
    project.await_guest("pgrep -cfx 'sleep 7001'", "1");
    project.bothy("up").ok();
    assert_eq!(project.ps()["start"], "running");
    assert_eq!(project.guest("cat ~/runs"), "run");
    project.describe("start: echo run >>~/runs; echo started; exec sleep 7001\nvars: {LATE: 1}");
    project.bothy("up").exits(3).says("`start` keeps the variables");
    project.describe("start: echo run >>~/runs; echo started; exec sleep 7001");

    let mut follower = project.bothy("logs --start -f").start();
    eventually("the log of start", || follower.stdout().contains("started"));
    project.guest("kill $(pgrep -fx 'sleep 7001')");
    eventually("start to be seen as exited", || project.ps()["start"] == "exited");
    follower.signal(Signal::INT);
    follower.wait();

    project.bothy("up").ok();
    project.await_guest("cat ~/runs; pgrep -cfx 'sleep 7001'", "run\nrun\n1");
    project.change("start: exec sleep 7002", &["start:live"]);
    project.await_guest("pgrep -af '^sleep 700' | cut -d' ' -f2-", "sleep 7002");
    project.change("", &["start:live"]);
    project.exec("pgrep -f '^sleep 700'").exits(1);
    assert_eq!(project.ps()["start"], "none");
}

fn a_changed_start_waits_for_approval(project: &Project) {
    project.describe("start: echo old >>~/versions");
    project.up();
    project.await_guest("cat ~/versions", "old");
    project.describe("start: echo new >>~/versions");
    project.bothy("up").exits(3).says("echo new");
    project.up();
    project.await_guest("tail -n 1 ~/versions", "new");
    assert_eq!(project.guest("cat ~/versions"), "old\nnew");
}

fn setup_runs_once_unless_asked(project: &Project) {
    project.describe("setup: echo one >>~/setups");
    project.bothy("up --yes --setup").ok();
    project.up();
    project.describe("setup: [echo two >>~/setups, echo three >>~/setups]");
    assert_warns(&project.bothy("up --json").ok().json(), "--setup");
    assert_eq!(project.guest("cat ~/setups"), "one");
    assert_eq!(project.bothy("up --yes --setup --json").ok().json()["warnings"], json!([]));
    assert_eq!(project.guest("cat ~/setups"), "one\ntwo\nthree");
}

fn a_failed_setup_is_reported_until_it_succeeds(project: &Project) {
    project.describe("setup: [cat ~/needed, touch ~/finished]");
    project.bothy("up --yes --setup").exits(1).says("No such file");
    project.exec("test -e ~/finished").exits(1);
    assert_warns(&project.bothy("up --json").ok().json(), "setup");
    let doctor_sees_it = || project.bothy("doctor").run().text().contains("bothy logs --setup");
    assert!(doctor_sees_it());
    project.guest("touch ~/needed");
    project.bothy("up --yes --setup").ok();
    assert!(!doctor_sees_it());
    assert_eq!(project.up().json()["warnings"], json!([]));
    project.guest("test -e ~/finished");
}

fn new_commits_arrive_before_start(project: &Project) {
    reset(project);
    assert_eq!(project.ps()["code"], "same");
    project.bothy("sync --pause").ok();
    project.host("echo news >NEWS && git add NEWS && git commit -qm news");
    assert_eq!(project.ps()["code"], "behind");
    project.bothy("up").exits(3);
    project.change("start: cat NEWS >~/seen", &["code:live", "start:live"]);
    project.await_guest("cat ~/seen", "news");
    assert_eq!(project.guest("git rev-parse HEAD"), project.host("git rev-parse HEAD"));

    project.bothy("sync --resume").ok();
    project.guest("git commit -q --allow-empty -m guest");
    project.host("git commit -q --allow-empty -m host");
    assert_eq!(project.ps()["code"], "differs");
    project.up();
    assert_eq!(project.guest("git log -1 --format=%s"), "guest");
}

fn a_smaller_disk_is_only_a_warning(project: &Project) {
    reset(project);
    project.describe("disk: 6GiB");
    assert_warns(&project.bothy("up --json").ok().json(), "disk");
    assert_eq!(project.scenario.vm("t-live")["disk"], 8_u64 << 30);
}

fn a_new_name_renames_the_vm(project: &Project) {
    reset(project);
    project.guest("echo mine >unsaved");
    project.change("name: t-renamed", &["name:live"]);
    assert_eq!(project.scenario.vms().iter().map(|vm| string(&vm["name"])).collect::<Vec<_>>(), ["t-renamed"]);
    assert_eq!(project.guest("cat unsaved"), "mine");
}

fn a_new_repo_goes_beside_the_old_work(project: &Project) {
    let upstream = project.scenario.checkout("upstream", "");
    upstream.host(
        "git commit -q --allow-empty -m upstream
        git clone -q --bare . ../served/upstream.git
        git -C ../served/upstream.git update-server-info",
    );
    let server = FileServer::start(&project.scenario.dir.join("served"));
    project.bothy(&format!("network allow host:{}", server.port)).ok();
    let old_copy = project.guest("echo mine >unsaved; pwd");

    let file = format!("name: {}\nrepo: {}", project.vm_name(), server.url_for_guest("upstream.git"));
    project.change(&file, &["repo:live"]);
    assert_eq!(project.guest("git rev-parse HEAD"), upstream.host("git rev-parse HEAD"));
    assert_eq!(project.guest(&format!("cat {old_copy}/unsaved")), "mine");
}
