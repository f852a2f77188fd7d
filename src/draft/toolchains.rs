//! Tools of which mise has no ready build for the bases: each is left to a package, or given what installs it.

use super::guesses::Guesses;

/// Compiling these takes long and needs many headers, so the pack beside each stands in.
const IN_PACKS: [(&str, &str); 3] = [("erlang", "elixir"), ("rebar", "elixir"), ("php", "php")];
/// The same, with the base's package.
const IN_APT: [(&str, &str); 3] = [("ag", "silversearcher-ag"), ("bfs", "bfs"), ("chezscheme", "chezscheme")];
/// Older ones do not run on the pack's Erlang, 27.
const OLDEST_ELIXIR: [u32; 2] = [1, 17];
const OLDEST_READY_PYTHON: [u32; 2] = [3, 8];
const PYTHON_HEADERS: [&str; 7] =
    ["libbz2-dev", "libffi-dev", "liblzma-dev", "libreadline-dev", "libsqlite3-dev", "libssl-dev", "zlib1g-dev"];

pub fn settle(guesses: &mut Guesses) {
    for (tool, mut guess) in std::mem::take(&mut guesses.tools) {
        let source = &guess.source;
        let is_old_elixir = tool == "elixir" && is_before(&guess.value, OLDEST_ELIXIR);
        if let Some(pack) = beside(&IN_PACKS, &tool).or(is_old_elixir.then_some("elixir")) {
            guesses.packs.add(pack, source);
            guesses.note(source, &format!("{tool} comes from the pack {pack}, in the base's version"));
        } else if let Some(package) = beside(&IN_APT, &tool) {
            guesses.apt.add(package, source);
            guesses.note(source, &format!("{tool} comes from apt, in the base's version"));
        } else {
            let (packs, packages) = needs(&tool, &guess.value);
            packs.iter().for_each(|pack| guesses.packs.add(pack, source));
            packages.iter().for_each(|package| guesses.apt.add(package, source));
            // The build that names no Erlang is for the oldest that it supports.
            if let Some(end) = guess.value.find("-otp-").filter(|_| tool == "elixir") {
                guess.value.truncate(end);
            }
            guesses.tools.insert(tool, guess);
        }
    }
    // The pack's Hex lies in the pack's Elixir, where another does not look.
    if let Some(elixir) = guesses.tools.get("elixir") {
        guesses.setup.add_first("mix local.hex --force --if-missing", &elixir.source);
    }
}

/// The packs and packages that mise installs a tool with.
fn needs(tool: &str, version: &str) -> (&'static [&'static str], &'static [&'static str]) {
    let name_or_backend = tool.split_inclusive(':').next().unwrap_or(tool);
    match name_or_backend {
        "python" if is_before(version, OLDEST_READY_PYTHON) => (&["build"], &PYTHON_HEADERS),
        "lua" => (&["build"], &["libreadline-dev"]),
        "cargo:" | "magika" | "tokei" => (&["rust"], &[]),
        "go:" | "ginkgo" | "goconvey" | "oapi-codegen" | "protoc-gen-connect-go" => (&["go"], &[]),
        "gem:" | "bashly" | "cocoapods" => (&["ruby"], &[]),
        "npm:" => (&["node"], &[]),
        "pipx:" => (&["python"], &["pipx"]),
        _ => (&[], &[]),
    }
}

fn beside(table: &[(&str, &'static str)], tool: &str) -> Option<&'static str> {
    table.iter().find(|(name, _)| *name == tool).map(|(_, other)| *other)
}

/// A version that stops short, such as `3`, means the newest of its kind.
fn is_before(version: &str, release: [u32; 2]) -> bool {
    let mut numbers = version.split(['.', '-']).map(|number| number.parse().ok());
    [(); 2].map(|()| numbers.next().flatten().unwrap_or(u32::MAX)) < release
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_release_is_compared_by_its_numbers() {
        for (versions, expected) in [("2 2.7.18 3.7", true), ("3 3.8 3.10.4 latest pypy3.7", false)] {
            assert!(versions.split(' ').all(|version| is_before(version, [3, 8]) == expected), "{versions}");
        }
    }
}
