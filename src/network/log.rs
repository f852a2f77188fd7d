//! The record of what the proxy allowed and refused, one JSON object a line.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::destination::Destination;
use crate::error::Result;

/// A guest decides how much is written, so at this size the file replaces the one before it.
const MAX_BYTES: u64 = 1 << 20;

#[derive(Clone, Debug, Deserialize, PartialEq, Eq, Serialize)]
pub struct Event {
    pub time: Timestamp,
    pub destination: Destination,
    pub allowed: bool,
    /// Why it was refused, or why an allowed one failed.
    pub reason: Option<String>,
    /// The rule that would have let it through.
    pub rule: Option<String>,
    /// The command that would have.
    pub remedy: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Log(PathBuf);

impl Log {
    pub fn at(file: impl Into<PathBuf>) -> Self {
        Self(file.into())
    }

    pub fn append(&self, event: &Event) -> Result<()> {
        let mut file = fs_err::OpenOptions::new().create(true).append(true).open(&self.0)?;
        file.write_all((serde_json::to_string(event)? + "\n").as_bytes())?;
        if file.metadata()?.len() > MAX_BYTES {
            fs_err::rename(&self.0, self.earlier())?;
        }
        Ok(())
    }

    /// Oldest first.
    pub fn since(&self, start: Timestamp) -> Result<Vec<Event>> {
        let text = self.text()?;
        // The last line may be half written.
        let events = text.lines().filter_map(|line| serde_json::from_str::<Event>(line).ok());
        Ok(events.filter(|event| event.time > start).collect())
    }

    pub fn text(&self) -> Result<String> {
        Ok(read(&self.earlier())? + &read(&self.0)?)
    }

    fn earlier(&self) -> PathBuf {
        self.0.with_added_extension("1")
    }
}

fn read(file: &Path) -> io::Result<String> {
    match fs_err::read_to_string(file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(String::new()),
        text => text,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_bounded_and_keeps_the_latest() {
        let folder = tempfile::tempdir().unwrap();
        let log = Log::at(folder.path().join("network.log"));
        for port in 1..=4000 {
            let destination = Destination::parse("flood.example", port).unwrap();
            let reason = Some("x".repeat(1000));
            log.append(&Event {
                time: Timestamp::now(),
                destination,
                allowed: false,
                reason,
                rule: None,
                remedy: None,
            })
            .unwrap();
        }
        let events = log.since(Timestamp::MIN).unwrap();
        assert!((900..2000).contains(&events.len()), "{}", events.len());
        assert_eq!(events.last().unwrap().destination.port, 4000);
    }
}
