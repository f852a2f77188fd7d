//! Lengths of time in flags.

use std::time::Duration;

use crate::error::{Error, Result};

/// A bare number is seconds.
pub fn parse(text: &str) -> Result<Duration> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let days = || text.strip_suffix('d')?.parse::<u16>().ok().map(|days| Duration::from_hours(24) * days.into());
    let spelled = || text.parse::<jiff::SignedDuration>().ok()?.try_into().ok();
    seconds
        .or_else(days)
        .or_else(spelled)
        .ok_or_else(|| Error::usage("it is not a duration; write it like 90s, 30m, 2h, 1h30m or 7d"))
}

/// For a time after which something ends, where a bare number could be meant as minutes or hours.
pub fn parse_with_unit(text: &str) -> Result<Duration> {
    if text.parse::<f64>().is_ok() {
        Err(Error::usage(format!("give it a unit, as in {text}m or {text}h")))
    } else {
        parse(text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_spellings_are_read() {
        for (text, seconds) in [("90", 90), ("90s", 90), ("30 min", 1800), ("1h30m", 5400), ("2d", 172_800)] {
            assert_eq!(parse(text).unwrap().as_secs(), seconds, "{text}");
        }
        assert!(
            ["", "-1", "-2h", "soon", "inf"].iter().all(|text| parse(text).is_err()) && parse_with_unit("2").is_err()
        );
    }
}
