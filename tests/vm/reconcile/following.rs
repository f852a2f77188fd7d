//! The VM runs the code that the user sees, and no version is lost on the way.

use serde_json::json;

use crate::support::{Project, Scenario, Signal, check_all, eventually, items, on_lima, read, send, string};

const DIFFERS: &str = "differs from the checkout";

#[test]
#[ignore = "needs VM tools"]
fn the_vm_follows_the_checkout() {
    let scenario = Scenario::begin();
    let project = scenario.checkout("t-follow", "");
    project.write(".env", "TOKEN=1\n");
    project.up().says(".env").says(".worktreeinclude");
    check_all!(
        &project,
        [
            edits_arrive_by_themselves_and_before_any_command,
            a_pause_and_a_conflict_are_told_in_one_line,
            the_guests_edits_are_named_and_can_come_home_by_themselves,
            a_commit_that_waits_is_taken_once_the_vm_is_back,
            a_named_file_follows_once_the_plan_has_shown_it,
            a_follower_that_slept_died_or_cannot_watch_misses_nothing,
            a_sync_that_is_cut_short_leaves_no_stump,
            what_was_sent_outlasts_a_power_cut,
        ]
    );
}

fn follower(project: &Project) -> u32 {
    read(project.machinery().run_dir.join("follower.pid")).trim().parse().unwrap()
}

#[track_caller]
fn quietly(project: &Project, script: &str) -> String {
    let outcome = project.exec(script).ok();
    assert_eq!(outcome.stderr, "");
    outcome.text()
}

fn edits_arrive_by_themselves_and_before_any_command(project: &Project) {
    // A path unit waits on inotify.
    project.guest("sudo systemd-run --quiet --path-property=PathChanged=\"$PWD/README\" touch /run/watcher-fired");
    project.write("README", "unasked\n");
    let unsynced = || project.bothy("exec --no-sync -- cat README /run/watcher-fired").run();
    eventually("the edit to arrive", || unsynced().status.success() && unsynced().text() == "unasked");
    for round in 0..10 {
        project.write(&format!("new/{round}/deep/file"), &round.to_string());
        assert_eq!(quietly(project, &format!("cat new/{round}/deep/file")), round.to_string());
    }
    project.write("README", "for a job\n");
    let job = project.bothy("exec --bg -- grep -q job README").ok().text();
    project.bothy("wait").arg(job).ok();
    project.write("README", "unasked\n");
    project.host("git add -A; git commit -qm more; git switch -qc topic; git rm -qr new; git commit -qm less");
    let question = "git rev-parse HEAD; git status -sb; ls";
    assert_eq!(quietly(project, question), project.host(question));
    project.assert_settled();
}

fn a_pause_and_a_conflict_are_told_in_one_line(project: &Project) {
    project.bothy("sync --pause").ok();
    quietly(project, "true");
    project.write("README", "held\n");
    let outcome = project.exec("cat README").ok().says(DIFFERS).says("README").says("paused");
    assert_eq!((outcome.text().as_str(), outcome.stderr.lines().count()), ("unasked", 1));
    let status = project.ps();
    assert_eq!((&status["code"], &status["sync"]["unsent"]), (&json!("differs"), &json!(["README"])));
    project.bothy("sync --resume").ok();
    assert_eq!(quietly(project, "cat README"), "held");

    project.host("(umask 777; echo closed >closed); echo open >open");
    assert_eq!(project.exec("cat open").ok().says("closed not sent").text(), "open");
    project.host("rm -f closed open");

    project.guest("echo guest >README");
    project.write("README", "host\n");
    assert_eq!(project.exec("cat README").ok().says("README changed on both sides").text(), "guest");
    assert_eq!(project.ps()["sync"]["conflicts"], json!(["README"]));
    project.bothy("sync --yes").ok();
    assert_eq!((quietly(project, "cat README"), &project.ps()["code"]), ("host".into(), &json!("same")));
}

fn the_guests_edits_are_named_and_can_come_home_by_themselves(project: &Project) {
    quietly(project, "touch a.swp");
    let outcome = project.exec("mkdir db; echo 1 >db/migration").ok().says("db/migration").says("sync --back");
    assert_eq!(outcome.stderr.lines().count(), 1);
    quietly(project, "true");
    assert_eq!(project.ps()["sync"]["changed_in_vm"], json!(["db/migration"]));

    project.bothy("sync --both-ways").ok();
    assert_eq!(project.read("db/migration"), "1\n");
    project.exec("echo formatted >README; echo x >.envrc").ok().says("brought home README").says(".envrc");
    assert_eq!((project.read("README"), project.dir.join(".envrc").exists()), ("formatted\n".into(), false));
    project.bothy("exec --no-sync -- sh -c").arg("rm .envrc; echo 2 >db/migration").ok();
    eventually("the edit to come home", || project.read("db/migration") == "2\n");
    project.bothy("sync --one-way").ok();

    let trash = project.bothy("trash ls --json").ok().json();
    let item = items(&trash["items"]).iter().find(|item| item["what"] == "file README").unwrap();
    project.bothy("trash restore").arg(string(&item["id"])).ok();
    assert_eq!(project.guest("cat README"), "host");
}

