//! The official Python MCP client on `bothy mcp`. The checks are in `tests/mcp/drive.py`.

use crate::support::{DEADLINE, Scenario, write};

const FILE: &str = "setup: echo set up\nservices: {once: {run: echo served, ready: exit}}\nports: [22]\nsecrets: [T_TOKEN]\nnetwork: {allow: [a.test]}";

#[test]
#[ignore = "needs VM tools"]
fn the_official_client_drives_a_vm() {
    let scenario = Scenario::begin();
    scenario.build_image("");
    drive(&scenario);
}

pub fn drive(scenario: &Scenario) {
    let python = std::env::var_os("BOTHY_TEST_PYTHON").expect("BOTHY_TEST_PYTHON names a Python that has `mcp`");
    let project = scenario.checkout("t-mcp", FILE);
    write(scenario.dir.join("token"), "a token");
    // The user who runs the VMs may be unable to read the source.
    let script = scenario.dir.join("drive.py");
    write(&script, include_str!("../mcp/drive.py"));
    scenario.command(python).arg(script).arg(Scenario::binary()).dir(&project.dir).limit(DEADLINE * 2).ok();
    assert!(scenario.vms().is_empty());
}
