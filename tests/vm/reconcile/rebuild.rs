//! A new system disk under the same data disk.

use crate::support::{
    Project, Replaced, Scenario, Signal, assert_warns, check_all, eventually, is_alive, items, on_lima, read_json,
    send, string, write,
};

const FILE: &str = "packs: [ledger]\nsetup: echo ran >>~/setups";
const SQL: &str = "sudo sqlite3 /var/lib/ledger/db";

#[test]
#[ignore = "needs VM tools"]
fn a_rebuild_replaces_the_system_and_keeps_the_data() {
    let scenario = Scenario::begin();
    let project = scenario.checkout("t-rebuild", FILE);
    project.up();
    let work = project.plant_work();
    project.guest(&format!("{SQL} 'create table rows (n); insert into rows values (42)'; echo mine >>README"));
    check_all!(
        &project,
        [
            each_part_of_the_image_asks_for_a_rebuild,
            a_new_package_adds_one_layer,
            a_rebuild_can_be_asked_for,
            a_broken_system_is_no_obstacle
        ]
    );
    project.assert_whole(&work);
    assert_eq!(project.guest(&format!("{SQL} 'select n from rows'; cat README")), "42\nfirst\nmine");
}

fn each_part_of_the_image_asks_for_a_rebuild(project: &Project) {
    let home = &project.scenario.home;
    let assert_rebuilds = |key: &str| assert_eq!(without_setup(project.plan()), [format!("{key}:rebuild")]);
    let template =
        include_str!("../../../templates/debian-13.yaml").replace("    - sudo\n", "    - sudo\n    - tree\n");

    project.describe(&FILE.replace("ledger", "ledger, python"));
    assert_rebuilds("packs");

    let own_base = Replaced::new(home.join("templates/own.yaml"), &template);
    project.describe(&format!("{FILE}\nbase: own"));
    assert_rebuilds("base");
    drop(own_base);

    project.describe(FILE);
    for (file, text) in [("packs/ledger/install.sh", "#!/bin/bash\ntrue\n"), ("templates/debian-13.yaml", &template)] {
        let _edited = Replaced::new(home.join(file), text);
        assert_rebuilds("image");
    }
    project.assert_settled();
}

fn a_new_package_adds_one_layer(project: &Project) {
    project.guest("sudo touch /etc/installed-by-hand");
    project.describe(&format!("{FILE}\napt: [tree]"));
    assert_eq!(without_setup(project.plan()), ["apt:rebuild"]);
    project.bothy("up").exits(3).says("tree").says("lost");

    let report = project.up().json();
    assert!(items(&report["built"]).iter().all(|layer| layer == "apt"));
    assert_eq!(project.guest("command -v tree; cat /etc/ledger-edition ~/setups"), "/usr/bin/tree\nfirst\nran\nran");
    project.exec("test -e /etc/installed-by-hand").exits(1);
}

fn a_rebuild_can_be_asked_for(project: &Project) {
    project.guest("sudo touch /etc/installed-by-hand; rm ~/setups");
    project.bothy("rebuild --yes").exits(2);
    project.bothy("rebuild t-rebuild").exits(3);
    project.scenario.bothy("rebuild t-rebuild --yes").ok();
    project.assert_settled();
    project.exec("test -e /etc/installed-by-hand").exits(1);
    assert_eq!(project.guest("cat ~/setups"), "ran");
}

fn a_broken_system_is_no_obstacle(project: &Project) {
    let rebuild = || {
        project.bothy("rebuild t-rebuild --yes").ok();
        project.assert_settled();
    };
    let is_reported = || {
        let status = project.ps();
        assert_eq!(status["state"], "running");
        assert_warns(&status, "bothy rebuild");
    };
    let helper = project.machinery().helper();
    project.guest("echo unflushed >~/late; sudo mv /usr/bin/bash /usr/bin/bash.x");
    is_reported();
    project.bothy("up").exits(1).says("bothy rebuild");
    send(helper, Signal::KILL);
    eventually("the helper to die", || !is_alive(helper));
    is_reported();
    rebuild();
    assert_eq!(project.guest("cat ~/late"), "unflushed");

    // Now it takes connections and never answers.
    let machinery = project.machinery();
    let _hanging = project.exec("sync; sudo kill -STOP $PPID").start();
    eventually("the hang to be reported", || project.ps()["warnings"].to_string().contains("bothy rebuild"));
    machinery.cut_power();
    let disk = string(&read_json(project.scenario.record("t-rebuild"))["system"]["disk"]);
    let file = if on_lima() { format!("lima/{disk}/disk") } else { format!("pool/{disk}.qcow2") };
    write(project.scenario.state().join(&file), [7; 4096]);
    assert_eq!(project.ps()["state"], "stopped");
    rebuild();
    assert!(!project.scenario.state().join(file).exists());
}

/// That `setup` runs again is checked by its effect.
fn without_setup(mut plan: Vec<String>) -> Vec<String> {
    plan.retain(|change| !change.starts_with("setup:"));
    plan
}
