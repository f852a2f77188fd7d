//! The user's settings: a flag, then a `BOTHY_*` variable, then `config.yaml`, then the default.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Component, Path, PathBuf};
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::catalog::Catalog;
use crate::error::{Context, Error, Result, unknown_name};
use crate::project::{self, Defaults, Shapes};
use crate::size::{Bytes, Size};
use crate::yaml::Document;

pub const FILE_NAME: &str = "config.yaml";
const DEFAULT_REFRESH_DAYS: u32 = 7;
/// Holds a VM of the default size with both disks full.
const DEFAULT_TRASH_LIMIT: Bytes = Bytes::gib(50);
const DEFAULT_SETUP_CACHE: Bytes = Bytes::gib(20);

/// An enum that has one spelling in files, variables, flags and JSON.
macro_rules! choice {
    ($(#[$doc:meta])* $name:ident, $what:literal, { $($(#[$mark:meta])* $variant:ident = $text:literal),* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub enum $name {
            $($(#[$mark])* #[serde(rename = $text)] $variant),*
        }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                match text.trim().to_ascii_lowercase().replace('_', "-").as_str() {
                    $($text => Ok(Self::$variant),)*
                    _ => Err(unknown_name($what, text, [$($text),*])),
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.pad(match self { $(Self::$variant => $text),* })
            }
        }
    };
}

choice!(BackendKind, "backend", { Qemu = "qemu", Lima = "lima" });
choice!(AccelSetting, "accelerator", { Auto = "auto", Kvm = "kvm", Hvf = "hvf", Tcg = "tcg" });
choice!(
    /// Where a base comes from. `Auto` is `mmdebstrap` on a Debian host, and the cloud image elsewhere.
    BaseSource, "base source", { Auto = "auto", Bootstrap = "bootstrap", CloudImage = "cloud-image" }
);

choice!(
    /// Who holds a VM to its network. `Host` falls back to `Guest` where the host cannot cut a guest off.
    #[derive(Default)]
    Enforcement, "enforcement", { #[default] Host = "host", Guest = "guest" }
);

impl Default for BackendKind {
    fn default() -> Self {
        if cfg!(target_os = "macos") { Self::Lima } else { Self::Qemu }
    }
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub backend: BackendKind,
    pub accel: AccelSetting,
    pub sources: Sources,
    pub enforcement: Enforcement,
    /// Test QEMU's confinement before trusting it, as vz's always is.
    pub prove_confinement: bool,
    /// An older image is refreshed in the background; 0 is never.
    pub refresh_days: u32,
    pub trash_limit: Bytes,
    /// The most that cached runs of `setup` may take; 0 keeps none.
    pub setup_cache: Bytes,
    /// Whether a new VM gets the user's own agent settings and skills.
    pub copy_agent_files: bool,
    /// The files and folders of the user's home that a new VM gets.
    pub dotfiles: Vec<String>,
    /// A folder with noVNC, or the URL of its release.
    pub novnc: Option<String>,
    /// The program that `bothy code` starts.
    pub editor: String,
    pub defaults: Defaults,
    origins: Origins,
}

/// Where the files come from that images begin with.
#[derive(Clone, Debug)]
pub struct Sources {
    pub base: BaseSource,
    /// An absolute path or a URL.
    pub mise: Option<String>,
}

/// The source and origin of each setting that is not at its default.
type Origins = BTreeMap<&'static str, (Source, String)>;

/// One row of `bothy config`.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Setting {
    pub key: &'static str,
    pub value: Value,
    /// The value as people read it.
    pub shown: String,
    pub source: Source,
    /// The path of the file, or the name of the variable or flag.
    pub origin: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    Default,
    File,
    Variable,
    Flag,
}

impl Settings {
    pub fn load(config_dir: &Path) -> Result<Self> {
        Self::load_with(config_dir, &|name| Some(std::env::var_os(name)?.to_string_lossy().into_owned()))
    }

    fn load_with(config_dir: &Path, variable: &dyn Fn(&str) -> Option<String>) -> Result<Self> {
        let path = config_dir.join(FILE_NAME);
        let misnamed = path.with_extension("yml");
        let document = match path.symlink_metadata() {
            Ok(_) => Document::read(&path)?,
            Err(_) if misnamed.exists() => {
                return Err(Error::usage(format!("{} is not read", misnamed.display()))
                    .hint(format!("rename it to {FILE_NAME}")));
            }
            Err(_) => Document::parse("", &path)?,
        };
        let file: ConfigFile = document.typed()?;
        let catalog = Catalog::with_overrides(config_dir);
        let parse_base = |base: &str| project::check_base(base, &catalog).map(|()| base.to_owned());
        let built_in = Defaults::default();
        let mut layers = Layers { path: &path, document: &document, variable, origins: Origins::new() };
        let shapes = shapes(file.shapes.unwrap_or_default(), &document)?;
        let size = layers.value("shape", file.shape, |name| project::shape(&shapes, name))?.unwrap_or(built_in.size());
        let parse_pack = |pack: &str| project::check_pack(pack, &catalog).map(|()| pack.to_owned());
        Ok(Self {
            dotfiles: layers.list("dotfiles", file.dotfiles, parse_dotfile)?.unwrap_or_default(),
            novnc: layers.value("novnc", file.novnc, parse_place)?,
            backend: layers.value("backend", file.backend, str::parse)?.unwrap_or_default(),
            accel: layers.value("accel", file.accel, str::parse)?.unwrap_or(AccelSetting::Auto),
            sources: Sources {
                base: layers.value("base_source", file.base_source, str::parse)?.unwrap_or(BaseSource::Auto),
                mise: layers.value("mise", file.mise, parse_place)?,
            },
            editor: layers
                .value("editor", file.editor, |text| Ok(text.to_owned()))?
                .unwrap_or_else(|| "code".to_owned()),
            copy_agent_files: layers.value("copy_agent_files", file.copy_agent_files, parse_switch)?.unwrap_or(false),
            prove_confinement: layers
                .value("prove_confinement", file.prove_confinement, parse_switch)?
                .unwrap_or(false),
            enforcement: layers.value("enforcement", file.enforcement, str::parse)?.unwrap_or_default(),
            refresh_days: layers.value("refresh_days", file.refresh_days, parse_days)?.unwrap_or(DEFAULT_REFRESH_DAYS),
            trash_limit: layers.value("trash_limit", file.trash_limit, str::parse)?.unwrap_or(DEFAULT_TRASH_LIMIT),
            setup_cache: layers.value("setup_cache", file.setup_cache, parse_cap)?.unwrap_or(DEFAULT_SETUP_CACHE),
            defaults: Defaults {
                base: layers.value("base", file.base, parse_base)?.unwrap_or(built_in.base),
                cpus: layers.value("cpus", file.cpus, project::parse_cpus)?.unwrap_or(size.cpus),
                memory: layers.value("memory", file.memory, project::parse_memory)?.unwrap_or(size.memory),
                disk: layers.value("disk", file.disk, project::parse_disk)?.unwrap_or(size.disk),
                packs: layers.list("packs", file.packs, parse_pack)?.unwrap_or(built_in.packs),
                shapes,
            },
            origins: layers.origins,
        })
    }

    pub fn backend_from_flag(&self) -> Option<BackendKind> {
        matches!(self.origins.get("backend"), Some((Source::Flag, _))).then_some(self.backend)
    }

    pub fn set_backend_from_flag(&mut self, kind: BackendKind) {
        self.backend = kind;
        self.origins.insert("backend", (Source::Flag, "--backend".to_owned()));
    }

    pub fn listing(&self) -> Vec<Setting> {
        let Defaults { base, cpus, memory, disk, packs, shapes } = &self.defaults;
        let list = |key, items: &[String]| Setting {
            value: json!(items),
            ..self.row(key, if items.is_empty() { "none".to_owned() } else { items.join(", ") })
        };
        let shape = shapes.iter().find(|(_, size)| **size == self.defaults.size()).map(|(name, _)| name);
        vec![
            self.row("backend", self.backend),
            self.row("accel", self.accel),
            self.row("base_source", self.sources.base),
            Setting {
                value: json!(self.sources.mise),
                ..self.row("mise", self.sources.mise.as_deref().unwrap_or("its release"))
            },
            self.row("editor", &self.editor),
            self.row("copy_agent_files", self.copy_agent_files),
            list("dotfiles", &self.dotfiles),
            Setting { value: json!(self.novnc), ..self.row("novnc", self.novnc.as_deref().unwrap_or("its release")) },
            self.row("enforcement", self.enforcement),
            self.row("prove_confinement", self.prove_confinement),
            self.row("refresh_days", self.refresh_days),
            self.row("trash_limit", self.trash_limit),
            self.row("setup_cache", self.setup_cache),
            self.row("base", base),
            Setting { value: json!(shape), ..self.row("shape", shape.map_or("none", String::as_str)) },
            self.row("cpus", cpus),
            self.row("memory", memory),
            self.row("disk", disk),
            list("packs", packs),
        ]
    }

    fn row(&self, key: &'static str, value: impl Serialize + fmt::Display) -> Setting {
        let (source, origin) = self.origins.get(key).cloned().unzip();
        Setting {
            key,
            value: json!(value),
            shown: value.to_string(),
            source: source.unwrap_or(Source::Default),
            origin,
        }
    }
}

/// Values stay text here, so that the file and the variables go through the same parsers.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ConfigFile {
    backend: Option<String>,
    accel: Option<String>,
    base_source: Option<String>,
    mise: Option<String>,
    editor: Option<String>,
    copy_agent_files: Option<String>,
    enforcement: Option<String>,
    prove_confinement: Option<String>,
    refresh_days: Option<String>,
    trash_limit: Option<String>,
    setup_cache: Option<String>,
    base: Option<String>,
    cpus: Option<String>,
    memory: Option<String>,
    disk: Option<String>,
    packs: Option<Vec<String>>,
    dotfiles: Option<Vec<String>>,
    novnc: Option<String>,
    shape: Option<String>,
    shapes: Option<BTreeMap<String, ShapeKeys>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ShapeKeys {
    cpus: Option<String>,
    memory: Option<String>,
    disk: Option<String>,
}

/// What the user's own leave out is as in the built-in one of that name, or else in the default.
fn shapes(own: BTreeMap<String, ShapeKeys>, document: &Document) -> Result<Shapes> {
    let mut shapes = project::built_in_shapes();
    for (name, ShapeKeys { cpus, memory, disk }) in own {
        let (at, below) = (|key, error| document.at(&["shapes", &name, key], error), project::shape(&shapes, &name));
        let below = below.unwrap_or(Defaults::default().size());
        let size = Size {
            cpus: cpus.map_or(Ok(below.cpus), |it| project::parse_cpus(&it)).map_err(|it| at("cpus", it))?,
            memory: memory.map_or(Ok(below.memory), |it| project::parse_memory(&it)).map_err(|it| at("memory", it))?,
            disk: disk.map_or(Ok(below.disk), |it| project::parse_disk(&it)).map_err(|it| at("disk", it))?,
        };
        shapes.insert(name.to_lowercase(), size);
    }
    Ok(shapes)
}

/// Lays the variables over the file, and notes which of them gave each value.
struct Layers<'a> {
    path: &'a Path,
    document: &'a Document,
    variable: &'a dyn Fn(&str) -> Option<String>,
    origins: Origins,
}

