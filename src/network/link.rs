//! The user's leave for one VM to reach a port of another.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::destination::Destination;

#[derive(Clone, Debug, Deserialize, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Link {
    /// What the first calls it.
    pub to: Destination,
    /// The other's, so that the link does not pass to a later VM of that name.
    pub id: Uuid,
}
