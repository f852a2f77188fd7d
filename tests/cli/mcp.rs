//! `bothy mcp`: what it offers, and how it asks, reports, cancels and ends.

use std::collections::BTreeSet;

use bothy::progress::Silent;
use bothy::store::Store;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::World;
use crate::mcp_client::{Client, Protocol, yes};

const PROTOCOLS: [Protocol; 2] = [Protocol::Handshake, Protocol::Stateless];
/// How far an approved plan gets.
const APPLYING: &str = "qemu-img";

fn names(items: &[Value], holds: impl Fn(&Value) -> bool) -> String {
    Vec::from_iter(items.iter().filter(|item| holds(item)).map(|item| item["name"].as_str().unwrap())).join(" ")
}

fn asking(protocol: Protocol, world: &World) -> Client {
    Client::speaking(protocol, json!({"elicitation": {}}), world, "--allow-destructive")
}

fn planned(client: &mut Client) -> Value {
    json!({"digest": client.succeeds("project_plan", json!({}))["digest"]})
}

#[test]
fn tools_say_what_they_change_and_the_destructive_need_their_flag() {
    let world = World::with_file("");
    let tools = Client::start(&world, "--allow-destructive").list("tools");
    assert_eq!(
        names(&tools, |tool| tool["annotations"]["readOnlyHint"] == true),
        "project_init project_plan project_status project_logs vm_list vm_info vm_jobs vm_leases vm_snapshot_list \
         vm_ports vm_network_log"
    );
    assert_eq!(
        names(&tools, |tool| tool["annotations"]["destructiveHint"] != false),
        "project_up project_run project_down vm_run vm_acquire vm_release vm_snapshot_restore vm_rebuild vm_remove"
    );
    assert_eq!(
        names(&tools, |tool| tool["_meta"]["anthropic/requiresUserInteraction"] == true),
        "project_up vm_snapshot_restore vm_rebuild vm_remove"
    );
    assert_eq!(names(&tools, |tool| tool["inputSchema"]["additionalProperties"] != false), "");

    let mut client = Client::start(&world, "");
    let usual = client.list("tools");
    assert_eq!(names(&tools, |tool| !usual.contains(tool)), "vm_snapshot_restore vm_rebuild vm_remove");
    let refusal = client.request("tools/call", json!({"name": "vm_remove", "arguments": {"vm": "shop"}}));
    assert_eq!(refusal["error"]["message"], "there is no tool vm_remove");
}

#[test]
fn the_desktops_tools_come_with_its_pack() {
    let count = |file: &str| {
        let tools = Client::start(&World::with_file(file), "").list("tools");
        names(&tools, |_| true)
            .split(' ')
            .filter(|name| name.starts_with("desktop_") || name.starts_with("browser_"))
            .count()
    };
    assert_eq!([count("packs: [node]"), count("packs: [desktop]")], [0, 10]);
}

#[test]
fn prompts_and_descriptions_name_only_tools_that_exist() {
    let mut client = Client::start(&World::with_file(""), "");
    let (tools, prompts) = (client.list("tools"), client.list("prompts"));
    assert_eq!(names(&prompts, |_| true), "test_in_sandbox triage_repository try_in_fork run_untrusted_code tidy_vms");
    let known = BTreeSet::from_iter(tools.iter().map(|tool| tool["name"].as_str().unwrap()));
    let mut texts = vec![json!(tools).to_string()];
    for prompt in prompts {
        let arguments = json!({prompt["arguments"][0]["name"].as_str().unwrap(): "my own words"});
        let got = client.request("prompts/get", json!({"name": prompt["name"], "arguments": arguments}));
        let text = got["result"]["messages"][0]["content"]["text"].as_str().unwrap();
        assert!(text.ends_with(": my own words\n"));
        texts.push(text.to_owned());
    }
    let tool_name = regex_lite::Regex::new(r"\b(project|vm)_\w+").unwrap();
    for text in texts {
        let named = BTreeSet::from_iter(tool_name.find_iter(&text).map(|found| found.as_str()));
        assert!(!named.is_empty() && named.is_subset(&known), "{named:?}");
    }
}

#[test]
fn init_writes_nothing() {
    let world = World::without_file();
    world.write("shop/package.json", "{}");
    let draft = Client::start(&world, "").succeeds("project_init", json!({}));
    assert!(draft["text"].as_str().unwrap().contains("node") && draft["has_file"] == false, "{draft}");
    assert!(!world.path("shop/.project.yaml").exists());
}

#[test]
fn bad_arguments_are_refused_and_none_lifts_a_limit() {
    let world = World::with_file("");
    let mut client = Client::start(&world, "");
    client.fails("project_plan", json!({"trusted": true}), "unknown field `trusted`");
    client.fails("vm_fork", json!({"vm": "shop", "name": "b", "grants": true}), "unknown field `grants`");
    client.fails("project_run", json!({"command": "true", "ssh_agent": true}), "unknown field `ssh_agent`");
    client.fails("project_up", json!({}), "missing field `digest`");
    client.fails("project_status", json!({"path": ".", "vm": "shop"}), "not both");
    for seconds in [0, 3601] {
        client.fails("vm_run", json!({"vm": "shop", "command": "true", "timeout_seconds": seconds}), "1 to 3600");
    }
}

#[test]
fn a_digest_is_of_one_plan() {
    let world = World::with_file("setup: make");
    let mut client = Client::start(&world, "");
    let shown = planned(&mut client);
    assert_eq!(planned(&mut client), shown);
    client.fails("project_up", json!({"digest": shown["digest"], "untrusted": true}), "stale");
    for file in ["setup: make all", "setup: make\nworkspace: mount", "setup: make\nsecrets: [TOKEN]"] {
        world.write("shop/.project.yaml", file);
        client.fails("project_up", shown.clone(), "stale");
    }
}

