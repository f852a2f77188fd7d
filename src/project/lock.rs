//! `.project.lock`: the exact version of each of `tools`, and the digest of each image. It is as untrusted as the
//! project file, and has no key for where anything comes from.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Project, check_digest, check_image, check_tool};
use crate::error::{Context, Error, Result};
use crate::yaml::Document;

pub const LOCK_FILE: &str = ".project.lock";
/// As mise names them.
pub const PLATFORMS: [&str; 2] = ["linux-arm64", "linux-x64"];
/// The tools whose version can begin with a vendor, from whose host it then comes.
const HAVE_VENDORS: [&str; 3] = ["java", "python", "ruby"];
/// Those that the image's script picks where none is named.
const USUAL_JAVA: [&str; 2] = ["openjdk", "temurin"];
const HEADING: &str = "# Written by bothy. Commit it; `bothy update` moves it on.\n";

pub type Pins = BTreeMap<String, Pin>;
/// By the name of the image.
type Digests = BTreeMap<String, String>;

#[derive(Clone, Debug, Deserialize, PartialEq, Eq, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Pin {
    /// What the project file said.
    pub wanted: String,
    pub version: String,
    /// By platform.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub checksums: BTreeMap<String, String>,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct Keys {
    #[serde(default, skip_serializing_if = "Digests::is_empty")]
    images: Digests,
    #[serde(default)]
    tools: Pins,
}

#[derive(Clone, Debug)]
pub struct LockFile {
    path: PathBuf,
    /// The team's `tools`.
    wanted: BTreeMap<String, String>,
    pub pins: Pins,
    /// `None` while they are not known, as when the user's own file has another `from`.
    wanted_images: Option<BTreeSet<String>>,
    pub images: Digests,
}

impl Pin {
    pub fn check(&self, name: &str) -> Result<()> {
        check_tool(name, &self.wanted).and_then(|()| check_tool(name, &self.version))?;
        if !self.version.contains(|letter: char| letter.is_ascii_digit()) && self.version != self.wanted {
            return Err(Error::usage(format!("`{}` is not an exact version", self.version)));
        }
        if !self.is_a_release_of_the_wanted(name) {
            return Err(Error::usage(format!("{} is no release of {name} {}", self.version, self.wanted)));
        }
        for (platform, checksum) in &self.checksums {
            let (kind, digits) = checksum.split_once(':').unwrap_or_default();
            let is_known = ["blake3", "sha1", "sha256", "sha512"].contains(&kind) && PLATFORMS.contains(&&**platform);
            if !is_known || !(40..=128).contains(&digits.len()) || hex::decode(digits).is_err() {
                return Err(Error::usage(format!("a checksum is written like `{}: sha256:HEX`", PLATFORMS[1])));
            }
        }
        Ok(())
    }

    fn is_a_release_of_the_wanted(&self, name: &str) -> bool {
        let parts = |text: &'_ str| {
            let (vendor, number) =
                text.split_at(text.find(|letter: char| letter.is_ascii_digit()).unwrap_or(text.len()));
            (vendor.trim_end_matches('-').to_owned(), number.to_owned())
        };
        let ((vendor, number), (wanted_vendor, wanted_number)) = (parts(&self.version), parts(&self.wanted));
        let is_usual = |vendor: &str| ["", "v"].contains(&vendor) || (name == "java" && USUAL_JAVA.contains(&vendor));
        let is_any_vendor = is_usual(&wanted_vendor) || wanted_number.is_empty();
        let same_vendor = vendor == wanted_vendor || (is_any_vendor && is_usual(&vendor));
        let rest = number.strip_prefix(&wanted_number);
        let same_series =
            rest.is_some_and(|rest| wanted_number.is_empty() || !rest.starts_with(|it: char| it.is_ascii_digit()));
        same_series && (same_vendor || !HAVE_VENDORS.contains(&name))
    }
}

