//! The containers that run the project's own code, as services that run it from the checkout.

use std::collections::BTreeSet;

use serde_json::Value;

use super::file::Container;
use super::{add_host, is_front};
use crate::draft::command::{port_in_command, split_off_migration, usual_port};
use crate::draft::dockerfile;
use crate::draft::document::{items, scalar};
use crate::draft::dotenv;
use crate::draft::guesses::Guesses;
use crate::draft::interpolation::UNSET;
use crate::draft::repository::Folder;
use crate::draft::services::{Service, valid_name};
use crate::draft::start::Start;
use crate::draft::variables::{Origin, Variable};
use crate::project::Port;

/// They keep a container alive for a person to enter, or only exist in its image.
const IDLE_PROGRAMS: [&str; 7] = ["sleep", "tail", "cat", "true", "nginx", "supervisord", "air"];
/// The rest of a Dockerfile's variables is about its image.
const IMAGE_VARIABLES: [&str; 3] = ["FLASK_APP", "DJANGO_SETTINGS_MODULE", "PORT"];

pub struct Own<'a> {
    pub container: &'a Container,
    /// `None` for a dev container, which runs no service.
    folder: Option<String>,
}

impl<'a> Own<'a> {
    pub fn dev_container(container: &'a Container) -> Self {
        Self { container, folder: None }
    }

    pub fn of(root: &Folder, container: &'a Container, guesses: &Guesses) -> Option<Self> {
        if is_front(container) {
            return None;
        }
        let mut places = Vec::new();
        if let Some((context, file)) = container.context().zip(container.dockerfile_path()) {
            places = vec![format!("{file}/.."), format!("{context}/{}", container.name)];
            // A command is written for the top of what was built.
            places.insert(if container.keys["command"].is_null() { places.len() } else { 0 }, context);
        }
        if container.is_built() || dockerfile::is_runtime(container.image()) {
            let workdir = container.keys["working_dir"].as_str().unwrap_or_default();
            for (path, target) in container.mounts() {
                if let Some(below) = workdir.strip_prefix(target) {
                    places.insert(0, format!("{path}{}", below.trim_end_matches('/')));
                }
                places.push(path);
            }
        }
        let mut folders = places.iter().map(|place| root.source(place));
        let folder = folders.find(|folder| guesses.folders_with_manifest.contains(folder)).or_else(|| {
            // An image with the project's own port is a release of the project.
            let has_its_port =
                |start: &&Start| container.ports().iter().any(|port| start.service.port() == Some(port.host));
            Some(guesses.candidates.iter().filter(|_| !container.is_built()).find(has_its_port)?.service.folder.clone())
        });
        Some(Self { container, folder: Some(folder?) })
    }

    pub fn can_run(&self, root: &Folder, guesses: &Guesses) -> bool {
        self.service(root, "", guesses).is_some()
    }

    /// By its `command`, or else as its folder is run in development, or else by its Dockerfile.
    fn service(&self, root: &Folder, source: &str, guesses: &Guesses) -> Option<Service> {
        let (container, folder) = (self.container, self.folder.as_deref()?);
        let mut ports = container.ports();
        let stated = [arguments(&container.keys["entrypoint"]), arguments(&container.keys["command"])];
        let may_be_the_server = stated.iter().all(Vec::is_empty) || !ports.is_empty();
        let variable = container.environment().get("PORT").and_then(|port| port.parse().ok()).filter(|port| *port != 0);
        let in_folder = guesses.candidates.iter().rev().filter(|start| start.service.folder == folder);
        let guessed = in_folder.max_by_key(|start| start.rank).filter(|_| may_be_the_server);

        let stated = self.shell_line(root, stated, guesses);
        if let (None, Some(start)) = (&stated, guessed) {
            let inside = ports.first().map(|port| port.guest);
            let guest = variable.filter(|_| start.language != Some("python")).or(match start.service.port() {
                Some(port) if !start.is_port_assumed => Some(port),
                assumed => inside.or(assumed),
            });
            let published = ports.iter().find(|port| Some(port.guest) == guest).or(ports.first());
            let port = guest.map(|guest| Port { host: published.map_or(guest, |port| port.host), guest });
            let mut service =
                Service { name: valid_name(&container.name), ports: Vec::from_iter(port), ..start.service.clone() };
            if let Some(guest) = guest.filter(|_| !service.vars.is_empty()) {
                service.set_port_variable(guest);
            }
            return Some(service);
        }
        let run = stated.or_else(|| {
            let stage = &container.dockerfile.as_ref().filter(|_| may_be_the_server)?.stage;
            self.shell_line(root, [stage.entrypoint.clone(), stage.command.clone()], guesses)
        })?;
        if let Some(guest) = port_in_command(&run).or_else(|| usual_port(&run)) {
            if ports.is_empty() {
                ports.push(Port { host: guest, guest });
            }
            ports.sort_by_key(|port| port.guest != guest);
        }
        Some(Service { ports, ..Service::new(&container.name, &run, folder, source) })
    }

