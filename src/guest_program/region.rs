//! The host's locale and time zone.

use std::io;
use std::path::Path;
use std::process::Command;

use super::system_path;
use crate::protocol::request::Region;

const LOCALE_FILE: &str = "/var/lib/bothy/locale";
/// Has an empty file for each locale that was compiled.
const COMPILED: &str = "/var/lib/bothy/locales";
const PLAIN_LOCALE: &str = "C.UTF-8";

/// The `LANG` of a login.
pub fn locale() -> String {
    let chosen = std::fs::read_to_string(system_path(LOCALE_FILE)).ok();
    chosen.filter(|name| !name.is_empty()).unwrap_or_else(|| PLAIN_LOCALE.to_owned())
}

/// What the guest does not know is passed over.
pub fn set(region: &Region) -> io::Result<()> {
    region.locale.iter().try_for_each(|name| add_locale(name))?;
    let known = region.locale.as_deref().filter(|name| Path::new(COMPILED).join(name).exists());
    if locale() != known.unwrap_or(PLAIN_LOCALE) {
        fs_err::write(LOCALE_FILE, known.unwrap_or_default())?;
    }
    let zone = region.time_zone.as_ref().map(|name| Path::new("/usr/share/zoneinfo").join(name));
    if let Some(zone) =
        zone.filter(|zone| zone.is_file() && std::fs::read_link("/etc/localtime").ok().as_ref() != Some(zone))
    {
        let _ = std::fs::remove_file("/etc/localtime.new");
        fs_err::os::unix::fs::symlink(zone, "/etc/localtime.new")?;
        fs_err::rename("/etc/localtime.new", "/etc/localtime")?;
    }
    Ok(())
}

/// Compiles a locale such as `de_DE.UTF-8`, if the guest has its source.
pub fn add_locale(name: &str) -> io::Result<()> {
    let (source, mark) = (name.replace(".UTF-8", ""), Path::new(COMPILED).join(name));
    if mark.exists() || !Path::new("/usr/share/i18n/locales").join(&source).is_file() {
        return Ok(());
    }
    if Command::new("/usr/bin/localedef").args(["-i", &source, "-f", "UTF-8", name]).output()?.status.success() {
        fs_err::create_dir_all(COMPILED)?;
        fs_err::write(mark, "")?;
    }
    Ok(())
}
