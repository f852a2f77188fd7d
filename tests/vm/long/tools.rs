//! `tools:`, with the mise that `BOTHY_MISE` names.

use serde_json::json;

use crate::support::{FileServer, Scenario, write};

#[test]
#[ignore = "needs VM tools"]
fn a_tool_has_its_exact_version_comes_first_and_redoes_one_layer() {
    std::env::var("BOTHY_MISE").expect("tests/run --all sets BOTHY_MISE to a build of mise");
    let scenario = Scenario::begin();
    let project = scenario.checkout("t-mise", "packs: [node]\ntools: {'npm:semver': 7.5.4}");
    project.up();
    assert_eq!(project.guest("semver --help | head -n 1"), "SemVer 7.5.4");
    assert!(project.guest("printenv PATH").split(':').take(2).any(|folder| folder.starts_with("/opt/tools/project/")));
    project.change("packs: [node]\ntools: {'npm:semver': 7.5.4}\npath: [/own]", &["path:live"]);
    assert!(project.guest("printenv PATH").starts_with("/home/dev/.local/bin:/own:/opt/tools/project/"));
    project.change("packs: [node]\ntools: {'npm:semver': 7.5.4}", &["path:live"]);

    let changed =
        project.change("packs: [node]\ntools: {'npm:semver': 7.6.0}", &["lock:live", "tools.npm:semver:rebuild"]);
    assert_eq!(changed.json()["built"], json!([]), "the layer that settled the lockfile was built again");
    assert_eq!(project.guest("semver --help | head -n 1"), "SemVer 7.6.0");

    project.describe("packs: [node]\ntools: {'npm:semver': 0.0.404}");
    project.bothy("up --yes").exits(1).says("installing tools");
    assert_eq!(project.guest("semver --help | head -n 1"), "SemVer 7.6.0");
}

/// Adds a release to a mirror of Node's downloads. Its `node` only prints its version.
fn release(scenario: &Scenario, version: &str) {
    let script = format!(
        r#"mkdir -p mirror/v{version}; cd mirror/v{version}
        for arch in x64 arm64; do
          name=node-v{version}-linux-$arch; mkdir -p $name/bin
          printf '#!/bin/sh\necho v{version} # %s\n' $arch | tee $name/bin/node >$name/bin/npm; chmod +x $name/bin/*
          tar -czf $name.tar.gz $name; rm -r $name
        done
        sha256sum *.gz >SHASUMS256.txt; cd ..
        ls -dr v* | jq -Rn '[inputs | {{version: ., date: "2024-01-01", files: ["linux-x64", "linux-arm64"]}}]' >index.json"#
    );
    scenario.command("sh").arg("-ec").arg(script).ok();
}

#[test]
#[ignore = "needs VM tools"]
fn a_lockfile_holds_a_tool_until_it_is_updated() {
    let scenario = Scenario::begin().on_a_copy_of_the_cache(&[""]);
    release(&scenario, "22.1.0");
    let mirror = FileServer::start(&scenario.dir.join("mirror"));
    let url = mirror.url_for_guest("");
    let settings = format!("MISE_NODE_MIRROR_URL={url} MISE_NODE_GPG_VERIFY=0 MISE_USE_VERSIONS_HOST=0");
    let (install, probe) =
        (format!("echo export {settings} >/etc/profile.d/mirror.sh"), format!("curl -fsS {url}index.json"));
    scenario.own_pack("mirror", &[("pack.yaml", "preset: npm"), ("install.sh", &install), ("probe.sh", &probe)]);
    let project = scenario.checkout("t-locked", "packs: [mirror]\ntools: {node: 22}");
    project.bothy("up --yes --frozen").exits(5).says("no .project.lock");
    assert!(project.plan().contains(&"lock:create".to_owned()));
    project.up();
    let lock = project.read(".project.lock");
    let sums = crate::support::read(scenario.dir.join("mirror/v22.1.0/SHASUMS256.txt"));
    assert!(sums.lines().all(|line| lock.contains(&line[..64])) && !lock.contains("http"), "{lock}");

    release(&scenario, "22.2.0");
    assert_eq!(project.bothy("run -- node").ok().text(), "v22.1.0");
    project.bothy("update nod").exits(2).says("node");
    project.bothy("update").ok().says("22.1.0 → 22.2.0");
    assert_eq!(project.plan(), ["tools.node:rebuild"]);
    assert_eq!(project.bothy("up --yes --frozen --json").ok().json()["built"], json!([]));
    assert_eq!(project.guest("node"), "v22.2.0");

    let forged = sums.lines().fold(lock, |lock, line| lock.replace(&line[..64], &"0a".repeat(32)));
    write(project.dir.join(".project.lock"), forged);
    project.bothy("up --yes").exits(1).says("checksum");
}
