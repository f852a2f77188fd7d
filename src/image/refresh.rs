//! Renewing an old image behind the user's back, while the old one stays in use.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use super::cache::Cache;
use super::recipe::Recipe;
use crate::error::Result;
use crate::host::process;
use crate::size::Size;
use crate::store::record;

/// The hidden command that does the work. Its argument is the contents and a size, as JSON.
pub const COMMAND: &str = "_refresh";
/// A refresh that fails, on a train for one, is not tried again at every `up`.
const RETRY_AFTER: Duration = Duration::from_secs(24 * 3600);

/// Images from before this time are due for a refresh. None if `refresh_days` turns that off.
pub fn stale_before(refresh_days: u32) -> Option<Timestamp> {
    let age = SignedDuration::from_hours(24 * i64::from(refresh_days));
    Timestamp::now().checked_sub(age).ok().filter(|_| refresh_days > 0)
}

/// Starts a refresh if the image that the recipe's key points at is due for one. True if it did.
pub fn refresh_in_background(cache: Cache, recipe: &Recipe, size: Size, refresh_days: u32) -> Result<bool> {
    let (Some(time), Some(build)) = (stale_before(refresh_days), cache.current(recipe.key())?) else {
        return Ok(false);
    };
    let stamp = cache.refresh_stamp(recipe.key());
    let last_try = std::fs::metadata(&stamp).and_then(|stamp| stamp.modified());
    if last_try.is_ok_and(|time| time.elapsed().is_ok_and(|age| age < RETRY_AFTER))
        || !cache.is_older_than(&build, time)?
    {
        return Ok(false);
    }
    record::replace(&stamp, b"")?;
    let log = fs_err::File::create(cache.store.state_dir.join("refresh.log"))?.into_file();
    let mut command = Command::new(process::own_program()?);
    command.args([COMMAND, &serde_json::to_string(&(&recipe.contents, size))?]);
    command.env("BOTHY_BACKEND", recipe.backend.to_string());
    process::spawn(command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).process_group(0))?;
    Ok(true)
}
