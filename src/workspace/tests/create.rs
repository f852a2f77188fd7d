use super::*;

const GIT_STATE: &str = "git fsck --no-dangling 2>/dev/null; git status --porcelain -b; git show-ref || true";

#[test]
fn history_and_every_kind_of_uncommitted_work_arrive_in_one_session() {
    let world = World::repository(
        r#"git branch other; git tag -a v1 -m v1; git update-index --split-index
        echo staged >>README; git add README; echo unstaged >>README; rm src/lib.txt
        long=$(printf 'x%.0s' {1..150}); mkdir "süb, $long"; echo odd >"süb, $long/"$'a\n"b" \\c'
        echo 'echo ran' >-run; chmod +x ./-run; ln -s ./src//../README link; ln -s "/$long" far
        echo build/ >>.git/info/exclude; mkdir -p build/deep; touch build/deep/a .env"#,
    );
    let copied = world.copy();
    assert_eq!(world.sessions.load(Ordering::Relaxed), 1);
    assert_eq!(copied.left_behind, [".env", "build/"]);
    world.assert_alike(&format!("{GIT_STATE}; git diff; git diff --cached; cat süb*/*; ./-run; readlink link far"));
    assert_eq!(world.guest("test ! -e .env; test ! -e build; ls -A .."), "it's a shop");
    assert_eq!(world.guest_head(), copied.head);
    assert_eq!(copied.head.unwrap().commit.unwrap(), world.host("git rev-parse HEAD"));
}

#[test]
fn credentials_hooks_and_stashes_stay_behind_and_personal_settings_come() {
    let world = World::repository(
        r#"git remote add origin https://me:hush@example.com/a.git; git config http.extraHeader hush
        git config credential.helper hush; git config alias.up 'push https://hush@example.com'
        echo hush >.git/hooks/pre-commit; echo hush >.env; git stash -qa
        git worktree add -q ../other; (cd ../other; echo hush >staged; git add staged)
        git config user.name 'A "B"'; git config alias.last 'log -1 --format=%s'
        echo '*.swp' >../ignores; git config core.excludesFile ~/ignores"#,
    )
    .copied();
    assert_eq!(
        world.guest("{ grep -rl hush ~ || git cat-file --batch-all-objects --batch | grep -a hush; } | cat"),
        ""
    );
    let answers = world.guest("git remote get-url origin; git config user.name; git last; git check-ignore a.swp");
    assert_eq!(answers, "https://example.com/a.git\nA \"B\"\nfirst\na.swp");

    world.guest("git config --global user.name Mine; echo mine >README");
    world.copy();
    assert_eq!(world.guest("git config user.name; cat README"), "Mine\nmine");
}

#[test]
fn a_link_inside_the_git_folder_brings_no_file_of_the_hosts() {
    let world = World::repository(
        r#"echo hush >../private; ln -sf ~/private .git/info/exclude
        mkdir -p .git/lfs/objects/00/00; ln -s ~/private ".git/lfs/objects/00/00/$(printf %064d 0)""#,
    )
    .copied();
    assert_eq!(world.guest("grep -rl hush ~ | cat; git log --format=%s"), "first");
}

#[test]
fn a_folder_that_is_no_repository_keeps_its_ignore_rules() {
    let world = World::new("echo .env >.gitignore; touch .env a; mkfifo pipe");
    let copied = world.copy();
    assert_eq!((copied.left_behind, copied.head), (vec![".env".to_owned()], None));
    assert_eq!(world.guest("LC_ALL=C ls -A"), ".gitignore\na");
    assert_eq!(world.guest_head(), None);
}

#[test]
fn unusual_repositories_arrive_as_they_are() {
    let elsewhere =
        |then: &str| format!("mkdir ../origin; (cd ../origin; {FIRST_COMMIT}; git commit -qm b --allow-empty); {then}");
    for script in [
        "git init -q -b trunk".to_owned(),
        "git init -q; touch a b; git add a".to_owned(),
        "git init -q --object-format=sha256; touch a; git add a; git commit -qm a".to_owned(),
        format!("{FIRST_COMMIT}; git switch -q --detach; git commit -qm b --allow-empty"),
        format!("{FIRST_COMMIT}; git gc -q; git sparse-checkout set other"),
        elsewhere("git clone -q --depth 1 file://$HOME/origin .; git branch --unset-upstream"),
        elsewhere(
            "git -C ../origin rm -q README; git -C ../origin commit -qm c
            git clone -q --filter=blob:none -u 'git -c uploadpack.allowFilter=true upload-pack' file://$HOME/origin .
            git remote set-url origin https://example.com/a.git",
        ),
        elsewhere("git clone -q --shared ../origin .; git branch --unset-upstream"),
        elsewhere("git -C ../origin worktree add -q -b topic \"$PWD\"; echo edit >README"),
    ] {
        let world = World::new(&script).copied();
        world.assert_alike(&format!("{GIT_STATE}; git log --oneline 2>&1 || true"));
        assert_eq!(world.guest_head(), host_head(&world.checkout).unwrap(), "{script}");
    }
}

