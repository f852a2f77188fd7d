//! Converts `devcontainer.json`, and lists what has no counterpart.

use std::collections::BTreeMap;

use serde_json::Value;

use super::command::{port_in_command, usual_port};
use super::compose::Compose;
use super::dockerfile::{Dockerfile, name_and_tag};
use super::document::{captures, entries, items, scalar};
use super::guesses::{Guess, Guesses, MAX_VALUE_LENGTH, in_subshell};
use super::repository::Folder;
use super::secret;
use super::services::Service;
use super::variables::{Origin, Variable};
use crate::project::{self, Port};

const FOLDER: &str = ".devcontainer";
const SETUP_KEYS: [&str; 3] = ["onCreateCommand", "updateContentCommand", "postCreateCommand"];
const START_KEY: &str = "postStartCommand";
/// Beside the commands: the keys that are converted, or that a VM has no use for.
const HANDLED_KEYS: &str = "$schema name image build dockerFile features containerEnv remoteEnv secrets forwardPorts appPort \
    hostRequirements dockerComposeFile service overrideCommand shutdownAction";
const SERVING_WORDS: [&str; 6] = ["dev", "start", "serve", "server", "runserver", "up"];
const SHELL_CHANGERS: [&str; 4] = ["cd", "pushd", "exec", "exit"];
const MAX_ARGS: usize = 10;
const MAX_COMPOSE_FILES: usize = 4;
const WORKSPACE: &str = "${containerWorkspaceFolder}";

pub struct DevContainer<'a> {
    root: &'a Folder<'a>,
    source: String,
    config: Value,
    /// With the service that the VM stands in for.
    pub compose: Option<(Compose, String)>,
}

pub fn find<'a>(root: &'a Folder<'a>) -> Option<DevContainer<'a>> {
    let mut files = vec![format!("{FOLDER}/devcontainer.json"), ".devcontainer.json".to_owned()];
    if let Some(folder) = root.subfolder(FOLDER) {
        files.extend(folder.subfolders().map(|name| format!("{FOLDER}/{name}/devcontainer.json")));
    }
    let (config, source) = files.into_iter().find_map(|source| Some((root.json(&source)?, source)))?;
    let mut container = DevContainer { root, source, config, compose: None };
    container.compose = container.read_compose();
    Some(container)
}

