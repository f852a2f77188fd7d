//! Work goes in and comes out, and is never lost unasked.

use crate::support::{Project, Scenario, Signal, check_all, eventually, files_under};

#[test]
#[ignore = "needs VM tools"]
fn work_moves_between_host_and_guest() {
    let scenario = Scenario::begin();
    let project = scenario.checkout("t-work", "");
    project.up();
    project.bothy("sync --pause").ok();
    check_all!(
        &project,
        [
            the_portable_git_config_comes_along,
            sync_sends_commits_and_edits,
            watch_keeps_sending,
            sync_asks_before_it_overwrites,
            sync_back_asks_and_applies,
            the_remote_brings_branches_and_lfs_objects_only,
            sync_back_stays_out_of_git_and_links,
            up_brings_a_deleted_folder_back,
            a_blocked_fast_forward_is_offered_once_the_way_is_clear,
        ]
    );
}

fn the_portable_git_config_comes_along(project: &Project) {
    let answers = project.guest("git config user.name; git config user.email; git last; git check-ignore a.swp");
    assert_eq!(answers, "Test Person\ntest@example.com\nfirst\na.swp");
    assert!(!project.guest("git config --list").contains("host-only-helper"));
}

fn sync_sends_commits_and_edits(project: &Project) {
    project.host(
        "git mv src/lib.txt src/moved.txt
        git commit -qm moved
        echo edited >>README
        echo new >'new file'
        echo TOKEN=1 >.env",
    );
    project.guest("echo mine >guest-only");
    project.bothy("sync").ok();
    let question = "git rev-parse HEAD; ls src; cat README 'new file'";
    assert_eq!(project.guest(question), project.host(question));
    assert_eq!(project.guest("test ! -e .env; cat guest-only; rm guest-only"), "mine");

    project.host("rm 'new file'");
    project.bothy("sync").ok();
    project.exec("test -e 'new file'").exits(1);
}

fn watch_keeps_sending(project: &Project) {
    let mut watcher = project.bothy("sync --watch").start();
    for text in ["once", "twice"] {
        project.write("src/watched", text);
        project.await_guest("cat src/watched", text);
    }
    eventually("its report", || watcher.stderr().contains("sent src/watched"));
    watcher.signal(Signal::INT);
    assert!(matches!(watcher.wait().status.code(), Some(0 | 130)));
}

fn sync_asks_before_it_overwrites(project: &Project) {
    project.guest("echo guest >README");
    project.write("README", "host\n");
    project.bothy("sync").exits(3).says("README");
    assert_eq!(project.guest("cat README"), "guest");
    project.bothy("sync --yes").ok().says("README");
    assert_eq!(project.guest("cat README"), "host");
}

fn sync_back_asks_and_applies(project: &Project) {
    project.host("git add -A && git commit -qm everything");
    project.bothy("sync --yes").ok();
    project.guest("echo back >README; mkdir docs; echo added >docs/page; rm src/watched");
    project.bothy("sync --back").exits(3).says("README").says("docs/page").says("src/watched");
    assert_eq!(project.host("git status --porcelain"), "");
    project.bothy("sync --back --yes").ok();
    assert_eq!(project.host("cat README docs/page; ls src"), "back\nadded\nmoved.txt");
}

fn the_remote_brings_branches_and_lfs_objects_only(project: &Project) {
    let commit = project.guest(
        "git switch -qc feature
        git lfs track '*.bin' >/dev/null
        echo large >model.bin
        git add -A
        git commit -qm feature
        git tag v9
        git show HEAD:model.bin | grep -q ^oid
        git rev-parse HEAD",
    );
    let references = || project.host("git for-each-ref --format='%(refname)' | grep -v /bothy/t-work/");
    let before = references();
    let remote = project.bothy("remote").ok().text();
    assert_eq!(project.bothy("remote").ok().text(), remote);
    project.host(&format!("git fetch -q {remote} && git lfs fetch {remote} bothy/t-work/feature"));
    assert_eq!(project.host("git rev-parse bothy/t-work/feature"), commit);
    assert_eq!(project.host("git show bothy/t-work/feature:model.bin | git lfs smudge"), "large");
    assert_eq!(references(), before);
}

fn sync_back_stays_out_of_git_and_links(project: &Project) {
    project.host("mkdir ../outside && ln -s ../outside doorway && echo /doorway >>.git/info/exclude");
    project.guest("mkdir -p doorway .git/hooks; echo x >doorway/file; echo x >.git/hooks/from-guest");
    let outcome = project.bothy("sync --back --yes").run().says("doorway");
    assert!(matches!(outcome.status.code(), Some(0 | 1 | 5)));
    assert_eq!(files_under(&project.scenario.dir.join("outside")).len(), 0);
    assert!(!project.dir.join(".git/hooks/from-guest").exists());
}

