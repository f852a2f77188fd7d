//! A project's services, which the guest's systemd supervises.

use serde::{Deserialize, Serialize};

use super::Place;

/// How long a service may take to get ready, however busy it is.
pub const READY_LIMIT: std::time::Duration = std::time::Duration::from_secs(600);

#[derive(Clone, Debug, Deserialize, Serialize)]
pub enum Request {
    /// Answers once all are ready, or with the first that has failed: an `Option<(String, Status)>`.
    Await(Vec<String>),
    /// Answers with a [`Started`] once the ports listen, something has failed, or there is no more to wait for.
    AwaitPorts { ports: Vec<u16>, of_start: bool },
}

#[derive(Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum Started {
    /// With this code of `start`.
    Failed(u8),
    /// This service.
    Crashed(String, Status),
    /// Nothing listens on these ports so far.
    Without(Vec<u16>),
}

/// The guest keeps it as JSON, which a later build of its program can read too.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Spec {
    pub name: String,
    /// Tells this launch from earlier ones, whose notes no longer count.
    pub launch: String,
    pub place: Place,
    pub run: String,
    pub vars: Vec<(String, String)>,
    pub needs: Vec<String>,
    /// Another service waits for it.
    pub is_needed: bool,
    pub ready: Option<Ready>,
    pub restart: Restart,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Eq, Serialize)]
pub enum Ready {
    Port(u16),
    /// On the guest's loopback, whatever `host` the request names.
    Page {
        host: String,
        port: u16,
        target: String,
    },
    Command(String),
    /// When it has ended with code 0.
    Exit,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Restart {
    #[default]
    OnFailure,
    Always,
    Never,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    #[default]
    Starting,
    Ready,
    /// It has died, keeps dying, or is overdue.
    Failed,
    /// It has done its work.
    Exited,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq, Serialize)]
pub struct Status {
    pub state: State,
    pub restarts: u32,
    /// Of the last run that has ended.
    pub exit_code: Option<u8>,
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::Starting => "starting",
            Self::Ready => "ready",
            Self::Failed => "failed",
            Self::Exited => "exited",
        }
    }

    /// Whether what needs it can begin.
    pub fn serves(self) -> bool {
        matches!(self, Self::Ready | Self::Exited)
    }
}
