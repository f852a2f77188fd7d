//! How much more this computer can run.

use sysinfo::System;

/// Each gets its processors and its memory to itself. At least one.
pub fn for_vms(cpus: u32, memory: u64) -> usize {
    let Ok(mut system) = System::new() else { return 1 };
    system.refresh_memory();
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    (cores / cpus as usize).min((system.available_memory() / memory) as usize).max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_scarcer_of_processors_and_memory_decides() {
        let cores = std::thread::available_parallelism().unwrap().get();
        assert_eq!([for_vms(1, 1), for_vms(1, u64::MAX), for_vms(u32::MAX, 1)], [cores, 1, 1]);
    }
}
