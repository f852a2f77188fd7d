//! The checkout is gone, and its repository may not be.

use super::*;

const OWN_COMMIT: &str = "git commit -qm mine --allow-empty";

impl World {
    /// The checkout is a linked worktree of the repository `~/main`, which `script` may change first.
    fn worktree(script: &str) -> Self {
        Self::new(&format!(
            r#"here=$PWD; mkdir ~/main; cd ~/main; {FIRST_COMMIT}
            {script}
            git worktree add -q -b topic "$here"; cd "$here"; git commit -qm topic --allow-empty"#
        ))
    }

    fn remove_worktree(&self) {
        self.host(r#"git -C ~/main worktree remove --force "$PWD""#);
    }

    #[track_caller]
    fn beside(&self, script: &str) -> String {
        output_of(self.root.path(), self.root.path(), script)
    }

    /// As the last release left it.
    fn forget_repository(&self) {
        self.beside("find state -type f ! -name '*.sent' -delete");
    }
}

#[test]
fn the_main_repository_stands_in_for_a_removed_worktree() {
    let bare = "git clone -q --bare . ../bare; cd; rm -rf main; mv bare main; cd main; git remote remove origin";
    for script in ["", bare] {
        let world = World::worktree(script).copied();
        world.remove_worktree();
        assert_eq!(world.unsaved(), [""; 0]);
        world.guest(&format!("{OWN_COMMIT}; echo mine >draft"));
        assert_eq!(
            world.unsaved(),
            ["here: 1 uncommitted change (draft)", "here: 1 commit found nowhere else (topic)"]
        );
        assert!(world.look().can_be_fetched());
        let main = fs_err::canonicalize(world.root.path().join("main")).unwrap();
        assert_eq!(world.rescue()[0], format!("bothy/shop.saved/topic (in {})", main.display()));
        assert_eq!(world.beside("git -C main show -s --format=%s bothy/shop.saved/topic"), "mine");
    }
}

#[test]
fn what_went_with_the_worktree_is_unsaved() {
    let world = World::worktree("");
    world.host("echo kept >README; echo lost >draft; rm src/lib.txt");
    world.copy();
    world.host("git commit -qam kept");
    world.remove_worktree();
    assert_eq!(world.unsaved(), ["here: 1 uncommitted change (draft)"]);
    world.guest("rm draft .gitignore");
    world.beside("git -C main branch -qD topic");
    let lines = ["here: 2 uncommitted changes (.gitignore, README)", "here: 1 commit found nowhere else (topic)"];
    assert_eq!(world.unsaved(), lines);
}

#[test]
fn a_submodule_is_compared_with_that_of_the_main_repository() {
    let world = World::worktree(&format!("{ADD_SUBMODULE}; git mv vendor moved; git commit -qm moved"));
    world.host("git submodule -q update --init; git -C moved remote remove origin");
    world.copy();
    world.remove_worktree();
    assert_eq!(world.unsaved(), [""; 0]);
    world.guest(&format!("cd moved; {OWN_COMMIT}"));
    assert_eq!(world.unsaved(), ["here/moved: 1 commit found nowhere else (detached)"]);
    world.rescue();
    assert_eq!(world.beside("git -C main/moved show -s --format=%s bothy/shop.saved/detached"), "mine");
}

#[test]
fn a_project_in_a_subfolder_finds_its_repository() {
    let mut world = World::repository("");
    world.checkout.push("src");
    world.copy();
    world.guest(OWN_COMMIT);
    world.host("cd ..; git rm -rq src");
    assert!(world.rescue()[0].starts_with("bothy/shop.saved/main (in "));
    assert_eq!(world.unsaved(), [""; 0]);
}

#[test]
fn another_repository_at_the_same_path_counts_only_if_it_has_what_was_sent() {
    let world = World::worktree("").copied();
    world.remove_worktree();
    world.beside("mv main old; git init -q main; git -C main commit -qm other --allow-empty");
    assert_eq!(world.unsaved(), ["here: 2 commits found nowhere else (main, topic)"]);
    assert!(!world.look().can_be_fetched());
    world.beside("rm -rf main; git clone -q old main");
    assert_eq!(world.unsaved(), [""; 0]);
}

#[test]
fn without_a_note_the_one_neighbour_that_has_what_was_sent_is_taken() {
    let world = World::worktree("").copied();
    world.forget_repository();
    world.remove_worktree();
    world.beside("git init -q other; git -C main worktree add -q ../second; git clone -q main clone");
    assert_eq!(world.unsaved(), [""; 0]);
    world.beside("git -C clone branch -q topic origin/topic");
    assert_eq!(world.unsaved(), ["here: 2 commits found nowhere else (main, topic)"]);
}

#[test]
fn a_sync_adds_the_note() {
    let world = World::worktree("").copied();
    world.forget_repository();
    world.sync(&[]);
    world.remove_worktree();
    world.beside("cp -a main twin");
    assert_eq!(world.unsaved(), [""; 0]);
}

#[test]
fn the_remote_is_removed_from_the_main_repository() {
    for has_note in [true, false] {
        let world = World::worktree("").copied();
        world.add_remote();
        if !has_note {
            world.forget_repository();
        }
        world.remove_worktree();
        world.remove_remote();
        assert_eq!(world.beside("git -C main remote; ls main/.git/bothy; grep bothy main/.git/config || true"), "");
    }
}
