//! Where a VM is in its life. It is written before an operation touches a disk, so that the next command can finish
//! or undo that.

use serde::{Deserialize, Serialize};

use super::record::System;

/// With `has_memory`, saved memory lies in its folder and fits the disks as they are.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(from = "Stored", into = "Stored")]
pub enum Lifecycle {
    /// Nothing of the user's is on the disks yet.
    Creating,
    /// Whether it runs, only its backend knows.
    Ready,
    Suspended,
    /// `next` takes over once it has booted.
    Rebuilding {
        next: Box<System>,
        has_memory: bool,
    },
    /// It is being shut down, or runs only to be looked into.
    Stopping {
        has_memory: bool,
    },
}

impl Lifecycle {
    /// Nothing is under way.
    pub fn is_settled(&self) -> bool {
        matches!(self, Self::Ready | Self::Suspended)
    }

    pub fn is_stopping(&self) -> bool {
        matches!(self, Self::Stopping { .. })
    }

    pub fn has_memory(&self) -> bool {
        matches!(
            self,
            Self::Suspended | Self::Rebuilding { has_memory: true, .. } | Self::Stopping { has_memory: true }
        )
    }

    pub(super) fn settle(&mut self) {
        *self = if self.has_memory() { Self::Suspended } else { Self::Ready };
    }

    pub(super) fn begin_stopping(&mut self) {
        *self = Self::Stopping { has_memory: self.has_memory() };
    }

    pub(super) fn forget_memory(&mut self) {
        match self {
            Self::Suspended => *self = Self::Ready,
            Self::Rebuilding { has_memory, .. } | Self::Stopping { has_memory } => *has_memory = false,
            Self::Creating | Self::Ready => {}
        }
    }
}

/// As `vm.json` has it.
#[derive(Deserialize, Serialize)]
struct Stored {
    intent: Option<Intent>,
    suspended: bool,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
enum Intent {
    Create,
    Rebuild(Box<System>),
    Stop,
}

impl From<Stored> for Lifecycle {
    fn from(Stored { intent, suspended: has_memory }: Stored) -> Self {
        match intent {
            None if has_memory => Self::Suspended,
            None => Self::Ready,
            Some(Intent::Create) => Self::Creating,
            Some(Intent::Rebuild(next)) => Self::Rebuilding { next, has_memory },
            Some(Intent::Stop) => Self::Stopping { has_memory },
        }
    }
}

impl From<Lifecycle> for Stored {
    fn from(lifecycle: Lifecycle) -> Self {
        let suspended = lifecycle.has_memory();
        let intent = match lifecycle {
            Lifecycle::Ready | Lifecycle::Suspended => None,
            Lifecycle::Creating => Some(Intent::Create),
            Lifecycle::Rebuilding { next, .. } => Some(Intent::Rebuild(next)),
            Lifecycle::Stopping { .. } => Some(Intent::Stop),
        };
        Self { intent, suspended }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::engine::Record;

    #[test]
    fn every_state_of_format_1_is_written_as_it_was_read() {
        let mut stored: Value =
            serde_json::from_str(include_str!("../../tests/fixtures/state-1/vms/shop/vm.json")).unwrap();
        let rebuild = json!({"rebuild": stored["system"]});
        let states = [json!(null), json!("stop"), rebuild].into_iter().flat_map(|it| [(it.clone(), false), (it, true)]);
        for (intent, suspended) in states.chain([(json!("create"), false)]) {
            (stored["intent"], stored["suspended"]) = (intent, json!(suspended));
            let record: Record = serde_json::from_value(stored.clone()).unwrap();
            assert_eq!(record.lifecycle.has_memory(), suspended);
            let written = json!(record);
            assert_eq!([&written["intent"], &written["suspended"]], [&stored["intent"], &stored["suspended"]]);
        }
    }
}
