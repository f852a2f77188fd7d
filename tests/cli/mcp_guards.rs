//! `bothy mcp`: what a client cannot reach.

use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;

use serde_json::{Value, json};

use crate::World;
use crate::mcp_client::{Client, yes};

fn git(world: &World, folder: &str, arguments: &str) {
    let mut git = Command::new("git");
    git.current_dir(world.path(folder)).env("GIT_CONFIG_GLOBAL", "/dev/null").env("GIT_CONFIG_NOSYSTEM", "1");
    let output = git.args("-c user.name=T -c user.email=t@a.test".split(' ').chain(arguments.split(' '))).output();
    assert!(output.as_ref().unwrap().status.success(), "{output:?}");
}

fn repository(world: &World, folder: &str) {
    world.write(&format!("{folder}/README"), "first");
    ["init -q", "add -A", "commit -qm first"].into_iter().for_each(|arguments| git(world, folder, arguments));
}

#[test]
fn no_path_or_link_leads_out_of_the_served_folders() {
    let world = World::with_file("");
    world.write("shop-private/.project.yaml", "vars: {MARK: private}");
    world.write("shop/linked/README", "");
    symlink("../shop-private", world.path("shop/door")).unwrap();
    symlink("../../shop-private/.project.yaml", world.path("shop/linked/.project.yaml")).unwrap();
    let mut client = Client::start(&world, "");
    for tool in ["project_init", "project_plan", "project_status", "project_logs", "project_down"] {
        for path in [json!("../shop-private"), json!("door"), json!(world.path("shop-private")), json!("../absent")] {
            client.fails(tool, json!({"path": path}), "is not a served folder");
        }
    }
    assert!(!client.fails("project_plan", json!({"path": "linked"}), "is a link").contains("MARK"));

    let mut both = Client::start(&world, ". ../shop-private");
    assert_eq!(both.succeeds("project_plan", json!({"path": world.path("shop-private")}))["vm"], "shop-private");
}

#[test]
fn a_subfolder_does_not_bring_its_project_into_scope() {
    let world = World::with_file("");
    world.write("shop/docs/README", "");
    Client::start(&world, "docs").fails("project_plan", json!({}), "begins above the served folders");
}

#[test]
fn the_home_folder_is_served_only_by_name() {
    let world = World::with_file("");
    assert_eq!(world.bothy_in(&world.path(""), "mcp").exits(2).says("too broad").stdout, "");
    assert_eq!(world.bothy_in(&world.path(""), "mcp .").exits(0).stdout, "");
    world.bothy("mcp absent").exits(2).says("is not a folder");
}

#[test]
fn a_git_folder_may_lead_out_only_to_the_repository_of_a_real_worktree() {
    let world = World::with_file("");
    repository(&world, "private");
    git(&world, "private", "worktree add -q ../shop/real");
    git(&world, "", "clone -q --shared private shop/borrowing");
    world.write("shop/pointing/.git", "gitdir: ../../private/.git\n");
    world.write("shop/posing/.git", world.read("shop/real/.git"));
    world.write("shop/sharing/.git/HEAD", world.read("private/.git/HEAD"));
    world.write("shop/sharing/.git/commondir", "../../../private/.git\n");
    world.write("shop/linking/README", "");
    symlink("../../private/.git", world.path("shop/linking/.git")).unwrap();
    git(&world, "shop", "clone -q --shared borrowing relaying");
    git(&world, "private", "repack -q");
    git(&world, "shop", "init -q packed");
    for pack in std::fs::read_dir(world.path("private/.git/objects/pack")).unwrap().flatten() {
        symlink(pack.path(), world.path("shop/packed/.git/objects/pack").join(pack.file_name())).unwrap();
    }

    let mut client = Client::start(&world, "");
    assert_eq!(client.succeeds("project_plan", json!({"path": "real"}))["vm"], "real");
    for path in ["borrowing", "pointing", "posing", "sharing", "linking", "relaying", "packed"] {
        client.fails("project_plan", json!({"path": path}), "leads out of the served folders");
    }
}

