//! The guest's part in keeping and reusing what `setup` has made.

use std::path::Path;
use std::time::Duration;

use minijinja::context;

use super::connection::Connection;
use super::{Shell, USER};
use crate::catalog::script::render;
use crate::error::Result;
use crate::host::process::run;
use crate::protocol::Tool;
use crate::protocol::request::Freeze;
use crate::protocol::setup;

const LIMIT: Duration = Duration::from_secs(600);

impl Connection {
    /// Runs `copy` while the disks are whole and these units have saved all that they hold.
    pub fn at_rest(&self, units: &[String], copy: impl FnOnce() -> Result<()>) -> Result<bool> {
        self.while_frozen(Freeze { limit: LIMIT, quiet_units: Some(units.into()) }, copy)
    }

    pub fn scrub_checkout(&self) -> Result<()> {
        run(&mut self.tool(&Tool::Setup(setup::Request::Scrub))).limit(LIMIT).text().map(drop)
    }

    pub fn save_package_caches(&self, file: &Path, most_bytes: u64) -> Result<()> {
        self.fetch(&render("guest/package-caches", context! { user => USER })?, file, most_bytes)
    }

    pub fn load_package_caches(&self, file: &Path) -> Result<()> {
        let mut unpack = self.as_root(&format!("exec runuser --user {USER} -- tar --extract --directory ~{USER}"));
        run(&mut unpack).stdin(fs_err::File::open(file)?.into_file()).limit(LIMIT).text().map(drop)
    }
}
