//! Nothing is made from a bad file, or without a yes.

use crate::support::{Project, Scenario, changes, check_all};

#[test]
#[ignore = "needs VM tools"]
fn nothing_is_made_without_approval() {
    let scenario = Scenario::begin();
    scenario.build_image("");
    let before = scenario.state_files();
    let project = scenario.checkout("t-unapproved", "");
    check_all!(
        &project,
        [
            a_preview_shows_the_plan,
            without_a_terminal_the_plan_is_shown_and_refused,
            anything_but_yes_declines,
            ctrl_c_cancels_and_leaves_the_cursor_shown,
            a_wrong_file_is_located_and_corrected,
            commands_that_need_a_vm_do_not_find_one,
        ]
    );
    assert_eq!(scenario.vms().len(), 0);
    scenario.assert_state_files(&before);
}

fn a_preview_shows_the_plan(project: &Project) {
    let preview = project.bothy("up --preview --json").dir(project.dir.join("src")).ok().json();
    assert_eq!(preview["vm"], "t-unapproved");
    assert!(changes(&preview["changes"]).contains(&"vm:create".to_owned()));
    assert_eq!(preview["withheld"], serde_json::json!([]));
    project.bothy("up --preview").ok().says("t-unapproved");
}

fn without_a_terminal_the_plan_is_shown_and_refused(project: &Project) {
    project.bothy("up").input("y\n").exits(3).says("t-unapproved").says("--yes");
    let refusal = project.bothy("up --json").exits(3).json();
    assert_eq!(changes(&refusal["changes"]), project.plan());
    assert_eq!(refusal["error"]["kind"], "needs_approval");
}

fn anything_but_yes_declines(project: &Project) {
    for answer in ["", "bothy doctor"] {
        let mut terminal = project.bothy("up").on_terminal();
        assert!(terminal.await_question().contains("t-unapproved"));
        terminal.type_line(answer);
        terminal.exits(130);
    }
}

fn ctrl_c_cancels_and_leaves_the_cursor_shown(project: &Project) {
    let mut terminal = project.bothy("up").on_terminal();
    terminal.await_question();
    terminal.press_ctrl_c();
    let screen = terminal.exits(130);
    assert!(screen.rfind("\x1b[?25h") >= screen.rfind("\x1b[?25l"));
}

fn a_wrong_file_is_located_and_corrected(project: &Project) {
    project.describe("apt: []\npakcs: [python]");
    project.bothy("up --yes").exits(2).says(".project.yaml:2:1").says("packs");
    project.describe("packs: [pyhton]");
    project.bothy("up --yes").exits(2).says("python");
    assert_eq!(project.bothy("up --yes --json").exits(2).json()["error"]["exit_code"], 2);
}

fn commands_that_need_a_vm_do_not_find_one(project: &Project) {
    project.describe("");
    for command in ["exec -- true", "ssh", "down", "logs", "sync", "rm t-unapproved --yes"] {
        project.bothy(command).exits(4);
    }
}
