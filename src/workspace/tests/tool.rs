//! The guest's tool by itself.

use super::*;
use crate::error::{Error, Result};
use crate::protocol::workspace::Found;

impl World {
    fn scratch_folders(&self) -> usize {
        self.guest("find ~/.. -name '.bothy-scratch-*' -prune").lines().count()
    }
}

#[test]
fn scratch_folders_last_as_long_as_their_tool() {
    let world = World::new("touch a").copied();
    let hung_up: Result<()> = world.workspace().visit(DIR.as_ref(), |guest| {
        guest.snapshot(&["a".into()])?;
        let made = world.scratch_folders();
        assert_ne!(made, 0);
        world.look();
        assert_eq!(world.scratch_folders(), made);
        Err(Error::failed("hung up"))
    });
    assert_eq!(hung_up.unwrap_err().message, "hung up");
    assert_eq!(world.scratch_folders(), 0);
}

#[test]
fn the_next_tool_clears_what_a_killed_one_has_left() {
    let world = World::new("touch a").copied();
    let shell = Prepared(&world, "echo $$ >pid");
    let killed = Workspace { shell: &shell, ..world.workspace() }.visit(DIR.as_ref(), |guest| {
        guest.snapshot(&["a".into()])?;
        Ok(world.guest("kill -KILL $(<~/pid); mkdir ~/.bothy-scratch-rescue"))
    });
    assert!(killed.is_err() && world.scratch_folders() > 1);
    world.look();
    assert_eq!(world.scratch_folders(), 0);
}

#[test]
fn steps_and_answers_may_be_longer_than_a_message() {
    let world = World::new("mkdir a; ln -s $(printf %01000d 0) a/link").copied();
    let paths = vec![format!("a{}link", "/".repeat(1000)); 9000];
    let found = world.workspace().visit(DIR.as_ref(), |guest| guest.describe(&paths)).unwrap();
    assert!(found == vec![Found::Link("0".repeat(1000).into()); 9000]);
}

#[test]
fn gits_filters_get_the_networks_variables() {
    let world =
        World::repository("echo 'fetched filter=remote' >.gitattributes; git add -A; git commit -qm a").copied();
    world.guest(
        r"git config filter.remote.smudge 'printenv https_proxy'; mkdir -p ~/root/etc/bothy
        echo 'export https_proxy=a=b' >~/root/etc/bothy/network.sh",
    );
    world.host("echo pointer >fetched; git add -A; git commit -qm b");
    let head = host_head(&world.checkout).unwrap().unwrap();
    assert_eq!(world.workspace().fast_forward(&world.checkout, &head).unwrap(), FastForward::Done);
    assert_eq!(world.guest("cat fetched"), "a=b");
}

#[test]
fn any_name_is_synced_compared_and_rescued() {
    let world = World::repository("").copied();
    let name = r#"name=$'"\xff\\\n\r'"#;
    world.host(&format!(r#"{name}; echo host >"$name""#));
    assert_eq!(world.sync(&[]).sent.len(), 1);
    world.host("git stash -qu");
    assert_eq!(world.unsaved(), [""; 0]);
    world.guest(&format!(r#"{name}; echo mine >"$name""#));
    assert_eq!(world.host(&format!(r#"{name}; git show "{}:$name""#, world.rescue()[0])), "mine");
}

#[test]
fn work_is_rescued_from_a_repository_with_long_ids() {
    let world = World::new(&format!("export GIT_DEFAULT_HASH=sha256; {FIRST_COMMIT}")).copied();
    world.guest("echo mine >README");
    assert_eq!(world.host(&format!("git show {}:README", world.rescue()[0])), "mine");
}

#[test]
fn what_cannot_be_read_hides_no_other_work_and_is_no_deletion() {
    let world = World::repository("mkdir drafts; touch drafts/sent").copied();
    world.guest(
        "for name in a z; do git init -q $name; touch $name/mine; done
        mkdir -p m/.git; chmod 0 m/.git drafts README",
    );
    let shell = Prepared(&world, r#"[ $UID != 0 ] || set -- setpriv --bounding-set=-all --inh-caps=-all "$@""#);
    let workspace = Workspace { shell: &shell, ..world.workspace() };
    let (unsaved, back) = (workspace.unsaved(Some(&world.checkout)), workspace.plan_back(&world.checkout, &[]));
    world.guest("chmod 700 m/.git drafts README");
    let lines = unsaved.unwrap().lines();
    assert!(["a", "z"].iter().all(|name| lines.contains(&format!("~/{DIR}/{name}: 1 uncommitted change (mine)"))));
    assert!(back.unwrap().lines().contains(&"skip drafts/sent: it is no readable file".to_owned()));
}
