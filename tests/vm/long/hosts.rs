//! Named hosts: moves, cut connections, two clients, and what else a VM of this machine can do.

use std::path::Path;
use std::time::Duration;

use crate::support::far_host::{FAR, FarHost};
use crate::support::{
    Internet, Project, Scenario, Signal, TOKEN, check_all, eventually, files_under, items, on_lima, read, string, write,
};

type Both<'a> = (&'a Project<'a>, &'a FarHost);

const FILE: &str = "secrets: [T_TOKEN]\nstart: exec sleep 7007\nnetwork: {allow: [a.test]}";

#[test]
#[ignore = "needs VM tools"]
fn a_vm_moves_with_all_that_it_has() {
    let (scenario, far) = FarHost::add(Scenario::begin(), &[""]);
    let project = scenario.checkout("t-moved", FILE);
    write(scenario.dir.join("token"), "moved along");
    project.bothy("--on big secrets set T_TOKEN file:../token --vm t-moved").ok();
    project.bothy("--on big up --yes").ok();
    project.guest("echo saved >~/note; echo saved | sudo tee /etc/note");
    project.bothy("snapshot save before --yes").ok();
    project.guest("echo later >~/note; echo later | sudo tee /etc/note; echo unsaved >unsaved");
    project.bothy("remote").ok();
    let work = project.plant_work();
    check_all!((&project, &far), [a_move_that_fails_leaves_it_where_it_was, it_comes_here_and_goes_back]);
    project.assert_whole(&work);
    project.bothy("snapshot restore before --vm t-moved --yes").ok();
    assert_eq!(project.guest("cat ~/note /etc/note README"), "saved\nsaved\nto big");
}

fn assert_is_on(project: &Project, host: &str) {
    assert_eq!((project.scenario.vms().len(), string(&project.scenario.vm("t-moved")["host"])), (1, host.into()));
    project.assert_settled();
    project.write("README", &format!("to {host}"));
    let seen = project.guest("cat ~/note /etc/note unsaved; printenv T_TOKEN; pgrep -cfx 'sleep 7007'; cat README");
    assert_eq!(seen, format!("later\nlater\nunsaved\nmoved along\n1\nto {host}"));
    assert_eq!(project.ps()["network"]["mode"], "allowlist");
    project.host("git fetch -q bothy-t-moved");
}

fn a_move_that_fails_leaves_it_where_it_was((project, far): Both) {
    project.bothy("move --to local").exits(3).says("reaches a.test").says("T_TOKEN").says("programs end");
    project.bothy("move --to big --yes").exits(5).says("there already");
    if cfg!(target_arch = "x86_64") {
        project.scenario.stand_ins(&[("qemu-system-aarch64", "exit 1")]);
        write(project.scenario.dir.join("share/qemu/edk2-aarch64-code.fd"), "");
        project.bothy("move --to local --yes").env("BOTHY_TEST_ARCH", "aarch64").exits(5).says("runs aarch64 ones");
    }

    let mut moving = project.bothy("move --to local --yes").start();
    eventually("the disks to be sent", || moving.stderr().contains("Sending its disks"));
    far.cut();
    moving.wait().exited(1).says("stays where it was");
    project.up();
    assert_is_on(project, FAR);

    moving = project.bothy("move --to local --yes").start();
    eventually("it to boot here", || moving.stderr().contains("Booting"));
    moving.signal(Signal::KILL);
    moving.wait();
    project.up();
    project.bothy("--on local gc --yes").ok();
}

fn it_comes_here_and_goes_back((project, far): Both) {
    project.bothy("move --to local --yes").ok().says("--on big trash");
    assert_is_on(project, "local");
    assert_eq!(items(&project.bothy("--on big trash ls --json").ok().json()["items"]).len(), 1);

    let size =
        |state: &Path| files_under(state).iter().flat_map(|it| state.join(it).metadata()).map(|it| it.len()).sum();
    let before: u64 = size(&far.home.join("state"));
    project.bothy("down").ok();
    project.bothy("move t-moved --to big --yes").ok();
    assert_eq!(project.scenario.vm("t-moved")["state"], "stopped");
    project.up();
    assert!(on_lima() || size(&far.home.join("state")) < before + (200 << 20), "its image was sent back too");
    assert_is_on(project, FAR);
    for host in ["local", FAR] {
        project.bothy(&format!("--on {host} trash empty")).ok();
        project.bothy(&format!("--on {host} gc --yes")).ok();
    }
    assert_eq!(files_under(&project.scenario.state().join("builds")).len(), 0);
}

