//! What the scenarios and the benchmark share.

mod closed_network;
mod cloud;
mod command;
pub mod far_host;
mod fixtures;
pub mod github;
mod internet;
mod processes;
mod project;
mod python_package;
mod registry;
pub mod report;
mod scenario;
mod terminal;
mod web;

use std::time::Duration;

pub use self::closed_network::ClosedNetwork;
pub use self::cloud::cloud_image;
pub use self::command::{Cmd, Outcome, Running};
pub use self::fixtures::{LEDGER, Replaced, files_under, read, read_json, write};
pub use self::internet::{Internet, TOKEN};
pub use self::processes::{Machinery, Signal, is_alive, send};
pub use self::project::Project;
pub use self::python_package::RUN_PYTHON_TESTS;
pub use self::registry::Registry;
pub(crate) use self::report::check_all;
pub use self::report::run_checks;
pub use self::scenario::{Scenario, backend, on_lima};
pub use self::web::{FileServer, free_port, get};

/// Covers a cold chain of image layers under emulation. Only a hang reaches it.
pub const DEADLINE: Duration = Duration::from_secs(30 * 60);
/// For what needs no more than a boot.
pub const SHORT_DEADLINE: Duration = Duration::from_secs(5 * 60);

/// Waits until something holds that bothy does in the background. `what` completes "waiting for …".
#[track_caller]
pub fn eventually(what: &str, holds: impl FnMut() -> bool) {
    eventually_within(Duration::from_secs(120), what, holds);
}

#[track_caller]
pub fn eventually_within(limit: Duration, what: &str, mut holds: impl FnMut() -> bool) {
    if let Err(error) = bothy::host::wait::until_true(what, limit, || Ok(holds())) {
        panic!("{error}");
    }
}

/// The items of a JSON array.
#[track_caller]
pub fn items(array: &serde_json::Value) -> &[serde_json::Value] {
    array.as_array().unwrap_or_else(|| panic!("{array} is no array"))
}

#[track_caller]
pub fn string(value: &serde_json::Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("{value} is no string")).to_owned()
}

/// A plan's changes as sorted `key:action` pairs.
#[track_caller]
pub fn changes(list: &serde_json::Value) -> Vec<String> {
    let pair = |change: &serde_json::Value| format!("{}:{}", string(&change["key"]), string(&change["action"]));
    let mut pairs: Vec<String> = items(list).iter().map(pair).collect();
    pairs.sort();
    pairs
}

/// Fails unless one of the warnings in what `up --json` printed contains `word`.
#[track_caller]
pub fn assert_warns(report: &serde_json::Value, word: &str) {
    let warnings = &report["warnings"];
    assert!(items(warnings).iter().any(|warning| string(warning).contains(word)), "no {word:?} in {warnings}");
}