#[test]
fn a_conflict_arrives_as_edits() {
    let world = World::repository(
        "git switch -qc topic; echo topic | tee README new; git add -A; git commit -qm topic
        git switch -q main; echo main >README; git commit -qam main; ! git merge -q topic",
    )
    .copied();
    assert_eq!(world.guest("git status --porcelain"), " M README\n?? new");
    world.host("git merge --abort");
    world.sync(&[]);
    world.assert_alike(EVERYTHING);
}

#[test]
fn submodules_arrive_with_their_own_history() {
    let world = World::repository(&format!(
        "mkdir ../library; (cd ../library; {FIRST_COMMIT})
        for path in vendor/used unused; do git -c protocol.file.allow=always submodule add -q ../library $path; done
        git commit -qm modules; git submodule deinit -q unused; echo edit >vendor/used/README; touch vendor/used/.env"
    ));
    assert_eq!(world.copy().left_behind, ["vendor/used/.env"]);
    world.assert_alike("git status --porcelain; git submodule status; cd vendor/used; git log --oneline; git diff");
}

#[test]
fn lfs_files_can_be_restored_without_a_server() {
    if !has_lfs() {
        return;
    }
    let world = World::repository(
        "git lfs install >/dev/null; git lfs track '*.bin'; echo old >a.bin; git add -A; git commit -qm lfs
        echo new >a.bin",
    )
    .copied();
    assert_eq!(world.guest("git lfs install >/dev/null; cat a.bin; git checkout -q a.bin; cat a.bin"), "new\nold");
}

#[test]
fn a_project_in_a_subfolder_gets_its_repository_around_it() {
    let mut world = World::repository("touch .env src/.env");
    world.checkout.push("src");
    assert_eq!(world.copy().left_behind, ["../.env", ".env"]);
    world.assert_alike("git status --porcelain; git rev-parse HEAD --show-prefix; cat lib.txt ../README");
    assert_eq!(world.guest_head(), host_head(&world.checkout).unwrap());
}

#[test]
fn a_repository_that_tracks_nothing_of_the_project_stays_behind() {
    let mut world = World::repository("mkdir download; touch download/a");
    world.checkout.push("download");
    assert_eq!(world.copy().head, None);
    assert_eq!(world.guest("ls -A . .."), ".:\na\n\n..:\nit's a shop");
}

#[test]
fn a_link_in_place_of_a_tracked_folder_is_not_followed() {
    let world = World::repository("mv src ../private; echo hush >../private/lib.txt; ln -s ../private src").copied();
    assert_eq!(world.guest("readlink src; grep -rl hush ~ || true"), "../private");
}

#[test]
fn a_copy_that_is_cut_short_leaves_nothing() {
    struct Cut<'a>(&'a World);
    impl Shell for Cut<'_> {
        fn command(&self, script: &str) -> Command {
            self.0.command(script)
        }

        fn tool(&self, tool: &crate::protocol::Tool) -> Command {
            let whole = self.0.tool(tool);
            let mut cut = self.command(r#"dd bs=1 count=1024 2>/dev/null | "$0" "$@""#);
            cut.arg(whole.get_program()).args(whole.get_args());
            cut
        }
    }
    let world = World::repository("");
    let workspace = Workspace { shell: &Cut(&world), ..world.workspace() };
    let error = workspace.copy_in(&world.checkout, &Silent).unwrap_err();
    assert!(error.detail.unwrap().contains("interrupted"));
    assert_eq!(fs_err::read_dir(world.home.join("code")).unwrap().count(), 0);
    world.copied().assert_alike(GIT_STATE);
}

#[test]
fn the_guest_clones_or_says_why_not() {
    let world = World::repository("");
    let error = world.workspace().clone_repo("--upload-pack=false", &Silent).unwrap_err();
    assert!(error.detail.unwrap().contains("does not exist"));
    world.workspace().clone_repo(world.checkout.to_str().unwrap(), &Silent).unwrap();
    world.workspace().create_empty(true).unwrap();
    world.assert_alike("git rev-parse HEAD; ls");
}

#[test]
fn an_empty_folder_is_made() {
    let world = World::new("");
    world.workspace().create_empty(true).unwrap();
    assert_eq!(world.guest("ls -A"), "");
}

#[test]
fn nonsense_from_the_guest_is_no_head() {
    let commit = "a".repeat(40);
    for line in ["", "none", "head - ", "head --all main", &format!("head {commit} a\x1b[2J")] {
        assert_eq!(parse_head(line), None, "{line}");
    }
}

#[test]
fn a_deleted_folder_is_noticed_and_copied_again() {
    for (subfolder, deletion) in [("", "rm -rf code/*"), ("src", "rm code/*"), ("src", "rm -rf code/.*.repository")] {
        let mut world = World::repository("");
        world.checkout.push(subfolder);
        let is_gone = || is_missing(&crate::guest::home::report(&world, DIR).unwrap().head_line);
        world.copy();
        assert!(!is_gone());
        run(&mut world.command(deletion)).text().unwrap();
        assert!(is_gone(), "{deletion}");
        world.copy();
        assert!(!is_gone(), "{deletion}");
        world.assert_alike("ls; git rev-parse HEAD");
    }
}
