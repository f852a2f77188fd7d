//! Go modules and workspaces.

use super::command::port_in_code;
use super::document::captures;
use super::guesses::Guesses;
use super::repository::Folder;
use super::start::{Rank, Start};
use super::{databases, dockerfile};

/// From this release on, the `go` line names a toolchain. Before, it only chose language features.
const FIRST_STRICT_RELEASE: u32 = 21;

pub fn detect(folder: &Folder, guesses: &mut Guesses) {
    let Some(manifest) = folder.first_of(&["go.work", "go.mod"]) else { return };
    let under_root = guesses.language("go", folder, manifest);
    let module = folder.text(manifest).unwrap_or_default();
    let stated =
        [captures(r"^toolchain\s+go(1\.\d+[\w.]*)", &module), captures(r"^go\s+(1\.\d+[\w.]*)", &module)].concat();
    let is_strict = |version: &&&str| {
        captures(r"^1\.(\d+)", version)[0].parse().is_ok_and(|minor: u32| minor >= FIRST_STRICT_RELEASE)
    };
    if let Some(version) = stated.first().filter(is_strict) {
        // `1.22.0` is how the line spells the release; nobody wants it without its fixes.
        guesses.tool("go", version.strip_suffix(".0").unwrap_or(version), &folder.source(manifest));
    }
    if !under_root && !folder.has("vendor/modules.txt") {
        guesses.install(folder, manifest, "go mod download");
    }
    let direct =
        Vec::from_iter(module.lines().filter(|line| !line.contains("// indirect") && !line.starts_with("module")));
    let requires = |name: &str| direct.iter().any(|line| line.split(['/', ' ']).any(|part| part == name));
    databases::note_drivers(requires, &folder.source(manifest), guesses);
    for (file, package) in [("main.go", "."), ("cmd/server/main.go", "./cmd/server"), ("cmd/api/main.go", "./cmd/api")]
    {
        // Without an address it is as likely a command-line tool.
        if let Some(port) =
            folder.text(file).and_then(|code| port_in_code(&code).or_else(|| dockerfile::exposed_port(folder)))
        {
            // Here it has all the time that it needs, and `go run` then only links.
            guesses.install(folder, file, &format!("go build -o /dev/null {package}"));
            return Start::new(Rank::Program, folder, file, format!("go run {package}")).offer(
                "go",
                Some(port),
                guesses,
            );
        }
    }
}
