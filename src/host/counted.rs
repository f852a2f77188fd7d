//! A long read that shows how far it has come, and can be cancelled.

use std::io::{self, Read};

use super::cancel;
use crate::progress::Progress;

pub struct Counted<'a, R> {
    source: R,
    done: u64,
    total: Option<u64>,
    progress: &'a dyn Progress,
}

impl<'a, R> Counted<'a, R> {
    pub fn new(source: R, total: Option<u64>, progress: &'a dyn Progress) -> Self {
        Self { source, done: 0, total, progress }
    }
}

impl<R: Read> Read for Counted<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            cancel::check().map_err(|error| io::Error::other(error.message))?;
            match self.source.read(buffer) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                outcome => {
                    self.done += *outcome.as_ref().unwrap_or(&0) as u64;
                    self.progress.bytes(self.total.map_or(self.done, |total| total.min(self.done)), self.total);
                    return outcome;
                }
            }
        }
    }
}
