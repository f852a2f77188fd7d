//! Jobs, copies, ports, and the ways in for ssh and editors.

use crate::support::{Project, Scenario, Signal, check_all, eventually, free_port, items, read, send, string, write};

#[test]
#[ignore = "needs VM tools"]
fn jobs_copies_ports_and_plain_ssh_work() {
    let scenario = Scenario::begin();
    let project = scenario.checkout("t-tools", "");
    project.up();
    check_all!(
        &project,
        [
            a_job_outlives_its_connection_and_keeps_its_exit_code,
            kill_ends_all_that_a_job_started,
            cp_goes_both_ways_and_merges_folders,
            a_cancelled_copy_leaves_nothing,
            a_port_is_listed_forwarded_and_closed,
            ssh_scp_rsync_and_editors_get_in_after_init,
            after_a_restart_a_job_is_lost_and_ssh_still_works,
        ]
    );
}

fn start_job(project: &Project, script: &str) -> String {
    project.bothy("exec --bg -- bash -c").arg(script).ok().text()
}

fn a_job_outlives_its_connection_and_keeps_its_exit_code(project: &Project) {
    let job =
        start_job(project, "echo \"it's $PWD\"; until [ -e go ]; do sleep 0.2; done; rm go; echo done >&2; exit 124");
    project.bothy(&format!("wait {job} --timeout 0.2")).exits(124).says("still running");
    send(project.machinery().helper(), Signal::KILL);
    project.await_guest("echo back", "back");
    let following = project.bothy(&format!("logs --job {job} -f")).start();
    project.guest("touch go");
    assert_eq!(project.bothy("wait").arg(&job).exits(124).stderr, "");
    assert_eq!(following.wait().exited(0).text(), "it's /home/dev/code/t-tools\ndone");

    let listing = project.bothy("jobs --json").ok().json();
    assert_eq!((&listing["jobs"][0]["state"], &listing["jobs"][0]["exit_code"]), (&"exited".into(), &124.into()));
    project.bothy("jobs --prune").ok().says("1 job");
    for absent in [&job, "../../x"] {
        project.bothy("wait").arg(absent).exits(4);
    }
}

fn kill_ends_all_that_a_job_started(project: &Project) {
    let job = start_job(project, "sleep 701 & (trap '' TERM; sleep 702) & sleep 703");
    project.await_guest("pgrep -cf '^sleep 70'", "3");
    project.bothy("kill").arg(&job).ok();
    project.exec("pgrep -f '^sleep 70'").fails_in_guest();
    project.bothy("wait").arg(&job).exits(143);
}

const FINGERPRINT: &str = "find . ! -type d -printf '%y %m %p %l\\n' | LC_ALL=C sort; find . -type f | LC_ALL=C sort | xargs -d '\\n' cat | sha256sum";

fn cp_goes_both_ways_and_merges_folders(project: &Project) {
    project.host(
        "mkdir -p '../-odd $(name)/deep'; cd '../-odd $(name)'; head -c 3M /dev/urandom >deep/large
        echo '#!/bin/sh' >run; chmod 755 run; chmod 644 deep/large; ln -s /etc/passwd link; mkdir ../back",
    );
    let expected = project.host(&format!("cd '../-odd $(name)'; {FINGERPRINT}"));
    project.bothy("cp").arg("../-odd $(name)").arg(":~").ok();
    assert_eq!(project.guest(&format!("cd ~/'-odd $(name)'; {FINGERPRINT}")), expected);
    project.bothy("cp").arg("t-tools:~/-odd $(name)").arg(":/tmp/renamed").ok();
    project.bothy("cp t-tools:/tmp/renamed :README ../back").ok();
    assert_eq!(project.host(&format!("cd ../back/renamed; {FINGERPRINT}")), expected);
    assert_eq!(project.read("../back/README"), "first\n");

    project.write("../src/new.txt", "added\n");
    project.bothy("cp ../src :").ok();
    assert_eq!(project.guest("cat src/lib.txt src/new.txt; rm src/new.txt"), "library\nadded");
    project.guest("truncate -s 1T ~/sparse");
    project.bothy("cp :~/sparse ../back").ok();
    project.bothy("cp ../back/sparse :~/returned").ok();
    assert_eq!(project.guest("stat -c '%s %b' ~/returned; rm ~/sparse ~/returned"), "1099511627776 0");
    project.host("rm ../back/sparse");
    project.bothy("cp :absent .").exits(4);
    project.bothy("cp README :/absent/").exits(4);
    project.bothy("cp README other").exits(2);
}