impl LockFile {
    /// As if the project in this folder had none yet.
    pub fn blank(folder: &Path, project: &Project) -> Self {
        Self {
            path: folder.join(LOCK_FILE),
            wanted: project.team_tools.clone(),
            pins: Pins::new(),
            wanted_images: None,
            images: Digests::new(),
        }
    }

    /// A project without `tools` and `from` has none, whatever lies there.
    pub fn read(folder: &Path, project: &Project) -> Result<Self> {
        let blank = Self::blank(folder, project);
        let read = || {
            // Errors quote the file.
            if blank.path.is_symlink() {
                return Err(Error::usage(format!("{} is a link", blank.path.display())));
            }
            let document = Document::read(&blank.path)?;
            let Keys { tools, images } = document.typed()?;
            let check =
                |(name, pin): (&String, &Pin)| pin.check(name).map_err(|it| document.at_key(&["tools", name], it));
            let check_image = |(name, digest): (&String, &String)| {
                check_image(name).and_then(|()| check_digest(digest)).map_err(|it| document.at(&["images", name], it))
            };
            tools.iter().try_for_each(check).and_then(|()| images.iter().try_for_each(check_image))?;
            Ok((tools, images))
        };
        if (blank.wanted.is_empty() && project.team_from.is_none()) || blank.path.symlink_metadata().is_err() {
            return Ok(blank);
        }
        let (pins, images) = read().map_err(|error| error.hint("`bothy update` writes it anew"))?;
        Ok(Self { pins, images, ..blank })
    }

    pub fn want_images<'a>(&mut self, names: impl Iterator<Item = &'a String>) {
        self.wanted_images = Some(names.cloned().collect());
    }

    /// The tools and images that it lacks, has for another version, or has in excess.
    pub fn stale(&self) -> BTreeSet<String> {
        let is_stale = |name: &&String| self.pins.get(*name).map(|pin| &pin.wanted) != self.wanted.get(*name);
        let images = self.wanted_images.iter().flat_map(|wanted| wanted ^ &self.images.keys().cloned().collect());
        self.wanted.keys().chain(self.pins.keys()).filter(is_stale).cloned().chain(images).collect()
    }

    /// Those of them that can be settled by this user, whose own file may ask for another version.
    pub fn due_for(&self, project: &Project) -> BTreeSet<String> {
        let is_due = |name: &String| self.wanted.get(name).is_none_or(|wanted| project.tools.get(name) == Some(wanted));
        self.stale().into_iter().filter(is_due).collect()
    }

    pub fn demand_fresh(&self) -> Result<()> {
        let problem = match Vec::from_iter(self.stale()).join(", ") {
            stale if stale.is_empty() => return Ok(()),
            _ if !self.path.exists() => format!("there is no {LOCK_FILE}"),
            stale => format!("{LOCK_FILE} does not match the project file for {stale}"),
        };
        Err(Error::in_the_way(problem).hint("`bothy up` without --frozen writes it"))
    }

    /// Keeps those of its own pins that still hold, unless the project's replace them.
    pub fn write(&mut self, Project { pins: newer, container, .. }: &Project) -> Result<()> {
        if self.wanted_images.is_some() {
            self.images = container.as_ref().map(|container| container.images.clone()).unwrap_or_default();
        }
        let holds = |(name, pin): &(&String, &Pin)| self.wanted.get(*name) == Some(&pin.wanted);
        self.pins =
            self.pins.iter().chain(newer).filter(holds).map(|(name, pin)| (name.clone(), pin.clone())).collect();
        let keys = serde_yaml::to_string(&Keys { tools: self.pins.clone(), images: self.images.clone() });
        let text = HEADING.to_owned() + &keys.map_err(|error| Error::failed(error.to_string()))?;
        let write = || -> std::io::Result<()> {
            let mut builder = tempfile::Builder::new();
            let draft =
                builder.permissions(PermissionsExt::from_mode(0o666)).tempfile_in(self.path.with_file_name(""))?;
            std::fs::write(&draft, text)?;
            draft.as_file().sync_all()?;
            Ok(draft.persist(&self.path).map(drop)?)
        };
        write().context(format_args!("cannot write {}", self.path.display()))
    }
}

