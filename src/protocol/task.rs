//! Jobs, `setup` and `start`, and their logs.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Deserialize, Serialize)]
pub enum Request {}
