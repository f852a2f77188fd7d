//! Polling, always with a deadline.

use std::time::{Duration, Instant};

use super::cancel;
use crate::error::{Error, Result};

/// Polls until `attempt` gives a value. `what` completes "timed out waiting for …".
///
/// The pause grows with the time already spent, so a short wait is noticed promptly and a long one is cheap.
pub fn until<T>(what: &str, limit: Duration, mut attempt: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let began = Instant::now();
    loop {
        if let Some(value) = attempt()? {
            return Ok(value);
        }
        cancel::check()?;
        let spent = began.elapsed();
        if spent >= limit {
            return Err(timed_out(what, limit));
        }
        std::thread::sleep((spent / 50).clamp(Duration::from_micros(500), Duration::from_millis(100)));
    }
}

/// [`until`] for a plain condition.
pub fn until_true(what: &str, limit: Duration, mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
    until(what, limit, || Ok(holds()?.then_some(())))
}

pub fn timed_out(what: &str, limit: Duration) -> Error {
    Error::failed(format!("timed out after {} s waiting for {what}", limit.as_secs()))
}

/// A sleep that Ctrl-C ends.
pub fn pause(length: Duration) -> Result<()> {
    let began = Instant::now();
    until_true("a pause", Duration::MAX, || Ok(began.elapsed() >= length))
}
