//! Plans for a VM that does not exist yet.

use serde_json::json;

use crate::World;

#[test]
fn a_preview_shows_every_line_of_a_script_and_no_escape_acts() {
    let world = World::with_file("ports: ['8080:80']\nsetup: [npm ci, \"echo \\e[2Jdone\"]");
    let plan = world.bothy("up --preview").exits(0).stdout.replace(world.path("").to_str().unwrap(), "HOME/");
    insta::assert_snapshot!(plan);
}

#[test]
fn flags_describe_only_a_vm_without_a_project() {
    let world = World::with_file("cpus: 3");
    let cpus = |arguments: &str| {
        let plan = world.bothy(arguments).exits(0).json();
        plan["changes"].as_array().unwrap().iter().find(|change| change["key"] == "cpus").unwrap()["to"].clone()
    };
    assert_eq!(cpus("up shop --preview --json"), json!(3));
    assert_eq!(cpus("up scratch --preview --json --cpus 5"), json!(5));
    world.bothy("up scratch --preview --pack pyhton").exits(2).says("`python`");
    world.bothy("up scratch --preview --var PATH=/tmp").exits(2).says("PATH");
}

#[test]
fn missing_programs_are_named_before_the_question() {
    let world = World::with_file("");
    let report = world.bothy("up --json").exits(1).says("not installed").says("qemu-img").json();
    assert_eq!(report["vm"], "shop");
    assert_eq!(world.bothy("ls --json").exits(0).json()["vms"], json!([]));
}

#[test]
fn outside_a_project_up_says_how_to_make_one() {
    let world = World::with_file("");
    world.bothy_in(&world.path(""), "up").exits(4).says("bothy init --project");
}

#[test]
fn a_name_or_a_flag_never_sets_the_project_file_aside_silently() {
    let world = World::with_file("cpus: 1");
    let note = "gets none of this project's code or file";
    world.bothy("up scratch --preview").exits(0).says(note);
    assert!(!world.bothy("up shop --preview").exits(0).stderr.contains(note));
    world.bothy("up --preview --memory 2G").exits(2).says("put that in .project.yaml");
}
