//! How small and how large a VM may be.

use crate::error::{Error, Result};
use crate::size::Bytes;

pub(super) const MAX_CPUS: u32 = 256;
pub(super) const MIN_MEMORY: Bytes = Bytes::mib(256);
const MAX_MEMORY: Bytes = Bytes::gib(1 << 10);
/// Other tools count memory in MiB, so from here on a bare number is more likely a habit than a wish.
pub(super) const DOUBTFUL_BARE_MEMORY: Bytes = Bytes::gib(256);
pub(super) const MIN_DISK: Bytes = Bytes::gib(4);
pub(super) const MAX_DISK: Bytes = Bytes::gib(4 << 10);

fn check_cpus(cpus: u32) -> Result<()> {
    if (1..=MAX_CPUS).contains(&cpus) { Ok(()) } else { Err(bad_cpus(&cpus.to_string())) }
}

fn check_memory(memory: Bytes) -> Result<()> {
    check_range("memory", memory, MIN_MEMORY, MAX_MEMORY)
}

fn check_disk(disk: Bytes) -> Result<()> {
    check_range("disk", disk, MIN_DISK, MAX_DISK)
}

pub fn parse_cpus(text: &str) -> Result<u32> {
    let cpus = text.trim().parse().map_err(|_| bad_cpus(text))?;
    check_cpus(cpus).map(|()| cpus)
}

/// A checked size in whole MiB.
pub fn parse_memory(text: &str) -> Result<Bytes> {
    let memory = text.parse::<Bytes>()?.rounded_up_to_mib();
    if memory >= DOUBTFUL_BARE_MEMORY && !text.contains(char::is_alphabetic) {
        let or_gib = if memory <= MAX_MEMORY { format!(", or {text}GiB") } else { String::new() };
        return Err(Error::usage(format!("a bare number is GiB, so this asks for {memory} of memory"))
            .hint(format!("write its unit: {text}MiB{or_gib}")));
    }
    check_memory(memory).map(|()| memory)
}

/// A checked size in whole MiB.
pub fn parse_disk(text: &str) -> Result<Bytes> {
    let disk = text.parse::<Bytes>()?.rounded_up_to_mib();
    check_disk(disk).map(|()| disk)
}

fn bad_cpus(text: &str) -> Error {
    Error::usage(format!("cpus must be a whole number from 1 to {MAX_CPUS}, not `{text}`"))
}

fn check_range(what: &str, size: Bytes, min: Bytes, max: Bytes) -> Result<()> {
    if size < min {
        Err(Error::usage(format!("{what} must be at least {min}, not {size}")))
    } else if size > max {
        Err(Error::usage(format!("{what} must be at most {max}, not {size}"))
            .hint("a bare number is GiB; for MiB, write the unit, like 8192MiB"))
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_rounded_up_and_limits_are_inclusive() {
        assert_eq!(parse_memory("1.1G").unwrap(), Bytes::mib(1127));
        assert_eq!(parse_memory("256M").unwrap(), MIN_MEMORY);
        assert_eq!(parse_disk("4").unwrap(), MIN_DISK);
        assert_eq!(parse_cpus("256").unwrap(), 256);
        assert!(parse_memory("255M").is_err() && parse_disk("4095M").is_err() && parse_cpus("257").is_err());
    }

    #[test]
    fn much_memory_needs_its_unit() {
        assert_eq!(parse_memory("512").unwrap_err().hints, ["write its unit: 512MiB, or 512GiB"]);
        assert_eq!(parse_memory("4096").unwrap_err().hints, ["write its unit: 4096MiB"]);
        assert_eq!(parse_memory("512G").unwrap(), Bytes::gib(512));
    }
}