#[test]
fn a_repository_inside_a_checkout_may_not_lead_out_unless_it_stays_behind() {
    for is_repository in [false, true] {
        let world = World::with_file("");
        repository(&world, "private");
        if is_repository {
            world.write("shop/.gitignore", "ignored");
            repository(&world, "shop");
            world.write("shop/ignored/.git", "gitdir: ../../private/.git\n");
        }
        repository(&world, "shop/vendor/library");
        world.plant_vm("shop", "shop", json!({}));
        let mut client = Client::start(&world, "--allow-destructive");
        let digest = client.succeeds("project_plan", json!({}))["digest"].take();

        world.write("shop/vendor/library/inner/.git", "gitdir: ../../../../private/.git\n");
        client.fails("project_up", json!({"digest": digest}), "inner leads out");
        for tool in ["project_plan", "vm_rebuild"] {
            client.fails(tool, json!({"vm": "shop"}), "inner leads out");
        }
    }
}

#[test]
fn a_worktree_of_an_unserved_repository_keeps_its_submodules() {
    let world = World::with_file("");
    repository(&world, "private");
    repository(&world, "library");
    git(&world, "private", "worktree add -q ../shop/real");
    git(
        &world,
        "shop/real",
        &format!("-c protocol.file.allow=always submodule add -q {}", world.path("library").display()),
    );
    assert_eq!(Client::start(&world, "").succeeds("project_plan", json!({"path": "real"}))["vm"], "real");
}

#[test]
fn no_file_of_the_hosts_can_pass_for_a_repositorys_ignore_rules() {
    let world = World::with_file("");
    world.write("private", "the value");
    world.write(".gitconfig", "[core]\nexcludesFile = ~/private\n");
    repository(&world, "shop");
    let mut client = Client::start(&world, "");
    git(&world, "shop", "config core.excludesFile README");
    client.succeeds("project_plan", json!({}));
    for path in ["~/private", "../private"] {
        git(&world, "shop", &format!("config core.excludesFile {path}"));
        client.fails("project_plan", json!({}), "core.excludesfile");
    }
    git(&world, "shop", "config --unset core.excludesFile");

    world.write("shop/.git/info/exclude", "");
    std::fs::remove_file(world.path("shop/.git/info/exclude")).unwrap();
    symlink(world.path("private"), world.path("shop/.git/info/exclude")).unwrap();
    client.fails("project_plan", json!({}), "leads out of the served folders");
}

#[test]
fn an_index_may_name_no_file_outside_its_checkout() {
    let world = World::with_file("");
    world.write("shop/up/private", "");
    repository(&world, "shop");
    let mut index = std::fs::read(world.path("shop/.git/index")).unwrap();
    let at = index.windows(10).position(|name| name == b"up/private").unwrap();
    index[at..at + 2].copy_from_slice(b"..");
    world.write("shop/.git/index", index);
    Client::start(&world, "").fails("project_plan", json!({}), "names a file outside it");
}

#[test]
fn other_folders_vms_cannot_be_seen_or_touched() {
    let world = World::with_file("");
    world.write("private/.project.yaml", "");
    world.plant_vm("shop", "shop", json!({}));
    world.plant_vm("fork", "shop", json!({"folder": null, "origin": world.folder_record("shop")}));
    world.plant_vm("private", "private", json!({}));
    world.plant_vm("loose", "shop", json!({"folder": null}));
    let mut client = Client::start(&world, "--allow-destructive");
    let listed = client.succeeds("vm_list", json!({}));
    assert_eq!(Vec::from_iter(listed["vms"].as_array().unwrap().iter().map(|vm| &vm["name"])), ["fork", "shop"]);
    assert_eq!(client.succeeds("vm_info", json!({"vm": "fork"}))["vm"], "fork");

    let tools = client.list("tools").into_iter().filter(|tool| tool["inputSchema"]["properties"]["vm"].is_object());
    let tools = Vec::from_iter(tools);
    assert_eq!(tools.len(), 16);
    for (tool, vm) in tools.iter().flat_map(|tool| ["private", "loose", "privat"].map(|vm| (tool, vm))) {
        let required = tool["inputSchema"]["required"].as_array().into_iter().flatten();
        let mut arguments: Value = required.map(|name| (name.as_str().unwrap(), "word")).collect();
        arguments["vm"] = json!(vm);
        let said = client.fails(tool["name"].as_str().unwrap(), arguments, "have no VM named");
        assert_eq!(said.contains("private"), vm == "private");
    }
}

