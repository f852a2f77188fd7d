//! What a guest can start from. An image, a cached `setup`, a snapshot and a VM without power all come down to this.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// The name of a checkpoint's memory, in the folder of whatever keeps it.
pub const MEMORY_FILE: &str = "memory";
/// Beside it, the part that clones share.
pub const SHARED_MEMORY_FILE: &str = "ram";

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Checkpoint {
    pub system_disk: String,
    /// `None` stands for a blank one.
    pub data_disk: Option<String>,
    /// The memory that ran on those disks. The file says itself what it fits, and is never changed.
    pub memory: Option<PathBuf>,
}
