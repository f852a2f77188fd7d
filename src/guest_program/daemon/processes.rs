//! Finding and ending processes.

use std::io::Read;
use std::time::{Duration, Instant};

use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, Signal, Uid, getsid, kill_process};
use rustix::time::{ClockId, clock_gettime};

pub fn in_session(session: Pid) -> Vec<Pid> {
    living(|pid, _| getsid(Some(pid)) == Ok(session))
}

pub fn of_user(user: Uid) -> Vec<Pid> {
    let line = format!("\nUid:\t{}\t", user.as_raw());
    living(|_, status| status.contains(&line))
}

pub fn parent(pid: Pid) -> Option<Pid> {
    let status = std::fs::read(format!("/proc/{}/status", pid.as_raw_nonzero())).ok()?;
    Pid::from_raw(String::from_utf8_lossy(&status).split_once("\nPPid:\t")?.1.lines().next()?.parse().ok()?)
}

pub fn command_line(pid: Pid) -> Option<Vec<u8>> {
    std::fs::read(format!("/proc/{}/cmdline", pid.as_raw_nonzero())).ok()
}

/// Without the kernel's threads. `wanted` gets each one's status file.
fn living(wanted: impl Fn(Pid, &str) -> bool) -> Vec<Pid> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    let found = entries.filter_map(|entry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        // Neither they nor the dead have a program.
        std::fs::read_link(entry.path().join("exe")).ok()?;
        wanted(pid, &String::from_utf8_lossy(&std::fs::read(entry.path().join("status")).ok()?)).then_some(pid)
    });
    found.collect()
}

pub fn signal(processes: &[Pid], signal: Signal) {
    for &pid in processes {
        // It may have ended meanwhile.
        let _ = kill_process(pid, signal);
    }
}

/// Sends `first`, and kills what is left after `grace`.
pub fn end(find: impl Fn() -> Vec<Pid>, first: Signal, grace: Duration) {
    let (began, mut left) = (Instant::now(), find());
    signal(&left, first);
    signal(&left, Signal::CONT);
    while !left.is_empty() && began.elapsed() < grace * 2 {
        std::thread::sleep((began.elapsed() / 4).clamp(Duration::from_millis(10), Duration::from_millis(200)));
        left = find();
        if began.elapsed() > grace {
            signal(&left, Signal::KILL);
        }
    }
}

/// On the clock of the kernel's log.
pub fn uptime() -> Duration {
    clock_gettime(ClockId::Monotonic).try_into().unwrap_or_default()
}

pub fn memory_ran_out_since(uptime: Duration) -> bool {
    let Ok(log) = rustix::fs::open("/dev/kmsg", OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty()) else {
        return false;
    };
    let (mut log, mut record) = (std::fs::File::from(log), [0; 8192]);
    // Each read gives one record: `LEVEL,NUMBER,MICROSECONDS,FLAGS;TEXT`.
    while let Ok(length @ 1..) = log.read(&mut record) {
        let record = String::from_utf8_lossy(&record[..length]);
        let time = record.split(',').nth(2).and_then(|time| time.parse().ok()).map(Duration::from_micros);
        if record.contains(";Out of memory: Killed process") && time >= Some(uptime) {
            return true;
        }
    }
    false
}
