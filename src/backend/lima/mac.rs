//! What a Mac's own hypervisor can do on this Mac.

use std::path::Path;

use crate::host::Arch;

/// macOS 15.5, as its kernel numbers it.
const FIRST_FOR_INTEL: [u32; 2] = [24, 5];

/// Before macOS 15.5, vz on an Intel Mac does not boot Linux 6.12 or later.
pub fn vz_runs_linux(arch: Arch, darwin_release: &str) -> bool {
    let release: Vec<u32> = darwin_release.split('.').map_while(|number| number.parse().ok()).collect();
    arch == Arch::Aarch64 || release[..] >= FIRST_FOR_INTEL[..]
}

/// Asked for a Rosetta that is missing, Lima opens a dialog and waits without end.
pub fn has_rosetta() -> bool {
    Path::new("/Library/Apple/usr/libexec/oah/RosettaLinux/rosetta").exists()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_old_intel_mac_goes_without_vz() {
        let on_intel = ["23.6.0", "24.4.0", "24.5.0", "25.0.0"].map(|release| vz_runs_linux(Arch::X86_64, release));
        assert_eq!(on_intel, [false, false, true, true]);
        assert!(vz_runs_linux(Arch::Aarch64, "23.6.0"));
    }
}