fn a_cancelled_copy_leaves_nothing(project: &Project) {
    project.host("mkdir ../empty; head -c 1G /dev/zero >../endless");
    project.guest("mkdir ~/empty; head -c 1G /dev/zero >~/endless");
    let listing = "ls -A ~/empty";
    for signal in [Signal::INT, Signal::KILL] {
        let mut copying = project.bothy("cp ../endless :~/empty").start();
        eventually("the copy to begin", || !project.guest(listing).is_empty());
        copying.signal(signal);
        project.await_guest(listing, "");
    }
    let on_host = || project.host("ls -A ../empty");
    let mut copying = project.bothy("cp :~/endless ../empty").start();
    eventually("the copy to begin", || !on_host().is_empty());
    copying.signal(Signal::INT);
    copying.wait().exited(130);
    assert_eq!(on_host(), "");
    let mut copying = project.bothy("cp :~/endless ../empty").start();
    eventually("the copy to begin", || !on_host().is_empty());
    copying.signal(Signal::KILL);
    eventually("the killed copy to go", || on_host().is_empty());
    project.guest("rm ~/endless");
}

fn a_port_is_listed_forwarded_and_closed(project: &Project) {
    start_job(project, "git daemon --port=9418 --export-all --base-path=$HOME/code");
    let row = || items(&project.bothy("ports --json").ok().json()["ports"]).to_vec();
    eventually("the server to listen", || row().len() == 1);
    assert!(row()[0]["guest"] == 9418 && row()[0]["host"].is_null() && string(&row()[0]["program"]).contains("git"));

    let port = free_port();
    assert_eq!(project.bothy(&format!("forward 9418 {port}")).ok().text(), format!("http://localhost:{port}"));
    project.assert_settled();
    let list = format!("git ls-remote git://127.0.0.1:{port}/t-tools");
    assert!(project.host(&list).contains("refs/heads/main") && row()[0]["host"] == port);
    project.bothy("forward 9418 --stop").ok();
    assert_eq!(project.host(&format!("{list} || echo closed")), "closed");
}

/// ssh finds the home folder without looking at HOME, so it is told of the file.
const SSH: &str = "ssh -F ../home/.ssh/config";

fn ssh_scp_rsync_and_editors_get_in_after_init(project: &Project) {
    let (home, own) = (project.scenario.dir.join("home"), "Host *\n  ForwardAgent yes\n");
    write(home.join(".ssh/config"), own);
    project.bothy("init").env("HOME", &home).exits(3).says("Include");
    assert_eq!(read(home.join(".ssh/config")), own);
    for _ in 0..2 {
        project.bothy("init --yes").env("HOME", &home).ok();
    }
    let config = read(home.join(".ssh/config"));
    assert!(config.starts_with("Include ") && config.ends_with(own) && config.matches("Include").count() == 1);

    assert_eq!(project.host(&format!("{SSH} t-tools.bothy hostname")), "t-tools");
    assert!(project.host(&format!("{SSH} -G t-tools.bothy")).contains("forwardagent no"));
    project.host(&format!(
        "scp -F ../home/.ssh/config README t-tools.bothy:by-scp; rsync -e '{SSH}' README t-tools.bothy:by-rsync"
    ));
    assert_eq!(project.guest("cat ~/by-scp ~/by-rsync"), "first\nfirst");

    let editors = project.scenario.stand_ins(&[("cursor", "echo \"$@\""), ("zed", "echo \"$@\"")]);
    let opened = |editor: &str| project.bothy("code --editor").arg(editors.join(editor)).env("HOME", &home).ok().text();
    assert_eq!(opened("cursor"), "--remote ssh-remote+t-tools.bothy /home/dev/code/t-tools");
    assert_eq!(opened("zed"), "ssh://t-tools.bothy/home/dev/code/t-tools");
}

fn after_a_restart_a_job_is_lost_and_ssh_still_works(project: &Project) {
    let job = start_job(project, "sleep 600");
    let waiting = project.bothy("wait").arg(&job).start();
    project.await_guest("pgrep -cf ' tool .*[A]wait'", "1");
    project.bothy("restart").ok();
    waiting.wait().exited(125);
    project.bothy("wait").arg(&job).exits(125).says("lost");
    assert_eq!(project.host(&format!("{SSH} t-tools.bothy hostname")), "t-tools");
}
