use super::*;

#[test]
fn commits_edits_and_deletions_arrive_in_one_session() {
    let world = World::repository("echo draft >draft; mkdir -p old/deep; touch old/deep/a").copied();
    world.host(
        r#"git mv src/lib.txt src/moved.txt; git commit -qm moved; echo edited >>README; chmod +x README
        rm -r draft old; echo new >$'né\n\'w'; echo dash >./-; ln -s README link; touch .env"#,
    );
    let inodes = world.guest("ls -di src");
    let synced = world.sync(&[]);
    assert_eq!(synced.sent, ["-", "README", "link", "né\\n'w", "src/moved.txt"]);
    assert_eq!(synced.deleted, ["draft", "old/deep/a", "src/lib.txt"]);
    assert_eq!((synced.commits, synced.conflicts.len(), synced.notes.len()), (1, 0, 0));
    assert_eq!(world.guest("test -x README; ls -di src"), inodes);
    world.host("rm .env");
    world.assert_alike(EVERYTHING);

    world.host("touch README");
    assert_eq!(world.sync(&[]), Synced::default());
    assert_eq!(world.sessions.load(Ordering::Relaxed), 2);
}

#[test]
fn what_the_guest_changed_is_a_conflict_until_approved() {
    let world = World::repository("").copied();
    world.guest("echo guest | tee README src/lib.txt both own; echo same >same");
    world.host("echo host | tee README both other; rm src/lib.txt; echo same >same");
    let synced = world.sync(&[]);
    assert_eq!(synced.conflicts, ["README", "both", "src/lib.txt"]);
    assert_eq!(synced.sent, ["other"]);
    assert_eq!(world.guest("cat README src/lib.txt both own | uniq"), "guest");

    assert_eq!(world.sync(&[]).conflicts, synced.conflicts);
    assert_eq!(world.sync(&["README", "src/lib.txt"]).conflicts, ["both"]);
    assert_eq!(world.guest("test ! -e src/lib.txt; cat README both"), "host\nguest");
}

#[test]
fn an_edit_while_the_commits_are_sent_is_a_conflict() {
    let world = World::repository("").copied();
    world.host("echo pulled >README; git commit -qam pulled");
    // It edits the file just after git has called it clean.
    world.guest(
        r#"mkdir ~/bin; printf '#!/bin/sh\n%s "$@" || exit\n' "$(command -v git)" >~/bin/git; chmod +x ~/bin/git
        echo 'case $* in *status*) echo mine >README; esac' >>~/bin/git"#,
    );
    let shell = Prepared(&world, "PATH=~/bin:$PATH");
    assert_eq!(
        Workspace { shell: &shell, ..world.workspace() }.sync(&world.checkout, &[]).unwrap().conflicts,
        ["README"]
    );
    assert_eq!(world.guest("cat README"), "mine");
}

#[test]
fn files_folders_and_links_replace_each_other() {
    let world = World::repository("ln -s README link; touch file").copied();
    world.host("rm -r src README link file; touch src link; mkdir README; touch README/a; ln -s src file");
    assert_eq!(world.sync(&[]).conflicts, [""; 0]);
    world.assert_alike(EVERYTHING);
}

#[test]
fn the_guests_own_folders_and_links_are_in_the_way() {
    let world = World::repository("").copied();
    world.guest("mkdir notes ~/elsewhere; touch notes/mine; ln -s ~/elsewhere docs");
    world.host("touch notes; mkdir docs; touch docs/page");
    assert_eq!(world.sync(&[]).conflicts, ["docs/page", "notes"]);
    world.sync(&["docs/page", "notes"]);
    assert_eq!(world.guest("ls ~/elsewhere"), "");
    world.assert_alike(EVERYTHING);
}

#[test]
fn a_guest_that_has_not_moved_follows_amends_and_switches() {
    let world = World::repository("").copied();
    for script in [
        "echo b >README; git commit -qa --amend -m b",
        "git switch -qc topic; git rm -qr src; git commit -qm c",
        "git switch -q --detach main",
        "git switch -q main",
        "git branch -qf topic main; git switch -q topic",
        "git branch -m topic topic/one; git commit -qm d --allow-empty",
        "git switch -q main; git branch -qD topic/one; git switch -qc topic",
    ] {
        world.host(script);
        assert_eq!(world.sync(&[]).notes, [""; 0], "{script}");
        world.assert_alike(EVERYTHING);
    }
}

