//! What earlier releases stored still opens. Never edit these fixtures; a new format gets a new one.
//!
//! `state-1` is the state folder of three real VMs, with each disk cut down to its header and no private keys.

use std::path::Path;

use bothy::approvals::Approvals;
use bothy::store::Store;
use serde_json::{Value, json};

use crate::World;

fn world_of_format_1() -> World {
    let (world, fixture) = (World::without_file(), Path::new("tests/fixtures/state-1"));
    for file in walkdir::WalkDir::new(fixture).into_iter().map(Result::unwrap).filter(|entry| entry.path().is_file()) {
        let path = file.path().strip_prefix(fixture).unwrap();
        world.write(&format!("bothy/state/{}", path.display()), std::fs::read(file.path()).unwrap());
    }
    world
}

/// One field of every row of a listing.
fn column(world: &World, command: &str, list: &str, field: &str) -> Value {
    let listing = world.bothy(&format!("{command} --json")).exits(0).json();
    listing[list].as_array().unwrap_or_else(|| panic!("{listing}")).iter().map(|row| row[field].clone()).collect()
}

#[test]
fn vms_snapshots_images_and_secrets_of_format_1_open() {
    let world = world_of_format_1();
    assert_eq!(column(&world, "ls", "vms", "name"), json!(["shop", "stranger", "trial"]));
    assert_eq!(column(&world, "ls", "vms", "state"), json!(["stopped", "suspended", "stopped"]));
    assert_eq!(column(&world, "snapshot ls shop", "snapshots", "tag"), json!(["before"]));
    assert_eq!(column(&world, "images", "images", "name"), json!(["debian-13", "core"]));
    assert_eq!(column(&world, "images", "images", "used_by")[1], json!(["shop", "stranger", "trial"]));
    assert_eq!(column(&world, "secrets ls", "secrets", "name").as_array().unwrap().len(), 3);

    let info = world.bothy("info shop --json").exits(0).json();
    assert_eq!([&info["vars"], &info["secrets"]], [&json!(["MODE"]), &json!(["PLAIN", "TOKEN"])]);
    assert_eq!(info["ports"][0]["host"], 48080);
    assert_eq!(info["network"]["allow"], json!(["github", "api.example.com", "host:5432"]));
}

#[test]
fn no_disk_of_format_1_is_taken_for_a_leftover() {
    let world = world_of_format_1();
    let disks = || bothy::store::names_in(&world.path("bothy/state/pool")).unwrap();
    let before = disks();
    world.write("bothy/state/pool/0123456789.qcow2", "");
    world.bothy("gc --yes").exits(0);
    assert_eq!(disks(), before);
}

#[test]
fn approvals_of_format_1_still_bind() {
    let world = world_of_format_1();
    let store = Store::under(&world.path("bothy"));
    let [shop, stranger] =
        ["/home/ada/shop", "/home/ada/stranger"].map(|folder| Approvals::of(&store, folder.as_ref()));
    assert!(stranger.is_untrusted().unwrap() && stranger.limits().unwrap().locked);
    assert!(!shop.is_untrusted().unwrap() && shop.limits().unwrap().allow.is_some());
}
