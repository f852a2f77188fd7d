//! The output of one of several VMs that work at once.

use super::ui::Ui;
use crate::engine::Vm;
use crate::error::{Error, Result};
use crate::guest::lines::Stream;
use crate::progress::Progress;
use crate::protocol::Entry;

pub struct Labelled<'a> {
    ui: &'a Ui,
    label: String,
}

impl<'a> Labelled<'a> {
    pub fn new(ui: &'a Ui, label: impl std::fmt::Display) -> Self {
        Self { ui, label: format!("[{label}] ") }
    }

    /// Returns the command's exit code.
    pub fn run(&self, vm: &Vm, entry: Entry) -> Result<u8> {
        let began = jiff::Timestamp::now();
        let exit = vm.user()?.connection.run_in_lines(entry, &|stream, line| match stream {
            Stream::Stdout => self.ui.raw(&[self.label.as_bytes(), line, b"\n"].concat()),
            Stream::Stderr => self.output(&String::from_utf8_lossy(line)),
        })?;
        super::exec::explain(vm, (exit, began), self);
        Ok(exit.code)
    }

    /// For an error that does not end the others.
    pub fn tell(&self, error: &Error) {
        self.warn(&error.message);
        let lines = error.detail.iter().flat_map(|detail| detail.lines()).chain(error.hints.iter().map(String::as_str));
        lines.for_each(|line| self.output(line));
    }
}

impl Progress for Labelled<'_> {
    fn step(&self, title: &str) {
        self.output(&format!("==> {title}"));
    }

    fn output(&self, line: &str) {
        self.ui.output(&format!("{}{line}", self.label));
    }

    fn note(&self, message: &str) {
        self.output(&format!("note: {message}"));
    }

    fn warn(&self, message: &str) {
        self.output(&format!("warning: {message}"));
    }
}
