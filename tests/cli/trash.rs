//! The trash, with VMs that never run.

use serde_json::{Value, json};

use crate::World;

impl World {
    fn trash(&self) -> Vec<Value> {
        self.bothy("trash ls --json").exits(0).json()["items"].as_array().unwrap().clone()
    }

    fn trashed_names(&self) -> Vec<String> {
        self.trash().iter().map(|item| item["name"].as_str().unwrap().to_owned()).collect()
    }

    /// Its data disk takes 1 MiB.
    fn plant_filled_vm(&self, name: &str) {
        self.plant_vm(name, "shop", json!({"folder": null}));
        self.write(&format!("bothy/state/pool/{name}-data.qcow2"), vec![1; 1 << 20]);
    }

    fn has_disk_of(&self, name: &str) -> bool {
        self.path(&format!("bothy/state/pool/{name}-data.qcow2")).exists()
    }

    fn edit_json(&self, path: &str, edit: impl FnOnce(&mut Value)) {
        let mut value = serde_json::from_str(&self.read(path)).unwrap();
        edit(&mut value);
        self.write(path, value.to_string());
    }

    fn label_of_newest(&self) -> String {
        format!("bothy/state/trash/{}/item.json", self.trash().last().unwrap()["id"].as_str().unwrap())
    }
}

#[test]
fn a_vm_comes_back_to_its_folder_without_grants_or_a_time() {
    let world = World::without_file();
    let secrets = json!({"named": ["A"], "granted": {"A": "1d"}, "ssh_agent": true, "due": false});
    let expiry = json!({"at": "2999-01-01T00:00:00Z", "removes": true});
    world.plant_vm("shop", "shop", json!({"secrets": secrets, "expiry": expiry, "untrusted": true}));
    world.bothy("rm shop --force").exits(3);
    world.bothy("rm shop --force --yes").exits(0).says("bothy trash restore");
    world.bothy("gc --yes").exits(0);
    world.bothy("trash restore shpo").exits(4).says("shop");
    world.bothy("trash restore shop").exits(0);

    let record: Value = serde_json::from_str(&world.read("bothy/state/vms/shop/vm.json")).unwrap();
    assert_eq!([&record["secrets"]["granted"], &record["secrets"]["ssh_agent"]], [&json!({}), &json!(false)]);
    assert_eq!([&record["expiry"], &record["untrusted"]], [&Value::Null, &json!(true)]);
    assert_eq!(record["folder"], world.folder_record("shop"));
    assert!(world.has_disk_of("shop") && world.trash().is_empty());
}

#[test]
fn a_taken_name_or_folder_stays_with_its_new_vm() {
    let world = World::without_file();
    for (old, new, restore) in [("one", "one", "one --as kept"), ("two", "other", "two")] {
        world.plant_vm(old, "shop", json!({}));
        world.bothy(&format!("rm {old} --force --yes")).exits(0);
        world.plant_vm(new, "shop", json!({}));
        if old == new {
            world.bothy("trash restore one").exits(5).says("--as");
            world.bothy("trash restore one --as ../out").exits(2);
        }
        world.bothy(&format!("trash restore {restore}")).exits(0);
        assert_eq!(world.bothy("info --json").exits(0).json()["vm"], new);
        world.bothy(&format!("rm {new} --force --yes --purge")).exits(0);
    }
    let vms = world.bothy("ls --json").exits(0).json()["vms"].take();
    assert_eq!([&vms[0]["name"], &vms[1]["name"], &vms[1]["folder"]], [&json!("kept"), &json!("two"), &Value::Null]);
}

#[test]
fn purging_emptying_and_a_week_delete_the_disks() {
    let world = World::without_file();
    ["purged", "old", "young"].into_iter().for_each(|name| world.plant_filled_vm(name));
    world.bothy("rm purged --force --yes --purge").exits(0);
    for (name, hours) in [("old", 7 * 24 + 1), ("young", 7 * 24 - 1)] {
        world.bothy(&format!("rm {name} --force --yes")).exits(0);
        let removed = jiff::Timestamp::now() - jiff::SignedDuration::from_hours(hours);
        world.edit_json(&world.label_of_newest(), |label| label["removed"] = json!(removed));
    }
    assert_eq!(world.trashed_names(), ["young"]);
    assert_eq!(["purged", "old", "young"].map(|name| world.has_disk_of(name)), [false, false, true]);
    world.bothy("trash empty").exits(0);
    assert!(!world.has_disk_of("young") && world.trash().is_empty());
}

