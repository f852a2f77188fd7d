//! What services and a project's packs take a boot or a build to show.

use serde_json::json;

use crate::support::Scenario;

#[test]
#[ignore = "needs VM tools"]
fn services_come_back_in_a_fork_and_a_restore_and_one_can_be_overdue() {
    let scenario = Scenario::begin();
    let file =
        "services:\n  count: {run: 'sleep 3; echo run >>~/runs; exec sleep 7013', ready: pgrep -fx 'sleep 7013'}";
    let project = scenario.checkout("t-again", file);
    project.up();
    project.bothy("snapshot save first --yes").ok();
    project.bothy("snapshot restore first --vm t-again --yes").ok();
    assert_eq!(project.guest("cat ~/runs; pgrep -cfx 'sleep 7013'"), "run\nrun\n1");
    project.bothy("fork t-again t-twin --from first --yes").ok();
    assert_eq!(project.bothy("ps t-twin --json").ok().json()["services"][0]["state"], "ready");
    project.bothy("rm t-twin --yes --force --purge").ok();

    project.describe(&format!("{file}\n  deaf: {{run: 'echo no port; exec sleep 7014', ready: 9000}}"));
    project.bothy("up --yes").exits(1).says("deaf is not ready: 9000").says("no port\n");
    assert_eq!(
        project.ps()["services"][1],
        json!({"name": "deaf", "state": "failed", "restarts": 0, "exit_code": null})
    );
    project.describe("services: {broken: exit 3}");
    project.bothy("up --yes").exits(1);
    project.bothy("fork t-again t-twin --yes").ok().says("exit code 3; see `bothy logs t-twin`");
}

#[test]
#[ignore = "needs VM tools"]
fn a_projects_pack_is_shown_built_and_kept_from_root_under_the_lock() {
    let scenario = Scenario::begin();
    let project = scenario.checkout("t-brought", "packs: [mark]");
    project.write(".bothy/packs/mark/pack.yaml", "apt: [sl]");
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let (port, _) = (listener.local_addr().unwrap().port(), listener.set_nonblocking(true));
    let attempts = format!(
        "timeout 8 bash -c ': </dev/tcp/192.168.5.2/{port}' || true; curl -sm 8 host.bothy.internal:{port} || true"
    );
    project.write(".bothy/packs/mark/install.sh", &format!("id -un >/etc/marked\n{attempts}"));
    project.bothy("up").exits(3).says("id -un >/etc/marked");
    project.up();
    assert_eq!(project.guest("test -e /usr/games/sl; cat /etc/marked"), "root");
    assert!(listener.accept().is_err(), "the build has reached the host");
    project.bothy("network open --yes").ok();
    project.guest(&attempts);
    assert!(listener.accept().is_ok() && listener.accept().is_ok());
    project.describe("packs: [mark]\nnetwork: {locked: true}");
    project.up().says("does without install.sh");
    project.guest("test -e /usr/games/sl && test ! -e /etc/marked");
}
