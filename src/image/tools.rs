//! The layers that install exact versions with mise, and where mise itself comes from.

use std::collections::BTreeMap;

use minijinja::context;
use serde_json::Value;

use super::recipe::{Source, Step, UPLOAD};
use crate::catalog::script::render;
use crate::error::{Error, Result};
use crate::guest::connection::Connection;
use crate::host::Arch;
use crate::host::process::run;
use crate::project::{PLATFORMS, Pin, Pins};

pub const PROJECTS_LAYER: &str = "project";
const MISE_VERSION: &str = "2026.4.3";
/// What mise's releases call their list of checksums. A URL of the user's own must have one beside it too.
const CHECKSUMS: &str = "SHASUMS256.txt";

/// `setting` is a path or a URL; without it, the makers' release serves.
pub fn mise_step(setting: Option<&str>) -> Result<Step> {
    let arch = if Arch::of_guests() == Arch::Aarch64 { "arm64" } else { "x64" };
    let release =
        format!("https://github.com/jdx/mise/releases/download/v{MISE_VERSION}/mise-v{MISE_VERSION}-linux-{arch}");
    let place = setting.unwrap_or(&release);
    let source = match place.rsplit_once('/').filter(|_| !place.starts_with('/')) {
        Some((folder, _)) => Source::Download { url: place.to_owned(), checksums: format!("{folder}/{CHECKSUMS}") },
        None => Source::file(place.into()),
    };
    let script = render("image/mise", context! { upload => UPLOAD })?;
    Ok(Step { upload: Some(source), ..Step::new("installing mise", script) })
}

/// The tools of a later `layer`, in the order of the alphabet, come earlier on `PATH`.
pub fn tools_step(layer: &str, tools: &BTreeMap<String, String>, pins: &Pins) -> Result<Step> {
    let (mut config, mut lock) = ("[tools]\n".to_owned(), String::new());
    // All of these have been checked, and need no escapes.
    for (name, wanted) in tools {
        let (pin, name) = (pins.get(name), as_mise_names(name));
        let version = pin.map_or(wanted, |pin| &pin.version);
        config += &format!("\"{name}\" = \"{version}\"\n");
        lock.extend(pin.map(|_| format!("[[tools.\"{name}\"]]\nversion = \"{version}\"\n")));
        for (platform, checksum) in pin.iter().flat_map(|pin| &pin.checksums) {
            lock += &format!("\"platforms.{platform}\" = {{ checksum = \"{checksum}\" }}\n");
        }
    }
    let are_pinned = tools.keys().all(|name| pins.contains_key(name));
    let platforms = (layer == PROJECTS_LAYER && !are_pinned).then(|| PLATFORMS.join(","));
    Ok(Step::new("installing tools", render("image/tools", context! { layer, config, lock, platforms })?))
}

/// What the project's layer has got for its `tools`, from what mise has left there.
pub fn read_pins(guest: &Connection, tools: &BTreeMap<String, String>) -> Result<Pins> {
    let read = |name: &str| run(&mut guest.as_root(&format!("cat /opt/tools/{PROJECTS_LAYER}/{name}"))).text();
    parse_pins(&serde_json::from_str(&read("installed.json")?)?, &read("mise.lock")?, tools)
}

fn parse_pins(installed: &Value, lock: &str, tools: &BTreeMap<String, String>) -> Result<Pins> {
    let lock: Value = toml::from_str(lock).map_err(|error| Error::failed(format!("mise's lockfile: {error}")))?;
    let pin = |(name, wanted): (&String, &String)| {
        let version = installed[as_mise_names(name)][0]["version"].as_str();
        let version = version.ok_or_else(|| Error::failed(format!("mise has installed no {name}")))?;
        let mut pin = Pin { wanted: wanted.clone(), version: version.to_owned(), checksums: BTreeMap::new() };
        let entry = Some(&lock["tools"][as_mise_names(name)][0]).filter(|entry| entry["version"] == version);
        for platform in PLATFORMS {
            let checksum = entry.and_then(|entry| entry[format!("platforms.{platform}")]["checksum"].as_str());
            pin.checksums.extend(checksum.map(|checksum| (platform.to_owned(), checksum.to_owned())));
            if pin.check(name).is_err() {
                pin.checksums.remove(platform);
            }
        }
        pin.check(name).map(|()| (name.clone(), pin))
    };
    tools.iter().map(pin).collect()
}

/// Its lockfile knows a tool by this name alone.
fn as_mise_names(name: &str) -> &str {
    match name {
        "nodejs" => "node",
        "golang" => "go",
        name => name.trim_start_matches("core:"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pin_has_the_checksums_of_both_architectures_and_no_address() {
        let (sum, tools) = (format!("sha256:{}", "a".repeat(64)), [("nodejs".to_owned(), "22".to_owned())].into());
        let platform =
            |name| format!("[tools.node.\"platforms.{name}\"]\nchecksum = \"{sum}\"\nurl = \"https://a.example\"\n");
        let text = format!("[[tools.node]]\nversion = \"22.1.0\"\n{}", PLATFORMS.map(platform).concat());
        let installed = |version| serde_json::json!({"node": [{"version": version}]});
        let pins = parse_pins(&installed("22.1.0"), &text, &tools).unwrap();
        assert_eq!(
            (&*pins["nodejs"].version, Vec::from_iter(pins["nodejs"].checksums.values())),
            ("22.1.0", vec![&sum; 2])
        );
        let script = tools_step(PROJECTS_LAYER, &tools, &pins).unwrap().script;
        assert!(script.contains("\"node\" = \"22.1.0\"") && script.contains(&sum) && !script.contains("a.example"));
        assert!(parse_pins(&installed("22.2.0"), &text, &tools).unwrap()["nodejs"].checksums.is_empty());
        assert!(parse_pins(&installed("ref:a1"), &text, &tools).is_err());
    }
}
