//! The end of a log, small enough for a model to read.

use std::io::Read;

use serde::Serialize;

use crate::client::{Log, LogSource};
use crate::engine::Vm;
use crate::error::Result;
use crate::guest::jobs::{Extent, Last};
use crate::host::log::Reader;
use crate::host::process::run;
use crate::progress::Progress;
use crate::safe;

const MAX_BYTES: usize = 100 << 10;

#[derive(Default, Serialize)]
pub struct Tail {
    pub output: String,
    /// Its beginning is left out.
    pub truncated: bool,
}

impl Tail {
    pub fn of(log: &Log, vm: &Vm, progress: &dyn Progress) -> Result<Self> {
        // No service crowds out another. Their names take room too.
        let share = MAX_BYTES / if matches!(log, Log::Services) { 2 * vm.record.services.len().max(1) } else { 1 };
        // One byte more tells whether there was more.
        match log.source(vm, Extent::last(Last::Bytes(share as u64 + 1)), progress)? {
            LogSource::Guest(mut command) => {
                let tail = run(&mut command).drain(Self::read)?.success()?;
                Ok(Self { truncated: tail.truncated || tail.output.len() > share, ..tail })
            }
            LogSource::Host(file) => {
                Reader::open(&file)?.map_or_else(|| Ok(Self::default()), |mut log| Self::read(&mut log))
            }
        }
    }

    fn read(source: &mut dyn Read) -> Result<Self> {
        let (mut bytes, mut truncated) = (Vec::new(), false);
        while (&mut *source).take(MAX_BYTES as u64).read_to_end(&mut bytes)? > 0 {
            truncated |= bytes.drain(..bytes.len().saturating_sub(MAX_BYTES)).len() > 0;
        }
        // Spelling out control characters makes it longer again.
        let mut text = safe::log(&String::from_utf8_lossy(&bytes), false);
        let start = text.ceil_char_boundary(text.len().saturating_sub(MAX_BYTES));
        Ok(Self { output: text.split_off(start), truncated: truncated || start > 0 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tail(text: &str) -> Tail {
        Tail::read(&mut text.as_bytes()).unwrap()
    }

    #[test]
    fn all_that_fits_is_kept() {
        let text = "a".repeat(MAX_BYTES);
        let tail = tail(&text);
        assert!(tail.output == text && !tail.truncated);
    }

    #[test]
    fn of_more_the_end_is_kept() {
        for filler in ["a".repeat(MAX_BYTES - 2), "€".repeat(MAX_BYTES), "\0".repeat(MAX_BYTES / 2)] {
            let Tail { output, truncated } = tail(&format!("{filler}end"));
            assert!(truncated && output.ends_with("end"));
            assert!((MAX_BYTES - 3..=MAX_BYTES).contains(&output.len()), "{}", output.len());
        }
    }

    #[test]
    fn escape_sequences_are_dropped() {
        assert_eq!(tail("\x1b[31mred\x1b[0m\n").output, "red\n");
    }
}
