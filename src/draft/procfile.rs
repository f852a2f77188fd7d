//! `Procfile.dev`, all of whose processes run, and `Procfile`, of which only `web` does.

use super::guesses::Guesses;
use super::repository::Folder;
use super::start::{Rank, Start, port_in_command};

const MAX_PROCESSES: usize = 8;
const COMPILED_LANGUAGES: [&str; 4] = ["go", "rust", "java", "dotnet"];
const BUILD_TOOLS: [&str; 8] = ["go", "cargo", "mvn", "./mvnw", "gradle", "./gradlew", "dotnet", "make"];

pub fn detect(root: &Folder, guesses: &mut Guesses) {
    let Some(file) = root.first_of(&["Procfile.dev", "Procfile"]) else { return };
    let text = root.text(file).unwrap_or_default();
    let is_for_development = file == "Procfile.dev";
    let processes =
        text.lines().filter_map(|line| line.split_once(':')).map(|(name, command)| (name.trim(), command.trim()));
    let wanted = processes.filter(|&(name, command)| {
        !name.starts_with('#') && !command.is_empty() && (name == "web" || (is_for_development && name != "release"))
    });

    let rank = if is_for_development { Rank::Stated } else { Rank::Deployment };
    let mut start = Start { commands: Vec::new(), ..Start::new(rank, root, file, "") };
    for (name, command) in wanted.take(MAX_PROCESSES) {
        if !is_for_development && needs_buildpack(command, guesses) {
            guesses.note(file, "`web` runs what a deployment builds, so it was left out");
        } else if guesses.may_copy(&format!("`{name}`"), command, file) {
            let mut line = with_python_packages(command, guesses.python_prefix);
            if let Some(port) = port_in_command(command) {
                start.ports.push(port);
            } else if name == "web" {
                let usual =
                    if ["ruby", "node"].iter().any(|pack| guesses.root_languages.contains(pack)) { 3000 } else { 5000 };
                start.ports.push(guesses.port_variable().unwrap_or(usual));
                if guesses.port_variable().is_none() {
                    line = format!("export PORT={usual} && {line}");
                }
            }
            start.commands.push(line);
        }
    }
    if !start.commands.is_empty() {
        guesses.candidates.push(start);
    }
}

/// `uv run` and its like start one program, where a process may be any line of shell.
fn with_python_packages(command: &str, prefix: &str) -> String {
    let program = command.split(' ').next().unwrap_or_default();
    let needs_shell = command.contains([';', '&', '|']) || program.contains('=') || program == "exec";
    match shlex::try_quote(command) {
        Ok(line) if needs_shell && prefix.ends_with(" run ") => format!("{prefix}bash -c {line}"),
        _ => format!("{prefix}{command}"),
    }
}

fn needs_buildpack(command: &str, guesses: &Guesses) -> bool {
    let program = command.split(' ').next().unwrap_or_default();
    let is_compiled = !guesses.root_languages.is_empty()
        && guesses.root_languages.iter().all(|pack| COMPILED_LANGUAGES.contains(pack));
    program.contains("heroku-") || (is_compiled && !BUILD_TOOLS.contains(&program))
}
