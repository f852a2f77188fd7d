//! Why Linux refuses user namespaces, which the sandbox, a mount and mmdebstrap need.

use std::path::Path;
use std::time::Duration;

use super::process::run;
use super::programs;
use crate::error::{Error, Result};

struct Switch {
    sysctl: &'static str,
    refusing: &'static str,
    allowing: &'static str,
    effect: &'static str,
    binds_root: bool,
}

const SWITCHES: [Switch; 3] = [
    Switch {
        sysctl: "kernel.apparmor_restrict_unprivileged_userns",
        refusing: "1",
        allowing: "0",
        effect: "AppArmor restricts user namespaces",
        binds_root: false,
    },
    Switch {
        sysctl: "kernel.unprivileged_userns_clone",
        refusing: "0",
        allowing: "1",
        effect: "only root may make user namespaces",
        binds_root: false,
    },
    Switch {
        sysctl: "user.max_user_namespaces",
        refusing: "0",
        allowing: "16384",
        effect: "user namespaces are turned off",
        binds_root: true,
    },
];
/// Read after `99-sysctl.conf`, where a refusal may stand.
const SETTINGS_FILE: &str = "/etc/sysctl.d/99-user-namespaces.conf";

/// Makes one, since an AppArmor profile or a container can overrule what the settings say.
pub fn try_one() -> Result<()> {
    let mut unshare = programs::command("unshare");
    let tried = run(unshare.args(["--map-root-user", "--mount", "true"])).limit(Duration::from_secs(10)).text();
    tried.map(drop).map_err(explain)
}

/// Adds a hint for each setting that refuses them. It starts no program, which a sandbox could have put on `PATH`.
pub fn explain(error: Error) -> Error {
    fixes(Path::new("/proc/sys"), rustix::process::geteuid().is_root()).into_iter().fold(error, Error::hint)
}

fn fixes(sysctls: &Path, is_root: bool) -> Vec<String> {
    let refuses = |switch: &&Switch| {
        let value = std::fs::read_to_string(sysctls.join(switch.sysctl.replace('.', "/")));
        (switch.binds_root || !is_root) && value.is_ok_and(|value| value.trim() == switch.refusing)
    };
    let fix = |Switch { sysctl, allowing, effect, .. }: &Switch| {
        format!(
            "{effect}; to allow them to every program: sudo sysctl -w {sysctl}={allowing} | sudo tee -a {SETTINGS_FILE}"
        )
    };
    SWITCHES.iter().filter(refuses).map(fix).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fixes_for(settings: &[(&str, &str)], is_root: bool) -> Vec<String> {
        let dir = tempfile::tempdir().unwrap();
        for (file, value) in settings {
            let file = dir.path().join(file);
            std::fs::create_dir_all(file.parent().unwrap()).unwrap();
            std::fs::write(file, format!("{value}\n")).unwrap();
        }
        fixes(dir.path(), is_root)
    }

    #[test]
    fn stock_ubuntu_is_told_of_apparmor_alone() {
        let ubuntu = [
            ("kernel/apparmor_restrict_unprivileged_userns", "1"),
            ("kernel/unprivileged_userns_clone", "1"),
            ("user/max_user_namespaces", "63000"),
        ];
        assert_eq!(
            fixes_for(&ubuntu, false),
            ["AppArmor restricts user namespaces; to allow them to every program: \
              sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0 | \
              sudo tee -a /etc/sysctl.d/99-user-namespaces.conf"]
        );
    }

    #[test]
    fn each_refusal_is_named_if_it_binds_the_user() {
        let hardened = [("kernel/unprivileged_userns_clone", "0"), ("user/max_user_namespaces", "0")];
        assert_eq!([false, true].map(|is_root| fixes_for(&hardened, is_root).len()), [2, 1]);
        assert_eq!(fixes_for(&[], false).len(), 0);
    }
}