impl Layers<'_> {
    fn value<T>(
        &mut self,
        key: &'static str,
        in_file: Option<String>,
        parse: impl Fn(&str) -> Result<T>,
    ) -> Result<Option<T>> {
        let in_file = in_file.map(|text| parse(&text).map_err(|error| self.document.at(&[key], error))).transpose()?;
        self.variable_or(key, in_file, parse)
    }

    fn list(
        &mut self,
        key: &'static str,
        in_file: Option<Vec<String>>,
        parse: impl Fn(&str) -> Result<String>,
    ) -> Result<Option<Vec<String>>> {
        let in_file = in_file.map(|items| self.document.each(&[key], &items, &parse)).transpose()?;
        self.variable_or(key, in_file, |text| {
            text.split([',', ' ']).filter(|item| !item.is_empty()).map(&parse).collect()
        })
    }

    fn variable_or<T>(
        &mut self,
        key: &'static str,
        in_file: Option<T>,
        parse: impl Fn(&str) -> Result<T>,
    ) -> Result<Option<T>> {
        let name = format!("BOTHY_{}", key.to_ascii_uppercase());
        if let Some(text) = (self.variable)(&name).filter(|text| !text.trim().is_empty()) {
            let value = parse(text.trim()).context(&name)?;
            self.origins.insert(key, (Source::Variable, name));
            return Ok(Some(value));
        }
        if in_file.is_some() {
            self.origins.insert(key, (Source::File, self.path.display().to_string()));
        }
        Ok(in_file)
    }
}

