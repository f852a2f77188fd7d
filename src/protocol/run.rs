//! Running a program. After the request, the host sends [`Control`]s and the guest [`Event`]s. If the host's side ends
//! first, so does the program, with its whole session.

use serde::{Deserialize, Serialize};

use super::{Entry, Tool};

/// The input that may be on its way. The guest always reads on, so a signal never waits behind unread input.
pub const INPUT_WINDOW: usize = 2 << 20;

#[derive(Debug, Deserialize, Serialize)]
pub struct Run {
    pub program: Program,
    pub terminal: Option<Terminal>,
}

#[derive(Debug, Deserialize, Serialize)]
pub enum Program {
    Entry(Entry),
    Tool(Tool),
    /// For bash, as the user.
    Script(String),
    RootScript(String),
}

#[derive(Debug, Deserialize, Serialize)]
pub struct Terminal {
    /// The host's `TERM` and `COLORTERM`.
    pub name: String,
    pub colors: Option<String>,
    pub size: Size,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct Size {
    pub rows: u16,
    pub columns: u16,
}

#[derive(Debug, Deserialize, Serialize)]
pub enum Control {
    /// This many bytes follow.
    Input(usize),
    EndInput,
    Resize(Size),
    Signal(Signal),
}

/// Their numbers are the same on Linux and macOS.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, Serialize)]
pub enum Signal {
    HangUp = 1,
    Interrupt = 2,
    Quit = 3,
    Terminate = 15,
}

#[derive(Debug, Deserialize, Serialize)]
pub enum Event {
    /// This many bytes follow.
    Stdout(usize),
    Stderr(usize),
    /// The program has taken this much more input.
    Took(usize),
    Exit(Exit),
}

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq, Serialize)]
pub struct Exit {
    /// 128 and the number, for a signal.
    pub code: u8,
    pub out_of_memory: bool,
    /// There are changes to take, which spares the host a question after most commands.
    pub has_changes: bool,
}

impl Exit {
    pub fn with(code: u8) -> Self {
        Self { code, ..Self::default() }
    }
}
