//! `check`, `schema`, and how failures are told.

use serde_json::json;

use crate::World;

#[test]
fn check_fills_in_defaults_from_any_subfolder_and_touches_nothing() {
    let world = World::with_file("\u{feff}memory: 8 GB\r\nvars: {PORT: 3000}\r\n");
    world.write("shop/src/deep/file", "");
    let project = world.bothy_in(&world.path("shop/src/deep"), "check --json").exits(0).json()["project"].take();
    assert_eq!((&project["name"], &project["memory"]), (&json!("shop"), &json!(8_u64 << 30)));
    assert_eq!((&project["cpus"], &project["vars"]), (&json!(2), &json!({"PORT": "3000"})));
    assert!(!world.path("bothy").exists());
}

#[test]
fn what_check_prints_is_a_file_that_means_the_same() {
    let every_key = include_str!("../fixtures/project/every-key.yaml");
    for text in [every_key, "network: {locked: true}\nmemory: 1537MiB", "tools: {python: 3.10}\nvars: {A: no, B: ''}"] {
        let world = World::with_file(text);
        let meaning = world.bothy("check --json").exits(0).json();
        world.write("shop/printed.yaml", world.bothy("check").exits(0).stdout);
        assert_eq!(world.bothy("check printed.yaml --json").exits(0).json(), meaning);
    }
}

#[test]
fn a_wrong_file_stops_up_before_anything_is_touched() {
    let world = World::with_file("cpus: 2\npakcs: [node]\n");
    world.bothy("up --yes").exits(2).says(".project.yaml:2:1").says("`packs`");
    assert!(!world.path("bothy").exists());
}

#[test]
fn with_json_every_failure_is_json() {
    let world = World::with_file("");
    for (arguments, code, kind) in [
        ("check absent.yaml --json", 4, "not_found"),
        ("ps --json", 4, "not_found"),
        ("ps ../etc --json", 2, "usage"),
        ("images rm abc --json", 4, "not_found"),
        ("ls --json --no-such-flag", 2, "usage"),
        ("up --json --cpus 2", 2, "usage"),
        ("-C absent ls --json", 2, "usage"),
    ] {
        let error = world.bothy(arguments).exits(code).json()["error"].take();
        assert_eq!((&error["kind"], &error["exit_code"]), (&json!(kind), &json!(code)), "{arguments}");
    }
    assert_eq!(world.bothy("exec printf --json").exits(4).stdout, "", "that flag is printf's");
}

#[test]
fn schema_prints_the_published_file() {
    assert_eq!(World::with_file("").bothy("schema").exits(0).stdout, include_str!("../../schema/project.schema.json"));
}

#[test]
fn a_shape_is_a_size_that_each_key_overrides() {
    let world = World::with_file("");
    let size = |file: &str| {
        world.write("shop/.project.yaml", file);
        let project = &world.bothy("check --json").exits(0).json()["project"];
        [("cpus", 0), ("memory", 30), ("disk", 30)].map(|(key, shift)| project[key].as_u64().unwrap() >> shift)
    };
    assert_eq!([size("shape: large"), size("shape: Large\nmemory: 6")], [[4, 8, 40], [4, 6, 40]]);
    world.write("bothy/config.yaml", "shape: mine\ncpus: 5\nshapes: {mine: {cpus: 3, disk: 9G}, large: {memory: 12}}");
    assert_eq!([size(""), size("shape: mine"), size("shape: large")], [[5, 4, 9], [3, 4, 9], [4, 12, 40]]);
    assert!(world.bothy("shapes").exits(0).stdout.contains("mine (yours)"));
    assert!(world.bothy("up loose --shape small --cpus 7 --preview").exits(0).stdout.contains("10 GiB"));
    world.write("shop/.project.local.yaml", "shape: small");
    assert_eq!(size("shape: large"), [1, 2, 10]);
    world.write("shop/.project.local.yaml", "shape: smal");
    world.bothy("check").exits(2).says("`small`");
}
