//! The binary's description of itself: help, completions, man pages and its version.

use std::path::{Path, PathBuf};

use clap::builder::StyledStr;
use clap::error::{ContextKind, ContextValue};
use serde_json::{Value, json};

use super::ui::{self, Ui};
use crate::error::{Error, Result, unknown_name};
use crate::host::release::{self, Release};
use crate::store::record;

/// The order of `--help`. clap itself has one list for all commands.
const GROUPS: [(&str, &[&str]); 9] = [
    ("Every day", &["up", "exec", "ssh", "open", "ps", "logs", "sync", "down"]),
    ("Setting up", &["init", "recipes", "packs", "shapes", "check", "update", "schema", "config", "doctor"]),
    (
        "VMs and images",
        &["ls", "info", "restart", "rebuild", "patch", "adopt", "rm", "trash", "autostop", "images", "space", "gc"],
    ),
    ("Network and secrets", &["network", "link", "secrets", "ssh-agent", "ports", "forward"]),
    ("Trying things", &["run", "snapshot", "fork", "sandbox"]),
    ("Many VMs", &["pool", "acquire", "renew", "release", "leases", "runners", "host", "move", "engine"]),
    ("Jobs and files", &["code", "jobs", "wait", "kill", "cp", "remote"]),
    ("Coding agents", &["attach", "prompt", "sessions", "mcp", "claude", "desktop", "screenshot"]),
    ("About bothy", &["help", "version", "completions", "man"]),
];

/// Each with what other tools call it.
const OTHER_VERBS: [(&str, &[&str]); 6] = [
    ("up", &["create", "start"]),
    ("down", &["halt", "stop", "suspend"]),
    ("rm", &["delete", "destroy", "remove"]),
    ("ssh", &["enter", "shell"]),
    ("ps", &["status"]),
    ("ls", &["list"]),
];

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print the help of a command
    Help {
        /// The command, such as `network allow`
        command: Vec<String>,
        /// Print JSON, with the commands below it
        #[arg(long)]
        json: bool,
    },
    /// Print the version
    Version {
        /// Ask whether there is a newer release
        #[arg(long)]
        check: bool,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Print a shell's completions
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Print the man page, or write one for each command
    Man {
        /// The folder to write them into, such as ~/.local/share/man/man1
        #[arg(value_name = "DIR")]
        folder: Option<PathBuf>,
    },
}

/// Explains the first group, and only names the commands of the others.
pub fn with_groups(grammar: clap::Command) -> clap::Command {
    let mut template = explained(&grammar, &GROUPS[..1]);
    template += &titled(&grammar, "More, which `bothy help` explains");
    for (title, names) in &GROUPS[1..] {
        template += &ui::wrapped(&format!("  {title:21}{}", names.join(", ")), 80, 23);
        template += "\n";
    }
    with_commands(grammar, &template)
}

fn titled(grammar: &clap::Command, title: &str) -> String {
    format!("\n{heading}{title}:{heading:#}\n", heading = grammar.get_styles().get_header())
}

fn explained(grammar: &clap::Command, groups: &[(&str, &[&str])]) -> String {
    let (name, mut text) = (*grammar.get_styles().get_literal(), String::new());
    for (title, names) in groups {
        text += &titled(grammar, title);
        for command in names.iter().filter_map(|name| grammar.find_subcommand(name)) {
            let about = command.get_about().map(StyledStr::to_string).unwrap_or_default();
            text += &format!("  {name}{:12}{name:#}{about}\n", command.get_name());
        }
    }
    text
}

fn with_commands(grammar: clap::Command, commands: &str) -> clap::Command {
    let options = titled(&grammar, "Options");
    grammar
        .help_template(format!("{{about-with-newline}}\n{{usage-heading}} {{usage}}\n{commands}{options}{{options}}"))
}