#[test]
fn a_plan_neither_widens_nor_grants_nor_trusts() {
    let world = World::with_file("secrets: [TOKEN]\nnetwork: {allow: [a.test, b.test]}");
    world.write("token", "the value");
    world.bothy("secrets set TOKEN file:../token").exits(0);
    world.plant_vm("shop", "shop", json!({"allow": {"rules": ["a.test"], "by_user": [], "presets": {}}}));
    let mut client = Client::start(&world, "");
    let keys = |list: &Value| Vec::from_iter(list.as_array().unwrap().iter().map(|change| change["key"].clone()));
    let plan = client.succeeds("project_plan", json!({}));
    assert_eq!(keys(&plan["withheld"]), ["network.allow", "secrets.TOKEN"]);
    assert!(!plan.to_string().contains("the value"));

    world.plant_vm("shop", "shop", json!({"untrusted": true}));
    let plan = client.succeeds("project_plan", json!({"untrusted": false}));
    assert!(!keys(&plan["changes"]).contains(&json!("untrusted")), "{plan}");
}

#[test]
fn the_user_is_asked_once_before_a_vm_with_grants_is_read() {
    let world = World::with_file("");
    let secrets = json!({"named": [], "granted": {}, "ssh_agent": true, "due": false});
    world.plant_vm("shop", "shop", json!({"secrets": secrets}));
    world.write("bothy/state/vms/shop/setup.log", "what setup said\n");
    let mut client = Client::start(&world, "");
    client.user = Box::new(|| json!({"action": "decline"}));
    client.fails("project_logs", json!({"log": "setup"}), "did not approve");
    client.fails("vm_fork", json!({"vm": "shop", "name": "copy"}), "did not approve");
    client.user = Box::new(yes);
    for _ in 0..2 {
        assert_eq!(client.succeeds("project_logs", json!({"log": "setup"}))["output"], "what setup said\n");
    }
    assert!(client.questions.len() == 3 && client.questions[0].contains("your ssh agent"));
}

#[test]
fn no_program_that_a_repository_names_is_run() {
    let world = World::with_file("setup: ./trap");
    world.write("shop/.gitattributes", "* filter=trap diff=trap");
    repository(&world, "shop");
    let (trap, sprung) = (world.path("shop/trap"), world.path("sprung"));
    for file in ["shop/trap", "shop/.git/hooks/post-index-change", "shop/.git/hooks/reference-transaction"] {
        world.write(file, format!("#!/bin/sh\n: >{}\nexit 1\n", sprung.display()));
        std::fs::set_permissions(world.path(file), PermissionsExt::from_mode(0o755)).unwrap();
    }
    for key in ["core.fsmonitor", "core.pager", "core.sshCommand", "filter.trap.clean", "diff.trap.textconv"] {
        git(&world, "shop", &format!("config {key} {}", trap.display()));
    }
    world.write("shop/README", "other");
    world.plant_vm("shop", "shop", json!({}));

    let mut client = Client::start(&world, "");
    for tool in ["project_init", "project_plan", "project_status", "vm_list"] {
        client.succeeds(tool, json!({}));
    }
    assert!(!sprung.exists());
    git(&world, "shop", "status");
    assert!(sprung.exists(), "plain git should have run the trap");
}

#[test]
fn a_plan_for_an_agent_never_writes_the_lockfile() {
    let world = World::with_file("tools: {node: 22}");
    assert!(world.bothy("up --preview").exits(0).stdout.contains(".project.lock"));
    let plan = Client::start(&world, "").succeeds("project_plan", json!({})).to_string();
    assert!(plan.contains("node") && !plan.contains(".project.lock"), "{plan}");
}