fn a_commit_that_waits_is_taken_once_the_vm_is_back(project: &Project) {
    project.guest("git switch -qc own");
    project.host("echo pulled >NEWS; git add -A; git commit -qm pulled");
    project.guest("git stash -qu; git switch -q -");
    assert_eq!(quietly(project, "cat NEWS; git rev-parse HEAD"), project.host("cat NEWS; git rev-parse HEAD"));
}

fn a_named_file_follows_once_the_plan_has_shown_it(project: &Project) {
    project.write(".worktreeinclude", ".env\n");
    project.exec("test -e .env").exits(1).says(".env").says("bothy up");
    project.bothy("up").exits(3).says(".env");
    project.up();
    project.write(".env", "TOKEN=2\n");
    assert_eq!(quietly(project, "cat .env"), "TOKEN=2");
    project.assert_settled();
}

fn a_follower_that_slept_died_or_cannot_watch_misses_nothing(project: &Project) {
    let asleep = follower(project);
    project.machinery().asleep(|| {
        send(asleep, Signal::STOP);
        project.write("slept/file", "1");
        send(asleep, Signal::CONT);
    });
    assert_eq!(quietly(project, "cat slept/file"), "1");
    send(follower(project), Signal::KILL);
    project.write("slept/file", "2");
    assert_eq!(quietly(project, "cat slept/file"), "2");

    // In a user namespace, the limit can be lowered for the next follower alone.
    send(follower(project), Signal::KILL);
    let script = r#"echo 2 >/proc/sys/user/max_inotify_watches && exec "$0" ps"#;
    let limited = project.scenario.command("unshare").words("--map-current-user --keep-caps sh -c").arg(script);
    limited.arg(Scenario::binary()).dir(&project.dir).ok().says("max_user_watches");
    project.write("slept/file", "3");
    assert_eq!(quietly(project, "cat slept/file"), "3");
    project.write("slept/file", "4");
    eventually("the edit to arrive", || project.bothy("exec --no-sync -- cat slept/file").ok().text() == "4");
    send(follower(project), Signal::KILL);
}

fn a_sync_that_is_cut_short_leaves_no_stump(project: &Project) {
    project.host("echo small >big");
    project.bothy("sync").ok();
    project.bothy("sync --pause").ok();
    let good = project.host("head -c 30MB /dev/urandom >big; cksum big");
    let assert_whole = || {
        assert_eq!(project.guest("cat big"), "small");
        project.bothy("sync --back --yes").ok().says("Nothing to bring back");
        assert_eq!(project.host("cksum big"), good);
    };
    let mut sync = project.bothy("sync").start();
    project.bothy("exec --no-sync -- bash -c").arg("until compgen -G '../.bothy-sync-*'; do :; done").ok();
    sync.signal(Signal::INT);
    sync.wait().exited(130);
    assert_whole();

    project.guest("fallocate -l $(($(df -B1 --output=avail ~ | tail -1) - 10000000)) ~/filler");
    project.write("README", "gets through\n");
    project.bothy("sync --resume").ok().says("no space left");
    assert_eq!(project.exec("cat README").ok().says(DIFFERS).says("big").text(), "gets through");
    assert_whole();
    project.guest("rm ~/filler");
    assert_eq!(quietly(project, "cksum big; ls -A .. | grep -v t-follow || true"), good);
}

fn what_was_sent_outlasts_a_power_cut(project: &Project) {
    project.bothy("sync --pause").ok();
    project.host("echo fresh >f; git add README; git commit -qm durable; echo edited >src/lib.txt");
    project.bothy("sync").ok();
    project.machinery().cut_power();
    if on_lima() {
        project.bothy("down").ok();
    }
    project.bothy("up").ok();
    let question = "cat f src/lib.txt; git rev-parse HEAD; git status --porcelain";
    assert_eq!(quietly(project, question), project.host(question));
    project.bothy("sync --back --yes").ok().says("Nothing to bring back");
}
