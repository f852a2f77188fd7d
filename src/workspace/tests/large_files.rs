//! Reading one of these sparse files would exceed the guest's limit on processor time.

use super::*;

#[test]
fn a_huge_file_is_listed_unread_and_no_rescue_is_tried() {
    let world = World::repository("touch empty; git add empty; git commit -qm empty; echo sent >sent").copied();
    // Git knows no size of a file that came with a later commit.
    world.host("echo later >later; git add later; git commit -qm later");
    world.sync(&[]);
    // Git keeps sizes modulo 4 GiB, so within the second of the checkout only the content would tell it of the change.
    world.guest("mkdir ../plain; truncate -s 200G new empty sent later README ../plain/disk; touch -d 2020-01-01 *");
    let names = "(README, empty, later, new, sent)";
    let lines = [
        format!("here: 5 uncommitted changes {names}"),
        format!("here: 5 files too large to fetch {names}"),
        "~/code/plain: 1 uncommitted change (disk)".into(),
        "~/code/plain: 1 file too large to fetch (disk)".into(),
    ];
    assert_eq!(world.unsaved(), lines);
    assert!(!world.look().can_be_fetched());
    let error = world.workspace().rescue(Some(&world.checkout), "shop", &Silent).unwrap_err();
    assert!(error.message.contains("too large"), "{error:?}");
}

#[test]
fn a_second_look_notices_a_change_to_an_unread_file() {
    let world = World::repository("").copied();
    world.guest("truncate -s 200G disk; touch -d 2020-01-01 disk");
    let before = world.look();
    assert!(!world.look().exceeds(&before));
    world.guest("echo mine | dd of=disk conv=notrunc status=none; touch -d 2020-01-01 disk");
    assert!(world.look().exceeds(&before));
}

#[test]
fn a_large_file_is_compared_if_its_size_fits() {
    let world = World::repository("truncate -s 10M tracked; git add tracked; git commit -qm large; cp tracked sent");
    world.copy();
    world.guest("cp tracked both; cp tracked back");
    world.bring_back();
    world.host("rm sent tracked back");
    assert_eq!(world.unsaved(), [""; 0]);
    world.guest("for file in both tracked; do echo mine | dd of=$file conv=notrunc status=none; done");
    assert_eq!(world.unsaved(), ["here: 2 uncommitted changes (both, tracked)"]);
}

#[test]
fn what_is_staged_of_a_grown_file_still_counts() {
    let world = World::repository("truncate -s 10M large").copied();
    world.guest("mv large ..; echo staged >large; git add large; mv ../large .");
    assert_eq!(world.unsaved(), ["here: 1 uncommitted change (large)"]);
    assert_eq!(world.host(&format!("git show {}^:large", world.rescue()[0])), "staged");
}
