//! What VMs cost the host in memory.

use std::time::Duration;

use crate::parts::VM;
use crate::samples::{Goal, judge, note};
use crate::support::{Project, Scenario, on_lima};

const CLONES: usize = 10;
const FILLED_MB: f64 = 400.0;
/// The guest's kernel reports free pages every two seconds, a part of them at a time.
const SETTLING: Duration = Duration::from_secs(40);

/// A field of one of a process's files under /proc, in MB. `None` once the process has ended.
pub fn megabytes(process: u32, file: &str, field: &str) -> Option<f64> {
    let text = std::fs::read_to_string(format!("/proc/{process}/{file}")).ok()?;
    let value = text.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?;
    Some(value.trim().strip_suffix(" kB")?.parse::<f64>().ok()? * 1024.0 / 1e6)
}

pub fn proportional_size(project: &Project) -> f64 {
    let machinery = project.machinery();
    [machinery.qemu(), machinery.helper()].map(|id| megabytes(id, "smaps_rollup", "Pss").unwrap()).iter().sum()
}

pub fn memory(scenario: &Scenario) {
    if on_lima() {
        return println!("  only for qemu: Lima's VMs share no memory");
    }
    let clones = Vec::from_iter((0..CLONES).map(|number| scenario.checkout(&format!("{VM}-{number}"), "")));
    let mut totals = Vec::new();
    for (number, clone) in clones.iter().enumerate() {
        clone.up();
        totals.push(clones[..=number].iter().map(proportional_size).sum::<f64>());
    }
    let (first, last) = (totals[0], totals[CLONES - 1] - totals[CLONES - 2]);
    note("the first idle clone, PSS", first, " MB");
    note("what the tenth adds", last, " MB");
    judge("ten / one", totals[CLONES - 1] / first, "×", Goal::AtMost(4.0));

    judge("of 400 MB freed in a clone, the host regains", returned_share(&clones[0]), "%", Goal::AtLeast(50.0));
    clones[1].bothy("restart").ok();
    judge("the same in a VM that has booted", returned_share(&clones[1]), "%", Goal::AtLeast(50.0));
}

fn returned_share(project: &Project) -> f64 {
    std::thread::sleep(SETTLING);
    project.guest(&format!("yes | head -c {FILLED_MB}MB >/dev/shm/filling"));
    let filled = proportional_size(project);
    project.guest("rm /dev/shm/filling");
    std::thread::sleep(SETTLING);
    100.0 * (filled - proportional_size(project)) / FILLED_MB
}