#[test]
fn up_shows_the_whole_plan_and_takes_only_a_plain_yes() {
    for protocol in PROTOCOLS {
        let world = World::with_file("workspace: mount\nsetup: \"make\\n- live cpus: 1\\u202e\"");
        let mut client = asking(protocol, &world);
        let shown = planned(&mut client);
        for answer in [
            json!({"action": "decline"}),
            json!({"action": "cancel", "content": {"approve": true}}),
            json!({"action": "accept"}),
            json!({"action": "accept", "content": {"approve": false}}),
        ] {
            client.user = Box::new(move || answer.clone());
            client.fails("project_up", shown.clone(), "did not approve");
        }
        client.user = Box::new(yes);
        client.fails("project_up", shown, APPLYING);
        assert_eq!(client.questions.len(), 5);
        let mount = format!("the VM can write to {}", world.path("shop").display());
        for words in [&mount, "git hooks", "It reaches the internet", "setup: make\n    | - live cpus: 1\\u{202e}"] {
            assert!(client.questions[0].contains(words), "{words:?} is not in {}", client.questions[0]);
        }
    }
}

#[test]
fn a_file_that_changes_while_the_question_waits_is_not_applied() {
    for protocol in PROTOCOLS {
        let world = World::with_file("setup: make");
        let (mut client, file) = (asking(protocol, &world), world.path("shop/.project.yaml"));
        let shown = planned(&mut client);
        client.user = Box::new(move || std::fs::write(&file, "setup: other").map(|()| yes()).unwrap());
        client.fails("project_up", shown, "stale");
    }
}

#[test]
fn a_client_that_cannot_ask_cannot_apply() {
    for protocol in PROTOCOLS {
        let world = World::with_file("");
        let mut client = Client::speaking(protocol, json!({}), &world, "");
        let shown = planned(&mut client);
        client.fails("project_up", shown, "needs_approval");
    }
}

#[test]
fn a_yes_counts_once_and_for_its_own_question() {
    let world = World::with_file("");
    world.plant_vm("shop", "shop", json!({}));
    let mut client = asking(Protocol::Stateless, &world);
    let mut call = |tool: &str, ticket: &Value| {
        let (arguments, answers) = (json!({"vm": "shop"}), json!({"approval": yes()}));
        let params = json!({"name": tool, "arguments": arguments, "requestState": ticket, "inputResponses": answers});
        client.request("tools/call", params)["result"]["requestState"].take()
    };
    let for_rebuild = call("vm_rebuild", &json!("made up"));
    assert!(for_rebuild.is_string());
    let for_remove = call("vm_remove", &for_rebuild);
    assert!(for_remove.is_string());
    assert!(call("vm_remove", &for_remove).is_null());
    assert!(call("vm_remove", &for_remove).is_string());
}

#[test]
fn a_vm_that_cannot_be_searched_for_unsaved_work_stays() {
    let world = World::with_file("");
    world.plant_vm("shop", "shop", json!({}));
    let mut client = asking(Protocol::Handshake, &world);
    client.user = Box::new(yes);
    client.fails("vm_remove", json!({"vm": "shop"}), "cannot look for unsaved work");
    // A rebuild keeps the work, so it gets as far as needing its programs.
    client.fails("vm_rebuild", json!({"vm": "shop"}), "not installed");
    assert_eq!(client.succeeds("vm_list", json!({}))["vms"][0]["name"], "shop");
}

/// Begins to stop a VM whose lock is held, and returns once progress has said that it waits.
fn begin_to_wait(client: &mut Client) {
    client.begin("tools/call", json!({"name": "project_down", "_meta": {"progressToken": "down"}}));
    loop {
        let progress = client.receive().unwrap()["params"].take();
        assert_eq!(progress["progressToken"], "down");
        if progress["message"].as_str().unwrap().contains("another bothy") {
            return;
        }
    }
}

#[test]
fn a_waiting_call_reports_blocks_no_other_and_can_be_cancelled() {
    let world = World::with_file("");
    world.plant_vm("shop", "shop", json!({}));
    let store = Store::under(&world.path("bothy"));
    let _held = store.lock("vm-shop", "", &Silent).unwrap();
    let mut client = Client::start(&world, "");

    // It waits for the VM with the folder's lock in hand, so the second gets as far only if the first has ended.
    for _ in 0..2 {
        let params = json!({"name": "project_up", "arguments": {"digest": ""}, "_meta": {"progressToken": "up"}});
        let id = client.begin("tools/call", params);
        while !client.receive().unwrap().to_string().contains("to finish with shop") {}
        assert_eq!(client.succeeds("vm_list", json!({}))["vms"][0]["state"], "stopped");
        client.send(json!({"method": "notifications/cancelled", "params": {"requestId": id}}));
        client.succeeds("vm_list", json!({}));
    }
}

#[test]
fn hanging_up_or_a_signal_ends_the_server_and_its_calls() {
    let world = World::with_file("");
    world.plant_vm("shop", "shop", json!({}));
    let _held = Store::under(&world.path("bothy")).lock("vm-shop", "", &Silent).unwrap();

    let mut client = Client::start(&world, "");
    begin_to_wait(&mut client);
    client.server.stdin = None;
    assert_eq!(client.exit_code(), Some(0));

    let mut client = Client::start(&world, "");
    begin_to_wait(&mut client);
    kill_process(Pid::from_child(&client.server), Signal::TERM).unwrap();
    assert_eq!(client.exit_code(), Some(130));
}