impl DevContainer<'_> {
    fn read_compose(&self) -> Option<(Compose, String)> {
        let files = items(&self.config["dockerComposeFile"]).iter().filter_map(Value::as_str);
        // The ending keeps it from naming `.env`.
        let files = files.filter(|file| (file.ends_with(".yml") || file.ends_with(".yaml")) && !file.contains('\0'));
        let files = Vec::from_iter(files.take(MAX_COMPOSE_FILES).map(|file| self.beside(file)));
        let compose = Compose::read(self.root, &Vec::from_iter(files.iter().map(String::as_str)))?;
        Some((compose, self.config["service"].as_str()?.to_owned()))
    }

    /// From the root.
    fn beside(&self, file: &str) -> String {
        format!("{}/{file}", self.source.rsplit_once('/').map_or(".", |(folder, _)| folder))
    }

    pub fn convert_environment(&self, guesses: &mut Guesses) {
        let is_handled =
            |key: &str| HANDLED_KEYS.split(' ').chain(SETUP_KEYS).chain([START_KEY]).any(|known| known == key);
        let mut left: Vec<String> =
            entries(&self.config).map(|(key, _)| key.to_owned()).filter(|key| !is_handled(key)).collect();
        left.extend(self.software(guesses));
        self.variables(guesses);
        left.extend(self.size(guesses));
        for port in items(&self.config["forwardPorts"]).iter().chain(items(&self.config["appPort"])).filter_map(scalar)
        {
            let (host, number) = port.rsplit_once(':').unwrap_or(("localhost", &port));
            match number.parse() {
                Ok(number) if host == "localhost" || !host.contains(char::is_alphabetic) => {
                    guesses.forward(Port { host: number, guest: number }, &self.source)
                }
                _ => left.push(format!("port {port}")),
            }
        }
        for few in left.chunks(6) {
            guesses.note(&self.source, &format!("not carried over: {}", few.join(", ")));
        }
    }

    /// This and `size` return what they could not convert.
    fn software(&self, guesses: &mut Guesses) -> Vec<String> {
        let mut left = Vec::new();
        for (feature, options) in entries(&self.config["features"]) {
            let version = scalar(&options["version"]).or_else(|| scalar(options)).unwrap_or_default();
            let (name, _) = name_and_tag(feature);
            if !add_software(name, &version, &self.source, guesses) {
                left.push(format!("feature {name}"));
            }
        }
        if let Some(origin) = self.origin(&mut left) {
            guesses.from = Some((origin, self.source.clone()));
        }
        let build = &self.config["build"];
        let file = build["dockerfile"].as_str().or(self.config["dockerFile"].as_str());
        let own_dockerfile = file.and_then(|file| Dockerfile::read(self.root, &self.beside(file), build));
        let mut dockerfile = own_dockerfile.as_ref();
        let mut is_built = file.is_some();
        let mut images = Vec::from_iter(self.config["image"].as_str().map(|image| (image, &self.source)));
        if let Some((compose, name)) = &self.compose
            && let Some(own) = compose.containers.iter().find(|container| container.name == *name)
        {
            (dockerfile, is_built) = (own.dockerfile.as_ref(), own.is_built());
            images.extend(own.keys["image"].as_str().filter(|_| !is_built).map(|image| (image, &compose.source)));
        }
        if guesses.from.is_some() {
            let (base, mut brought) = (dockerfile.map(|file| &*file.stage.image), Guesses::default());
            for (name, tag) in base.or(self.config["image"].as_str()).map(name_and_tag).iter() {
                add_software(name, tag, "", &mut brought);
            }
            guesses.in_the_image.extend(brought.packs.0.into_iter().map(|pack| pack.value));
            return left;
        }
        images
            .extend(dockerfile.iter().flat_map(|file| file.images.iter().map(|image| (image.as_str(), &file.source))));
        for (image, source) in images {
            let (name, tag) = name_and_tag(image);
            if !add_software(name, tag, source, guesses) {
                left.push(format!("image {name}"));
            }
        }
        left.extend(is_built.then(|| "the steps of its Dockerfile".to_owned()));
        left
    }

    /// `None` for one that Compose runs, or that a VM cannot boot.
    fn origin(&self, left: &mut Vec<String>) -> Option<project::Origin> {
        let (config, build) = (&self.config, &self.config["build"]);
        let can_boot = |image: &str| !image.contains("alpine") && project::check_image(image).is_ok();
        let Some(file) =
            build["dockerfile"].as_str().or(config["dockerFile"].as_str()).filter(|_| self.compose.is_none())
        else {
            let image = config["image"].as_str().filter(|image| self.compose.is_none() && can_boot(image));
            return image.map(|image| project::Origin::Image(image.to_owned()));
        };
        Dockerfile::read(self.root, &self.beside(file), build).filter(|it| can_boot(&it.stage.image))?;
        let context = build["context"].as_str().or(config["context"].as_str()).unwrap_or(".");
        let args = entries(&build["args"]).filter_map(|(name, value)| Some((name.to_owned(), scalar(value)?)));
        let is_plain = |(name, value): &(String, String)| {
            project::check_var(name, value).is_ok() && !value.contains("${") && !secret::is_secret(name, value)
        };
        let target = build["target"].as_str().filter(|stage| project::check_stage(stage).is_ok()).map(str::to_owned);
        let (dockerfile, context) = (self.rooted(file)?, self.rooted(context)?);
        let args = BTreeMap::from_iter(args.filter(is_plain).take(MAX_ARGS));
        let dropped = entries(&build["args"]).filter(|(name, _)| !args.contains_key(*name));
        left.extend(dropped.map(|(name, _)| format!("build argument {name}")));
        Some(project::Origin::Build { dockerfile, context, target, args })
    }

    /// Without `.` and `..`. `None` if it leads out.
    fn rooted(&self, path: &str) -> Option<String> {
        let (whole, mut parts) = (self.beside(path), Vec::new());
        for part in whole.split('/').filter(|part| !["", "."].contains(part)) {
            if part == ".." { parts.pop().map(drop)? } else { parts.push(part) }
        }
        let is_plain = !path.starts_with('/') && !path.contains(['\\', '\0', '$']) && path.len() <= MAX_VALUE_LENGTH;
        is_plain.then(|| if parts.is_empty() { ".".to_owned() } else { parts.join("/") })
    }

    fn variables(&self, guesses: &mut Guesses) {
        entries(&self.config["secrets"]).for_each(|(name, _)| guesses.secret(name, &self.source));
        for (name, value) in entries(&self.config["remoteEnv"]).chain(entries(&self.config["containerEnv"])) {
            if let Some(value) = scalar(value) {
                guesses.variable(Variable::new(name, &value, &self.source, Origin::Container));
            }
        }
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
    pub fn convert_setup(&self, guesses: &mut Guesses) {
        for mut command in SETUP_KEYS.map(|key| self.commands(key, guesses)).concat() {
            let has_venv = guesses.path.0.iter().any(|folder| folder.value.ends_with(".venv/bin"));
            if has_venv {
                command = command.replace(" install --user ", " install ");
            } else if command.contains("pip install") || command.contains("pip3 install") {
                // Unlike a container's Python, Debian's refuses to install outside a virtual environment.
                guesses.variable(Variable::new("PIP_BREAK_SYSTEM_PACKAGES", "1", &self.source, Origin::Draft));
            }
            if !changes_its_shell(&command) && !command.contains(['\'', '"', '(', '|', ';', '\n']) {
                let steps = command.split("&&").map(str::trim).filter(|step| !repeats_an_install(step, guesses));
                command = Vec::from_iter(steps).join(" && ");
            }
            if !command.is_empty() {
                // In a container each command has its own shell; the lines of `setup` share one.
                let line = if changes_its_shell(&command) { in_subshell(&command) } else { command };
                guesses.setup.add(&line, &self.source);
            }
        }
    }

    pub fn convert_start(&self, guesses: &mut Guesses) {
        for command in self.commands(START_KEY, guesses) {
            if !command.split(' ').any(|word| SERVING_WORDS.contains(&word)) || command.contains("service ") {
                guesses.services.push(Service::new("post-start", &command, "", &self.source));
                continue;
            }
            // A service has to stay in the foreground.
            let command = command.trim_start_matches("nohup ").trim_end_matches(" &");
            let mut replaced = std::mem::take(&mut guesses.candidates).into_iter().map(|start| start.service);
            let guessed = replaced.find(|service| service.folder.is_empty()).and_then(|service| service.port());
            let port = port_in_command(command).or_else(|| usual_port(command)).or(guessed);
            guesses.services.push(Service::new("web", command, "", &self.source).listening_on(port));
            guesses.is_start_stated = true;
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

fn changes_its_shell(command: &str) -> bool {
    command.split(|c: char| c.is_whitespace() || ";&|".contains(c)).any(|word| SHELL_CHANGERS.contains(&word))
}

fn repeats_an_install(step: &str, guesses: &Guesses) -> bool {
    if let [list] = captures(r"^(?:python3? -m )?pip3? install (?:--[\w-]+ )*-r (?:\./)?(\S+)$", step)[..] {
        return guesses.installed_requirements.contains(list);
    }
    let same_as = if step == "npm install" { "npm ci" } else { step };
    let mut steps =
        guesses.setup.0.iter().filter(|line| !line.value.starts_with("(cd ")).flat_map(|line| line.value.split(" && "));
    steps
        .any(|known| [step, same_as].contains(&known.trim_end_matches(')')) || known.starts_with(&format!("{step} --")))
}
