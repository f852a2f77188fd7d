//! The follower, with real file events on both sides.

use std::cell::RefCell;
use std::ffi::OsString;

use super::*;
use crate::error::Result;
use crate::protocol::watch::{Changes, Watch, subfolders};
use crate::size::Bytes;
use crate::workspace::follow::Lookout;

/// As the guest program keeps it.
pub struct LocalLookout<'a>(&'a World, RefCell<Option<(PathBuf, Watch)>>);

impl Lookout for LocalLookout<'_> {
    fn watch(&self, anew_at: Option<&Path>, folders: &[PathBuf]) -> Result<Vec<OsString>> {
        let mut current = self.1.borrow_mut();
        if let Some(root) = anew_at.map(|root| self.0.home.join(root)) {
            current.insert((root.clone(), Watch::new(&root, false)?)).1.add("..".as_ref())?;
        }
        let (root, watch) = current.as_mut().unwrap();
        folders.iter().try_for_each(|folder| watch.add(folder).map(drop))?;
        Ok(folders.iter().flat_map(|folder| subfolders(root, folder)).collect())
    }

    fn take(&self) -> Result<Changes> {
        Ok(self.1.borrow_mut().as_mut().unwrap().1.take()?)
    }
}

impl World {
    pub fn lookout(&self) -> LocalLookout<'_> {
        LocalLookout(self, RefCell::default())
    }

    fn following(&self, test: impl FnOnce(&mut Follower)) {
        let (workspace, lookout) = (self.workspace(), self.lookout());
        let mut follower = Follower::begin(&workspace, &self.checkout, &lookout).unwrap();
        follower.catch_up().unwrap();
        test(&mut follower);
    }

    fn admit(&self) -> Vec<String> {
        let admission = admission(&self.checkout, Some((&self.state, DIR)), true).unwrap().unwrap();
        self.workspace().admit(&self.checkout, &admission).unwrap();
        [admission.newly_named, admission.unignored].concat()
    }
}

impl Follower<'_> {
    pub fn catch_up(&mut self) -> Result<Synced> {
        self.hear_host();
        self.look()?;
        if self.has_to_send()? { self.send() } else { Ok(Synced::default()) }
    }

    fn after_command(&mut self, bin: Option<&Bin>) -> (Option<Vec<String>>, Vec<String>) {
        self.hear_guest().unwrap();
        (self.review(bin.map(|bin| (bin, "shop"))).unwrap(), self.untold())
    }
}

#[test]
fn what_editors_and_git_do_arrives() {
    let world = World::repository(&format!("{ADD_SUBMODULE}; echo built/ >>.gitignore; git commit -qam more")).copied();
    world.following(|follower| {
        for script in [
            "echo edit >>README",
            "echo saved >README.tmp; mv README.tmp README",
            "mv README README~; echo again >README; rm README~",
            "mkdir -p a/b/c; echo deep >a/b/c/file",
            "mkdir -p empty/inner",
            "echo later >empty/inner/file",
            "mv a moved; echo more >moved/b/c/other",
            "echo there >moved/b/c/file",
            "rm README; mkdir README; echo inside >README/page",
            "rm -r README; echo file >README",
            "mv README readme",
            "chmod +x readme; ln -s readme link",
            "rm link; echo plain >link",
            r"echo composed >$'caf\xc3\xa9'; echo decomposed >$'cafe\xcc\x81'",
            r"rm $'cafe\xcc\x81'",
            "echo a >':(top)*'; echo b >-n",
            "echo patched >vendor/code; echo new >vendor/new",
            "git add -A; git commit -qm all",
            "git switch -qc topic/one; git rm -qr moved; git commit -qm less",
            "git commit -qm empty --allow-empty",
            "git switch -q main",
            "mkdir -p built/deep; echo forced >built/deep/kept; git add -f built; git commit -qm forced",
            "echo again >built/deep/kept",
            "rm -r built",
            "mkdir -p built/deep",
            "echo rebuilt >built/deep/kept",
            "mv moved real; ln -s real moved",
            "echo through >real/b/c/file",
        ] {
            world.host(script);
            assert_eq!(follower.catch_up().unwrap().conflicts, [""; 0], "{script}");
            let question = "git rev-parse HEAD; find . -name .git -prune -o ! -type d -printf '%p %y %m ' -exec cksum {} ';' | LC_ALL=C sort";
            assert_eq!(world.guest(question), world.host(question), "{script}");
            assert_eq!(follower.after_command(None).1, [""; 0], "{script}");
        }
        world.host("echo x >.env; echo y >built/out; touch readme");
        assert_eq!(follower.catch_up().unwrap(), Synced::default());
        world.host("echo z >>.env; cat readme");
        assert!(!follower.hear_host());
    });
}