#[test]
fn the_guests_commits_are_never_left_behind() {
    for (in_guest, on_host, reason) in [
        ("", "git switch -q topic", "commits of its own on topic"),
        (
            "",
            "git fetch -q bothy-shop; git switch -qd bothy/shop/topic; git switch -q topic",
            "commits of its own on topic",
        ),
        ("", "git fetch -q bothy-shop; git branch -qD topic; git switch -qc topic/next", "commits of its own on topic"),
        (
            "git worktree add -q ../other topic",
            "git fetch -q bothy-shop; git switch -q topic; git merge -q bothy/shop/topic",
            "another worktree in the VM is on topic",
        ),
    ] {
        let world = World::repository("git branch topic").copied();
        world.add_remote();
        world.guest(&format!("git switch -q topic; git commit -qm own --allow-empty; git switch -q main; {in_guest}"));
        let own = world.guest("git rev-parse topic");
        world.host(&format!("{on_host}; echo news >NEWS; git add -A; git commit -qm news"));
        let synced = world.sync(&[]);
        assert!(synced.notes.concat().contains(reason), "{on_host}: {synced:?}");
        assert_eq!(world.guest("git rev-parse topic"), own);
        assert_eq!(world.guest("git show host/latest:NEWS; cat NEWS"), "news\nnews");

        world.guest("git worktree remove ../other 2>/dev/null || true");
        world.host("git fetch -q bothy-shop; git merge -q --no-edit bothy/shop/topic");
        assert_eq!(world.sync(&[]).notes, [""; 0], "{on_host}");
        world.assert_alike(EVERYTHING);
    }
}

#[test]
fn a_file_that_the_guest_lost_by_a_reset_comes_with_the_next_commit() {
    let world = World::repository("").copied();
    world.host("git mv README NOTES; git commit -qm moved");
    world.sync(&[]);
    world.guest("git reset -q --hard HEAD~");
    world.host("git commit -qm more --allow-empty");
    world.sync(&[]);
    world.assert_alike(EVERYTHING);
}

#[test]
fn a_file_that_is_no_longer_tracked_stays() {
    let world = World::repository("").copied();
    world.host("git rm -qr --cached src; echo src >>.gitignore; git commit -qam untracked");
    assert_eq!(world.sync(&[]).deleted, [""; 0]);
    world.assert_alike(EVERYTHING);
}

#[test]
fn a_commit_fetched_from_the_guest_is_no_conflict() {
    let world = World::repository("").copied();
    world.guest("echo guest | tee README src/lib.txt; git commit -qam guest");
    world.add_remote();
    world.host("git fetch -q bothy-shop");
    world.host("git merge -q bothy/shop/main; echo host >README; echo library >src/lib.txt; git commit -qam host");
    assert_eq!(world.sync(&[]).conflicts, [""; 0]);
    world.assert_alike(EVERYTHING);

    world.guest("git commit -qm again --allow-empty");
    for step in [
        "git fetch -q bothy-shop; git merge -q bothy/shop/main",
        "git switch -q --detach; git commit -q --amend -m reworded --allow-empty",
        "git switch -qC main",
    ] {
        world.host(step);
        assert_eq!(world.sync(&[]).notes, [""; 0], "{step}");
    }
    world.assert_alike(EVERYTHING);
}

#[test]
fn no_commit_waits_once_the_host_is_back() {
    let world = World::repository("git branch topic; echo edit >README").copied();
    world.guest("git switch -q topic; git commit -qm own --allow-empty; git switch -q main");
    for (branch, notes) in [("topic", 1), ("main", 0)] {
        world.host(&format!("git switch -q {branch}"));
        assert_eq!(world.sync(&[]).notes.len(), notes);
    }
    world.guest("git checkout -q README");
    assert_eq!(world.bring_back(), ["change README"]);
}

#[test]
fn a_shallow_clone_follows_what_the_host_fetches() {
    let world = World::new(&format!(
        "mkdir ../origin; (cd ../origin; {FIRST_COMMIT}; git tag old; git switch -qc topic
        add() {{ for name; do touch $name; git add -A; git commit -qm $name; done; }}; add a b; git switch -q main; add c d)
        git clone -q --depth 1 --no-tags file://$HOME/origin ."
    ))
    .copied();
    world.host("git -C ../origin commit -qm e --allow-empty; git fetch -q --depth 1; git reset -q --hard origin/main");
    world.sync(&[]);
    assert_eq!(world.guest("git log --format=%s"), "e\nd");
    for step in [
        "git fetch -q --depth 1 origin topic:topic; git switch -q topic",
        "git fetch -q --unshallow --tags; git switch -qd old",
        "git switch -qd main~2",
    ] {
        world.host(step);
        assert_eq!(world.sync(&[]).notes, [""; 0], "{step}");
        world.assert_alike("git rev-parse HEAD; git status --porcelain");
        world.guest("git rev-list --objects --all");
    }
}

