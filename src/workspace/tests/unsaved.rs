use super::*;

impl World {
    pub fn unsaved(&self) -> Vec<String> {
        self.look().lines().iter().map(|line| line.replace(&format!("~/{DIR}"), "here")).collect()
    }

    pub fn look(&self) -> Unsaved {
        self.workspace().unsaved(Some(&*self.checkout).filter(|checkout| checkout.exists())).unwrap()
    }

    pub fn rescue(&self) -> Vec<String> {
        self.workspace().rescue(Some(&self.checkout), "shop", &Silent).unwrap()
    }
}

#[test]
fn only_what_the_host_lacks_is_unsaved() {
    let world = World::repository("echo a >README; git add README; echo b | tee README draft; rm src/lib.txt").copied();
    world.host("git commit -qm staged; git add -A; git commit -q --amend -m amended; echo newer >draft");
    assert_eq!(world.unsaved(), [""; 0]);

    let without_checkout = world.workspace().unsaved(None).unwrap();
    assert_eq!(without_checkout.lines(), [""; 0]);

    world.guest("echo mine >draft; mkdir .env; touch .env/.git");
    assert_eq!(world.unsaved(), ["here: 1 uncommitted change (draft)"]);
    world.guest("git stash -qu");
    assert_eq!(world.unsaved(), ["here: 1 stash"]);
    world.guest("git stash pop -q; git add -A; git commit -qm mine");
    assert_eq!(world.unsaved(), ["here: 1 commit found nowhere else (main)"]);
    world.guest("git update-ref refs/remotes/origin/main HEAD");
    assert_eq!(world.unsaved(), [""; 0]);
}

#[test]
fn a_rescue_fetches_every_kind_of_work_and_leaves_the_guest_alone() {
    let world = World::repository(ADD_SUBMODULE).copied();
    world.guest(
        "git commit -qm mine --allow-empty; echo stashed >README; git stash -q
        echo staged >README; git add README; echo edited | tee README new; rm src/lib.txt
        git -C vendor switch -q --detach; git -C vendor commit -qm inner --allow-empty
        mkdir ../notes; echo plain >../notes/a",
    );
    world.host("git update-ref refs/remotes/bothy/shop.saved/main $(git commit-tree -m earlier HEAD^{tree})");
    let before = world.guest(EVERYTHING);
    assert!(world.workspace().unsaved(Some(&world.checkout)).unwrap().can_be_fetched());
    let refs = world.rescue();
    let [main, stash, work, inner, notes] = &refs[..] else { panic!("{refs:?}") };
    assert_eq!(inner, "bothy/shop.saved/detached (in vendor)");
    assert!(notes.starts_with("bothy/shop.saved/folders/notes/uncommitted-"), "{notes}");
    let answers = world.host(&format!(
        "git show -s --format=%s bothy/shop.saved/main {main}
        git -C vendor show -s --format=%s bothy/shop.saved/detached
        git show {stash}:README {work}^:README {work}:new {notes}:a; git ls-tree {work} src"
    ));
    assert_eq!(answers, "earlier\nmine\ninner\nstashed\nstaged\nedited\nplain");
    assert_eq!(world.guest(EVERYTHING), before);
    assert!(world.unsaved().iter().all(|line| line.contains("uncommitted")));
}

#[test]
fn a_plain_folder_is_compared_with_what_was_sent() {
    let world = World::new("echo build >.gitignore; touch a b").copied();
    world.guest("ln -s /run/bothy/user/secrets/files/KEY key.json");
    assert_eq!(world.unsaved(), [""; 0]);
    world.guest("echo mine | tee a c build");
    assert_eq!(world.unsaved(), ["here: 2 uncommitted changes (a, c)"]);
    assert!(!world.workspace().unsaved(Some(&world.checkout)).unwrap().can_be_fetched());
}

#[test]
fn a_fresh_clone_holds_nothing_but_the_folder_before_it_may() {
    let world = World::repository("git tag aside $(git commit-tree -m aside HEAD^{tree}); touch draft").copied();
    let clone = Workspace { dir: "code/clone", ..world.workspace() };
    clone.clone_repo(&format!("file://{}", world.checkout.display()), &Silent).unwrap();
    assert!(clone.unsaved(Some(&world.checkout)).unwrap().is_empty());
    assert!(clone.unsaved(None).unwrap().lines().iter().all(|line| !line.contains("clone")));
    world.guest("touch mine");
    assert_eq!(
        clone.unsaved(Some(&world.checkout)).unwrap().lines(),
        [format!("~/{DIR}: 1 uncommitted change (mine)")]
    );
}

#[test]
fn a_guest_without_the_folder_holds_nothing() {
    assert_eq!(World::new("").unsaved(), [""; 0]);
}

#[test]
fn what_was_sent_is_unsaved_once_the_host_discards_it() {
    let world = World::repository("echo edit >README; echo draft >draft; git add draft").copied();
    assert_eq!(world.unsaved(), [""; 0]);
    world.host("git stash -q");
    assert_eq!(world.unsaved(), [""; 0]);
    world.host("git stash drop -q");
    assert_eq!(world.unsaved(), ["here: 2 uncommitted changes (README, draft)"]);
}

#[test]
fn an_earlier_draft_of_the_project_file_is_no_work() {
    let world = World::repository("echo 'cpus: 1' >.project.yaml").copied();
    let listed = ["here: 1 uncommitted change (.project.yaml)"];
    world.host("rm .project.yaml");
    assert_eq!(world.unsaved(), listed);
    world.host("echo 'cpus: 2' >.project.yaml");
    assert_eq!(world.unsaved(), [""; 0]);
    world.guest("echo 'cpus: 3' >.project.yaml");
    assert_eq!(world.unsaved(), listed);
}