/// It takes a `TMPDIR` that ignores case, as on a Mac, for git to miss these.
#[test]
fn a_change_of_case_arrives_without_git_mv() {
    let world = World::repository("mkdir Lib; echo one >Lib/Part; git add -A; git commit -qm more").copied();
    world.following(|follower| {
        for script in [
            "mv Lib/Part Lib/other; mv Lib/other Lib/part",
            "echo two >>Lib/part; echo new >Lib/new",
            "mv Lib other; mv other lib",
            "echo three >>lib/part",
        ] {
            world.host(script);
            assert_eq!(follower.catch_up().unwrap().conflicts, [""; 0], "{script}");
            let question = "grep -r '' --exclude-dir=.git . | LC_ALL=C sort";
            assert_eq!(world.guest(question), world.host(question), "{script}");
        }
    });
}

#[test]
fn a_branch_switch_of_5000_files_and_an_overflowed_queue_arrive() {
    let fill = "for n in {1..50}; do mkdir -p d/$n; for m in {1..100}; do echo $1$n$m >d/$n/$m; done; done";
    let world = World::repository(&format!(
        "fill() {{ {fill}; git add -A; git commit -qm $1; }}; fill one; git switch -qc two; fill two; git switch -q main"
    ));
    let world = world.copied();
    world.following(|follower| {
        world.host("git switch -q two");
        assert_eq!(follower.catch_up().unwrap().sent.len(), 5000);
        world.assert_alike(EVERYTHING);

        let room: usize =
            fs_err::read_to_string("/proc/sys/fs/inotify/max_queued_events").unwrap().trim().parse().unwrap();
        // Like events in a row count once.
        let files = ["README", "src/lib.txt"].map(|name| fs_err::File::open(world.checkout.join(name)).unwrap());
        (0..=room)
            .for_each(|count| files[count % 2].set_permissions(files[0].metadata().unwrap().permissions()).unwrap());
        world.host("mkdir unheard; echo lost >unheard/file");
        assert_eq!(follower.catch_up().unwrap().sent, ["unheard/file"]);
        world.host("echo heard >unheard/file");
        assert_eq!(follower.catch_up().unwrap().sent, ["unheard/file"]);
    });
}

#[test]
fn the_guests_edits_are_told_once_and_only_those_that_git_would_see() {
    let world = World::repository("printf 'node_modules/\\n*.log\\n' >>.gitignore; echo draft >>README").copied();
    world.following(|follower| {
        world.guest(
            "mkdir -p node_modules/a empty/inner; touch node_modules/a/b a.log gone; rm gone; touch src/lib.txt",
        );
        assert_eq!(follower.after_command(None).1, [""; 0]);
        world.guest("echo lock >lock; echo m >empty/inner/migration; rm src/lib.txt; git checkout -q README");
        assert_eq!(follower.after_command(None).1, ["README", "empty/inner/migration", "lock", "src/lib.txt"]);
        world.guest("touch lock");
        assert_eq!(follower.after_command(None).1, [""; 0]);
        world.guest("echo newer >lock; mkdir own; echo '*' >own/.gitignore; touch own/file");
        assert_eq!(follower.after_command(None).1, ["lock"]);
        assert_eq!(follower.differences().changed_in_vm.len(), 4);
    });
}