#[test]
#[ignore = "needs VM tools"]
fn up_converges_after_a_cut_at_any_step_and_two_clients_never_meet() {
    let (scenario, far) = FarHost::add(Scenario::begin(), &[""]);
    let (file, second) = ("setup: touch ~/set-up\nstart: exec sleep 7005\nports: [22]", far.second_client(&scenario));
    let [project, other] = ["t-cut", "other/t-cut"].map(|path| scenario.checkout(path, file));
    let of_the_other = |line: &str| other.bothy(line).env("BOTHY_HOME", &second);
    of_the_other("--on big up --yes").ok();
    let mut session = of_the_other("exec -- sh -c 'until [ -e ~/done ]; do sleep 1; done'").start();

    *far.round_trip.lock().unwrap() = Duration::from_millis(20);
    // Each call is a round trip, so these delays land between and within them all.
    let delays = if on_lima() { vec![5000] } else { Vec::from_iter((0..).step_by(170).take(40)) };
    for delay in delays.into_iter().map(Duration::from_millis) {
        project.bothy("--on big ls").ok();
        let up = project.bothy("--on big up --yes").start();
        std::thread::sleep(delay);
        far.cut();
        let has_finished = up.wait().status.success();
        // A `setup` that has failed is reported rather than repeated.
        if project.bothy("--on big up --yes").ok().stderr.contains("--setup") {
            project.bothy("up --yes --setup").ok();
        }
        project.assert_settled();
        assert_eq!(project.guest("test -e ~/set-up; git fsck; git status --porcelain; cat README"), "first");
        project.await_guest("pgrep -cfx 'sleep 7005'", "1");
        assert_eq!(scenario.vms().len(), 1);
        project.bothy("rm t-cut --yes --force --purge").ok();
        if has_finished && delay > Duration::from_secs(3) {
            break;
        }
    }
    assert!(!session.has_ended());
    of_the_other("exec -- touch /home/dev/done").ok();
    session.wait().exited(0);
}

#[test]
#[ignore = "needs VM tools"]
fn agents_secrets_the_cache_and_pools_work_on_a_named_host() {
    let mut scenario = Scenario::begin().with_the_setup_cache();
    scenario.build_image("");
    let internet = Internet::start(&mut scenario);
    let (mut scenario, _far) = FarHost::add(scenario, &[""]);
    let socket = scenario.dir.join("agent");
    let _agent = scenario.command("ssh-agent").arg("-Da").arg(&socket).start();
    eventually("the agent", || socket.exists());
    scenario.variables.extend([("SSH_AUTH_SOCK", socket.into()), ("BOTHY_ON", FAR.into())]);
    scenario.command("ssh-add").arg(internet.dir.join("user_key")).ok();
    check_all!((&scenario, &internet), [a_bound_secret_and_the_agent, a_cached_setup_and_a_pool, the_official_client]);
}

fn a_bound_secret_and_the_agent((scenario, internet): (&Scenario, &Internet)) {
    let project = scenario.checkout("t-bound", "secrets: [T_FORGE]");
    write(scenario.dir.join("forge"), TOKEN);
    project.bothy("secrets set T_FORGE file:../forge --host api.test --vm t-bound").ok();
    project.bothy("up --yes --ssh-agent").ok();
    assert!(
        !project
            .guest("curl -fsS -H \"Authorization: $T_FORGE\" https://api.test/far; printenv T_FORGE")
            .contains(TOKEN)
    );
    assert!(internet.request_for("/far").contains(TOKEN));
    let key = read(internet.dir.join("user_key.pub"));
    assert!(project.guest("ssh-add -L").contains(key.split(' ').nth(1).unwrap()));
    project.bothy("ssh-agent off").ok();
    project.exec("ssh-add -L").fails_in_guest();
    project.bothy("rm t-bound --yes --force --purge").ok();
}

fn a_cached_setup_and_a_pool((scenario, _): (&Scenario, &Internet)) {
    let project = scenario.checkout("t-pool", "setup: cat README >~/installed; mktemp -u >~/run");
    project.bothy("pool set 1").ok();
    let first = project.bothy("run -- cat /home/dev/run").ok().says("from the pool").text();
    let lease = project.bothy("acquire --wait --json").ok().json();
    assert_eq!(project.bothy("exec --vm").arg(string(&lease["vm"])).words("-- cat /home/dev/run").ok().text(), first);
    project.bothy("pool set 0").ok();
    project.bothy("release --purge").arg(string(&lease["lease"])).ok();
    let shards = project.bothy("run --count 2 -- sh -c").arg("cat ~/run").ok().text();
    assert_eq!(shards.matches(&first).count(), 2);
    project.write("README", "changed");
    assert_eq!(project.bothy("run -- cat /home/dev/installed").ok().text(), "changed");
    scenario.await_setups(2);
}

fn the_official_client((scenario, _): (&Scenario, &Internet)) {
    crate::mcp::drive(scenario);
}
