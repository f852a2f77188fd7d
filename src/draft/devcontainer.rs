//! Converts `devcontainer.json`, and lists what has no counterpart.

use serde_json::Value;

use super::compose::{ContainerServices, with_defaults};
use super::document::{entries, items, scalar};
use super::guesses::{Guess, Guesses, in_subshell};
use super::repository::Folder;
use super::start::{Rank, Start};
use crate::project;

const FOLDER: &str = ".devcontainer";
const SETUP_KEYS: [&str; 3] = ["onCreateCommand", "updateContentCommand", "postCreateCommand"];
const START_KEY: &str = "postStartCommand";
/// Beside the commands: the keys that are converted, or that a VM has no use for.
const HANDLED_KEYS: &str = "$schema name image features containerEnv remoteEnv secrets forwardPorts appPort \
    hostRequirements dockerComposeFile service overrideCommand shutdownAction";
const SERVING_WORDS: [&str; 6] = ["dev", "start", "serve", "server", "runserver", "up"];
const SHELL_CHANGERS: [&str; 4] = ["cd", "pushd", "exec", "exit"];
const MAX_COMPOSE_FILES: usize = 4;
const WORKSPACE: &str = "${containerWorkspaceFolder}";

pub struct DevContainer<'a> {
    root: &'a Folder<'a>,
    source: String,
    config: Value,
}

pub fn find<'a>(root: &'a Folder<'a>) -> Option<DevContainer<'a>> {
    let mut files = vec![format!("{FOLDER}/devcontainer.json"), ".devcontainer.json".to_owned()];
    if let Some(folder) = root.subfolder(FOLDER) {
        files.extend(folder.subfolders().map(|name| format!("{FOLDER}/{name}/devcontainer.json")));
    }
    files.into_iter().find_map(|source| Some(DevContainer { root, config: root.json(&source)?, source }))
}

impl DevContainer<'_> {
    pub fn compose(&self) -> Option<ContainerServices> {
        let folder = self.source.rsplit_once('/').map_or(".", |(folder, _)| folder);
        let files = items(&self.config["dockerComposeFile"]).iter().filter_map(Value::as_str);
        // The ending keeps it from naming `.env`.
        let files = files.filter(|file| (file.ends_with(".yml") || file.ends_with(".yaml")) && !file.contains('\0'));
        let files = files.take(MAX_COMPOSE_FILES).map(|file| format!("{folder}/{file}")).collect();
        Some(ContainerServices { files, own_service: self.config["service"].as_str()?.to_owned() })
    }

    pub fn convert_environment(&self, guesses: &mut Guesses) {
        let is_handled =
            |key: &str| HANDLED_KEYS.split(' ').chain(SETUP_KEYS).chain([START_KEY]).any(|known| known == key);
        let mut left: Vec<String> =
            entries(&self.config).map(|(key, _)| key.to_owned()).filter(|key| !is_handled(key)).collect();
        left.extend(self.software(guesses));
        left.extend(self.variables(guesses));
        left.extend(self.size(guesses));
        for port in items(&self.config["forwardPorts"]).iter().chain(items(&self.config["appPort"])).filter_map(scalar)
        {
            let (host, number) = port.rsplit_once(':').unwrap_or(("localhost", &port));
            match number.parse() {
                Ok(number) if host == "localhost" || !host.contains(char::is_alphabetic) => {
                    guesses.port(number, &self.source)
                }
                _ => left.push(format!("port {port}")),
            }
        }
        for few in left.chunks(6) {
            guesses.note(&self.source, &format!("not carried over: {}", few.join(", ")));
        }
    }

    /// This and the next two return what they could not convert.
    fn software(&self, guesses: &mut Guesses) -> Vec<String> {
        let mut left = Vec::new();
        for (feature, options) in entries(&self.config["features"]) {
            let version = scalar(&options["version"]).or_else(|| scalar(options)).unwrap_or_default();
            let (name, _) = name_and_tag(feature);
            if !add_software(name, &version, &self.source, guesses) {
                left.push(format!("feature {name}"));
            }
        }
        let mut images = vec![(self.source.clone(), self.config["image"].clone())];
        for (source, service) in self.own_service() {
            match service["build"] {
                Value::Null => images.push((source, service["image"].clone())),
                _ => left.push("the Dockerfile of its service".to_owned()),
            }
        }
        for (source, image) in images {
            let Some(image) = image.as_str().map(with_defaults) else { continue };
            let (name, tag) = name_and_tag(&image);
            if !add_software(name, tag, &source, guesses) {
                left.push(format!("image {name}"));
            }
        }
        left
    }

    /// What each of its compose files says of the container itself, with that file's name.
    fn own_service(&self) -> Vec<(String, Value)> {
        let Some(ContainerServices { files, own_service }) = self.compose() else { return Vec::new() };
        let service = |file: &str| self.root.yaml(file)?.get("services")?.get(&own_service).cloned();
        files.iter().filter_map(|file| Some((self.root.source(file), service(file)?))).collect()
    }

    fn variables(&self, guesses: &mut Guesses) -> Vec<String> {
        let mut left = Vec::new();
        entries(&self.config["secrets"]).for_each(|(name, _)| guesses.secret(name, &self.source));
        for (name, value) in entries(&self.config["remoteEnv"]).chain(entries(&self.config["containerEnv"])) {
            if !scalar(value).is_some_and(|value| guesses.container_variable(name, &value, &self.source)) {
                left.push(format!("variable {name}"));
            }
        }
        left
    }

    fn size(&self, guesses: &mut Guesses) -> Vec<String> {
        let mut left = Vec::new();
        for (requirement, value) in entries(&self.config["hostRequirements"]) {
            let text = scalar(value).unwrap_or_default();
            let converted = match requirement {
                "cpus" => project::parse_cpus(&text).ok().map(|cpus| ("cpus", cpus.to_string())),
                "memory" => project::parse_memory(&text).ok().map(|size| ("memory", size.to_string())),
                "storage" => project::parse_disk(&text).ok().map(|size| ("disk", size.to_string())),
                _ => None,
            };
            match converted {
                Some((key, value)) => guesses.size.push((key, Guess { value, source: self.source.clone() })),
                None => left.push(format!("hostRequirements.{requirement}")),
            }
        }
        left
    }

    /// Comes after the other detectors, whose installs its commands may rely on.
    pub fn convert_commands(&self, guesses: &mut Guesses) {
        for command in SETUP_KEYS.map(|key| self.commands(key, guesses)).concat() {
            if command.contains("pip install") || command.contains("pip3 install") {
                // Unlike a container's Python, Debian's refuses to install outside a virtual environment.
                guesses.variable("PIP_BREAK_SYSTEM_PACKAGES", "1", &self.source);
            }
            if !command.split("&&").all(|step| repeats_an_install(step.trim(), guesses)) {
                guesses.setup.add(&contained(&command), &self.source);
            }
        }
        let (servers, preparations): (Vec<_>, Vec<_>) =
            (self.commands(START_KEY, guesses).into_iter()).partition(|command| {
                command.split(' ').any(|word| SERVING_WORDS.contains(&word)) && !command.contains("service ")
            });
        preparations.iter().for_each(|command| guesses.start.add(&contained(command), &self.source));
        if !servers.is_empty() {
            let replaced =
                guesses.candidates.iter().filter(|start| start.folder.is_empty()).max_by_key(|start| start.rank);
            let ports =
                replaced.filter(|_| guesses.ports.0.is_empty()).map(|start| start.ports.clone()).unwrap_or_default();
            let start = Start { commands: servers, ports, ..Start::new(Rank::Stated, self.root, &self.source, "") };
            guesses.candidates.insert(0, start);
        }
    }

    /// A command is a line of shell, a list of arguments, or an object of either.
    fn commands(&self, key: &str, guesses: &mut Guesses) -> Vec<String> {
        let value = &self.config[key];
        let values = if value.is_object() { entries(value).map(|(_, value)| value).collect() } else { vec![value] };
        let lines = values.into_iter().take(Guesses::MAX_ITEMS / 4).filter_map(|value| match value {
            Value::Array(words) => {
                let words: Vec<String> =
                    words.iter().filter_map(scalar).map(|word| word.replace(WORKSPACE, ".")).collect();
                shlex::try_join(words.iter().map(String::as_str)).ok()
            }
            line => Some(line.as_str()?.trim().replace(WORKSPACE, "${PWD}")),
        });
        let mut is_usable = |line: &String| {
            let needs_container = ["${local", "${container", "${devcontainer"].iter().any(|mark| line.contains(mark));
            if needs_container {
                guesses.note(&self.source, &format!("not carried over: {key}, which uses a container's variables"));
            }
            !line.is_empty() && !needs_container && guesses.may_copy(key, line, &self.source)
        };
        lines.filter(|line| is_usable(line)).collect()
    }
}

