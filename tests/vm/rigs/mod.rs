//! Scenarios whose surroundings only root can set up. `BOTHY_TEST_RIG` is the folder that describes those.

mod cluster;
mod second_account;

fn rig() -> std::path::PathBuf {
    std::env::var_os("BOTHY_TEST_RIG").expect("use tests/run --cluster, or --second-account").into()
}
