//! Where a log is printed: alone as it is, or among others in whole lines that say whose they are.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;

/// A longer one is broken.
const LONGEST_LINE: usize = 64 << 10;

pub struct Output {
    /// Not `Stdout`, which looks for lines.
    pub file: File,
    label: Option<String>,
    open_line: Vec<u8>,
}

impl Output {
    pub fn new(label: Option<String>) -> io::Result<Self> {
        Ok(Self { file: io::stdout().as_fd().try_clone_to_owned()?.into(), label, open_line: Vec::new() })
    }

    pub fn print(&mut self, text: &[u8]) -> io::Result<()> {
        let Some(label) = &self.label else { return self.file.write_all(text) };
        let mut lines = Vec::new();
        for part in text.split_inclusive(|&byte| byte == b'\n') {
            self.open_line.extend(part);
            if part.ends_with(b"\n") || self.open_line.len() >= LONGEST_LINE {
                let line = self.open_line.strip_suffix(b"\n").unwrap_or(&self.open_line);
                lines.extend([label.as_bytes(), line, b"\n"].concat());
                self.open_line.clear();
            }
        }
        let _no_other_log = io::stdout().lock();
        self.file.write_all(&lines)
    }

    pub fn end_line(&mut self) -> io::Result<()> {
        if self.open_line.is_empty() { Ok(()) } else { self.print(b"\n") }
    }
}
