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
    project.bothy(&format!("snapshot restore {} --vm t-patched --yes", string(&quiet["snapshot"]))).ok();
    assert_eq!(version(), "1");
}