fn up_brings_a_deleted_folder_back(project: &Project) {
    project.guest("rm -rf \"$PWD\"");
    project.bothy("exec -- pwd").exits(1).says("has no folder");
    project.bothy("up").exits(3).says("bring in");
    project.bothy("up --yes").ok();
    assert_eq!(project.guest("git rev-parse HEAD"), project.host("git rev-parse HEAD"));
    project.bothy("up").ok();
}

fn a_blocked_fast_forward_is_offered_once_the_way_is_clear(project: &Project) {
    project.guest("echo mine >NEWS");
    project.host("echo news >NEWS; git add NEWS; git commit -qm news");
    project.bothy("up --yes").ok().says("NEWS");
    project.bothy("up").ok();
    project.guest("rm NEWS");
    project.bothy("up").exits(3).says("fast-forward");
    project.bothy("up --yes").ok();
    assert_eq!(project.guest("cat NEWS"), "news");
}

#[test]
#[ignore = "needs VM tools"]
fn rm_sees_past_a_removed_worktree_a_huge_file_and_a_full_disk() {
    let scenario = Scenario::begin();
    let main = scenario.checkout("t-main", "");
    main.host("git worktree add -q -b topic ../t-topic; git -C ../t-topic commit -qm topic --allow-empty");
    let project = scenario.project_at("t-topic");
    project.describe("");
    project.up();
    project.bothy("remote").ok();
    let guest = |script: &str| scenario.bothy("exec --vm t-topic -- sh -ec").arg(script).ok();
    let rm = || scenario.bothy("rm t-topic --yes");

    project.guest("truncate -s 200G disk README");
    main.host("git worktree remove --force ../t-topic");
    let refusal = rm().exits(5).says("2 files too large to fetch (README, disk)");
    assert!(!refusal.stderr.contains("found nowhere else"), "{}", refusal.stderr);

    guest(
        "cd ~/code/t-topic; rm disk README; git checkout -q README
        git commit -qm mine --allow-empty; echo draft >draft; mkdir ../notes; echo plain >../notes/a
        fallocate -l $(($(df --output=avail -B1 ~ | tail -n 1) - 4000000)) ~/filler
        sync; cat /dev/zero >~/rest || true; sync; cat /dev/zero >>~/rest || true
        for n in $(seq 2000); do mkdir ~/room-$n || exit 0; done; exit 1",
    );
    rm().exits(5).says("1 uncommitted change (draft)").says("1 commit found nowhere else (topic)").says("notes");

    scenario.bothy("rm t-topic").on_terminal().agree_to_everything().exits(0);
    assert_eq!(scenario.vms().len(), 0);
    let answers = main.host(
        "saved() { git for-each-ref --format='%(refname)' \"refs/remotes/bothy/t-topic.saved/$1\"; }
        git remote; git show -s --format=%s $(saved topic)
        git show $(saved 'uncommitted-*'):draft $(saved folders/notes):a",
    );
    assert_eq!(answers, "mine\ndraft\nplain");
}

#[test]
#[ignore = "needs VM tools"]
fn rm_refuses_while_the_guest_holds_work() {
    let scenario = Scenario::begin();
    let project = scenario.checkout("t-precious", "");
    project.up();
    let rm = || project.bothy("rm t-precious --yes");

    let mut terminal = project.bothy("rm t-precious").on_terminal();
    terminal.await_question();
    project.guest("echo mine >draft");
    terminal.type_line("y");
    assert!(terminal.exits(5).contains("draft"));
    rm().exits(5).says("uncommitted").says("--force");
    project.guest("git stash -qu");
    rm().exits(5).says("stash");
    let commit = project.guest("git stash pop >/dev/null; git add -A; git commit -qm only-here; git rev-parse HEAD");
    rm().exits(5).says("commit");

    project.bothy("down").ok();
    let qemu = format!("qemu-system-{}", std::env::consts::ARCH);
    let broken = scenario.stand_ins(&[(&qemu, "echo out of order >&2; exit 1")]);
    let path = format!("{}:{}", broken.display(), std::env::var("PATH").unwrap());
    rm().env("PATH", path).exits(5).says("--force");
    rm().exits(5).says("commit");
    assert_eq!(scenario.vm("t-precious")["state"], "stopped");

    project.bothy("rm t-precious").on_terminal().agree_to_everything().exits(0);
    assert_eq!(scenario.vms().len(), 0);
    assert!(project.host(&format!("git for-each-ref --contains {commit}")).contains("bothy/t-precious.saved/main"));
}
