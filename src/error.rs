//! The one error type: what happened, what to type next, and the exit code that follows.

use std::fmt;

use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a command ended early. Each kind has its own exit code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Failed,
    /// Bad usage, or a bad file that the user wrote.
    Usage,
    /// A question was due and there is no terminal.
    NeedsApproval,
    NotFound,
    InTheWay,
    Cancelled,
    /// The exit code of the user's own command, which has said all there is to say.
    Status(u8),
}

impl Kind {
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Failed => 1,
            Self::Usage => 2,
            Self::NeedsApproval => 3,
            Self::NotFound => 4,
            Self::InTheWay => 5,
            Self::Cancelled => 130,
            Self::Status(code) => code,
        }
    }
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Error {
    pub kind: Kind,
    /// One line, lower case, with no final period.
    pub message: String,
    /// Lines shown below the message: a source excerpt, or the end of a log.
    pub detail: Option<String>,
    /// What to do about it.
    pub hints: Vec<String>,
}

impl Error {
    pub fn new(kind: Kind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), detail: None, hints: Vec::new() }
    }

    pub fn failed(message: impl Into<String>) -> Self {
        Self::new(Kind::Failed, message)
    }

    pub fn usage(message: impl Into<String>) -> Self {
        Self::new(Kind::Usage, message)
    }

    pub fn not_found(message: impl Into<String>) -> Self {
        Self::new(Kind::NotFound, message)
    }

    pub fn in_the_way(message: impl Into<String>) -> Self {
        Self::new(Kind::InTheWay, message)
    }

    pub fn cancelled() -> Self {
        Self::new(Kind::Cancelled, "cancelled")
    }

    pub fn is_cancelled(&self) -> bool {
        self.kind == Kind::Cancelled
    }

    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.hints.push(hint.into());
        self
    }

    /// Adds lines below any that the error already has. Blank text adds nothing.
    pub fn detail(mut self, detail: impl AsRef<str>) -> Self {
        let detail = detail.as_ref().trim_end();
        if !detail.is_empty() {
            self.detail = Some(match self.detail {
                Some(earlier) => format!("{earlier}\n{detail}"),
                None => detail.to_owned(),
            });
        }
        self
    }

    /// Says what was being done, in front of the cause.
    pub fn context(mut self, what: impl fmt::Display) -> Self {
        if !self.is_cancelled() {
            self.message = format!("{what}: {}", self.message);
        }
        self
    }
}

/// The error for a name that is not among `known`, with the nearest of them as a hint, or else all.
pub fn unknown_name(kind: &str, name: &str, known: impl IntoIterator<Item: AsRef<str>>) -> Error {
    let known: Vec<String> = known.into_iter().map(|known| known.as_ref().to_owned()).collect();
    let typed: String = name.trim().chars().take(64).collect::<String>().to_lowercase();
    let distances = known.iter().map(|known| (strsim::damerau_levenshtein(&typed, known), known));
    let near = distances.filter(|&(distance, known)| {
        distance <= known.len().div_ceil(4)
            || (typed.len() > 2 && known.starts_with(&typed))
            || typed.starts_with(known)
    });
    Error::usage(format!("there is no {kind} named `{name}`")).hint(match near.min() {
        Some((_, nearest)) => format!("did you mean `{nearest}`?"),
        None => format!("choose from: {}", known.join(", ")),
    })
}

/// Ends bothy with the exit code of the user's own command.
pub fn exit_with(code: u8) -> Result<()> {
    if code == 0 { Ok(()) } else { Err(Error::new(Kind::Status(code), "")) }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// File errors come from `fs_err`, whose text already names the path.
impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::failed(error.to_string())
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::failed(error.to_string())
    }
}

/// [`Error::context`] for results.
pub trait Context<T> {
    fn context(self, what: impl fmt::Display) -> Result<T>;
}

impl<T, E: Into<Error>> Context<T> for Result<T, E> {
    fn context(self, what: impl fmt::Display) -> Result<T> {
        self.map_err(|error| error.into().context(what))
    }
}
