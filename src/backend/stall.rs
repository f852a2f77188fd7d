//! Telling a boot that has stopped making progress from one that is only slow.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use super::boot::end_of;

const LIMIT_WITHOUT_KERNEL: Duration = Duration::from_secs(60);
/// systemd waits up to two minutes for a network, with nothing new to say.
const LIMIT_WITH_KERNEL: Duration = Duration::from_secs(180);
/// A guest decides how many different lines it prints.
const MAX_LINES: usize = 20_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stall {
    Silent,
    /// The firmware or the boot loader has spoken, so the processor works.
    BeforeKernel,
    InKernel,
}

impl Stall {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Silent => "the guest has printed nothing, and does not boot",
            Self::BeforeKernel => "the guest's firmware or boot loader starts no kernel",
            Self::InKernel => "the guest stalled as it booted",
        }
    }
}

/// Progress is a line that the console has not shown before, or a kernel's write to the disk. Growth of the console
/// is none: a boot loader that resets the machine prints the same lines for ever.
pub struct StallWatch {
    console: PathBuf,
    disk: PathBuf,
    lines: HashSet<String>,
    written: Option<SystemTime>,
    has_kernel: bool,
    idle: Duration,
    last_look: Instant,
}

impl StallWatch {
    /// `has_kernel` is for a guest that resumes.
    pub fn new(console: PathBuf, disk: PathBuf, has_kernel: bool) -> Self {
        let (written, last_look) = (modified(&disk), Instant::now());
        Self { console, disk, lines: HashSet::new(), written, has_kernel, idle: Duration::ZERO, last_look }
    }

    pub fn look(&mut self) -> Option<Stall> {
        let passed = std::mem::replace(&mut self.last_look, Instant::now()).elapsed();
        self.look_after(passed.mul_f64(share_of_a_processor()))
    }

    fn look_after(&mut self, passed: Duration) -> Option<Stall> {
        let (console, known) = (end_of(&self.console).unwrap_or_default(), self.lines.len());
        // The first line and the last may be cut anywhere.
        let whole = console.split_once('\n').and_then(|(_, rest)| rest.rsplit_once('\n')).unwrap_or_default().0;
        let lines = whole.split(['\n', '\r']).filter(|line| !line.is_empty()).take(MAX_LINES.saturating_sub(known));
        // Without digits, so that a counter or a time makes no line new.
        self.lines.extend(lines.map(|line| line.chars().filter(char::is_ascii_alphabetic).collect()));
        let has_written = std::mem::replace(&mut self.written, modified(&self.disk)) != self.written;
        // On vz a base's first boot has no console.
        self.has_kernel |= console.lines().any(is_from_a_kernel) || (has_written && console.is_empty());

        let has_progressed = self.lines.len() > known || (has_written && self.has_kernel);
        self.idle = if has_progressed { Duration::ZERO } else { self.idle + passed };
        // Now and then an emulated processor gets no more timer interrupts. One report may be just a busy host.
        let has_lost_its_timer = console.matches("Possible timer handling issue").count() > 1;
        match self.has_kernel {
            true => (self.idle > LIMIT_WITH_KERNEL || has_lost_its_timer).then_some(Stall::InKernel),
            false if self.idle <= LIMIT_WITHOUT_KERNEL => None,
            false if console.is_empty() => Some(Stall::Silent),
            false => Some(Stall::BeforeKernel),
        }
    }
}

/// The kernel's own lines begin with a time. A quiet one leaves the first word to systemd.
fn is_from_a_kernel(line: &str) -> bool {
    let time = line.strip_prefix('[').and_then(|rest| rest.split_once(']')).map(|(time, _)| time.trim());
    time.is_some_and(|time| time.contains('.') && time.parse::<f64>().is_ok()) || line.contains("  OK  ")
}

fn modified(file: &Path) -> Option<SystemTime> {
    std::fs::metadata(file).and_then(|file| file.modified()).ok()
}

/// On a crowded host, a guest is slow through no fault of its own. Only Linux tells how crowded it is just now.
fn share_of_a_processor() -> f64 {
    let load = std::fs::read_to_string("/proc/loadavg").unwrap_or_default();
    let runnable = load.split([' ', '/']).nth(3).and_then(|count| count.parse::<f64>().ok());
    let processors = std::thread::available_parallelism().map_or(1, usize::from) as f64;
    // One of them is this thread.
    runnable.map_or(1.0, |runnable| processors / (runnable - 1.0).max(processors))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    /// The stall, and the second at which it is seen, of a guest that prints a text and may write at each second.
    fn stall_of(guest: impl Fn(u64) -> (String, bool)) -> Option<(Stall, u64)> {
        let [mut console, disk] = [(); 2].map(|()| tempfile::NamedTempFile::new().unwrap());
        let mut watch = StallWatch::new(console.path().into(), disk.path().into(), false);
        (1..600).find_map(|second| {
            let (text, writes) = guest(second);
            console.write_all(text.as_bytes()).unwrap();
            if writes {
                disk.as_file().set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(second)).unwrap();
            }
            Some((watch.look_after(Duration::from_secs(1))?, second))
        })
    }

    #[test]
    fn a_boot_loader_that_loops_is_no_progress_even_if_it_writes() {
        let looping = |_| ("\x1b[H\x1b[J  Booting `Debian GNU/Linux'\r\n\r\n".to_owned(), true);
        assert_eq!(stall_of(looping), Some((Stall::BeforeKernel, 63)));
        assert_eq!(stall_of(|_| (String::new(), false)), Some((Stall::Silent, 61)));
    }

    #[test]
    fn a_kernel_gets_longer_but_a_counter_is_no_news() {
        let waiting = |second| (format!("[ {second}.5] waiting for the root ({second}s)\r\n"), false);
        assert_eq!(stall_of(waiting), Some((Stall::InKernel, 183)));
        let timerless = |_| ("[   45.5] rcu: \tPossible timer handling issue on cpu=0\r\n".to_owned(), false);
        assert_eq!(stall_of(timerless), Some((Stall::InKernel, 2)));
    }

    #[test]
    fn a_slow_boot_goes_on_with_or_without_a_console() {
        let unit = |second: u64| format!("\n[  OK  ] Started {}\n", "x".repeat(second as usize / 150));
        assert_eq!(stall_of(|second| (unit(second), false)), None);
        assert_eq!(stall_of(|second| (String::new(), second % 150 == 10)), None);
    }
}
