//! Ctrl-C as a flag that every wait checks, so that operations can clean up after themselves.

use std::cell::{Cell, RefCell};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use signal_hook::consts::{SIGINT, SIGTERM};

use crate::error::{Error, Kind, Result};

static REQUESTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

thread_local! {
    static SHIELDED: Cell<bool> = const { Cell::new(false) };
    static DEADLINE: Cell<Option<Instant>> = const { Cell::new(None) };
    static GOVERNING: RefCell<Option<Token>> = const { RefCell::new(None) };
}

/// Cancels one operation among several that a process runs side by side.
#[derive(Clone, Default)]
pub struct Token(Arc<AtomicBool>);

impl Token {
    pub fn cancel(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    /// Runs `work` so that its waits obey this token as they do Ctrl-C.
    pub fn govern<T>(self, work: impl FnOnce() -> T) -> T {
        governed(Some(self), work)
    }
}

/// Wraps work for another thread, which then obeys this thread's token.
pub fn inherited<T>(work: impl FnOnce() -> T) -> impl FnOnce() -> T {
    let token = GOVERNING.with_borrow(Clone::clone).filter(|_| !SHIELDED.get());
    move || governed(token, work)
}

fn governed<T>(token: Option<Token>, work: impl FnOnce() -> T) -> T {
    let before = GOVERNING.replace(token);
    let result = work();
    GOVERNING.set(before);
    result
}

/// From now on the first Ctrl-C or SIGTERM cancels, and the second exits at once.
pub fn catch_signals() -> Result<()> {
    for signal in [SIGINT, SIGTERM] {
        let code = Kind::Cancelled.exit_code().into();
        signal_hook::flag::register_conditional_shutdown(signal, code, REQUESTED.clone())?;
        signal_hook::flag::register(signal, REQUESTED.clone())?;
    }
    Ok(())
}

pub fn requested() -> bool {
    let by_token = GOVERNING.with_borrow(|token| token.as_ref().is_some_and(|token| token.0.load(Ordering::Relaxed)));
    let is_overdue = DEADLINE.get().is_some_and(|deadline| deadline <= Instant::now());
    is_overdue || ((by_token || REQUESTED.load(Ordering::Relaxed)) && !SHIELDED.get())
}

pub fn check() -> Result<()> {
    if requested() { Err(Error::cancelled()) } else { Ok(()) }
}

/// Cuts every wait in `work` short after `limit`, however long its own is. `what` completes "timed out waiting for …".
pub fn within<T>(what: &str, limit: Duration, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let before = DEADLINE.get();
    DEADLINE.set(before.into_iter().chain(Instant::now().checked_add(limit)).min());
    let result = work();
    DEADLINE.set(before);
    result
        .map_err(|error| if error.is_cancelled() && !requested() { super::wait::timed_out(what, limit) } else { error })
}

/// Runs clean-up that has to finish although the operation was cancelled.
pub fn shielded<T>(work: impl FnOnce() -> T) -> T {
    let (before, deadline) = (SHIELDED.replace(true), DEADLINE.take());
    let result = work();
    SHIELDED.set(before);
    DEADLINE.set(deadline);
    result
}

#[cfg(test)]
mod tests {
    use std::process::Command;
    use std::thread::spawn;

    use super::*;
    use crate::host::process::run;

    #[test]
    fn a_token_reaches_its_own_work_and_no_other() {
        let token = Token::default();
        token.cancel();
        token.govern(|| {
            assert!(run(Command::new("sleep").arg("600")).text().unwrap_err().is_cancelled());
            assert!(spawn(inherited(requested)).join().unwrap());
            assert!(!spawn(requested).join().unwrap());
            assert!(!shielded(|| requested() || spawn(inherited(requested)).join().unwrap()));
        });
        assert!(!requested());
    }

    #[test]
    fn a_deadline_ends_a_longer_wait_as_a_timeout() {
        let nap = || run(Command::new("sleep").arg("600")).text();
        let error = within("a nap", Duration::from_millis(10), nap).unwrap_err();
        assert!(error.message.ends_with("waiting for a nap") && !error.is_cancelled() && !requested());
    }
}
