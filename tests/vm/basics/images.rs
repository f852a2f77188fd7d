//! The image cache.

use std::path::{Path, PathBuf};

use serde_json::json;

use crate::support::{Scenario, files_under, items, on_lima, string, write};

#[test]
#[ignore = "needs VM tools"]
fn only_what_builds_an_image_changes_its_key() {
    let scenario = Scenario::begin();
    for (name, preset) in [("core", "apt"), ("python", "pypi")] {
        let image = scenario.layer("packs: [python]", name);
        assert!(!items(&image["hosts"][preset]).is_empty(), "the probe of {name} reached no host");
        assert!(image["size"].as_u64().unwrap() > 0);
        scenario.bothy("images ls").ok().says(name);
    }

    let file = "# reworded\nvars: {A: b}\nports: [80]\nsetup: 'true'\nstart: 'true'\npacks:\n  - python\n  - core";
    let built = scenario.plain_folder("t-reworded", file).bothy("images build --json").ok().json();
    assert_eq!(built["built"], json!([]));
}

#[test]
#[ignore = "needs VM tools"]
fn a_failed_build_names_its_step_shows_its_log_and_leaves_nothing() {
    let scenario = Scenario::begin();
    scenario.build_image("");
    let install = "#!/bin/bash\necho \"the end of the log, $((6 * 7))\"\nexit 3\n";
    scenario.own_pack("doomed", &[("pack.yaml", "description: fails"), ("install.sh", install)]);

    let error =
        scenario.checkout("t-doomed", "packs: [doomed]").bothy("up --yes --json").exits(1).json()["error"].take();
    assert!(string(&error["message"]).contains("doomed"));
    assert!(string(&error["detail"]).contains("the end of the log, 42"));
    assert_eq!((scenario.images("doomed").len(), scenario.vms().len()), (0, 0));
    scenario.assert_no_process_uses_the_home();
}

#[test]
#[ignore = "needs VM tools"]
fn rm_and_prune_spare_what_a_vm_needs() {
    let scenario = Scenario::begin().on_a_copy_of_the_cache(&["", "packs: [python]", "packs: [ledger]"]);
    let project = scenario.checkout("t-pruned", "");
    let core = PathBuf::from(string(&project.layer("core")["path"]));
    let saved_memory = || {
        let mut files = files_under(&core);
        files.retain(|file| file.ends_with("memory"));
        files
    };
    // Memory that will not load, as after a change to the host, gives way to a boot.
    let spoiled = saved_memory();
    spoiled.iter().for_each(|file| write(core.join(file), "spoiled"));
    let created = project.up();
    assert_eq!(created.json()["built"], json!([]));
    if !on_lima() {
        created.says("has to boot");
        assert_eq!(saved_memory().len(), spoiled.len() - 1);
    }

    let python = scenario.layer("packs: [python]", "python");
    scenario.bothy("images rm").arg(&string(&python["key"])[..12]).ok();
    assert!(!scenario.images("python").contains(&python));
    assert!(!Path::new(&string(&python["disk"])).exists());
    scenario.bothy("images rm").arg(string(&python["key"])).exits(4);

    scenario.bothy("images prune").exits(3);
    assert_ne!(scenario.images("ledger").len(), 0);
    scenario.bothy("images prune --yes").ok();
    assert_eq!((scenario.images("ledger").len(), scenario.images("core").len()), (0, 1));

    // QEMU would go on reading a deleted layer, so only a start from the files proves them whole.
    if !on_lima() {
        project.bothy("restart").ok();
    }
    assert_eq!(project.guest("cat README"), "first");
}
