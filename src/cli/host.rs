use serde_json::json;

use super::{Context, doctor};
use crate::client;
use crate::engine::{Machines, mirror};
use crate::error::Result;
use crate::host::programs;
use crate::progress::Progress;
use crate::remote::hosts::{self, Host, LOCAL};
use crate::remote::{self, install};
use crate::settings::Settings;
use crate::store::Store;

/// Name other machines that run your VMs
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Check a machine that ssh reaches, and give it a name
    Add {
        /// What `--on` calls it
        name: String,
        /// As for ssh, such as me@big.example or a host of your ssh config
        destination: String,
        /// Install this bothy there without a question
        #[arg(short, long)]
        yes: bool,
        /// Install the programs that it lacks with its package manager, without a question
        #[arg(long)]
        install_deps: bool,
    },
    /// List the hosts, without connecting to any
    Ls {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Make new VMs on this host from now on
    Use {
        /// A host, or `local`
        name: String,
    },
    /// Give a host the bothy that this machine has
    Upgrade {
        /// The host
        name: String,
    },
    /// Forget a host; its VMs run on
    Rm {
        /// The host
        name: String,
    },
}

/// Serve a client that has named this machine as a host
#[derive(clap::Args)]
#[group(id = "mode", required = true, args = ["stdio", "protocol", "install_deps"])]
pub struct EngineArgs {
    /// Speak on stdin and stdout
    #[arg(long, requires = "client")]
    stdio: bool,
    /// Whose VMs it serves
    #[arg(long, value_name = "ID")]
    client: Option<String>,
    /// Print the version that a client has to have too
    #[arg(long)]
    protocol: bool,
    /// Install the programs that VMs need with the package manager
    #[arg(long)]
    install_deps: bool,
}

pub fn engine(args: EngineArgs, ui: &super::Ui) -> Result<()> {
    match args.client.filter(|_| args.stdio) {
        Some(client) => remote::become_engine(&Store::locate()?, &client)?,
        None if args.install_deps => {
            let store = Store::locate()?;
            let machines = Machines::new(store.clone(), Settings::load(&store.config_dir)?);
            programs::install(&client::host_programs(&machines)?)?;
        }
        None => ui.print(&install::version()),
    }
    Ok(())
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let (ui, store) = (context.ui, &context.machines.store);
    let far = |name: &str| hosts::named(store, name).and_then(|store| Ok((hosts::read(&store)?, store)));
    match args.command {
        Command::Add { name, destination, yes, install_deps } => add(&name, destination, (yes, install_deps), context)?,
        Command::Ls { json } => list(json, context)?,
        Command::Use { name } => {
            hosts::set_usual(store, hosts::named(store, &name)?.host.as_deref())?;
            ui.say(&format!("New VMs are made on {name}. A checkout that has one keeps it where it is."));
        }
        Command::Upgrade { name } => {
            let (Host { destination, .. }, store) = far(&name)?;
            ui.step(&format!("Installing bothy on {name}"));
            let survey = install::survey(&destination)?;
            let program = match (survey.check_takes_this_bothy(), survey.program) {
                (Err(_), Some(installed_by_hand)) => installed_by_hand,
                (fits, _) => fits.and_then(|()| install::upload(&destination))?,
            };
            hosts::write(&store, &Host { destination, program })?;
            ui.finish();
            ui.say(&format!("{name} has this bothy."));
        }
        Command::Rm { name } => {
            let (Host { destination, .. }, store) = far(&name)?;
            hosts::forget(&store)?;
            ui.say(&format!(
                "{name} is forgotten, and its VMs run on. To undo it: bothy host add {name} {destination}"
            ));
        }
    }
    Ok(())
}

fn add(name: &str, destination: String, (yes, install_deps): (bool, bool), context: &Context) -> Result<()> {
    let (ui, store) = (context.ui, context.machines.store.on(Some(name)));
    hosts::check_new(&store, name, &destination)?;
    ui.step(&format!("Looking at {destination}"));
    let survey = install::survey(&destination)?;
    ui.finish();
    let program = survey.program.clone().map_or_else(
        || {
            survey.check_takes_this_bothy()?;
            ui.say(&format!("{destination} has no bothy that fits this one."));
            context.approve(yes, "Copy this one to ~/.local/lib/bothy there?")?;
            ui.step("Installing bothy");
            install::upload(&destination)
        },
        Ok,
    )?;
    let host = Host { destination, program };
    hosts::write(&store, &host)?;
    let mut findings = remote::examine(&store)?;
    ui.finish();
    if let Some(lack) = findings.iter().find(|finding| finding.may_lack_programs()) {
        let asks = ui.can_ask() && !yes && !install_deps;
        if asks {
            ui.list(&format!("On {name}, {}", lack.message), &lack.fix);
        }
        if install_deps || (asks && ui.confirm("Install what is missing there?")?) {
            install::install_programs(&host, ui.can_ask())?;
            findings = remote::examine(&store)?;
        }
    }
    ui.say(&format!("{name} is added. To use it: bothy --on {name} up"));
    doctor::show(&findings, false, ui)
}

fn list(json: bool, Context { ui, machines, .. }: &Context) -> Result<()> {
    let usual = hosts::usual(&machines.store)?;
    let row = |name: Option<String>| {
        let store = machines.store.on(name.as_deref());
        let destination = name.as_ref().map(|_| hosts::read(&store)).transpose()?.map(|host| host.destination);
        let vms = mirror::all(&store)?.iter().filter(|(_, record)| record.spare.is_none()).count();
        Ok((name == usual, name.unwrap_or(LOCAL.to_owned()), destination, vms))
    };
    let names = std::iter::once(None).chain(machines.store.host_names()?.into_iter().map(Some));
    let rows = names.map(row).collect::<Result<Vec<_>>>()?.into_iter();
    if json {
        let rows = rows.map(|(used, name, to, vms)| json!({"name": name, "destination": to, "vms": vms, "used": used}));
        ui.json(json!({"hosts": Vec::from_iter(rows)}));
    } else {
        let cells = rows.map(|(is_usual, name, destination, vms)| {
            vec![name, destination.unwrap_or("-".into()), vms.to_string(), if is_usual { "yes" } else { "" }.into()]
        });
        ui.table(&["NAME", "DESTINATION", "VMS", "GETS NEW VMS"], cells.collect());
    }
    Ok(())
}
