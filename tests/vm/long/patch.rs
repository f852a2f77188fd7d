//! `patch`, with a package from a repository in the guest.

use serde_json::json;

use crate::support::{Project, Scenario, on_lima, string};

fn publish(project: &Project, version: u32, on_install: &str) {
    project.guest(&format!(
        r#"cd /var/tmp; mkdir -p t-sample/DEBIAN
        printf 'Package: t-sample\nVersion: {version}\nArchitecture: all\nMaintainer: t\nDescription: t\n' >t-sample/DEBIAN/control
        printf '#!/bin/sh\n{on_install}\n' >t-sample/DEBIAN/postinst; chmod 755 t-sample/DEBIAN/postinst
        dpkg-deb --build t-sample t.deb
        {{ cat t-sample/DEBIAN/control; echo Filename: ./t.deb; stat -c 'Size: %s' t.deb; }} >Packages
        sha256sum t.deb | sed 's/^/SHA256: /; s/  .*//' >>Packages"#
    ));
}

#[test]
#[ignore = "needs VM tools"]
fn packages_are_updated_after_a_snapshot_with_a_restart_only_on_demand() {
    let scenario = Scenario::begin();
    let project = scenario.checkout("t-patched", "network: {allow: []}");
    project.up();
    project.bothy("patch --yes").exits(1).says("network allow");
    publish(&project, 1, "true");
    project.guest(
        "sudo dpkg -i /var/tmp/t.deb; sudo rm -f /etc/apt/sources.list.d/*
        echo 'deb [trusted=yes] file:/var/tmp ./' | sudo tee /etc/apt/sources.list",
    );
    project.bothy("patch").ok().says("up to date");
    let (boot, version) = (project.boot_id(), || project.guest("dpkg-query -Wf '${Version}' t-sample"));

    publish(&project, 2, "true");
    project.bothy("patch").exits(3).says("t-sample");
    let quiet = project.bothy("patch --yes --json").ok().json()["vms"][0].take();
    assert_eq!((&quiet["packages"], &quiet["restarted"], &*version()), (&json!(["t-sample"]), &json!(false), "2"));
    assert_eq!(project.boot_id() == boot, !on_lima());

    publish(&project, 3, "touch /run/reboot-required");
    let boot = project.boot_id();
    assert_eq!(project.bothy("patch --all --yes --json").ok().json()["vms"][0]["restarted"], true);
    assert!(project.boot_id() != boot && version() == "3");

    // As after a kill: unpacked and not configured, and then configured and not restarted.
    publish(&project, 4, "true");
    project.guest("sudo dpkg --unpack /var/tmp/t.deb");
    project.bothy("patch").exits(3).says("t-sample");
    project.guest("sudo dpkg --configure --pending; sudo touch /run/reboot-required");
    project.bothy("patch").exits(3).says("waits for a restart");

    publish(&project, 5, "true");
    project.bothy("down").ok();
    assert_eq!(project.bothy("patch --yes --json").ok().json()["vms"][0]["packages"], json!(["t-sample"]));
    assert_eq!(scenario.vm("t-patched")["state"], "stopped");
    project.bothy(&format!("snapshot restore {} --vm t-patched --yes", string(&quiet["snapshot"]))).ok();
    project.up();
    assert_eq!(version(), "1");
}

#[test]
#[ignore = "needs VM tools"]
fn a_newer_kernel_is_booted() {
    let scenario = Scenario::begin();
    let project = scenario.checkout("t-kernel", "");
    project.up();
    let before = project.guest("uname -r");
    project.guest(
        r#"mirror=$(sudo apt-get -qq update; apt-get indextargets --format '$(REPO_URI)' 'Codename: trixie' | sed -n 1p)
        echo "deb $mirror trixie-backports main" | sudo tee /etc/apt/sources.list.d/backports.list
        sudo apt-get -qq update
        sudo apt-get -qq install --no-install-recommends -t trixie-backports "linux-image-cloud-$(dpkg --print-architecture)""#,
    );
    project.bothy("down").ok().says("new kernel");
    project.up();
    let after = project.guest("uname -r");
    assert!(after != before && after == project.guest("ls -v /lib/modules | tail -n 1"), "{before}, {after}");
    project.bothy("fork t-kernel t-heir --yes").ok();
    project.bothy("rm t-kernel --yes --force --purge").ok();
    scenario.bothy("restart t-heir").ok();
    assert_eq!(scenario.bothy("exec --vm t-heir -- uname -r").ok().text(), after);
}
