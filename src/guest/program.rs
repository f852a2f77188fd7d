//! The guest program, as `build.rs` has embedded it.

use crate::host::Arch;

pub fn binary() -> &'static [u8] {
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
