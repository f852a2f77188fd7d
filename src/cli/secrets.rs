use std::io::Read;

use serde_json::json;

use super::{Context, VmName};
use crate::client::{self, SecretRow};
use crate::error::{Error, Result};
use crate::network::destination::Destination;
use crate::progress::Progress;
use crate::project;
use crate::secrets::{MAX_VALUE_BYTES, Reference, Route, Vault};

/// Say where secrets come from, and which VM may have them
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Set a secret, for any VM that is granted it or for one
    Set(Set),
    /// List secrets, without their values
    Ls {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Remove a secret, also from running VMs
    Rm {
        /// The secret's name
        name: String,
        /// Only take it from this VM
        #[arg(long, value_name = "NAME")]
        vm: Option<String>,
    },
    /// Fetch a VM's secrets anew, and hand them over
    Sync {
        #[command(flatten)]
        name: VmName,
    },
}

#[derive(clap::Args)]
struct Set {
    /// The name under `secrets:`, and of the variable in the VM
    name: String,
    /// env:NAME, file:PATH, cmd:COMMAND, op://… or keychain:SERVICE [default: ask for the value, or read stdin]
    #[arg(value_name = "REF")]
    reference: Option<String>,
    /// Set it for this VM alone, and grant it
    #[arg(long, value_name = "NAME")]
    vm: Option<String>,
    /// Keep it out of the VM, and add it to HTTPS requests to this host; repeat it for more
    #[arg(long, value_name = "HOST", value_delimiter = ',', value_parser = parse_host)]
    host: Vec<Destination>,
    /// With --host: only for requests that read
    #[arg(long, requires = "host")]
    read_only: bool,
    /// Deliver it as this file in the project, held in memory
    #[arg(long, value_name = "PATH", conflicts_with = "host")]
    path: Option<String>,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let ui = context.ui;
    let done = match args.command {
        Command::Ls { json } => return list(json, context),
        Command::Set(args) => set(args, context)?,
        Command::Rm { name, vm: Some(vm) } => {
            match waiting_vault(&vm, context)? {
                Some(vault) if vault.remove(&name, ui)? => {}
                _ => client::remove_secret(&mut context.named(&vm)?.locked(ui)?, &name, ui)?,
            }
            format!("{vm} no longer has {name}.")
        }
        Command::Rm { name, vm: None } => {
            client::remove_shared_secret(&Vec::from_iter(context.every_host()), &name, ui)?;
            format!("Removed {name}.")
        }
        Command::Sync { name } => {
            let mut vm = context.vm(name.get())?.connected(ui)?.locked(ui)?;
            client::sync_secrets(&mut vm, ui)?;
            format!("The secrets of {} are up to date; programs that are running keep what they read.", vm.name)
        }
    };
    ui.finish();
    ui.say(&done);
    Ok(())
}

fn set(Set { name, reference, vm, host, read_only, path }: Set, context: &Context) -> Result<String> {
    let (ui, machines) = (context.ui, &context.machines);
    project::check_var_name(&name)?;
    let route = match path {
        Some(path) => Route::file(&path)?,
        None if host.is_empty() => Route::Variable,
        None => Route::Bound { hosts: host.into_iter().collect(), read_only },
    };
    let waiting = vm.as_deref().map(|vm| waiting_vault(vm, context)).transpose()?.flatten();
    let vm = vm.filter(|_| waiting.is_none()).map(|vm| context.named(&vm)).transpose()?;
    let (reference, typed) = match reference {
        Some(text) => (Reference::parse(&text, &context.dir)?, None),
        None => (Reference::Stored, Some(ask_for_value(&name, context)?)),
    };
    let summary = format!("Set {name}, {}", route.describe());
    Ok(match (vm, waiting) {
        (Some(vm), _) => {
            let mut vm = vm.locked(ui)?;
            let start_misses_it = !matches!(route, Route::File(_)) && vm.record.start.is_some() && vm.is_running();
            match client::set_secret(&mut vm, &name, (reference, typed.as_deref()), route, ui)? {
                true if start_misses_it => {
                    format!("{summary}, and granted it to {0}.\n`start` gets it after `bothy restart {0}`.", vm.name)
                }
                true => format!("{summary}, and granted it to {}.", vm.name),
                false => format!("{summary}. {} gets it at `bothy up`, once its `secrets:` names it.", vm.name),
            }
        }
        (None, Some(vault)) => {
            vault.set(&name, reference, route, typed.as_deref(), ui)?;
            format!("{summary}, for the VM that `bothy up` makes here.")
        }
        (None, None) => {
            Vault::shared(&machines.store).set(&name, reference, route, typed.as_deref(), ui)?;
            Vec::from_iter(context.every_host().map(|it| client::spread_secret(it, &name, ui)))
                .into_iter()
                .collect::<Result<()>>()?;
            format!("{summary}. `bothy up` asks before a VM first gets it.")
        }
    })
}

/// For a name that no VM has yet, and that this checkout's is to get.
fn waiting_vault<'a>(vm: &str, context: &'a Context) -> Result<Option<Vault<'a>>> {
    let Some(checkout) = context.find_checkout()? else { return Ok(None) };
    let machines = &context.machines;
    let is_to_come = client::name_to_come(machines, &checkout).is_ok_and(|name| name.as_deref() == Some(vm));
    is_to_come.then(|| machines.waiting_vault(&checkout.root)).transpose()
}

fn ask_for_value(name: &str, context: &Context) -> Result<Vec<u8>> {
    let mut value = Vec::new();
    match context.ui.can_ask() {
        true => value = context.ui.ask_hidden(&format!("The value of {name}"))?.into_bytes(),
        false => drop(std::io::stdin().take(MAX_VALUE_BYTES as u64 + 1).read_to_end(&mut value)?),
    }
    match value.len() {
        0 => Err(Error::usage("the value is empty").hint("type it on a terminal, pipe it in, or give a reference")),
        length if length > MAX_VALUE_BYTES => {
            Err(Error::usage(format!("the value is over {} KiB", MAX_VALUE_BYTES >> 10)))
        }
        _ => Ok(value),
    }
}

fn parse_host(text: &str) -> Result<Destination> {
    Destination::parse(text, 443)
        .filter(|_| !text.contains(['@', '?', '#']))
        .ok_or_else(|| Error::usage("it is not one exact host; write it like api.example.com or git.example.com:8443"))
}

fn list(json: bool, context: &Context) -> Result<()> {
    let (ui, rows) = (context.ui, client::secret_rows(&context.machines)?);
    if json {
        ui.json(json!({"secrets": rows}));
    } else if rows.is_empty() {
        ui.say("There are no secrets. `bothy secrets set NAME` adds one.");
    } else {
        let cells = |row: &SecretRow| {
            vec![
                row.name.clone(),
                row.vm.clone().unwrap_or_else(|| "any VM".to_owned()),
                if row.granted_to.is_empty() { "-".to_owned() } else { row.granted_to.join(", ") },
                row.reference.clone().unwrap_or_else(|| "not set".to_owned()),
                row.route.as_ref().map(Route::describe).unwrap_or_default(),
            ]
        };
        ui.table(&["NAME", "FOR", "GRANTED TO", "FROM", "DELIVERED"], rows.iter().map(cells).collect());
    }
    Ok(())
}
