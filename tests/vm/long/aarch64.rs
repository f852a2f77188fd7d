//! The guest of every Apple silicon Mac and Arm server, emulated.

use serde_json::json;

use crate::support::{DEADLINE, Scenario, cloud_image, items};

#[test]
#[ignore = "needs VM tools"]
fn without_firmware() {
    lives_a_whole_life(&scenario().on_a_home_with_only_its_base("aarch64"), "no firmware");
}

#[test]
#[ignore = "needs VM tools"]
fn with_firmware() {
    let mut scenario = scenario().on_an_empty_home();
    // The host installs core's packages many times faster.
    let core: serde_yaml::Value = serde_yaml::from_str(include_str!("../../../packs/core/pack.yaml")).unwrap();
    let packages: Vec<String> = serde_yaml::from_value(core["apt"].clone()).unwrap();
    let _server = scenario.publish_base(&cloud_image(&scenario, "arm64", &packages.join(" ")));
    lives_a_whole_life(&scenario, "UEFI");
}

fn scenario() -> Scenario {
    let mut scenario = Scenario::begin();
    scenario.variables.extend([("BOTHY_TEST_ARCH", "aarch64".into()), ("BOTHY_ACCEL", "tcg".into())]);
    scenario
}

fn lives_a_whole_life(scenario: &Scenario, firmware: &str) {
    let project = scenario.checkout("t-arm", "packs: [sqlite]");
    let created = project.bothy("up --yes --json").limit(2 * DEADLINE).ok();
    assert!(items(&created.json()["built"]).ends_with(&[json!("core"), json!("sqlite")]));
    assert!(!created.stderr.contains("has to boot"), "it did not resume from saved memory");
    let facts = "uname -m; sqlite3 :memory: 'select 6 * 7'; cat README
        [ -d /sys/firmware/efi ] && echo UEFI || echo no firmware";
    assert_eq!(project.guest(facts), format!("aarch64\n42\nfirst\n{firmware}"));

    for command in ["down", "restart"] {
        project.guest(&format!("echo {command} >~/unflushed"));
        assert!(!project.bothy(command).ok().stderr.contains("cutting the power"));
        project.up();
        assert_eq!(project.guest("cat ~/unflushed"), command);
    }
}