#[test]
fn the_oldest_gives_way_and_what_cannot_be_kept_is_said_before_the_question() {
    let world = World::without_file();
    world.write("bothy/config.yaml", "trash_limit: 2.5 MiB\n");
    for name in ["a", "b", "c"] {
        world.plant_filled_vm(name);
        let removed = world.bothy(&format!("rm {name} --force --yes")).exits(0);
        assert_eq!(removed.stderr.contains("deleted a (vm) from the trash"), name == "c", "{}", removed.stderr);
    }
    assert_eq!(world.trashed_names(), ["b", "c"]);
    assert!(world.trash().iter().all(|item| (1 << 20..9 << 17).contains(&item["size"].as_u64().unwrap())));

    world.plant_filled_vm("large");
    world.write("bothy/state/pool/large-system.qcow2", vec![1; 2 << 20]);
    world.bothy("rm large --force").exits(3).says("cannot be kept");
    assert!(!world.bothy("rm large --force --yes").exits(0).stderr.contains("trash restore"));
    assert_eq!(world.trashed_names(), ["b", "c"]);
    assert!(!world.has_disk_of("large"));
}

#[test]
fn a_damaged_item_keeps_every_disk_until_the_trash_is_emptied() {
    let world = World::without_file();
    world.plant_filled_vm("shop");
    world.bothy("rm shop --force --yes").exits(0);
    world.write(&world.label_of_newest(), "{");
    world.bothy("trash ls").exits(0).says("damaged");
    world.bothy("gc --yes").exits(1).says("bothy trash empty");
    assert!(world.has_disk_of("shop"));
    world.bothy("trash empty").exits(0);
    world.bothy("gc --yes").exits(0);
    assert!(!world.has_disk_of("shop"));
}

#[test]
fn nothing_gives_way_while_that_would_free_nothing() {
    let world = World::without_file();
    world.plant_filled_vm("shop");
    world.bothy("rm shop --force --yes").exits(0);
    world.write("bothy/config.yaml", "trash_limit: 0");
    world.write("bothy/state/vms/damaged/vm.json", "{");
    assert_eq!(world.trashed_names(), ["shop"]);
    world.bothy("rm damaged --force --yes").exits(0).says("its record cannot be read");
    assert!(world.trash().is_empty() && !world.has_disk_of("shop"));
}

#[test]
fn a_layer_that_another_vm_needs_does_not_count_against_the_limit() {
    let world = World::without_file();
    world.write("bothy/config.yaml", "trash_limit: 512 KiB");
    world.plant_filled_vm("source");
    world.plant_vm("fork", "shop", json!({"folder": null, "frozen": ["source-data"]}));
    let backing = b"source-data.qcow2";
    let header = [&b"QFI\xfb\0\0\0\x03"[..], &32_u64.to_be_bytes(), &17_u32.to_be_bytes(), &[0; 12], backing];
    world.write("bothy/state/pool/fork-data.qcow2", header.concat());
    world.bothy("rm fork --force --yes").exits(0).says("bothy trash restore");
    world.bothy("rm source --force --yes --purge").exits(0);
    assert!(world.has_disk_of("source"));
    world.bothy("trash ls").exits(0).says("deleted fork");
    assert!(!world.has_disk_of("source"));
}

#[test]
fn a_snapshot_is_held_to_the_last_policy_of_its_vm() {
    let (world, file) = (World::without_file(), "bothy/state/vms/shop/vm.json");
    world.plant_vm("shop", "shop", json!({}));
    world.edit_json(file, |record| {
        let mut snapshot = record.clone();
        (snapshot["tag"], snapshot["data_disk"], snapshot["claude"]) =
            (json!("s1"), json!("saved"), json!({"marketplaces": [], "added": []}));
        record["snapshots"] = json!([snapshot]);
    });
    world.bothy("snapshot rm s1 --vm shop").exits(0);
    world.edit_json(file, |record| record["system"]["locked"] = json!(true));
    world.bothy("rm shop --force --yes").exits(0);
    world.bothy("trash restore saved --as unlocked").exits(5).says("locked");
}