/// For a command that bothy knows by another word, that word is a better guess than a similar spelling.
pub fn with_own_verb(mut error: clap::Error) -> clap::Error {
    let typed = error.get(ContextKind::InvalidSubcommand).map(ContextValue::to_string);
    let typed = typed.filter(|typed| std::env::args_os().nth(1).is_some_and(|first| first == **typed));
    if let Some((own, _)) =
        OTHER_VERBS.iter().find(|(_, others)| others.contains(&typed.as_deref().unwrap_or_default()))
    {
        error.insert(ContextKind::SuggestedSubcommand, ContextValue::String((*own).to_owned()));
    }
    error
}

pub fn run(command: Command, mut grammar: clap::Command, dir: &Path, ui: &Ui) -> Result<()> {
    let mut text = Vec::new();
    grammar.build();
    match command {
        Command::Help { command, json } => {
            let all = explained(&grammar, &GROUPS);
            let grammar = with_commands(grammar, &all);
            let mut found = command.iter().try_fold(&grammar, |parent, name| below(parent, name))?.clone();
            // A closed pipe is no reason to say more.
            if json { ui.json(describe(&found)) } else { drop(found.print_long_help()) }
        }
        Command::Version { check, json } => version(check, json, ui)?,
        Command::Completions { shell } => clap_complete::generate(shell, &mut grammar, "bothy", &mut text),
        Command::Man { folder: None } => clap_mangen::Man::new(grammar).render(&mut text)?,
        Command::Man { folder: Some(folder) } => {
            let folder = dir.join(folder);
            fs_err::create_dir_all(&folder)?;
            clap_mangen::generate_to(grammar, &folder)?;
            ui.say(&format!("The man pages are in {}.", folder.display()));
        }
    }
    ui.raw(&text);
    Ok(())
}

fn version(check: bool, json: bool, ui: &Ui) -> Result<()> {
    let (own, os, arch) = (env!("CARGO_PKG_VERSION"), std::env::consts::OS, std::env::consts::ARCH);
    let mut report = json!({"bothy": own, "record_format": record::FORMAT, "os": os, "arch": arch});
    let mut lines = vec![format!("bothy {own}")];
    if let Some(Release { version, page }) = check.then(release::newest).transpose()? {
        let is_newer = own.parse().is_ok_and(|own| version.cmp_precedence(&own).is_gt());
        report["newest"] = json!({"version": version.to_string(), "is_newer": is_newer, "url": page});
        lines.push(match is_newer {
            true => format!("{version} is out{}", page.map(|page| format!(": {page}")).unwrap_or_default()),
            false => "There is no newer release.".to_owned(),
        });
    }
    if json {
        ui.json(report)
    } else {
        lines.iter().for_each(|line| ui.print(line))
    }
    Ok(())
}

fn below<'a>(parent: &'a clap::Command, name: &str) -> Result<&'a clap::Command, Error> {
    parent
        .find_subcommand(name)
        .ok_or_else(|| unknown_name("command", name, parent.get_subcommands().map(clap::Command::get_name)))
}

fn describe(command: &clap::Command) -> Value {
    let argument = |argument: &clap::Arg| {
        json!({
            "name": argument.get_id().as_str(),
            "long": argument.get_long(),
            "short": argument.get_short(),
            "help": argument.get_help().map(StyledStr::to_string),
            "required": argument.is_required_set(),
            "takes_value": argument.get_action().takes_values(),
        })
    };
    json!({
        "name": command.get_name(),
        "about": command.get_about().map(StyledStr::to_string),
        "arguments": Value::from_iter(command.get_arguments().filter(|it| !it.is_hide_set()).map(argument)),
        "commands": Value::from_iter(command.get_subcommands().map(describe)),
    })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn every_command_is_in_a_group_and_fits_80_columns() {
        let grammar = crate::cli::grammar();
        let grouped: BTreeSet<&str> = GROUPS.iter().flat_map(|(_, names)| names.iter().copied()).collect();
        assert_eq!(grouped, grammar.get_subcommands().map(clap::Command::get_name).collect());
        let too_long =
            grammar.get_subcommands().filter(|command| command.get_about().unwrap().to_string().chars().count() > 66);
        assert_eq!(Vec::from_iter(too_long.map(clap::Command::get_name)), [""; 0]);
    }
}
