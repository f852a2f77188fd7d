//! How long work tells the user what it is doing, without knowing who listens.

/// Receives the progress of one operation. Text may come from a guest: the listener makes it safe.
pub trait Progress: Sync {
    /// Ends the current step, if any, and begins the next.
    fn step(&self, _title: &str) {}
    /// A step amid a command whose stderr is its own, which only a person at a terminal is shown.
    fn linger(&self, _title: &str) {}
    /// Ends the current step, so that nothing is drawn until the next.
    fn finish(&self) {}
    /// Bytes moved so far by the current step.
    fn bytes(&self, _done: u64, _total: Option<u64>) {}
    /// The newest line of a log that is shown whole only on failure.
    fn activity(&self, _line: &str) {}
    /// A line of the user's own command, such as `setup`, which is always shown.
    fn output(&self, _line: &str) {}
    fn note(&self, message: &str);
    fn warn(&self, message: &str);
}

/// For work that nobody watches.
pub struct Silent;

impl Progress for Silent {
    fn note(&self, _: &str) {}
    fn warn(&self, _: &str) {}
}

/// For one of several pieces of work that share a step. Only its messages are passed on.
pub struct Aside<'a>(pub &'a dyn Progress);

impl Progress for Aside<'_> {
    fn note(&self, message: &str) {
        self.0.note(message);
    }

    fn warn(&self, message: &str) {
        self.0.warn(message);
    }
}