#[test]
fn a_guest_that_goes_to_another_commit_is_told_once() {
    let world = World::repository("echo second >README; git commit -qam second").copied();
    world.following(|follower| {
        for (script, expected) in [("touch new", false), ("git reset -q --hard HEAD~", true), ("touch newer", false)] {
            world.guest(script);
            follower.after_command(None);
            assert_eq!(follower.has_left_untold(), expected, "{script}");
        }
    });
}

#[test]
fn a_guest_that_comes_back_takes_the_commit_that_waits_and_undoes_nothing() {
    let world = World::repository("").copied();
    world.following(|follower| {
        world.guest("git switch -qc own");
        world.host("echo pulled | tee README NEWS; git add -A; git commit -qm pulled");
        assert_eq!(follower.catch_up().unwrap().notes.len(), 1);
        world.guest("git stash -qu; git switch -q main");
        follower.hear_guest().unwrap();
        follower.reconsider_commits();
        assert_eq!(follower.after_command(Some(&world.bin())), (Some(Vec::new()), Vec::new()));
        assert_eq!(follower.catch_up().unwrap().commits, 1);
        assert_eq!(world.guest("cat README NEWS"), "pulled\npulled");
        world.assert_alike(EVERYTHING);
    });
}

#[test]
fn an_editors_copies_of_an_ignored_file_stay_behind() {
    let world = World::repository("echo secret | tee .env .env.bak").copied();
    world.following(|follower| {
        world.host("echo secret | tee .env.swp .env~ '#.env#' sedAb12Cd; echo code | tee .env.example README.orig");
        assert_eq!(follower.catch_up().unwrap().sent, [".env.example", "README.orig"]);
        assert_eq!(world.guest("grep -rl secret --exclude-dir=.git . || true"), "");
    });
}

#[test]
fn a_huge_file_is_named_without_being_read() {
    let world = World::repository("").copied();
    world.following(|follower| {
        world.guest("truncate -s 200G disk README");
        follower.doubt_the_guest();
        assert_eq!(
            follower.after_command(Some(&world.bin())),
            (Some(Vec::new()), vec!["README".into(), "disk".into()])
        );
        world.guest("truncate -s 400G README");
        assert_eq!(follower.after_command(None).1, [""; 0]);
        world.host("echo edit >README");
        assert_eq!(follower.catch_up().unwrap().conflicts, ["README"]);
    });
}

#[test]
fn a_conflict_waits_until_one_side_gives_way() {
    let world = World::repository("").copied();
    world.following(|follower| {
        world.guest("echo guest >README; rm src/lib.txt");
        world.host("echo host >README; echo edited >src/lib.txt");
        assert_eq!(follower.catch_up().unwrap().conflicts, ["README"]);
        assert_eq!(world.guest("cat README src/lib.txt"), "guest\nedited");
        assert!(!follower.has_to_send().unwrap());
        world.guest("git checkout -q README");
        follower.hear_guest().unwrap();
        assert_eq!(follower.catch_up().unwrap().sent, ["README"]);
        assert_eq!(follower.differences(), Differences::default());
    });
}

#[test]
fn a_file_that_the_guest_is_writing_is_not_pulled_from_under_it() {
    let world = World::repository("").copied();
    let mut open = fs_err::OpenOptions::new().append(true).open(world.home.join(DIR).join("README")).unwrap();
    world.host("echo host >README");
    assert_eq!(world.sync(&[]).conflicts, ["README"]);
    std::io::Write::write_all(&mut open, b"late\n").unwrap();
    assert_eq!(world.guest("cat README"), "first\nlate");
}

