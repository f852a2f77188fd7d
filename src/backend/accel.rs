//! Which accelerator QEMU uses, and the options that follow from it.
//!
//! `/dev/kvm` can exist and open and still fail in the guest's first second, so `auto` takes a boot as the proof.

use std::path::PathBuf;
use std::sync::Mutex;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::Arch;
use crate::error::Result;
use crate::host::locked;
use crate::settings::AccelSetting;
use crate::store::{Store, record};

/// A failure may have had a passing cause, such as another hypervisor that held the processor.
const RETRY_NATIVE_AFTER: SignedDuration = SignedDuration::from_hours(24);

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Accel {
    Kvm,
    Hvf,
    Tcg,
}

const NATIVE: Accel = if cfg!(target_os = "macos") { Accel::Hvf } else { Accel::Kvm };

impl Accel {
    pub fn name(self) -> &'static str {
        match self {
            Self::Kvm => "kvm",
            Self::Hvf => "hvf",
            Self::Tcg => "tcg",
        }
    }

    pub fn cpu_model(self, arch: Arch) -> &'static str {
        match (self, arch) {
            // Five-level paging and `rep movs` are slow to emulate, and no program needs them.
            (Self::Tcg, Arch::X86_64) => "max,la57=off,erms=off,fsrm=off",
            (Self::Tcg, Arch::Aarch64) => "max,pauth-impdef=on",
            _ => "host",
        }
    }

    /// For a system disk without a boot loader.
    pub fn kernel_command_line(self, arch: Arch) -> String {
        let console = if arch == Arch::Aarch64 { "ttyAMA0" } else { "ttyS0" };
        // `ds` spares cloud-init a search for its seed, which comes too early to find Lima's.
        let mut line =
            format!("root=/dev/vda rw console={console} ds=nocloud quiet systemd.show_status=true TERM=dumb");
        if self == Self::Tcg {
            // An emulated processor does not speculate, and its timer is too uneven for the kernel's check.
            // It takes seconds to load systemd's BPF programs, and to set up a KVM that would be of no use.
            // It computes a CRC bit by bit, which ext4 does faster from a table.
            line += " mitigations=off no_timer_check lsm=landlock,yama,apparmor module_blacklist=kvm,crc32c_intel";
        }
        if (self, arch) == (Self::Tcg, Arch::X86_64) {
            // While one processor scans the PCI bus, another's access to its timer can go astray or abort QEMU.
            // The initrd starts the others, so the kernel must not patch itself for just one. Each would take seconds
            // to measure its speed; `lpj` says 2.5 GHz, and emulated devices need no exact delays.
            line += " maxcpus=1 noreplace-smp lpj=10000000";
        }
        line
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Choice {
    Settled(Accel),
    /// The native accelerator, until a boot tells.
    OnTrial,
    /// Emulation, since the boot on trial failed. It is remembered only if this boot works.
    Retrying,
    /// Emulation, and why.
    FellBack(String),
}

#[derive(Deserialize, Serialize)]
struct Proof {
    native_works: bool,
    /// The release of the host's kernel, for which alone it holds.
    #[serde(default)]
    kernel: String,
    #[serde(default)]
    time: Timestamp,
}

pub struct Accelerator {
    setting: AccelSetting,
    proof_file: PathBuf,
    choice: Mutex<Option<Choice>>,
}

impl Accelerator {
    pub fn new(store: &Store, setting: AccelSetting) -> Self {
        Self { setting, proof_file: store.state_dir.join("acceleration.json"), choice: Mutex::default() }
    }

    pub(super) fn current(&self) -> Accel {
        match self.choice() {
            Choice::Settled(accel) => accel,
            Choice::OnTrial => NATIVE,
            Choice::Retrying | Choice::FellBack(_) => Accel::Tcg,
        }
    }

    /// That of a VM which was suspended before each start noted its own. The one proof of those days never lapsed.
    pub(super) fn of_unmarked_memory(&self) -> Accel {
        match record::read::<Proof>(&self.proof_file.with_file_name("accelerator.json")) {
            Ok(Some(proof)) if self.setting == AccelSetting::Auto && !proof.native_works => Accel::Tcg,
            _ => self.current(),
        }
    }

    pub(super) fn is_on_trial(&self) -> bool {
        self.choice() == Choice::OnTrial
    }

    /// The accelerator's name, and whether a guest has yet to prove it.
    /// Only its order of magnitude holds.
    pub fn usual_boot(&self) -> std::time::Duration {
        std::time::Duration::from_secs(if self.current() == Accel::Tcg { 25 } else { 3 })
    }

    pub fn describe(&self) -> String {
        let on_trial = if self.is_on_trial() { ", which the first boot will put to the test" } else { "" };
        format!("{}{on_trial}", self.current().name())
    }

    /// Why `auto` emulates, if it does.
    pub fn fallback_notice(&self) -> Option<String> {
        let Choice::FellBack(reason) = self.choice() else { return None };
        Some(format!("the VM is emulated, which is slow: {reason}"))
    }

    /// Notes that a guest failed to boot. True if emulation is worth a try.
    pub(super) fn boot_failed(&self) -> bool {
        let on_trial = self.is_on_trial();
        if on_trial {
            self.set(Choice::Retrying);
        }
        on_trial
    }

    pub(super) fn boot_worked(&self) -> Result<()> {
        let native_works = match self.choice() {
            Choice::OnTrial => true,
            Choice::Retrying => false,
            _ => return Ok(()),
        };
        self.set(self.after(native_works));
        record::write(&self.proof_file, &Proof { native_works, kernel: kernel_release(), time: Timestamp::now() })
    }

    fn choice(&self) -> Choice {
        locked(&self.choice).get_or_insert_with(|| self.choose()).clone()
    }

    fn set(&self, choice: Choice) {
        *locked(&self.choice) = Some(choice);
    }

    fn choose(&self) -> Choice {
        match self.setting {
            AccelSetting::Kvm => return Choice::Settled(Accel::Kvm),
            AccelSetting::Hvf => return Choice::Settled(Accel::Hvf),
            AccelSetting::Tcg => return Choice::Settled(Accel::Tcg),
            AccelSetting::Auto => {}
        }
        if NATIVE == Accel::Kvm
            && let Err(error) = std::fs::OpenOptions::new().read(true).write(true).open("/dev/kvm")
        {
            return Choice::FellBack(match error.kind() {
                std::io::ErrorKind::PermissionDenied => {
                    "you may not open /dev/kvm (run `sudo usermod -aG kvm $USER`, then log in again)".to_owned()
                }
                _ => format!("/dev/kvm: {error}"),
            });
        }
        self.by_proof(&kernel_release(), Timestamp::now())
    }

    fn by_proof(&self, kernel: &str, now: Timestamp) -> Choice {
        let is_recent = |proof: &Proof| now.duration_since(proof.time).abs() < RETRY_NATIVE_AFTER;
        match record::read::<Proof>(&self.proof_file) {
            Ok(Some(proof)) if proof.kernel == kernel && (proof.native_works || is_recent(&proof)) => {
                self.after(proof.native_works)
            }
            _ => Choice::OnTrial,
        }
    }

    fn after(&self, native_works: bool) -> Choice {
        if native_works {
            return Choice::Settled(NATIVE);
        }
        let file = self.proof_file.display();
        Choice::FellBack(format!(
            "guests crashed under {} here; it is tried again within a day, or if you delete {file}",
            NATIVE.name()
        ))
    }
}

pub(super) fn kernel_release() -> String {
    rustix::system::uname().release().to_string_lossy().into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn on_trial() -> (tempfile::TempDir, Accelerator) {
        let dir = tempfile::tempdir().unwrap();
        let accelerator = Accelerator::new(&Store::under(dir.path()), AccelSetting::Auto);
        accelerator.set(Choice::OnTrial);
        (dir, accelerator)
    }

    fn proof(accelerator: &Accelerator) -> Option<bool> {
        record::read::<Proof>(&accelerator.proof_file).unwrap().map(|proof| proof.native_works)
    }

    #[test]
    fn a_boot_proves_the_native_accelerator() {
        let (_dir, accelerator) = on_trial();
        accelerator.boot_worked().unwrap();
        assert_eq!((accelerator.current(), proof(&accelerator)), (NATIVE, Some(true)));
        assert!(!accelerator.boot_failed());
    }

    #[test]
    fn it_is_blamed_only_once_emulation_has_booted_the_same_guest() {
        let (_dir, accelerator) = on_trial();
        assert!(accelerator.boot_failed());
        assert!(!accelerator.boot_failed());
        assert_eq!((accelerator.current(), proof(&accelerator)), (Accel::Tcg, None));
        accelerator.boot_worked().unwrap();
        assert_eq!(proof(&accelerator), Some(false));
        assert!(accelerator.fallback_notice().unwrap().contains("crashed"));
    }

    #[test]
    fn a_failure_counts_for_a_day_and_under_one_kernel() {
        let (_dir, accelerator) = on_trial();
        assert!(accelerator.boot_failed());
        accelerator.boot_worked().unwrap();
        let after = |hours| Timestamp::now() + SignedDuration::from_hours(hours);
        assert!(matches!(accelerator.by_proof(&kernel_release(), after(23)), Choice::FellBack(_)));
        assert_eq!(accelerator.by_proof(&kernel_release(), after(25)), Choice::OnTrial);
        assert_eq!(accelerator.by_proof("another", after(0)), Choice::OnTrial);
    }

    #[test]
    fn an_undated_failure_is_tried_again_but_its_suspended_vms_stay_emulated() {
        let (_dir, accelerator) = on_trial();
        let undated = accelerator.proof_file.with_file_name("accelerator.json");
        record::replace(&undated, br#"{"format": 1, "native_works": false}"#).unwrap();
        assert_eq!(accelerator.by_proof(&kernel_release(), Timestamp::now()), Choice::OnTrial);
        assert_eq!(accelerator.of_unmarked_memory(), Accel::Tcg);
    }
}
