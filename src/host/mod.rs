//! The computer that bothy runs on: its programs, processes and package settings.

mod arch;
pub mod cancel;
pub mod certificates;
pub mod claude_desktop;
pub mod counted;
pub mod detach;
pub mod download;
pub mod files;
pub mod git;
pub mod git_reach;
pub mod github;
pub mod home;
pub mod http;
pub mod log;
pub mod loopback;
pub mod mirrors;
pub mod process;
pub mod programs;
pub mod region;
pub mod relay;
pub mod release;
pub mod room;
pub mod timer;
pub mod user_namespaces;
pub mod wait;

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::ScopedJoinHandle;

pub use self::arch::Arch;

/// For data that a panic on another thread cannot leave half changed.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Waits for a thread's result, and passes its panic on.
pub fn joined<T>(thread: ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