#[test]
fn both_ways_brings_home_only_what_no_tool_acts_on() {
    let world = World::repository(
        "mkdir scripts tools; git config core.hooksPath tools/hooks; ln -s scripts/env.sh .envrc
        ln -s ../scripts/deep src/.envrc
        ln -s ../../scripts/check .git/hooks/pre-push; echo local >>.git/info/exclude; touch both",
    );
    let world = world.copied();
    let bin = world.bin();
    world.following(|follower| {
        world.host("echo host >both");
        world.guest(
            "echo formatted >README; rm src/lib.txt; mkdir -p tools/hooks scripts .vscode; echo new >scripts/new
            echo guest >both; ln -s README link; : >.git/info/exclude
            for file in tools/hooks/pre-commit scripts/{env.sh,check,deep} .vscode/tasks.json .project.yaml .gitignore \
                CLAUDE.md local; do echo x >$file; done",
        );
        follower.doubt_the_guest();
        let (brought, left) = follower.after_command(Some(&bin));
        assert_eq!(
            (brought.unwrap(), left.len()),
            (vec!["README".into(), "scripts/new".into(), "src/lib.txt".into()], 11)
        );
        assert_eq!(
            world.host("git status --porcelain -uall"),
            " M README\n D src/lib.txt\n?? .envrc\n?? both\n?? scripts/new\n?? src/.envrc"
        );
        assert_eq!(follower.catch_up().unwrap(), Synced { conflicts: vec!["both".into()], ..Synced::default() });

        let [(id, label)] = &bin.items().unwrap()[..] else { panic!() };
        let displaced = bin.restore(id, label).unwrap().unwrap();
        assert_eq!(world.host("cat README src/lib.txt"), "first\nlibrary");
        assert_eq!(fs_err::read_to_string(bin.folder.join(displaced).join("files/README")).unwrap(), "formatted\n");
        assert_eq!(follower.catch_up().unwrap().sent, ["README", "src/lib.txt"]);
    });
}

#[test]
fn both_ways_pauses_for_a_full_trash_and_never_deletes_in_bulk() {
    let world = World::repository("mkdir many; touch many/{1..60}").copied();
    let bin = Bin { quota: Bytes(20_000), ..world.bin() };
    world.following(|follower| {
        world.guest("echo one >README; rm -r many");
        assert_eq!(follower.after_command(Some(&bin)).0.unwrap(), ["README"]);
        world.guest("echo two >README");
        assert_eq!(follower.after_command(Some(&bin)).0, None);
        assert_eq!(world.host("cat README; ls many | wc -l"), "one\n60");
        bin.delete(&bin.items().unwrap()[0].0).unwrap();
        assert_eq!(follower.after_command(Some(&bin)).0.unwrap(), ["README"]);
    });
}

#[test]
fn a_file_that_was_ignored_waits_for_a_plan_whatever_the_lists_do() {
    let world = World::repository("git branch old").copied();
    world.following(|follower| {
        world.host("printf 'keys/\\nprivate/\\n' >>.gitignore; git commit -qam keys");
        follower.catch_up().unwrap();
        world.host(&format!("mkdir keys private; echo secret | tee keys/id >.env; cd private; {FIRST_COMMIT}"));
        for script in ["git switch -q old", "echo '!.env' >>.gitignore", "echo changed >.env", "echo new >keys/new"] {
            world.host(script);
            follower.catch_up().unwrap();
            assert_eq!(world.guest("ls -A"), ".git\n.gitignore\nREADME\nsrc", "{script}");
        }
        assert_eq!(world.sync(&[]), Synced::default());
        assert_eq!(follower.differences().waiting, [".env", "keys/id", "keys/new", "private"]);
        world.host("echo plain >plain");
        assert_eq!(follower.catch_up().unwrap().sent, ["plain"]);

        assert_eq!(world.admit(), [".env", "keys/id", "keys/new", "private/"]);
        follower.catch_up().unwrap();
        assert_eq!(world.guest("cat .env keys/id private/README"), "changed\nsecret\nfirst");
        assert_eq!(world.admit(), [""; 0]);
        assert_eq!(admission(&world.checkout, Some((&world.state, DIR)), true).unwrap(), None);
    });
}