/// Returns whether the name of the image or feature is known.
fn add_software(name: &str, tag: &str, source: &str, guesses: &mut Guesses) -> bool {
    let pack = match name {
        "git" | "git-lfs" | "common-utils" | "sshd" | "base" | "debian" | "ubuntu" => return true,
        "github-cli" => {
            guesses.apt.add("gh", source);
            return true;
        }
        "javascript-node" | "typescript-node" => "node",
        "golang" => "go",
        "cpp" | "gcc" => "build",
        "docker-in-docker" | "docker-outside-of-docker" | "docker-from-docker" => "docker",
        "kubectl-helm-minikube" => "kubernetes",
        "aws-cli" => "aws",
        "azure-cli" => "azure",
        "claude-code" => "claude",
        "node" | "python" | "go" | "rust" | "ruby" | "java" | "php" | "elixir" | "dotnet" | "terraform" => name,
        _ => return false,
    };
    guesses.packs.add(pack, source);
    // In a tag such as `1-3.12-bookworm`, a lone digit is the version of the image.
    let is_version = |part: &&str| part.len() > 1 && part.chars().all(|c| c.is_ascii_digit() || c == '.');
    if let Some(version) = tag.rsplit('-').find(is_version)
        && ["node", "python", "go", "rust", "ruby", "java", "dotnet", "terraform"].contains(&pack)
    {
        guesses.tool(pack, version, source);
    }
    true
}

/// In a container each command has its own shell; the lines of `setup` and `start` share one.
fn contained(command: &str) -> String {
    let mut words = command.split(|c: char| c.is_whitespace() || ";&|".contains(c));
    if words.any(|word| SHELL_CHANGERS.contains(&word)) { in_subshell(command) } else { command.to_owned() }
}

fn repeats_an_install(step: &str, guesses: &Guesses) -> bool {
    let same_as = if step == "npm install" { "npm ci" } else { step };
    guesses
        .setup
        .0
        .iter()
        .any(|line| [step, same_as].contains(&line.value.as_str()) || line.value.starts_with(&format!("{step} --")))
}

/// `registry/path/NAME:TAG@digest`.
fn name_and_tag(reference: &str) -> (&str, &str) {
    let last = reference.rsplit('/').next().unwrap_or(reference);
    let last = last.split('@').next().unwrap_or(last);
    last.split_once(':').unwrap_or((last, ""))
}
