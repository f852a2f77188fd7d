use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde_json::json;

use super::Context;
use super::ui::{Ui, home_as_tilde};
use crate::client;
use crate::error::{Error, Result};
use crate::progress::Progress;
use crate::project::{self, Checkout};
use crate::sandbox::{NetworkOptions, Options, Place, Sandbox};

/// Run a command here, with only one repository writable (Linux)
#[derive(clap::Args)]
pub struct Args {
    /// Where to start; the repository around it is writable [default: the current folder]
    #[arg(value_name = "DIR")]
    folder: Option<PathBuf>,
    /// Show what the sandbox would be, and start nothing
    #[arg(long)]
    preview: bool,
    /// Print the preview as JSON
    #[arg(long, requires = "preview")]
    json: bool,
    /// Give it no network
    #[arg(long, conflicts_with = "allow")]
    offline: bool,
    /// Add a preset, domain or host:port to the allowlist, for this run
    #[arg(long, value_name = "RULE", value_delimiter = ',')]
    allow: Vec<String>,
    /// Approve the project file's network, also where it is wider than before
    #[arg(long)]
    approve_network: bool,
    /// Keep /tmp on disk instead of in memory
    #[arg(long)]
    disk_tmp: bool,
    /// Save no recovery copy of the git metadata
    #[arg(long)]
    no_git_save: bool,
    /// Let `git push` run
    #[arg(long)]
    allow_git_push: bool,
    /// Let it use your ssh agent
    #[arg(long)]
    ssh_agent: bool,
    /// Let it read a hidden file or folder, or use a socket
    #[arg(long, value_name = "PATH")]
    expose: Vec<PathBuf>,
    /// Keep a variable that would be removed
    #[arg(long, value_name = "NAME")]
    keep_env: Vec<String>,
    /// The program and its arguments, which no shell reads [default: your shell]
    #[arg(last = true)]
    argv: Vec<OsString>,
}

pub fn run(args: Args, outer_project: bool, context: &Context) -> Result<()> {
    let (ui, machines) = (context.ui, &context.machines);
    let start = args.folder.map_or(context.dir.clone(), |folder| context.dir.join(folder));
    if !start.is_dir() {
        return Err(Error::usage(format!("{} is not a folder", start.display()))
            .hint("a command goes after two dashes: bothy sandbox -- COMMAND"));
    }
    let checkout = project::find(&start, outer_project)?;
    let place = Place::find(&start, checkout.as_ref(), &machines.store)?;
    let project =
        client::project_of(machines, &checkout.unwrap_or_else(|| Checkout { root: place.root.clone(), file: None }))?;
    // The host's tools need no pack, so every preset will do.
    let rule =
        |text: &String| project::allow_rule(text, &Vec::from_iter(machines.catalog.pack_names()), &machines.catalog);
    let allow = args.allow.iter().map(rule).collect::<Result<_>>()?;
    let options = Options {
        argv: args.argv,
        network: NetworkOptions { offline: args.offline, approve: args.approve_network, allow },
        save_git: !args.no_git_save,
        allow_git_push: args.allow_git_push,
        disk_tmp: args.disk_tmp,
        ssh_agent: args.ssh_agent,
        exposed: args.expose.iter().map(|path| context.dir.join(path)).collect(),
        kept_variables: args.keep_env,
    };
    let sandbox = Sandbox::plan(&machines.store, &machines.catalog, place, project, options)?;

    sandbox.warnings().for_each(|warning| ui.warn(warning));
    if args.preview {
        if args.json {
            preview_as_json(&sandbox, ui)
        } else {
            preview(&sandbox, ui)
        }
        return Ok(());
    }
    if sandbox.options.argv.is_empty() || args.approve_network {
        let (writable, network) = (listed(&sandbox.place.writable()), sandbox.network.limits.describe_network());
        ui.note(&format!("writable: {writable}; network: {network}"));
    }
    std::process::exit(sandbox.run(ui)?.into())
}

fn preview(sandbox: &Sandbox, ui: &Ui) {
    let options = &sandbox.options;
    let either = |flag: bool, yes: &str, no: &str| if flag { yes } else { no }.to_owned();
    let lines = [
        ("writable", listed(&sandbox.place.writable())),
        ("read-only", listed(&sandbox.read_only_git_paths())),
        ("hidden", listed(&sandbox.hidden_paths())),
        ("network", sandbox.network.limits.describe_network()),
        ("/tmp", either(options.disk_tmp, "on disk", "in memory")),
        ("git copy", either(sandbox.saves_git(), "saved first", "none")),
        ("git push", either(options.allow_git_push, "allowed", "blocked")),
    ];
    lines.iter().for_each(|(name, value)| ui.print(&format!("{name:<11}{value}")));
}

fn preview_as_json(sandbox: &Sandbox, ui: &Ui) {
    let texts = |paths: Vec<&Path>| Vec::from_iter(paths.iter().map(|path| path.display().to_string()));
    let limits = &sandbox.network.limits;
    ui.json(json!({
        "writable": texts(sandbox.place.writable()),
        "read_only": texts(sandbox.read_only_git_paths()),
        "hidden": texts(sandbox.hidden_paths()),
        "network": {"mode": limits.mode(), "allow": limits.allow.as_ref().map(|allow| &allow.rules)},
        "disk_tmp": sandbox.options.disk_tmp,
        "git_save": sandbox.saves_git(),
        "git_push": sandbox.options.allow_git_push,
        "warnings": Vec::from_iter(sandbox.warnings()),
    }));
}

fn listed(paths: &[&Path]) -> String {
    if paths.is_empty() {
        "-".to_owned()
    } else {
        Vec::from_iter(paths.iter().map(|path| home_as_tilde(path))).join(", ")
    }
}
