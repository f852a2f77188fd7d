//! A guest that can write to memory alone.

use super::*;
use crate::protocol::workspace::Request;

const EVERY_KIND_OF_WORK: &str = "git commit -qm mine --allow-empty; echo staged >README; git add README
    echo edited >README; git update-index --assume-unchanged src/lib.txt; echo hidden >src/lib.txt
    mkdir ../notes; echo plain >../notes/a";

/// The home folder is read-only, and holds the temporary folder too.
const UNWRITABLE: &str = r#"export TMPDIR=~ BOTHY_TEST_ROOT=~/../system; mkdir -p "$BOTHY_TEST_ROOT/dev/shm"
    exec unshare --map-root-user --mount bash -c 'mount --bind -o ro ~ ~ && cd ~ && exec "$@"' bash "$@""#;

fn world_with_work() -> World {
    let world = World::repository(remote::LFS_COMMIT).copied();
    world.guest(&format!("git lfs install >/dev/null; {EVERY_KIND_OF_WORK}; echo new >b.bin; touch a.bin"));
    world
}

#[test]
fn looking_writes_nothing() {
    if !has_lfs() {
        return;
    }
    let world = world_with_work();
    let listing = || world.guest(r"find ~ -printf '%p %i %C@\n' | sort");
    let before = listing();
    let lines = [
        "here: 3 uncommitted changes (README, b.bin, src/lib.txt)",
        "here: 1 commit found nowhere else (main)",
        "~/code/notes: 1 uncommitted change (a)",
    ];
    assert_eq!(world.unsaved(), lines);
    assert_eq!(listing(), before);
}

#[test]
fn work_is_found_and_rescued_where_nothing_can_be_written() {
    if !has_lfs() {
        return;
    }
    let world = world_with_work();
    let shell = Prepared(&world, UNWRITABLE);
    if run(&mut shell.tool(&Tool::Workspace(Request::Serve))).text().is_err() {
        return skip("user namespaces are not available");
    }
    let workspace = Workspace { shell: &shell, ..world.workspace() };
    assert_eq!(workspace.unsaved(Some(&world.checkout)).unwrap().lines(), world.look().lines());
    let refs = workspace.rescue(Some(&world.checkout), "shop", &Silent).unwrap();
    let [main, work, notes] = &refs[..] else { panic!("{refs:?}") };
    let answers = world.host(&format!(
        "git show -s --format=%s {main}; git show {work}^:README {work}:README {work}:src/lib.txt {notes}:a
        git show {work}:b.bin | git lfs smudge"
    ));
    assert_eq!(answers, "mine\nstaged\nedited\nhidden\nplain\nnew");
}

#[test]
fn looking_leaves_a_split_index_alone_and_takes_any_name() {
    let world = World::repository("touch ./- 'a b' $'line\\nbreak' '[x]'; git add -A; git commit -qm names").copied();
    world.guest("git config core.splitIndex true; git update-index --split-index");
    world.guest("truncate -s 200G ./- a* line* ?x?; touch -d 2020-01-01 ./*");
    let listing = || world.guest("ls -iR .git");
    let before = listing();
    assert_eq!(world.unsaved()[0], r"here: 4 uncommitted changes (-, [x], a b, line\nbreak)");
    assert_eq!(listing(), before);
}
