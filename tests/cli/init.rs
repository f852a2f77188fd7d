//! What `init --project` writes, and where. Its guesses are tested in `src/draft`.

use std::os::unix::fs::symlink;

use serde_json::json;

use crate::World;

fn node_project() -> World {
    let world = World::without_file();
    world.write("shop/package.json", r#"{"scripts": {"dev": "vite"}}"#);
    world
}

#[test]
fn a_draft_goes_to_the_root_with_its_schema_and_is_what_print_shows() {
    let world = node_project();
    world.write("shop/src/a.js", "");
    let printed = world.bothy("init --project --print").exits(0).stdout;
    assert!(!world.path("shop/.project.yaml").exists() && !world.path("shop/.project.schema.json").exists());
    insta::assert_snapshot!(printed);

    world.bothy("-C src init --project").exits(0).says("Wrote");
    assert_eq!(world.read("shop/.project.yaml"), printed);
    assert_eq!(world.read("shop/.project.schema.json"), world.bothy("schema").stdout);
    assert_eq!(world.bothy("check --json").exits(0).json()["project"]["packs"], json!(["node"]));
}

#[test]
fn a_drafts_services_and_path_pass_check() {
    let world = World::without_file();
    world.write("shop/requirements.txt", "django\ncelery[redis]");
    world.write("shop/manage.py", "");
    world.write("shop/Procfile", "web: python manage.py runserver\nworker: celery -A shop worker");
    world.bothy("init --project").exits(0);
    let project = world.bothy("check --json").exits(0).json()["project"].take();
    assert_eq!((&project["packs"], &project["path"]), (&json!(["python", "redis"]), &json!([".venv/bin"])));
    assert_eq!(project["services"]["web"]["ready"], "8000");
    assert_eq!(project["services"]["worker"]["needs"], json!(["migrate"]));
}

#[test]
fn an_existing_file_is_kept_until_overwrite_and_keeps_its_spelling() {
    let world = node_project();
    world.write("shop/.project.yml", "mine: [");
    world.bothy("init --project").exits(5).says("--overwrite");
    assert_eq!(world.read("shop/.project.yml"), "mine: [");
    world.bothy("init --project --overwrite --no-schema").exits(0);
    assert!(world.read("shop/.project.yml").starts_with("# Drafted"));
    assert!(!world.path("shop/.project.yaml").exists() && !world.path("shop/.project.schema.json").exists());
}

#[test]
fn nothing_is_written_through_a_link() {
    let world = node_project();
    world.write("precious", "mine");
    for name in ["shop/.project.yaml", "shop/.project.schema.json"] {
        symlink(world.path("precious"), world.path(name)).unwrap();
    }
    world.bothy("init --project --overwrite").exits(0);
    assert_eq!(world.read("precious"), "mine");
    world.bothy("check").exits(0);
}

#[test]
fn any_folder_but_the_home_can_become_a_project_and_a_broken_manifest_is_a_note() {
    let world = World::without_file();
    world.write("plain/Cargo.toml", "[package");
    world.bothy_in(&world.path("plain"), "init --project").exits(0).says("Cargo.toml was not read");
    assert!(world.read("plain/.project.yaml").contains("- rust"));
    world.bothy_in(&world.path(""), "init --project").exits(2).says("cannot be a project");
}