fn parse_switch(text: &str) -> Result<bool> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err(Error::usage(format!("`{text}` is neither true nor false"))),
    }
}

fn parse_cap(text: &str) -> Result<Bytes> {
    if parse_switch(text).is_ok_and(|is_on| !is_on) { Ok(Bytes(0)) } else { text.parse() }
}

fn parse_place(text: &str) -> Result<String> {
    match text.strip_prefix("~/").zip(std::env::home_dir()) {
        Some((path, home)) => Ok(home.join(path).display().to_string()),
        None if text.starts_with('/') || url::Url::parse(text).is_ok() => Ok(text.to_owned()),
        None => Err(Error::usage(format!("`{text}` is neither an absolute path nor a URL"))),
    }
}

/// From the home folder.
fn parse_dotfile(text: &str) -> Result<String> {
    const FULL_OF_LOGINS: [&str; 10] =
        ["", ".aws", ".cache", ".claude", ".config", ".docker", ".kube", ".local", ".local/share", ".ssh"];
    let (given, home) = (Path::new(text), std::env::home_dir().unwrap_or_default());
    let below = given.strip_prefix("~").or_else(|_| given.strip_prefix(&home)).unwrap_or(given);
    let path = PathBuf::from_iter(below.components().filter(|part| *part != Component::CurDir));
    if !path.components().all(|part| matches!(part, Component::Normal(_))) {
        return Err(Error::usage(format!("`{text}` is not in your home folder")));
    } else if FULL_OF_LOGINS.iter().any(|folder| path == Path::new(folder)) || path.starts_with(".gnupg") {
        return Err(
            Error::usage(format!("`{text}` holds logins too")).hint("name the files and folders in it that you want")
        );
    }
    Ok(path.display().to_string())
}