#[test]
fn lfs_objects_are_unsaved_after_a_plain_fetch_unless_a_remote_has_them() {
    if !has_lfs() {
        return;
    }
    let world = World::repository("").copied();
    world.guest(remote::LFS_COMMIT);
    world.add_remote();
    world.host("git fetch -q bothy-shop");
    world.guest("git update-ref refs/remotes/origin/main HEAD; touch -d 2020-01-01 a.bin; chmod +x a.bin");
    assert_eq!(world.unsaved(), ["here: 1 uncommitted change (a.bin)"]);
    world.guest("chmod -x a.bin");
    assert_eq!(world.unsaved(), [""; 0]);
    world.guest("git update-ref -d refs/remotes/origin/main");
    assert_eq!(world.unsaved(), ["here: 1 git-lfs object that the checkout lacks"]);
    assert_eq!(world.rescue(), ["the git-lfs store"]);
    assert_eq!(world.host("cat .git/lfs/objects/*/*/*"), "large");
    assert_eq!(world.unsaved(), [""; 0]);
}

#[test]
fn edits_that_git_is_told_to_overlook_are_unsaved() {
    let world = World::repository("").copied();
    world.guest(
        "git update-index --assume-unchanged README; git update-index --skip-worktree .gitignore src/lib.txt
        rm .gitignore",
    );
    assert_eq!(world.unsaved(), [""; 0]);
    let marks = world.guest("echo mine | tee README >src/lib.txt; git ls-files -v");
    assert_eq!(world.unsaved(), ["here: 2 uncommitted changes (README, src/lib.txt)"]);
    assert_eq!(world.host(&format!("git show {0}:README {0}:src/lib.txt", world.rescue()[0])), "mine\nmine");
    assert_eq!(world.guest("git ls-files -v"), marks);
}

#[test]
fn worktrees_count_wherever_they_are() {
    let world = World::repository("").copied();
    world.guest("git worktree add -q --detach ~/../aside; git worktree add -q --detach ~/gone; rm -r ~/gone");
    assert_eq!(world.unsaved(), [""; 0]);
    world.guest("cd ~/../aside; git commit -qm aside --allow-empty; echo mine >draft");
    let lines = ["here: 1 commit found nowhere else (detached)", "~/../aside: 1 uncommitted change (draft)"];
    assert_eq!(world.unsaved(), lines);
    let refs = world.rescue();
    assert_eq!(world.host(&format!("git show -s --format=%s {} {}:draft", refs[0], refs[1])), "aside\nmine");
}

#[test]
fn a_link_in_place_of_the_project_is_followed() {
    let world = World::repository("").copied();
    world.guest(r#"here=$PWD; cd; mv "$here" moved; ln -s ~/moved "$here"; ln -s /usr code/other"#);
    assert_eq!(world.unsaved(), [""; 0]);
    world.guest("git commit -qm mine --allow-empty");
    assert_eq!(world.unsaved(), ["~/moved: 1 commit found nowhere else (main)"]);
    assert_eq!(world.rescue(), ["bothy/shop.saved/main"]);
}

#[test]
fn an_autostash_is_a_stash() {
    for command in ["rebase", "rebase --apply", "merge"] {
        let world = World::repository("").copied();
        world.guest(&format!(
            "git switch -qc topic; echo a >README; git commit -qam a; git switch -q main; echo b >README
            git commit -qam b; echo mine >src/lib.txt; git {command} --autostash topic || true"
        ));
        assert!(world.unsaved().contains(&"here: 1 stash".to_owned()), "{command}");
        let stash = world.rescue().into_iter().find(|name| name.contains("stash-")).unwrap();
        assert_eq!(world.host(&format!("git show {stash}:src/lib.txt")), "mine");
    }
}

#[test]
fn a_second_look_tells_new_work_from_work_that_was_rescued() {
    let world = World::repository("").copied();
    let look = || world.workspace().unsaved(Some(&world.checkout)).unwrap();
    for work in [
        "echo a >draft",
        "echo b >draft",
        "git commit -qm a --allow-empty",
        "git stash -qu",
        "mkdir ../a; touch ../a/b",
    ] {
        let before = look();
        world.guest(work);
        let after = look();
        assert!(after.exceeds(&before), "{work}");
        world.rescue();
        assert!(!look().exceeds(&after), "{work}");
    }
}

#[test]
fn a_shallow_clone_of_a_tag_is_no_work() {
    let world = World::repository("git tag v1; git commit -qm later --allow-empty").copied();
    world.guest(
        r#"git init -q ../up; git -C ../up commit -qm up --allow-empty; git -C ../up tag v1; mv ../up ~/up
        git clone -q --depth 1 --branch v1 "file://$HOME/up" ../tool"#,
    );
    assert_eq!(world.unsaved(), [""; 0]);
    world.guest("git -C ../tool commit -qm mine --allow-empty");
    assert_eq!(world.unsaved(), ["~/code/tool: 1 commit found nowhere else (detached)"]);
}

#[test]
fn links_and_lfs_files_that_were_sent_are_saved_by_a_commit_on_the_host() {
    if !has_lfs() {
        return;
    }
    let world = World::repository(&format!("{}; ln -s README link; echo sent >b.bin", remote::LFS_COMMIT)).copied();
    world.guest("git lfs install >/dev/null");
    world.host("git add -A; git commit -qm both; git rm -q link a.bin b.bin");
    assert_eq!(world.unsaved(), [""; 0]);
    world.host("rm -r .git/lfs/objects/$(echo sent | sha256sum | cut -c1-2)");
    world.guest("echo LARGE >a.bin");
    assert_eq!(world.unsaved(), ["here: 2 uncommitted changes (a.bin, b.bin)"]);
}
