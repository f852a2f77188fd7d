//! The guests' processor architecture, and what others call it.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, Serialize)]
pub enum Arch {
    X86_64,
    Aarch64,
}

impl Arch {
    /// The host's own. Only tests choose, to run an aarch64 guest under emulation on any host.
    pub fn of_guests() -> Self {
        let is_chosen = std::env::var_os("BOTHY_TEST_ARCH").is_some_and(|name| name == Self::Aarch64.name());
        if is_chosen || cfg!(target_arch = "aarch64") { Self::Aarch64 } else { Self::X86_64 }
    }

    /// By what `uname -m` says, on Linux or macOS.
    pub fn named(name: &str) -> Self {
        if matches!(name, "aarch64" | "arm64") { Self::Aarch64 } else { Self::X86_64 }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64",
            Self::Aarch64 => "aarch64",
        }
    }

    pub fn debian_name(self) -> &'static str {
        match self {
            Self::X86_64 => "amd64",
            Self::Aarch64 => "arm64",
        }
    }
}