fn parse_days(text: &str) -> Result<u32> {
    text.trim().parse().map_err(|_| Error::usage(format!("`{text}` is not a whole number of days")).hint("0 is never"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::Kind;
    use crate::size::Bytes;

    fn load(files: &[(&str, &str)], variables: &[(&str, &str)]) -> Result<Settings> {
        let dir = tempfile::tempdir().unwrap();
        for (name, text) in files {
            std::fs::write(dir.path().join(name), text).unwrap();
        }
        let variables = BTreeMap::from_iter(variables.iter().copied());
        Settings::load_with(dir.path(), &|name| variables.get(name).map(|&value| value.to_owned()))
    }

    #[test]
    fn without_a_file_everything_is_at_its_default() {
        let settings = load(&[], &[]).unwrap();
        assert_eq!((settings.refresh_days, &settings.defaults), (7, &Defaults::default()));
        assert!(settings.listing().iter().all(|row| row.source == Source::Default && row.origin.is_none()));
    }

    #[test]
    fn a_flag_beats_a_variable_which_beats_the_file() {
        let file =
            "\u{feff}backend: lima\r\nbase_source: cloud-image\r\ncpus: 4\r\nmemory: 8\r\npacks: [node]\r\ndisk:\r\n";
        let variables =
            [("BOTHY_BACKEND", "lima"), ("BOTHY_MEMORY", "1.5G"), ("BOTHY_CPUS", ""), ("BOTHY_PACKS", "build, python")];
        let mut settings = load(&[(FILE_NAME, file)], &variables).unwrap();
        settings.set_backend_from_flag(BackendKind::Qemu);
        assert_eq!((settings.backend, settings.sources.base), (BackendKind::Qemu, BaseSource::CloudImage));
        assert_eq!(settings.defaults.packs, ["build", "python"]);

        let rows = BTreeMap::from_iter(settings.listing().into_iter().map(|row| (row.key, row)));
        let sources = ["backend", "memory", "cpus", "disk"].map(|key| rows[key].source);
        assert_eq!(sources, [Source::Flag, Source::Variable, Source::File, Source::Default]);
        let memory = json!({
            "key": "memory", "value": Bytes::mib(1536), "shown": "1.5 GiB", "source": "variable", "origin": "BOTHY_MEMORY"
        });
        assert_eq!(json!(rows["memory"]), memory);
    }

    #[test]
    fn errors_name_their_line_or_variable_and_a_fix() {
        for (result, message, hint) in [
            (load(&[(FILE_NAME, "cpus: 2\nbakend: lima")], &[]), "config.yaml:2:1: there is no key", "`backend`"),
            (load(&[(FILE_NAME, "packs: [node, pyton]")], &[]), "config.yaml:1:15: there is no pack", "`python`"),
            (load(&[(FILE_NAME, "memory: 4096")], &[]), "config.yaml:1:9: a bare number is GiB", "4096MiB"),
            (load(&[], &[("BOTHY_BACKEND", "qmeu")]), "BOTHY_BACKEND: there is no backend named `qmeu`", "`qemu`"),
            (load(&[("config.yml", "")], &[]), "config.yml is not read", "config.yaml"),
        ] {
            let error = result.unwrap_err();
            assert_eq!(error.kind, Kind::Usage);
            assert!(error.message.contains(message) && error.hints[0].contains(hint), "{error:?}");
        }
    }
}
