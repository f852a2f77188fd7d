use std::ffi::OsString;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use super::*;
use crate::guest::ssh::Login;

/// The variables and the orders that the next helper would get.
fn next(helper: &Helper) -> (Vec<String>, Value) {
    let manager = Login { account: "bothy".into(), port: 22, keys: Vec::new(), known_hosts: None, console: None };
    let config = Config::for_build(Route { manager, port: None }, Policy::open());
    let mut env = Command::new("/usr/bin/env");
    helper.prepare(&config).unwrap().impose_on(&mut env);
    let orders = serde_json::from_slice(&std::fs::read(helper.run_dir.join(CONFIG_FILE)).unwrap()).unwrap();
    (process::run(&mut env).text().unwrap().lines().map(str::to_owned).collect(), orders)
}

#[test]
fn each_helper_of_a_run_gets_the_variables_of_its_start_and_none_outlives_it() {
    let folder = tempfile::tempdir().unwrap();
    let helper = Helper { run_dir: folder.path().join("run") };
    let (first, _) = next(&helper);
    assert!(first.contains(&format!("PATH={}", std::env::var("PATH").unwrap())));
    assert!(!first.iter().any(|variable| variable.starts_with("CARGO_MANIFEST_DIR=")));
    let file = helper.run_dir.join(ENVIRONMENT_FILE);
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o077, 0);

    // As if another command had started it.
    record::write(&file, &json!({"variables": {"https_proxy": OsString::from("http://me:word@proxy.test")}})).unwrap();
    record::write(&helper.note_file(), &json!({})).unwrap();
    helper.disconnect().unwrap();
    let (variables, orders) = next(&helper);
    assert_eq!(variables, ["https_proxy=http://me:word@proxy.test"]);
    assert_eq!(orders["upstream_is_unknown"], false);

    helper.stop().unwrap();
    assert!(!file.exists() && !helper.note_file().exists());
    assert_eq!(next(&helper).0, first);
}

#[test]
fn a_run_whose_variables_were_not_kept_takes_nobody_elses_proxy() {
    let folder = tempfile::tempdir().unwrap();
    let helper = Helper { run_dir: folder.path().to_owned() };
    std::fs::write(folder.path().join(CONFIG_FILE), "{}").unwrap();
    for _ in 0..2 {
        assert_eq!(next(&helper).1["upstream_is_unknown"], true);
    }
    helper.stop().unwrap();
    assert_eq!(next(&helper).1["upstream_is_unknown"], false);
}

#[test]
#[cfg(target_os = "linux")]
fn a_run_of_format_1_keeps_the_variables_of_its_helper() {
    let folder = tempfile::tempdir().unwrap();
    let helper = Helper { run_dir: folder.path().to_owned() };
    std::fs::write(folder.path().join(CONFIG_FILE), "{}").unwrap();
    let mut earlier = Command::new("/bin/sh");
    earlier.args(["-c", "echo $$ >helper.pid; kill -STOP $$"]).current_dir(&folder).env_clear();
    helper.process().spawn(earlier.envs([("https_proxy", "http://a=b.test"), ("TOKEN", "secret")])).unwrap();
    wait::until_true("its pid", ANSWER_LIMIT, || helper.keep_environment()).unwrap();
    helper.disconnect().unwrap();
    let (variables, orders) = next(&helper);
    assert_eq!(
        (&variables[..], &orders["upstream_is_unknown"]),
        (&["https_proxy=http://a=b.test".to_owned()][..], &json!(false))
    );
}
