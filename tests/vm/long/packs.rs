//! The larger packs, and one that ruins its image.

use crate::support::{Scenario, items};

#[test]
#[ignore = "needs VM tools"]
fn node_and_build_do_their_jobs() {
    let scenario = Scenario::begin();
    let project = scenario.checkout("t-packs", "packs: [node, build]\nsetup: npm install --no-audit --no-fund ms");
    project.write("package.json", "{}");
    project.write("answer.cpp", "#include <cstdio>\nint main() { std::puts(\"42\"); }\n");
    project.up();
    assert_eq!(project.guest(r#"node -p 'require("ms")("2s")'"#), "2000");
    assert_eq!(project.guest("make -s answer && ./answer"), "42");
    assert!(!items(&project.layer("node")["hosts"]["npm"]).is_empty());
    project.change("packs: [build, node]\nsetup: npm install --no-audit --no-fund ms", &[]);

    project.guest("sudo apt-get update --error-on=any; sudo apt-get install -y tree; tree --version");
}

#[test]
#[ignore = "needs VM tools"]
fn the_old_system_stays_when_the_new_one_does_not_boot() {
    let scenario = Scenario::begin().on_a_copy_of_the_cache(&[""]);
    // The running system is unharmed, so the build succeeds; at the next boot, init exits and the kernel panics.
    let install = "#!/bin/bash\nln -sf /usr/bin/false /usr/sbin/init\n";
    scenario.own_pack("unbootable", &[("pack.yaml", "description: ruins init"), ("install.sh", install)]);
    let project = scenario.checkout("t-unbootable", "");
    project.up();
    project.guest("sudo touch /etc/old-system");
    let work = project.plant_work();

    project.describe("packs: [unbootable]");
    project.bothy("up --yes").exits(1).says("Kernel panic");
    project.describe("");
    project.up();
    project.guest("test -e /etc/old-system");
    project.assert_whole(&work);
}
