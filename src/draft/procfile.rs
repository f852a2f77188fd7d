//! `Procfile.dev`, which says what runs, and `Procfile`, whose `web` gives way to a development server.

use super::command::{migrates, port_in_command, split_off_migration, usual_port};
use super::guesses::Guesses;
use super::repository::Folder;
use super::services::Service;
use super::start::{Rank, Start};

const MAX_PROCESSES: usize = 12;
const COMPILED_LANGUAGES: [&str; 4] = ["go", "rust", "java", "dotnet"];
const BUILD_TOOLS: [&str; 8] = ["go", "cargo", "mvn", "./mvnw", "gradle", "./gradlew", "dotnet", "make"];
/// A platform runs these only when asked.
const INTERACTIVE: [&str; 4] = ["console", "shell", "rake", "test"];

pub fn detect_for_development(root: &Folder, guesses: &mut Guesses) {
    let services = services(root, "Procfile.dev", guesses);
    if !services.is_empty() {
        guesses.candidates.clear();
        guesses.is_start_stated = true;
        guesses.services.extend(services);
    }
}

pub fn detect_for_deployment(root: &Folder, guesses: &mut Guesses) {
    for service in services(root, "Procfile", guesses) {
        if needs_buildpack(&service.run, guesses) {
            guesses.note(
                &service.source,
                &format!("`{}` runs what a deployment builds, so it was left out", service.name),
            );
        } else if service.name != "web" {
            guesses.services.push(service);
        } else if service.run.contains("runserver") {
            guesses.candidates.push(Start { language: Some("python"), ..Start::of(Rank::Stated, service) });
        } else {
            guesses.candidates.push(Start::of(Rank::Deployment, service));
        }
    }
}

/// Migrations are taken out of them, so that all can wait for those.
fn services(root: &Folder, file: &str, guesses: &mut Guesses) -> Vec<Service> {
    let Some(text) = root.text(file).filter(|_| !guesses.runs_in_docker) else { return Vec::new() };
    let processes =
        text.lines().filter_map(|line| line.split_once(':')).map(|(name, command)| (name.trim(), command.trim()));
    let processes = processes.filter(|(name, command)| !name.starts_with('#') && !command.is_empty());
    let (mut services, mut passed_over) = (Vec::new(), Vec::new());
    for (name, command) in processes.take(MAX_PROCESSES) {
        let (migration, run) = split_off_migration(command);
        let only_migrates = name != "web" && (migrates(run) || (name == "release" && migrates(command)));
        if INTERACTIVE.contains(&name) || (!only_migrates && (name == "release" || guesses.is_start_stated)) {
            passed_over.push(format!("`{name}`"));
        } else if guesses.may_copy(&format!("`{name}`"), command, file) {
            if let Some(migration) = if only_migrates { Some(command) } else { migration } {
                guesses.state_migration(Service::new("migrate", migration, "", file));
            }
            services.extend((!only_migrates).then(|| with_port(Service::new(name, run, "", file), root, guesses)));
        }
    }
    if !passed_over.is_empty() {
        guesses.note(file, &format!("not started: {}", passed_over.join(", ")));
    }
    services
}

fn with_port(mut service: Service, root: &Folder, guesses: &Guesses) -> Service {
    let usual = usual_port(&service.run);
    let fixed = port_in_command(&service.run).or(usual.filter(|_| !service.run.contains("PORT")));
    if fixed.is_some() || service.name != "web" {
        return service.listening_on(fixed);
    }
    let mut in_root = guesses.candidates.iter().filter(|start| start.service.folder.is_empty());
    let foremans = if ["ruby", "node"].iter().any(|pack| guesses.root_languages.contains(pack)) { 3000 } else { 5000 };
    let port = guesses.port_variable(root).or(usual).or_else(|| in_root.find_map(|start| start.service.port()));
    service.set_port_variable(port.unwrap_or(foremans));
    service.listening_on(port.or(Some(foremans)))
}

fn needs_buildpack(command: &str, guesses: &Guesses) -> bool {
    let program = command.split(' ').next().unwrap_or_default();
    let is_compiled = !guesses.root_languages.is_empty()
        && guesses.root_languages.iter().all(|pack| COMPILED_LANGUAGES.contains(pack));
    program.contains("heroku-") || (is_compiled && !BUILD_TOOLS.contains(&program))
}