    /// `None` for what cannot run outside the image.
    fn shell_line(&self, root: &Folder, [entrypoint, command]: [Vec<String>; 2], guesses: &Guesses) -> Option<String> {
        let folder = self.folder.as_deref()?;
        let mut words = if is_script(&entrypoint) { command } else { [entrypoint, command].concat() };
        // The packs' databases answer before any service starts.
        if words.first()?.contains("wait") {
            words.drain(..=words.iter().position(|word| word == "--")?);
        }
        let workdir =
            self.container.dockerfile.as_ref().map(|dockerfile| dockerfile.stage.workdir.trim_end_matches('/'));
        let mounts = self.container.mounts().into_iter().filter(|(path, _)| root.source(path) == folder);
        for top in mounts.map(|(_, target)| target).chain(workdir).filter(|top| top.len() > 1) {
            let relative = |word: &String| format!(" {word}").replace(&format!(" {top}/"), " ./")[1..].to_owned();
            words = words.iter().map(relative).collect();
        }
        let line = match &words[..] {
            [shell, option, script] if shell.ends_with("sh") && option.ends_with('c') => script.trim().to_owned(),
            words => words.iter().map(|word| shell_word(word)).collect::<Option<Vec<_>>>()?.join(" "),
        };
        let program = line.split_whitespace().next()?;
        let is_missing =
            |file: &str| file.starts_with('/') || !root.has(&format!("./{folder}/{file}").replace("//", "/"));
        // What a build or an install would have made, such as `dist/main.js`.
        let runs_missing_file = match &Vec::from_iter(line.split_whitespace())[..] {
            ["node" | "sh" | "bash", file, ..] if file.contains('/') => {
                is_missing(file) && is_missing(&format!("{file}.js"))
            }
            ["sh" | "bash"] | ["java", ..] => true,
            _ => {
                program.contains('/')
                    && !program.contains("node_modules/")
                    && !program.contains('=')
                    && is_missing(program)
            }
        };
        let is_compiled = guesses
            .candidates
            .iter()
            .any(|start| start.service.folder == folder && matches!(start.language, Some("go" | "rust" | "dotnet")));
        let is_binary = is_compiled && !["go", "cargo", "dotnet", "make"].contains(&program) || line.ends_with(".dll");
        (!line.contains(UNSET) && !IDLE_PROGRAMS.contains(&program) && !runs_missing_file && !is_binary).then_some(line)
    }

    /// What the container has, the winner of each name first.
    fn variables(&self, root: &Folder, source: &str, guesses: &mut Guesses) -> Vec<Variable> {
        let stated = self.container.environment();
        let mut found =
            Vec::from_iter(stated.iter().map(|(name, value)| Variable::new(name, value, source, Origin::Container)));
        // One that is only passed on has the example's value, if there is any.
        found.retain(|own| own.value != UNSET.to_string() || guesses.vars.iter().all(|known| known.name != own.name));
        for file in self.container.env_files() {
            match dotenv::example_of(root, &file) {
                Some(example) => {
                    example.copy(guesses);
                    found.extend(example.variables(Origin::Example));
                }
                None => guesses.note(
                    source,
                    &format!("{} has no example and is never read; add its variables", root.source(&file)),
                ),
            }
        }
        if let Some(dockerfile) = &self.container.dockerfile {
            let wanted = dockerfile.stage.variables.iter().filter(|(name, _)| IMAGE_VARIABLES.contains(&name.as_str()));
            found.extend(wanted.map(|(name, value)| Variable::new(name, value, &dockerfile.source, Origin::Container)));
        }
        let mut seen = BTreeSet::new();
        found.retain(|variable| seen.insert(variable.name.clone()));
        found.truncate(Guesses::MAX_VARIABLES);
        found
    }

