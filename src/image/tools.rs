//! The layers that install exact versions with mise, and where mise itself comes from.

use std::collections::BTreeMap;

use minijinja::context;
use minijinja::value::Serde;

use super::recipe::{Source, Step, UPLOAD};
use crate::catalog::script::render;
use crate::error::Result;
use crate::host::Arch;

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
pub fn tools_step(layer: &str, tools: &BTreeMap<String, String>) -> Result<Step> {
    Ok(Step::new("installing tools", render("image/tools", context! { layer, tools => Serde(tools) })?))
}