impl Project {
    /// Takes those that are for the versions that it asks for. Later ones win.
    pub fn pin_to(&mut self, pins: &Pins) {
        let fitting = pins.iter().filter(|(name, pin)| self.tools.get(*name) == Some(&pin.wanted));
        self.pins.extend(Vec::from_iter(fitting.map(|(name, pin)| (name.clone(), pin.clone()))));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::project::Defaults;

    fn read(text: &str) -> (tempfile::TempDir, Result<LockFile>) {
        let folder = tempfile::tempdir().unwrap();
        fs_err::write(folder.path().join(LOCK_FILE), text).unwrap();
        let team_tools = [("node", "22"), ("python", "3.10")].map(|(name, it)| (name.into(), it.into())).into();
        let lock =
            LockFile::read(folder.path(), &Project { team_tools, ..Project::with_defaults("a", &Defaults::default()) });
        (folder, lock)
    }

    #[test]
    fn what_is_written_is_read_back_without_what_no_longer_holds() {
        let text = "\u{feff}tools:\r\n  node: {wanted: 20, version: 20.1.0}\r\n  go: {wanted: 1, version: 1.2}\r\n  \
            python: {wanted: 3.10, version: 3.10.20}\r\n";
        let (folder, lock) = read(text);
        let mut lock = lock.unwrap();
        assert_eq!(Vec::from_iter(lock.stale()), ["go", "node"]);
        assert!(lock.demand_fresh().unwrap_err().message.ends_with("for go, node"));
        let checksums = PLATFORMS.map(|platform| (platform.to_owned(), format!("sha256:{}", "1".repeat(64)))).into();
        let pins = [("node".to_owned(), Pin { wanted: "22".into(), version: "22.1.0".into(), checksums })].into();
        lock.write(&Project { pins, ..Project::with_defaults("a", &Defaults::default()) }).unwrap();
        let again = read(&fs_err::read_to_string(folder.path().join(LOCK_FILE)).unwrap()).1.unwrap();
        assert_eq!((again.demand_fresh().is_ok(), &again.pins), (true, &lock.pins));
    }

    #[test]
    fn it_can_pick_no_other_vendor() {
        for (tool, wanted, good, bad) in [
            ("java", "21", "temurin-21.0.4+7.0.LTS", "zulu-21.30.15"),
            ("java", "zulu-21", "zulu-21.30.15", "zulu-8.1"),
            ("java", "zulu", "zulu-21.30.15", "corretto-21.0.1"),
            ("python", "3.10", "3.10.20", "pypy3.10-7.3.17"),
            ("python", "pypy3.10", "pypy3.10-7.3.17", "3.10.20"),
            ("ruby", "latest", "3.4.1", "jruby-9.4.0"),
            ("node", "v22", "22.1.0", "20.1.0"),
        ] {
            let check = |version: &str| {
                Pin { wanted: wanted.into(), version: version.into(), checksums: [].into() }.check(tool)
            };
            assert!(check(good).is_ok() && check(bad).is_err(), "{tool} {wanted}");
        }
    }

    #[test]
    fn it_can_name_no_place() {
        for keys in [
            "version: 22.1.0, url: 'https://a.example/node'",
            "version: 22.1.0, backend: 'asdf:a/b'",
            "version: 'path:/tmp'",
            "version: '22/../../1'",
            "version: lts",
            "version: 12.0.0",
            "version: 220.0.0",
            "version: 22.1.0, checksums: {linux-x64: \"sha256:1\\\"\\nurl = 1\"}",
        ] {
            let error = read(&format!("tools:\n  node: {{wanted: 22, {keys}}}")).1.unwrap_err();
            assert!(error.message.contains(".project.lock:2"), "{keys}: {error}");
        }
    }
}
