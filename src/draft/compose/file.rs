//! Compose's files, interpolated and laid over each other as Compose does it.

use serde_json::{Map, Value, json};

use crate::draft::dockerfile::{Dockerfile, name_and_tag};
use crate::draft::document::{captures, entries, items, scalar};
use crate::draft::dotenv;
use crate::draft::guesses::{Guesses, is_plain_word, quoted_path};
use crate::draft::interpolation::{UNSET, Values, interpolate};
use crate::draft::repository::Folder;
use crate::project::Port;

/// Compose finds these by itself.
const USUAL_FILES: [&str; 4] = ["compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml"];
const OVERRIDES: [&str; 4] =
    ["compose.override.yaml", "compose.override.yml", "docker-compose.override.yaml", "docker-compose.override.yml"];
const DEV_FILES: [&str; 4] =
    ["compose.dev.yaml", "compose.dev.yml", "docker-compose.dev.yaml", "docker-compose.dev.yml"];
const DEBUGGER_PORTS: [u16; 4] = [2345, 5005, 5678, 9229];

pub struct Compose {
    pub source: String,
    /// `docker compose`, with the options that name the files.
    pub program: String,
    pub containers: Vec<Container>,
    /// What was not read.
    pub notes: Vec<String>,
}

/// A service of Compose.
pub struct Container {
    /// A plain word.
    pub name: String,
    pub keys: Value,
    pub dockerfile: Option<Dockerfile>,
    /// The folder that its paths start from.
    base: String,
    /// The text of the override file, which is often one person's own.
    overrides: String,
}

impl Compose {
    pub fn find(root: &Folder) -> Option<Self> {
        let usual = root.first_of(&USUAL_FILES);
        let files = match root.first_of(&DEV_FILES) {
            Some(dev) => {
                let is_whole = |keys: &Value| !keys["image"].is_null() || !keys["build"].is_null();
                let stands_alone = entries(&root.yaml(dev)?["services"]).all(|(_, keys)| is_whole(keys));
                [usual.filter(|_| !stands_alone), Some(dev)]
            }
            None => [Some(usual?), root.first_of(&OVERRIDES)],
        };
        Self::read(root, &Vec::from_iter(files.into_iter().flatten()))
    }

    pub fn read(root: &Folder, files: &[&str]) -> Option<Self> {
        let documents = Vec::from_iter(files.iter().filter_map(|file| Some((root.source(file), root.yaml(file)?))));
        let base = documents.first()?.0.rsplit_once('/').map_or(".", |(folder, _)| folder).to_owned();
        let values = root.folder_at(&base).map(|folder| dotenv::public_values(&folder)).unwrap_or_default();
        let (mut services, mut notes) = (json!({}), Vec::new());
        for (_, document) in &documents {
            if !document["include"].is_null() {
                notes.push("`include` is not followed".to_owned());
            }
            for (name, keys) in entries(&document["services"]).filter(|(_, keys)| keys.is_object()) {
                overlay(&mut services[name], normalized(interpolated(keys, &values)), "");
            }
        }

        let overrides = files.iter().filter(|file| file.contains("override")).filter_map(|file| root.text(file));
        let (overrides, mut containers) = (String::from_iter(overrides), Vec::new());
        for (name, keys) in entries(&services).take(Guesses::MAX_ITEMS) {
            if !keys["extends"].is_null() {
                notes.push(format!("`extends` of the service `{name}` is not followed"));
            }
            if !is_plain_word(name) {
                notes.push("a service with an unusual name is not started".to_owned());
            } else if !items(&keys["profiles"]).is_empty() {
                notes.push(format!("the service `{name}` has a profile, so it is not started"));
            } else {
                let mut container = Container {
                    name: name.to_owned(),
                    keys: keys.clone(),
                    dockerfile: None,
                    base: base.clone(),
                    overrides: overrides.clone(),
                };
                container.dockerfile =
                    container.dockerfile_path().and_then(|file| Dockerfile::read(root, &file, &keys["build"]));
                containers.push(container);
            }
        }
        let sources = Vec::from_iter(documents.iter().map(|(source, _)| source.as_str()));
        let is_found = sources.iter().all(|source| USUAL_FILES.contains(source) || OVERRIDES.contains(source));
        let options = sources.iter().filter(|_| !is_found).map(|source| format!(" --file {}", quoted_path(source)));
        let program = format!("docker compose{}", String::from_iter(options));
        Some(Self { source: sources.join(" + "), program, containers, notes })
    }
}

fn interpolated(value: &Value, values: &Values) -> Value {
    match value {
        Value::String(text) => interpolate(text, values).into(),
        Value::Array(items) => items.iter().map(|item| interpolated(item, values)).collect(),
        Value::Object(keys) => keys.iter().map(|(key, value)| (key.clone(), interpolated(value, values))).collect(),
        other => other.clone(),
    }
}

