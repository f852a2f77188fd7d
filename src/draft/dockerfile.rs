//! What a Dockerfile says of the runtime's version, and of how its program is run.

use serde_json::Value;

use super::document::{captures, entries, scalar};
use super::guesses::Guesses;
use super::interpolation::{UNSET, Values, interpolate};
use super::repository::Folder;
use super::versions;
use crate::container::{self, Instruction};

const USUAL_FILES: [&str; 4] = ["Dockerfile.dev", "dev.Dockerfile", "Dockerfile", "Containerfile"];
const MAX_INSTRUCTIONS: usize = 500;
/// An image, its tool, and how many numbers name a release. mise lacks ready builds of some patch releases.
const RUNTIMES: [(&str, &str, usize); 7] = [
    ("python", "python", 2),
    ("node", "node", 1),
    ("ruby", "ruby", 2),
    ("golang", "go", 2),
    ("eclipse-temurin", "java", 1),
    ("openjdk", "java", 1),
    ("amazoncorretto", "java", 1),
];

#[derive(Default)]
pub struct Dockerfile {
    pub source: String,
    /// What its stages start from, other than each other.
    pub images: Vec<String>,
    /// The one that is built.
    pub stage: Stage,
    pub installs_packages: bool,
    /// Build arguments and variables.
    values: Values,
}

#[derive(Clone, Default)]
pub struct Stage {
    name: String,
    /// On which it rests.
    pub image: String,
    pub workdir: String,
    pub entrypoint: Vec<String>,
    pub command: Vec<String>,
    pub port: Option<u16>,
    pub variables: Values,
}

/// Comes after Compose, whose build arguments win over a file's defaults.
pub fn detect(folder: &Folder, guesses: &mut Guesses) {
    if let Some(dockerfile) = guesses.folders_with_manifest.contains(&folder.path).then(|| usual(folder)).flatten() {
        dockerfile.pin_versions(guesses);
    }
}

pub fn exposed_port(folder: &Folder) -> Option<u16> {
    usual(folder)?.stage.port.filter(|port| *port >= 1024)
}

fn usual(folder: &Folder) -> Option<Dockerfile> {
    Dockerfile::read(folder, folder.first_of(&USUAL_FILES)?, &Value::Null)
}

/// `registry/path/NAME:TAG@digest`.
pub fn name_and_tag(reference: &str) -> (&str, &str) {
    let last = reference.split('@').next().unwrap_or(reference);
    let last = last.rsplit('/').next().unwrap_or(last);
    last.split_once(':').unwrap_or((last, ""))
}

pub fn is_runtime(image: &str) -> bool {
    RUNTIMES.iter().any(|(name, ..)| *name == name_and_tag(image).0)
}

pub fn pin_image(image: &str, source: &str, guesses: &mut Guesses) {
    let (name, tag) = name_and_tag(image);
    // uv's images have tags such as `python3.12-slim`.
    let (name, tag) = tag.split_once("python").map_or((name, tag), |(_, version)| ("python", version));
    let Some(&(_, tool, numbers)) = RUNTIMES.iter().find(|(image, ..)| *image == name) else { return };
    let Some(version) = captures(r"^v?(\d+(?:\.\d+)*)", tag).first().copied() else { return };
    let release = Vec::from_iter(version.split('.').take(numbers));
    if release.len() == numbers && guesses.packs.has(tool) {
        versions::pin_release(tool, &release.join("."), source, guesses);
    }
}

impl Dockerfile {
    /// `build` may have `args` and a `target`, as in Compose and dev containers.
    pub fn read(folder: &Folder, file: &str, build: &Value) -> Option<Self> {
        // Another name could be that of `.env`.
        let name = file.rsplit('/').next()?.to_ascii_lowercase();
        let text =
            folder.text(Some(file).filter(|_| name.contains("dockerfile") || name.contains("containerfile"))?)?;
        let given = entries(&build["args"]).filter_map(|(name, value)| Some((name.to_owned(), scalar(value)?)));
        let values = given.filter(|(_, value)| !value.contains(UNSET)).collect();
        let mut dockerfile = Self { source: folder.source(file), values, ..Self::default() };
        let mut earlier: Vec<Stage> = Vec::new();

        for Instruction { word, rest, .. } in container::instructions(&text).into_iter().take(MAX_INSTRUCTIONS) {
            if word != "FROM" {
                dockerfile.follow(&word, &rest);
            } else if build["target"] == dockerfile.stage.name.as_str() {
                break;
            } else {
                earlier.push(std::mem::take(&mut dockerfile.stage));
                dockerfile.begin_stage(&rest, &earlier);
            }
        }
        Some(dockerfile)
    }

    fn begin_stage(&mut self, from: &str, earlier: &[Stage]) {
        let mut words = from.split_whitespace().filter(|word| !word.starts_with("--"));
        let image = interpolate(words.next().unwrap_or_default(), &self.values).replace('"', "");
        match earlier.iter().find(|stage| stage.name == image) {
            Some(base) => self.stage = base.clone(),
            None => {
                self.stage.image.clone_from(&image);
                self.images.push(image);
            }
        }
        words.nth(1).unwrap_or_default().clone_into(&mut self.stage.name);
    }

    fn follow(&mut self, instruction: &str, rest: &str) {
        let arguments =
            || serde_json::from_str(rest).unwrap_or_else(|_| ["sh", "-c", rest].map(str::to_owned).to_vec());
        match instruction {
            "ARG" | "ENV" => {
                let words = shlex::split(rest).unwrap_or_default();
                let assignments = match &words[..] {
                    [name, value] if !name.contains('=') => vec![(name.as_str(), value.as_str())],
                    words => words.iter().take(Guesses::MAX_ITEMS).filter_map(|word| word.split_once('=')).collect(),
                };
                for (name, value) in assignments {
                    let value = interpolate(value, &self.values);
                    if instruction == "ENV" {
                        self.stage.variables.insert(name.to_owned(), value.clone());
                    }
                    self.values.entry(name.to_owned()).or_insert(value);
                }
            }
            "WORKDIR" => self.stage.workdir = interpolate(rest, &self.values),
            "EXPOSE" => {
                let ports = interpolate(rest, &self.values);
                self.stage.port = self.stage.port.or_else(|| ports.split([' ', '/']).next()?.parse().ok());
            }
            "ENTRYPOINT" => self.stage.entrypoint = arguments(),
            "CMD" => self.stage.command = arguments(),
            "RUN" => {
                self.installs_packages |= !captures(r"\b(apt|apt-get|apk) [^&;]*\b(?:install|add)\b", rest).is_empty()
            }
            _ => {}
        }
    }

    pub fn pin_versions(&self, guesses: &mut Guesses) {
        self.images.iter().for_each(|image| pin_image(image, &self.source, guesses));
        for (image, tool, _) in RUNTIMES {
            if let Some(version) = self.values.get(&format!("{}_VERSION", tool.to_ascii_uppercase())) {
                pin_image(&format!("{image}:{version}"), &self.source, guesses);
            }
        }
    }
}
