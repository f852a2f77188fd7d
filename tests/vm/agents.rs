//! What a guest tells coding agents, and the commands that run them. A small script stands in for the agent.

use serde_json::{Value, json};

use crate::support::{Cmd, Project, Scenario, check_all, eventually, write};

const FILE: &str = "vars: {MODE: hidden-value}\nports: [3000]\nnetwork: {allow: [a.test]}";
const MARKETPLACE: &str = "claude: {marketplaces: [{marketplace: acme/plugins, plugins: [lint@acme]}]}";
const STAND_IN: &str = "#!/bin/sh\nprintf '<%s>' \"$@\"\n[ $# != 0 ] || { echo the agent is ready; cat; }\n";

#[test]
#[ignore = "needs VM tools"]
fn a_guest_describes_itself_and_runs_agents() {
    let scenario = Scenario::begin();
    let (project, home) = (scenario.checkout("t-agent", FILE), scenario.dir.join("home"));
    for (path, text) in [
        (".bash_logout", "# mine"),
        (".config/editor/settings", "tabs"),
        (".config/editor/token", "private-5"),
        (".claude/CLAUDE.md", "My own rules.\n"),
        (".claude/settings.json", r#"{"model": "mine", "env": {"API_KEY": "private-1"}}"#),
        (".claude/.credentials.json", "private-2"),
        (".claude/skills/deploy/SKILL.md", "How to deploy"),
        (".claude/skills/deploy/.env", "private-3"),
        (".codex/config.toml", "model = \"mine\"\n[mcp_servers.a.env]\nKEY = \"private-4\"\n"),
    ] {
        write(home.join(path), text);
    }
    let up = |command: Cmd| {
        let own = command.env("BOTHY_COPY_AGENT_FILES", "true").env("BOTHY_DOTFILES", ".bash_logout ~/.config/editor");
        own.env("HOME", &home).ok()
    };
    up(project.bothy("up --yes")).says("may hold a credential");
    assert_eq!(project.guest("cat ~/.bash_logout ~/.config/editor/*"), "# minetabs");
    let stranger = scenario.checkout("t-stranger", "");
    up(stranger.bothy("up --yes --untrusted"));
    assert_eq!(
        stranger.guest("grep -rls -e mine -e tabs -e deploy ~/.bash_logout ~/.config ~/.claude/skills || true"),
        ""
    );
    stranger.bothy("rm t-stranger --yes --force --purge").ok();
    project.exec("cat >~/.local/bin/claude; chmod +x ~/.local/bin/claude").input(STAND_IN).ok();
    check_all!(
        &project,
        [
            own_settings_come_without_credentials,
            info_is_the_same_on_both_sides_and_follows_changes,
            marketplaces_are_planned_and_merged,
            attach_and_prompt_start_sessions,
            rm_offers_to_export_the_history,
        ]
    );
}

fn settings(project: &Project) -> Value {
    serde_json::from_str(&project.guest("cat ~/.claude/settings.json")).unwrap()
}

fn own_settings_come_without_credentials(project: &Project) {
    assert_eq!(project.guest("cat ~/.codex/config.toml ~/.claude/skills/deploy/*"), "model = \"mine\"\nHow to deploy");
    assert_eq!(settings(project)["model"], "mine");
    project.exec("grep -r private- ~/.claude ~/.codex").fails_in_guest();
}

fn info_is_the_same_on_both_sides_and_follows_changes(project: &Project) {
    project.guest("echo A later rule. >>~/.claude/CLAUDE.md; sed -i 's/Do not retry/Retry/' ~/.claude/CLAUDE.md");
    project.bothy("network allow b.test").ok();
    let text = project.guest("bothy-info");
    assert!(["t-agent", "a.test, b.test", "MODE", "3000"].iter().all(|part| text.contains(part)), "{text}");
    assert!(!text.contains("hidden-value"));
    assert_eq!(text, project.bothy("info").ok().text());
    assert_eq!(project.exec("bothy-info --json").ok().json(), project.bothy("info --json").ok().json());

    let rules = project.guest("cat ~/.claude/CLAUDE.md");
    assert!(rules.starts_with("My own rules.") && rules.ends_with("A later rule."), "{rules}");
    assert_eq!((rules.matches("Do not retry").count(), rules.matches("bothy: begin").count()), (1, 1));
    assert!(project.guest("cat ~/.codex/AGENTS.md").contains("bothy network allow"));
    let status_line = settings(project)["statusLine"]["command"].as_str().unwrap().to_owned();
    assert_eq!(project.guest(&status_line), "bothy t-agent · allowlist (host)");
}

fn marketplaces_are_planned_and_merged(project: &Project) {
    project.describe(&format!("{FILE}\n{MARKETPLACE}"));
    project.bothy("up").exits(3).says("acme/plugins (lint@acme)");
    project.up();
    let merged = settings(project);
    assert_eq!((&merged["enabledPlugins"], &merged["model"]), (&json!({"lint@acme": true}), &json!("mine")));
    project.change(FILE, &["claude.marketplaces:live"]);
    assert_eq!(settings(project)["enabledPlugins"], json!({}));
}

fn attach_and_prompt_start_sessions(project: &Project) {
    project.bothy("prompt hello").exits(4).says("packs");
    let job = project.bothy("prompt --agent claude --").arg("--fix it's $(id)").ok().text();
    project.bothy("wait").arg(&job).ok();
    project.bothy("logs --job").arg(&job).ok().says("<--><--fix it's $(id)>");

    project.bothy("attach").exits(2);
    let sessions = || project.bothy("sessions --json").ok().json();
    for _ in 0..2 {
        let mut terminal = project.bothy("attach claude").env("TERM", "xterm").on_terminal();
        terminal.await_text("ready");
        eventually("tmux to be attached", || sessions()["terminals"][0]["attached"] == true);
        project.guest("tmux detach-client -s claude");
        terminal.exits(0);
    }
    assert_eq!(sessions()["terminals"].as_array().unwrap().len(), 1);
    assert_eq!(sessions()["tasks"][0]["id"], job);

    project.write("README", "meanwhile\n");
    assert_eq!(project.exec("cat README").ok().says("an agent is at work").text(), "first");
    assert_eq!(project.ps()["sync"]["held_by"], "agent");
    project.guest("tmux kill-session -t claude");
    eventually("the VM to follow again", || project.bothy("exec --no-sync -- cat README").ok().text() == "meanwhile");
}

fn rm_offers_to_export_the_history(project: &Project) {
    project.guest("mkdir -p ~/.claude/projects/shop; echo said >~/.claude/projects/shop/talk.jsonl");
    let mut terminal = project.bothy("rm t-agent").on_terminal();
    assert!(terminal.await_question().contains("history"));
    terminal.press_ctrl_c();
    terminal.exits(130);
    project.bothy("rm t-agent --yes --export-history ../kept").ok();
    assert_eq!(project.host("cat ../kept/t-agent-*/claude/shop/talk.jsonl"), "said");
}
