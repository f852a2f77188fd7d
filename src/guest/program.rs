//! The guest program, as `build.rs` has embedded it, and bringing it to a guest.

use minijinja::context;

use super::PROXY_ADDRESS;
use super::ssh::Login;
use crate::catalog::script::{render, text};
use crate::error::{Context, Result};
use crate::host::Arch;
use crate::host::process::run;
use crate::protocol::{BUILD_FILE, PROGRAM, VERSION};
use crate::store;

/// A guest that names another gets this one.
pub fn build() -> Result<String> {
    let digest = store::digest(&[env!("GUEST_PROGRAM_DIGEST").as_bytes(), text("guest/install.sh")?.as_bytes()]);
    Ok(format!("{VERSION}-{}", &digest[..16]))
}

/// Over ssh, which every guest has, whatever made it.
pub fn install(manager: &Login, has_port: bool) -> Result<()> {
    let (program, size, build) = (PROGRAM, binary().len(), build()?);
    let values =
        context! { program, size, build, build_file => BUILD_FILE, has_port, proxy => PROXY_ADDRESS.to_string() };
    let script = render("guest/install", values)?.replace('\'', r"'\''");
    let mut ssh = manager.run(&format!("sudo bash -c '{script}'"))?;
    run(&mut ssh).input(binary()).text().map(drop).context("cannot install bothy's program in the guest")
}

fn binary() -> &'static [u8] {
    match Arch::of_guests() {
        Arch::X86_64 => include_bytes!(concat!(env!("OUT_DIR"), "/guest-x86_64")),
        Arch::Aarch64 => include_bytes!(concat!(env!("OUT_DIR"), "/guest-aarch64")),
    }
}

/// Runs a tool on the host, with `home` as the user's home folder and `home/root` in place of `/`.
#[cfg(test)]
pub fn local_tool(tool: &crate::protocol::Tool, home: &std::path::Path) -> std::process::Command {
    use std::os::unix::fs::PermissionsExt;

    static PATH: std::sync::LazyLock<std::path::PathBuf> = std::sync::LazyLock::new(|| {
        let built = std::path::Path::new(env!("OUT_DIR")).join(format!("guest-{}", Arch::of_guests().name()));
        fs_err::set_permissions(&built, std::fs::Permissions::from_mode(0o755)).unwrap();
        built
    });
    let mut command = std::process::Command::new(&*PATH);
    command.args(["tool", &tool.argument()]).current_dir(home).env("HOME", home);
    command.env(crate::protocol::TEST_ROOT_VARIABLE, home.join("root"));
    command
}
