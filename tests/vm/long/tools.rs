//! `tools:`, with the mise that `BOTHY_MISE` names.

use serde_json::json;

use crate::support::Scenario;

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

    let changed = project.change("packs: [node]\ntools: {'npm:semver': 7.6.0}", &["tools.npm:semver:rebuild"]);
    assert!([json!(["tools"]), json!([])].contains(&changed.json()["built"]));
    assert_eq!(project.guest("semver --help | head -n 1"), "SemVer 7.6.0");

    project.describe("packs: [node]\ntools: {'npm:semver': 0.0.404}");
    project.bothy("up --yes").exits(1).says("installing tools");
    assert_eq!(project.guest("semver --help | head -n 1"), "SemVer 7.6.0");
}
