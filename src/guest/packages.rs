//! A guest's own packages and kernel.

use std::io::Read;
use std::path::Path;
use std::time::Duration;

use minijinja::context;

use super::connection::Connection;
use crate::catalog::script::render;
use crate::error::{Error, Result};
use crate::host::process::run;

const UPGRADE_LIMIT: Duration = Duration::from_secs(3 * 3600);
const MAX_KERNEL_BYTES: u64 = 256 << 20;

impl Connection {
    /// The names of the packages that have a newer version, or whose update was cut short.
    pub fn find_updates(&self) -> Result<Vec<String>> {
        let listing = run(&mut self.as_root(&render("guest/updates", context! {})?)).limit(UPGRADE_LIMIT).text()?;
        let name = |line: &str| Some(line.strip_prefix("Conf ")?.split(' ').next()?.to_owned());
        Ok(listing.lines().filter_map(name).collect())
    }

    pub fn upgrade(&self, on_line: &(dyn Fn(&str) + Sync)) -> Result<()> {
        run(&mut self.as_root(&render("guest/upgrade", context! {})?)).limit(UPGRADE_LIMIT).lines(on_line)?.success()
    }

    /// For a system disk that has no boot loader.
    pub fn fetch_kernel(&self, version: &str, kernel: &Path, initrd: &Path) -> Result<()> {
        let make_initrd = render("image/small-initrd", context! {})?;
        run(&mut self.as_root(&render("guest/kernel", context! { version, make_initrd })?))
            .limit(UPGRADE_LIMIT)
            .text()?;
        for (source, target) in [("/boot/next-kernel", kernel), ("/boot/small-initrd", initrd)] {
            self.fetch(&format!("cat {source}"), target, MAX_KERNEL_BYTES)?;
        }
        Ok(())
    }

    /// Keeps what a script of root's prints.
    pub(super) fn fetch(&self, script: &str, target: &Path, most_bytes: u64) -> Result<()> {
        let save = |output: &mut dyn Read| {
            let mut file = fs_err::File::create(target)?;
            match std::io::copy(&mut output.take(most_bytes), &mut file)? < most_bytes {
                true => Ok(file.sync_all()?),
                false => Err(Error::failed("the guest sends too much")),
            }
        };
        run(&mut self.as_root(script)).limit(UPGRADE_LIMIT).drain(save)?.success()
    }
}
