//! Waiting that suits a fast machine and a slow one: time counts while the guest has nothing to do.

use std::io::Read;
use std::time::{Duration, Instant};

use crate::guest_program::system_path;

const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
const TICK: Duration = Duration::from_millis(10);

pub struct Patience {
    began: Instant,
    lull: Duration,
}

impl Patience {
    pub fn new() -> Self {
        Self { began: Instant::now(), lull: Duration::ZERO }
    }

    /// Only pauses are measured, so the caller's own looks do not pass for work.
    pub fn pause(&mut self) {
        let (pause, before) = ((self.began.elapsed() / 20).clamp(SHORTEST_PAUSE, LONGEST_PAUSE), work());
        std::thread::sleep(pause);
        if work().saturating_sub(before) < pause / 2 {
            self.lull += pause;
        }
    }

    pub fn has_run_out(&self, lull: Duration, limit: Duration) -> bool {
        self.lull >= lull || self.began.elapsed() >= limit
    }
}

/// Of all processors together, with their waits for a disk.
fn work() -> Duration {
    let mut text = String::new();
    let _ = std::fs::File::open(system_path("/proc/stat")).and_then(|file| file.take(200).read_to_string(&mut text));
    let ticks = Vec::from_iter(text.split_whitespace().skip(1).map_while(|count| count.parse::<u32>().ok()));
    let [user, nice, system, _idle, disk, ..] = ticks[..] else { return Duration::ZERO };
    [user, nice, system, disk].into_iter().map(|count| TICK * count).sum()
}
