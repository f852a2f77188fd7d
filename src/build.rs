//! Builds the guest program, a static Linux binary that `bothy` embeds.
//!
//! Its manifest is written here: `cargo package` leaves out any folder that has one of its own.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use toml::Table;

const SOURCES: [&str; 2] = ["protocol", "guest_program"];
/// musl's allocator gives each large buffer back to the kernel, and the page faults would bound every transfer.
const MAIN: &str = "#[global_allocator]
static ALLOCATOR: dlmalloc::GlobalDlmalloc = dlmalloc::GlobalDlmalloc;
fn main() -> std::process::ExitCode { guest_program::main() }
";
/// Names a second architecture to embed, for tests that emulate it.
const OTHER_ARCH: &str = "BOTHY_BUILD_ARCH";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    // `include_dir` cannot notice added files.
    for watched in ["presets", "templates", "packs", "recipes", "Cargo.toml", "src/protocol", "src/guest_program"] {
        println!("cargo::rerun-if-changed={watched}");
    }
    println!("cargo::rerun-if-env-changed={OTHER_ARCH}");

    let (root, out) = (PathBuf::from(env::var("CARGO_MANIFEST_DIR")?), PathBuf::from(env::var("OUT_DIR")?));
    // Beside the other build folders, so that `build`, `test` and `clippy` share one.
    let package = out.ancestors().nth(3).unwrap_or(&out).join("guest-program");
    write_package(&root, &package)?;
    let wanted = [env::var("CARGO_CFG_TARGET_ARCH")?, env::var(OTHER_ARCH).unwrap_or_default()];
    let mut digest = DefaultHasher::new();
    for arch in ["x86_64", "aarch64"] {
        let program = if wanted.iter().any(|name| name == arch) { fs::read(build(&package, arch)?)? } else { vec![] };
        program.hash(&mut digest);
        fs::write(out.join(format!("guest-{arch}")), program)?;
    }
    println!("cargo::rustc-env=GUEST_PROGRAM_DIGEST={:016x}", digest.finish());
    Ok(())
}

fn write_package(root: &Path, package: &Path) -> Result<(), Box<dyn std::error::Error>> {
    let own: Table = fs::read_to_string(root.join("Cargo.toml"))?.parse()?;
    let names = own["package"]["metadata"]["guest-program"]["dependencies"].as_array().into_iter().flatten();
    let dependencies =
        names.filter_map(|name| name.as_str()).map(|name| (name.into(), own["dependencies"][name].clone()));
    let is_release = env::var("PROFILE")? == "release";
    let mut manifest = toml::toml! {
        [package]
        name = "bothy-guest"
        edition = "2024"
        [[bin]]
        name = "bothy-guest"
        path = "main.rs"
        [profile.release]
        opt-level = 2
        lto = is_release
        incremental = (!is_release)
        strip = true
        [workspace]
    };
    manifest.insert("dependencies".into(), Table::from_iter(dependencies).into());
    let module = |name| format!("#[path = {:?}]\nmod {name};\n", root.join("src").join(name).join("mod.rs"));
    let main = SOURCES.map(module).concat() + MAIN;

    fs::create_dir_all(package)?;
    for (name, text) in [("Cargo.toml", manifest.to_string()), ("main.rs", main)] {
        if fs::read_to_string(package.join(name)).ok().as_ref() != Some(&text) {
            fs::write(package.join(name), text)?;
        }
    }
    // Cargo keeps these versions, and drops what the guest program does not use.
    Ok(fs::copy(root.join("Cargo.lock"), package.join("Cargo.lock")).map(drop)?)
}

fn build(package: &Path, arch: &str) -> Result<PathBuf, Box<dyn std::error::Error>> {
    let (musl, host) = (format!("{arch}-unknown-linux-musl"), env::var("HOST")?);
    let libraries = Command::new(env::var("RUSTC")?).args(["--print", "target-libdir", "--target", &musl]).output()?;
    let has_musl = Path::new(String::from_utf8(libraries.stdout)?.trim()).exists();
    let mut flags = vec!["-Ctarget-feature=+crt-static", "-Crelocation-model=static"];
    let target = match has_musl {
        true => {
            flags.push("-Clinker=rust-lld");
            &musl
        }
        // `cargo install` does not read `rust-toolchain.toml`.
        false if host.starts_with(&format!("{arch}-unknown-linux-")) => &host,
        false => return Err(format!("bothy's guest program needs a target; run: rustup target add {musl}").into()),
    };
    let mut cargo = Command::new(env::var("CARGO")?);
    cargo.args(["rustc", "--quiet", "--release", "--target-dir", "target", "--target", target]).current_dir(package);
    // The source paths would otherwise make each checkout's program differ.
    cargo.args(["--", &format!("--remap-path-prefix={}=", env::var("CARGO_MANIFEST_DIR")?)]);
    cargo.env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f")).env_remove("RUSTC_WORKSPACE_WRAPPER");
    // A shared one is locked by the build that runs this.
    cargo.env("CARGO_BUILD_BUILD_DIR", "target");
    match cargo.status()?.success() {
        true => Ok(package.join("target").join(target).join("release/bothy-guest")),
        false if has_musl => Err("cannot build the guest program".into()),
        false => Err(format!("cannot build the guest program; try again after: rustup target add {musl}").into()),
    }
}
