//! Each built-in pack is built, which runs its own check. Those with a database keep a row across a rebuild.

use std::sync::Mutex;

use include_dir::{Dir, include_dir};
use serde_json::Value;

use crate::support::{Project, Scenario, items, on_lima, run_checks, string};

static PACKS: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/packs");
/// These download from their vendors. `BOTHY_TEST_PACKS` names them.
const NEED_THE_INTERNET: [&str; 3] = ["dotnet", "gcp", "terraform"];
/// A mirror seldom has their registries, so they get a probe that fails without asking anyone.
const UNPROBED: [&str; 3] = ["elixir", "php", "ruby"];
/// Each with a command that writes a row, and one that prints it.
const DATABASES: [(&str, &str, &str); 3] = [
    ("postgres", "psql -c 'create table kept (n int); insert into kept values (42)'", "psql -Atc 'table kept'"),
    (
        "mysql",
        "mysql dev -e 'create table kept (n int); insert into kept values (42)'",
        "mysql dev -Nse 'select n from kept'",
    ),
    ("redis", "redis-cli set kept 42", "redis-cli get kept"),
];

#[test]
#[ignore = "needs VM tools"]
fn every_pack_builds() {
    let scenario = Scenario::begin();
    UNPROBED.iter().for_each(|pack| replace_probe(&scenario, pack));
    let chosen = std::env::var("BOTHY_TEST_PACKS").ok().or_else(|| on_lima().then(|| "postgres".to_owned()));
    let is_chosen = |name: &str| match &chosen {
        Some(names) => names.split(',').any(|chosen| chosen == name),
        None => !NEED_THE_INTERNET.contains(&name),
    };
    let listing = scenario.bothy("packs --json").ok().json();
    let packs = Vec::from_iter(items(&listing["packs"]).iter().filter(|pack| is_chosen(&string(&pack["name"]))));
    assert!(!packs.is_empty(), "no pack is chosen");

    // Installing packages keeps only one of a guest's two CPUs busy.
    let waiting = Mutex::new(packs.into_iter());
    let next = || waiting.lock().unwrap().next();
    let failures = std::thread::scope(|scope| {
        let work = || {
            let failed = std::iter::from_fn(next).filter(|pack| {
                let name = string(&pack["name"]);
                let check = || run_checks(&[(&name, &|| build(&scenario, &name, pack))]);
                std::panic::catch_unwind(std::panic::AssertUnwindSafe(check)).is_err()
            });
            Vec::from_iter(failed.map(|pack| string(&pack["name"])))
        };
        [scope.spawn(work), scope.spawn(work)].map(|worker| worker.join().unwrap()).concat()
    });
    assert_eq!(failures, [""; 0]);
}

fn replace_probe(scenario: &Scenario, pack: &str) {
    for file in PACKS.get_dir(pack).unwrap().files() {
        let name = file.path().file_name().unwrap().to_str().unwrap();
        scenario.own_pack(pack, &[(name, if name == "probe.sh" { "false" } else { file.contents_utf8().unwrap() })]);
    }
}

fn build(scenario: &Scenario, name: &str, pack: &Value) {
    let project = scenario.plain_folder(&format!("t-{name}"), &format!("packs: [{name}]"));
    project.up();
    if let Some(preset) = pack["preset"].as_str() {
        let hosts = &project.layer(name)["hosts"][preset];
        assert_eq!(hosts.as_array().is_some_and(|hosts| !hosts.is_empty()), !UNPROBED.contains(&name), "{hosts}");
    }
    if let Some((_, write, read)) = DATABASES.into_iter().find(|(database, ..)| *database == name) {
        keeps_a_row(&project, write, read);
    }
    project.bothy(&format!("rm t-{name} --yes --force --purge")).ok();
}

fn keeps_a_row(project: &Project, write: &str, read: &str) {
    project.guest(write);
    project.bothy("up --yes --rebuild").ok();
    assert_eq!(project.guest(read), "42");
}