#[test]
fn neither_a_new_repository_nor_a_lost_list_lets_an_ignored_file_in() {
    let world = World::repository("mkdir sub own; echo '*' >own/.gitignore; touch sub/{code,.env} own/key").copied();
    world.following(|follower| {
        for script in ["git init -q sub", "touch sub/more", "rm own/.gitignore"] {
            world.host(script);
            follower.catch_up().unwrap();
        }
        assert_eq!(follower.differences().waiting, ["own/key", "sub/.env"]);
        assert_eq!(world.guest("ls -A sub; test ! -e own"), ".git\ncode\nmore");
    });
}

#[test]
fn named_files_follow_once_a_plan_has_shown_them() {
    let world = World::repository(
        r"printf '*.key\ncerts/\n' >>.gitignore; printf '\xef\xbb\xbf.env\r\ncerts/\r\n' >.worktreeinclude
        mkdir certs; echo 1 | tee .env a.key certs/pem >/dev/null",
    );
    assert_eq!(admission(&world.checkout, None, false).unwrap(), None);
    assert_eq!(world.admit(), [".env", "certs/pem"]);
    assert_eq!(world.copy().left_behind, ["a.key"]);
    world.following(|follower| {
        world.host("echo 2 | tee .env certs/pem certs/new >/dev/null; echo '*.key' >>.worktreeinclude");
        assert_eq!(follower.catch_up().unwrap().sent, [".env", ".worktreeinclude", "certs/pem"]);
        assert_eq!(follower.differences().waiting, ["a.key", "certs/new"]);
        world.host("echo 3 >certs/pem");
        assert_eq!(follower.catch_up().unwrap().sent, ["certs/pem"]);
        assert_eq!(world.admit(), ["a.key", "certs/new"]);
        for script in ["rm -r certs", "mkdir certs", "echo 2 >certs/new"] {
            world.host(script);
            follower.catch_up().unwrap();
        }

        world.guest("echo guest >a.key");
        follower.doubt_the_guest();
        assert_eq!(follower.after_command(Some(&world.bin())), (Some(Vec::new()), vec!["a.key".into()]));
        world.guest("echo 1 >a.key");

        world.host("sed -i 1d .worktreeinclude; echo production >.env");
        assert_eq!(follower.catch_up().unwrap(), Synced { sent: vec![".worktreeinclude".into()], ..Synced::default() });
        assert_eq!(world.guest("cat .env a.key certs/new"), "2\n1\n2");
    });
    world.host("echo 4 >a.key");
    let untrusted = Workspace { is_trusted: false, ..world.workspace() };
    assert_eq!(untrusted.sync(&world.checkout, &[]).unwrap(), Synced::default());

    world.host(r"printf '\xff\xfe.\0e\0n\0v\0' >.worktreeinclude");
    assert!(admission(&world.checkout, None, true).unwrap_err().message.contains("UTF-8"));
    world.host(r"printf '.env\rcerts/\r' >.worktreeinclude");
    assert!(admission(&world.checkout, None, true).unwrap_err().message.contains("CR"));
}

#[test]
fn a_vanished_checkout_deletes_nothing_and_a_planted_git_folder_sends_no_history() {
    let world = World::repository(&format!("mkdir ../other; (cd ../other; {FIRST_COMMIT})")).copied();
    world.following(|follower| {
        world.host("mkdir planted; echo 'gitdir: ../../other/.git' >planted/.git");
        assert!(follower.catch_up().unwrap().notes[0].contains("leads out"));
        assert_eq!(world.guest("ls"), "README\nsrc");
        world.host("find . -mindepth 1 -delete");
        assert!(follower.catch_up().unwrap_err().message.contains("empty"));
        assert!(world.workspace().sync(&world.checkout, &[]).unwrap_err().message.contains("empty"));
        assert_eq!(world.guest("cat README"), "first");
    });
}
