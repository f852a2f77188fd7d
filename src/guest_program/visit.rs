//! Whether a guest holds anything but what bothy and `setup` have put there.

use super::system_path;

/// A folder, since making one follows no link.
const MARK: &str = "/run/bothy/user/entered";

pub fn note() {
    // It fails once it is there.
    let _ = std::fs::create_dir(system_path(MARK));
}

pub fn was_noted() -> bool {
    system_path(MARK).symlink_metadata().is_ok()
}