#[test]
fn a_folder_becomes_a_repository_and_gains_a_submodule() {
    let world = World::new("echo a >a").copied();
    world.host("echo b >a");
    assert_eq!(world.sync(&[]).sent, ["a"]);
    for script in [FIRST_COMMIT, ADD_SUBMODULE, "cd vendor; echo more >code; git commit -qam more"] {
        world.host(script);
        world.sync(&[]);
        world.assert_alike(EVERYTHING);
    }
    world.assert_alike("git -C vendor log --oneline");
}

#[test]
fn a_clone_is_not_synced() {
    let world = World::repository("");
    world.workspace().clone_repo(world.checkout.to_str().unwrap(), &Silent).unwrap();
    assert!(world.workspace().sync(&world.checkout, &[]).unwrap_err().message.contains("not a copy"));
}

#[test]
fn another_folder_does_not_undo_what_the_first_one_sent() {
    let world = World::repository("git clone -q . ../origin; echo edit >README; echo draft >draft").copied();
    world.host(r#"here=$PWD; cd ..; mv "$here" old; git clone -q origin "$here"; echo new >"$here/src/lib.txt""#);
    assert_eq!(world.workspace().plan_back(&world.checkout, &[]).unwrap().lines().len(), 3);
    let synced = world.sync(&[]);
    assert_eq!(synced.conflicts, ["README", "src/lib.txt"]);
    assert_eq!(world.sync(&[]), synced);
    assert_eq!(world.guest("cat README draft"), "edit\ndraft");

    world.host("echo later >>.gitignore");
    assert_eq!(world.sync(&[]).sent, [".gitignore"]);
}

#[test]
fn a_folder_that_only_moved_is_the_same() {
    let mut world = World::repository("echo draft >draft").copied();
    world.host(r#"rm draft; mv "$PWD" ../moved"#);
    world.checkout = world.root.path().join("moved");
    assert_eq!(world.sync(&[]).deleted, ["draft"]);
}

#[test]
fn an_edit_that_git_is_told_to_overlook_is_a_conflict() {
    for mark in ["assume-unchanged", "skip-worktree"] {
        let world = World::repository("").copied();
        world.guest(&format!("git update-index --{mark} README; echo mine >README"));
        world.host("echo host >README; git commit -qam host");
        assert_eq!(world.sync(&[]).conflicts, ["README"], "{mark}");
        assert_eq!(world.guest("cat README"), "mine");
    }
}

#[test]
fn commits_that_wait_are_tried_again_until_the_guest_has_them() {
    let world = World::repository("").copied();
    world.guest("git bisect start");
    world.host("echo host >README; git commit -qam host");
    for _ in 0..2 {
        assert!(world.sync(&[]).notes[0].contains("under way"));
    }
    world.guest("git bisect reset");
    assert_eq!(world.sync(&[]).commits, 1);
    world.assert_alike(EVERYTHING);

    world.guest("git commit -qm own --allow-empty");
    world.host("git commit -qm more --allow-empty");
    assert_eq!(world.sync(&[]).notes.len(), 1);
    world.guest("git merge -q --no-edit host/latest");
    assert_eq!(world.sync(&[]), Synced::default());
    let sessions = world.sessions.load(Ordering::Relaxed);
    world.sync(&[]);
    assert_eq!(world.sessions.load(Ordering::Relaxed), sessions);
}

#[test]
fn unsent_edits_are_found_without_the_guest() {
    let world = World::repository("echo draft >draft").copied();
    let has_unsent_edits = || !world.workspace().unsent(&world.checkout).unwrap().is_empty();
    world.host("touch README .env");
    assert!(!has_unsent_edits());
    world.host("echo edit >README");
    assert!(has_unsent_edits());
    assert_eq!(world.sessions.load(Ordering::Relaxed), 1);
    world.sync(&[]);
    assert!(!has_unsent_edits());
}
