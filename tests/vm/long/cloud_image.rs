//! The first run on every host but Debian: a base that is downloaded, and boots by itself.

use serde_json::json;

use crate::support::{RUN_PYTHON_TESTS, Scenario, cloud_image, eventually, read, write};

#[test]
#[ignore = "needs VM tools"]
fn the_first_command_runs_a_real_projects_tests() {
    let mut scenario = Scenario::begin().on_an_empty_home();
    let _server = scenario.publish_base(&cloud_image(&scenario, "amd64", ""));
    let project = scenario.python_package();
    let built = project.bothy("up --yes --install-deps --json").ok().json()["built"].take();
    assert_eq!(built, json!(["debian-13", "core", "python"]));
    project.exec(RUN_PYTHON_TESTS).ok().says(" passed");

    project.exec("cat /proc/cmdline").ok().says("BOOT_IMAGE=").says("root=PARTUUID=");
    assert_eq!(project.guest("findmnt -no SOURCE /"), "/dev/vda1");
    assert!(project.guest("df --output=size -BG / | tail -n 1 | tr -dc 0-9").parse::<u32>().unwrap() >= 7);
    let work = project.plant_work();
    project.bothy("restart").ok();
    project.assert_whole(&work);
    project.assert_settled();
    project.bothy("logs --boot").ok().says("Linux version").says("  OK  ");
    if let Some(instance) = project.machinery().lima_instance {
        // The only console that vz has. Its driver drops what the kernel said before it was loaded.
        let console = scenario.state().join("lima").join(instance).join("serialv.log");
        project.guest("echo '<2>on every console' | sudo tee /dev/kmsg");
        eventually("the kernel's message", || read(&console).contains("on every console"));
    }
}

/// A boot sector that says "GRUB" and resets the machine.
fn looping_boot_loader() -> Vec<u8> {
    // mov dx, 0x3f8; then for each letter: mov al, LETTER; out dx, al
    let mut code = vec![0xba, 0xf8, 0x03];
    code.extend(b"GRUB\r\n".iter().flat_map(|&letter| [0xb0, letter, 0xee]));
    // mov dx, 0xcf9; mov al, 6; out dx, al; hlt
    code.extend([0xba, 0xf9, 0x0c, 0xb0, 0x06, 0xee, 0xf4]);
    code.resize(510, 0);
    code.extend([0x55, 0xaa]);
    code.resize(1 << 20, 0);
    code
}

#[test]
#[ignore = "needs VM tools"]
fn a_damaged_download_and_a_base_that_starts_no_kernel_are_named() {
    let mut scenario = Scenario::begin().on_an_empty_home();
    let served = scenario.dir.join("served");
    write(served.join("disk.raw"), looping_boot_loader());
    write(served.join("SHA512SUMS"), format!("{}  cloud.qcow2\n", "0".repeat(128)));
    let in_served = |scenario: &Scenario, script: &str| drop(scenario.project_at("served").host(script));
    in_served(&scenario, "qemu-img convert -f raw -O qcow2 disk.raw cloud.qcow2");
    let _server = scenario.publish_base(&served);
    let project = scenario.checkout("t-unbootable", "");
    project.bothy("up --yes").exits(1).says("checksum");
    assert_eq!(scenario.images("debian-13").len(), 0);

    in_served(&scenario, "sha512sum cloud.qcow2 >SHA512SUMS");
    let failure = project.bothy("up --yes").exits(1).says("starts no kernel").says("GRUB");
    assert!(!failure.stderr.contains("again") && !failure.stderr.contains("timed out"));
    scenario.assert_no_process_uses_the_home();
}
