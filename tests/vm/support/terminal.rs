//! A program on a pseudo-terminal, for questions and interactive shells.

use std::process::Command;

use rexpect::ReadUntil;
use rexpect::process::WaitStatus;
use rexpect::session::{PtySession, spawn_command};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};

use super::{SHORT_DEADLINE, eventually, report};

const QUESTION: &str = "[y/N]";

pub struct Terminal {
    line: String,
    session: PtySession,
    screen: String,
}

impl Terminal {
    pub(super) fn start(line: String, command: Command) -> Self {
        let session = spawn_command(command, Some(SHORT_DEADLINE.as_millis().try_into().unwrap())).unwrap();
        let size = Winsize { ws_row: 40, ws_col: 120, ws_xpixel: 0, ws_ypixel: 0 };
        tcsetwinsize(session.process().get_file_handle().unwrap(), size).unwrap();
        Self { line, session, screen: String::new() }
    }

    /// Waits until a question that defaults to No is asked, and gives all that was shown so far.
    #[track_caller]
    pub fn await_question(&mut self) -> &str {
        assert!(self.read_until(QUESTION), "{} ended without a question:\n{}", self.line, self.screen);
        &self.screen
    }

    #[track_caller]
    pub fn await_hidden_prompt(&mut self, prompt: &str) {
        self.await_text(prompt);
        let terminal = self.session.process().get_file_handle().unwrap();
        eventually("the echo to stop", || !tcgetattr(&terminal).unwrap().local_modes.contains(LocalModes::ECHO));
    }

    pub fn type_line(&mut self, line: &str) {
        self.session.send_line(line).unwrap();
    }

    pub fn press_ctrl_c(&mut self) {
        self.session.send_control('c').unwrap();
    }

    #[track_caller]
    pub fn await_text(&mut self, text: &str) {
        assert!(self.read_until(text), "{} ended without {text:?}:\n{}", self.line, self.screen);
    }

    #[track_caller]
    pub fn agree_to_everything(mut self) -> Self {
        while self.read_until(QUESTION) {
            self.type_line("y");
        }
        self
    }

    /// Waits for the end, and gives all that was shown.
    #[track_caller]
    pub fn exits(mut self, code: i32) -> String {
        self.read_until("\0the end\0");
        let mut status = None;
        eventually("the program to exit", || {
            status = self.session.process().status();
            status != Some(WaitStatus::StillAlive)
        });
        report::remember(&self.line, &format!("{status:?}"), self.screen.as_bytes(), b"");
        assert!(matches!(status, Some(WaitStatus::Exited(_, actual)) if actual == code), "expected exit code {code}");
        self.screen
    }

    /// Whether `text` came before the end of the output.
    #[track_caller]
    fn read_until(&mut self, text: &str) -> bool {
        match self.session.exp_any(vec![ReadUntil::String(text.to_owned()), ReadUntil::EOF]) {
            Ok((before, found)) => {
                self.screen.extend([before.as_str(), found.as_str()]);
                found == text
            }
            Err(error) => panic!("{}: {error}\nearlier:\n{}", self.line, self.screen),
        }
    }
}