    fn convert_image(&self, source: &str, guesses: &mut Guesses) {
        let Some(dockerfile) = &self.container.dockerfile else {
            return dockerfile::pin_image(self.container.image(), source, guesses);
        };
        dockerfile.pin_versions(guesses);
        if dockerfile.installs_packages {
            guesses
                .note(&dockerfile.source, "not carried over: its system packages; add those that are needed to `apt`");
        }
        if is_script(&dockerfile.stage.entrypoint) || is_script(&arguments(&self.container.keys["entrypoint"])) {
            guesses.note(&dockerfile.source, "not carried over: its entrypoint script");
        }
    }
}

pub fn convert(root: &Folder, own: &[Own], source: &str, guesses: &mut Guesses) {
    let variables = Vec::from_iter(own.iter().map(|code| code.variables(root, source, guesses)));
    // For the whole VM where the containers agree, so that a shell has them too.
    let is_shared = |variable: &Variable| {
        let differs = |other: &Variable| other.name == variable.name && other.value != variable.value;
        !variables.iter().flatten().any(differs) && (variable.name != "PORT" || own.len() == 1)
    };
    let mut services: Vec<Service> = Vec::new();
    for (code, variables) in own.iter().zip(&variables) {
        let (container, name) = (code.container, &code.container.name);
        let stays_out = code.folder.is_none() || guesses.is_start_stated;
        let (shared, single): (Vec<_>, Vec<_>) =
            variables.iter().cloned().partition(|variable| stays_out || is_shared(variable));
        shared.into_iter().for_each(|variable| guesses.replace_variable(variable));
        add_host(container, source, None, Vec::new(), false, guesses);
        if code.folder.is_some() {
            code.convert_image(source, guesses);
        }
        if stays_out {
            if code.folder.is_some() {
                guesses
                    .note(source, &format!("the service `{name}` is not started, because another file says what runs"));
            }
            continue;
        }
        let Some(mut service) = code.service(root, source, guesses) else {
            guesses.note(source, &format!("the service `{name}` is not started, because its command needs its image"));
            continue;
        };
        if service.source != source && !container.keys["command"].is_null() {
            guesses.note(source, &format!("the command of `{name}` needs its image, so the usual one runs"));
        }
        service.vars.retain(|guessed| single.iter().all(|stated| stated.name != guessed.name));
        service.vars.extend(single);
        leave_privileged_port(&mut service);
        service.needs = container.dependencies().map(valid_name).collect();
        let (migration, last_step) = split_off_migration(&service.run);
        if services.iter().any(|other| other.shares_a_port(&service)) {
            guesses.note(source, &format!("the service `{name}` is not started, because another has its port"));
        } else if guesses.may_copy(&format!("`{name}`"), &service.run, source) {
            if let Some(migration) = migration {
                guesses.state_migration(Service::new("migrate", migration, &service.folder, source));
            }
            services.push(Service { run: last_step.to_owned(), ..service.clone() });
        }
    }
    if !services.is_empty() {
        let runs_in = |folder: &str| services.iter().any(|service| service.folder == folder);
        let languages = &guesses.root_languages;
        guesses.candidates.retain(|start| {
            let is_member = runs_in("") && start.language.is_some_and(|language| languages.contains(language));
            !runs_in(&start.service.folder) && !is_member && start.service.port().is_some()
        });
        guesses.is_start_stated = true;
        // The main server tends to need the fewest.
        services.sort_by_key(|service| service.needs.len());
        guesses.services.extend(services);
    }
}

/// In a container the program was root, who alone may listen below 1024.
fn leave_privileged_port(service: &mut Service) {
    let Some(low) = service.port().filter(|port| *port < 1024) else { return };
    let high = low + 8000;
    let number = regex_lite::Regex::new(&format!(r"([ :=]){low}\b")).expect("a number is a pattern");
    service.run = number.replace_all(&service.run, format!("${{1}}{high}")).into_owned();
    service.ports[0].guest = high;
    service.set_port_variable(high);
}

/// Compose splits a string into words, and gives it to no shell.
fn arguments(value: &Value) -> Vec<String> {
    match value.as_str() {
        Some(line) => shlex::split(line).unwrap_or_default(),
        None => items(value).iter().filter_map(scalar).collect(),
    }
}

/// Such a script waits for hosts, changes owners or empties the database, and then runs the command.
fn is_script(entrypoint: &[String]) -> bool {
    entrypoint.iter().any(|word| word.ends_with(".sh") || word.contains("entrypoint"))
}

/// `shlex` alone would quote each `--name=value`.
fn shell_word(word: &str) -> Option<String> {
    let is_plain = word.starts_with('-') && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_=./:,".contains(c));
    if is_plain { Some(word.to_owned()) } else { Some(shlex::try_quote(word).ok()?.into_owned()) }
}
