use super::*;
use crate::workspace::back::BackPlan;

impl World {
    fn plan_back(&self) -> BackPlan {
        self.workspace().plan_back(&self.checkout, &[]).unwrap()
    }

    pub fn bring_back(&self) -> Vec<String> {
        let plan = self.plan_back();
        let lines = plan.lines();
        self.workspace().apply_back(&self.checkout, plan, &self.bin(), "shop").unwrap();
        lines
    }
}

#[test]
fn the_guests_edits_come_back_and_leave_nothing_to_sync() {
    let world = World::repository(&format!("{ADD_SUBMODULE}; touch draft kept")).copied();
    assert!(world.plan_back().is_empty());
    let long = "x".repeat(120);
    world.guest(&format!(
        "echo back | tee README vendor/code {long}; chmod +x README; rm -r src; touch src
        rm draft; mkdir draft; ln -s ../README draft/link"
    ));
    let expected =
        ["change README", "delete draft", "add draft/link", "add src", "delete src/lib.txt", "change vendor/code"];
    assert_eq!(world.bring_back(), [&expected[..], &[&format!("add {long}")]].concat());
    world.assert_alike(&format!("{EVERYTHING}; test -x README"));
    assert!(world.plan_back().is_empty());
    assert_eq!(world.sync(&[]), Synced::default());
}

#[test]
fn an_edit_that_the_guest_undid_is_found_without_running_a_filter() {
    let world = World::repository("echo edit >README; git rm -q src/lib.txt").copied();
    world.guest("git reset -q --hard");
    world.host("git config 'filter.a=b.clean' 'touch ran; cat'; git config 'filter.a=b.required' true");
    world.host("echo '* filter=a=b' >.git/info/attributes; touch -d tomorrow .gitignore");
    assert_eq!(world.plan_back().lines(), ["change README", "add src/lib.txt"]);
    assert_eq!(world.host("ls; git status >/dev/null; ls ran"), "README\nran");
}

#[test]
fn exactly_what_was_shown_is_applied() {
    let world = World::new("echo a >a; echo b >b").copied();
    world.guest("echo shown >a; rm b");
    world.host("echo host >a");
    let (plan, stale) = (world.plan_back(), world.plan_back());
    assert_eq!(plan.lines(), ["change a (changed on the host too)", "delete b"]);
    world.guest("echo later | tee a c");
    world.workspace().apply_back(&world.checkout, plan, &world.bin(), "shop").unwrap();
    assert_eq!(world.host("ls; cat a"), "a\nshown");
    assert!(
        world
            .workspace()
            .apply_back(&world.checkout, stale, &world.bin(), "shop")
            .unwrap_err()
            .message
            .contains("has changed")
    );
}

#[test]
fn nothing_is_written_in_git_or_through_a_link() {
    let world = World::repository("").copied();
    world.host("mkdir ../outside; touch ../outside/file; ln -s ../outside doorway; ln -s ../outside/file alias");
    world.guest(
        "mkdir doorway 'git~1'; echo x | tee alias doorway/new 'git~1/config'; ln -s ../.. out; git init -q inner",
    );
    assert_eq!(
        world.bring_back(),
        [
            "change alias (changed on the host too)",
            "skip inner: it is a repository of its own",
            "skip git~1/config: it would be inside .git",
            "skip out: it links to outside the project",
            "skip doorway/new: a link or file is on its path on the host",
        ]
    );
    assert_eq!(world.host("ls ../outside; cat ../outside/file alias"), "file\nx");
}

#[test]
fn a_project_in_a_subfolder_takes_only_its_own_files() {
    let mut world = World::repository("");
    world.checkout.push("src");
    world.copy();
    world.guest("echo guest | tee lib.txt ../README");
    assert_eq!(world.bring_back(), ["change lib.txt", "skip ../README: it is outside the project"]);
    world.host("echo host | tee lib.txt ../README");
    let synced = world.sync(&[]);
    assert_eq!((synced.sent, synced.conflicts), (vec!["lib.txt".into()], vec!["../README".into()]));
}