/// With one spelling for each key that has two.
fn normalized(mut keys: Value) -> Value {
    let as_map = |list: &Value| {
        let pairs = items(list).iter().filter_map(Value::as_str).map(|item| match item.split_once('=') {
            Some((name, value)) => (name.to_owned(), value.into()),
            None => (item.to_owned(), Value::Null),
        });
        Value::Object(Map::from_iter(pairs))
    };
    if keys["build"].is_string() {
        keys["build"] = json!({"context": keys["build"]});
    }
    for pointer in ["/environment", "/depends_on", "/build/args"] {
        if let Some(list) = keys.pointer_mut(pointer).filter(|value| value.is_array()) {
            *list = as_map(list);
        }
    }
    keys
}

fn overlay(below: &mut Value, above: Value, key: &str) {
    match (below, above) {
        (Value::Object(below), Value::Object(above)) => {
            above.into_iter().for_each(|(key, value)| overlay(below.entry(&key).or_insert(Value::Null), value, &key));
        }
        (below, above) if ["ports", "expose", "volumes", "env_file"].contains(&key) => {
            *below = [items(&above), items(below)].concat().into();
        }
        (below, above) => *below = above,
    }
}

impl Container {
    /// For one that is built, the first that its Dockerfile starts from.
    pub fn is_overridden_with(&self, text: &str) -> bool {
        self.overrides.contains(text)
    }

    pub fn image(&self) -> &str {
        let built_on = self.dockerfile.as_ref().and_then(|dockerfile| dockerfile.images.first());
        built_on.map(String::as_str).or(self.keys["image"].as_str()).unwrap_or_default()
    }

    pub fn image_name(&self) -> &str {
        name_and_tag(self.image()).0
    }

    pub fn is_built(&self) -> bool {
        self.keys["build"].is_object()
    }

    pub fn context(&self) -> Option<String> {
        self.is_built().then(|| self.path(self.keys["build"]["context"].as_str().unwrap_or(".")))
    }

    pub fn dockerfile_path(&self) -> Option<String> {
        Some(format!("{}/{}", self.context()?, self.keys["build"]["dockerfile"].as_str().unwrap_or("Dockerfile")))
    }

    /// From the root.
    fn path(&self, relative: &str) -> String {
        format!("{}/{}", self.base, relative.trim_end_matches('/'))
    }

    /// Each file or folder of the checkout that is mounted, with its place in the container.
    pub fn mounts(&self) -> Vec<(String, &str)> {
        let mounts =
            items(&self.keys["volumes"]).iter().take(Guesses::MAX_ITEMS).filter_map(|volume| match volume.as_str() {
                Some(short) => {
                    short.split(':').next().filter(|source| source.starts_with('.')).zip(short.split(':').nth(1))
                }
                None => volume["source"].as_str().filter(|_| volume["type"] == "bind").zip(volume["target"].as_str()),
            });
        mounts.map(|(source, target)| (self.path(source), target.trim_end_matches('/'))).collect()
    }

    /// The last that Compose would read comes first.
    pub fn env_files(&self) -> Vec<String> {
        let files = items(&self.keys["env_file"]).iter().filter_map(|file| file.as_str().or(file["path"].as_str()));
        files.rev().take(Guesses::MAX_ITEMS).map(|file| self.path(file)).collect()
    }

    pub fn environment(&self) -> Values {
        let value = |value| scalar(value).unwrap_or_else(|| UNSET.to_string());
        entries(&self.keys["environment"]).map(|(name, text)| (name.to_owned(), value(text))).collect()
    }

    pub fn dependencies(&self) -> impl Iterator<Item = &str> {
        let links = items(&self.keys["links"]).iter().filter_map(|link| link.as_str()?.split(':').next());
        entries(&self.keys["depends_on"]).map(|(name, _)| name).chain(links)
    }

    /// `guest` is the container's port. Where Docker would pick the other, it is the same.
    pub fn ports(&self) -> Vec<Port> {
        let port = |port: &Value| {
            let (published, target) = match port.as_str() {
                Some(short) => {
                    let short = short.trim_end_matches("/tcp");
                    (captures(r"(?:^|:)(\d+):\d+$", short).first().copied(), short.rsplit(':').next()?)
                }
                None if port["protocol"] == "udp" => return None,
                None => (port["published"].as_str(), port["target"].as_str()?),
            };
            let number = |text: &str| text.parse().ok().filter(|number| *number != 0);
            let guest = number(target)?;
            Some(Port { host: published.and_then(number).unwrap_or(guest), guest })
        };
        let ports = items(&self.keys["ports"]).iter().take(Guesses::MAX_ITEMS).filter_map(port);
        ports.filter(|port| !DEBUGGER_PORTS.contains(&port.guest)).collect()
    }
}
