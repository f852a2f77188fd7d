use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;

use super::ui::local_time;
use super::{Context, VmName, up};
use crate::client::{self, Flags, Request, Target};
use crate::engine::{Key, Vm, network};
use crate::error::{Error, Result};
use crate::guest::user::Place;
use crate::host::{cancel, process};
use crate::network::link::Link;
use crate::network::log::Event;
use crate::network::rule::{Rule, joined};
use crate::progress::Progress;

const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// Show and change what a VM may reach
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show a VM's rules, and what its presets stand for
    Ls {
        #[command(flatten)]
        name: VmName,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Add rules, at once; `up` does not take them away
    Allow(Rules),
    /// Remove rules, and close the connections that they allowed
    Deny(Rules),
    /// Let the VM reach the internet and nothing of yours, as it does by default
    Public(Question),
    /// Let the VM reach everything, this machine and your local network too; this restarts it
    Open(Question),
    /// Take every way to root from the VM's user; this rebuilds the VM
    Lock {
        #[command(flatten)]
        name: VmName,
        #[command(flatten)]
        options: up::Options,
    },
    /// Give root back; this restarts the VM
    Unlock(Question),
    /// Show what the proxy allowed and refused
    Log {
        #[command(flatten)]
        name: VmName,
        /// Keep printing until Ctrl-C
        #[arg(short, long, conflicts_with = "json")]
        follow: bool,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Run a command with every public host allowed, and print the `allow:` list that it needs
    Learn {
        /// The VM [default: the checkout's]
        #[arg(long, value_name = "NAME")]
        vm: Option<String>,
        /// Ask no question
        #[arg(short, long)]
        yes: bool,
        /// The program and its arguments [default: the project's `setup`]
        #[arg(trailing_var_arg = true)]
        argv: Vec<String>,
    },
}

#[derive(clap::Args)]
struct Rules {
    /// A preset, a domain, db.example.com:5432, or host:5432 for a port of this machine
    #[arg(required = true, value_name = "RULE")]
    rules: Vec<String>,
    /// The VM [default: the checkout's]
    #[arg(long, value_name = "NAME")]
    vm: Option<String>,
}

#[derive(clap::Args)]
struct Question {
    #[command(flatten)]
    name: VmName,
    /// Ask no question
    #[arg(short, long)]
    yes: bool,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let ui = context.ui;
    let locked = |name: Option<&str>| context.vm(name)?.locked(ui);
    let changed = match args.command {
        Command::Ls { name, json } => return list(&context.vm(name.get())?, json, context),
        Command::Log { name, follow, json } => return log(&context.vm(name.get())?, follow, json, context),
        Command::Learn { vm, yes, argv } => return learn(context.vm(vm.as_deref())?, argv, yes, context),
        Command::Lock { name, options } => {
            let target = Target::AsItIs(context.vm(name.get())?.name);
            return up::reconcile(
                Request { target, flags: Flags { lock: true, ..Flags::default() } },
                &options,
                context,
            );
        }
        Command::Public(Question { name, yes }) => {
            let vm = context.vm(name.get())?;
            let Some(allow) = &vm.record.allow else {
                let (target, flags) = (Target::AsItIs(vm.name), Flags { confine: true, ..Flags::default() });
                return up::reconcile(Request { target, flags }, &up::Options::answered(yes), context);
            };
            context.approve(yes || allow.public, &format!("Let {} reach every public host?", vm.name))?;
            let mut vm = vm.locked(ui)?;
            client::make_public(&mut vm, ui).map(|()| vm)?
        }
        Command::Allow(Rules { rules, vm }) => {
            let mut vm = locked(vm.as_deref())?;
            client::allow(&mut vm, &rules, ui).map(|()| vm)?
        }
        Command::Deny(Rules { rules, vm }) => {
            let mut vm = locked(vm.as_deref())?;
            client::deny(&mut vm, &rules.iter().map(|rule| rule.parse()).collect::<Result<Vec<Rule>>>()?, ui)
                .map(|()| vm)?
        }
        Command::Open(Question { name, yes }) => {
            let mut vm = locked(name.get())?;
            let reach = "the internet, your local network and this machine's loopback";
            context.approve(
                yes || vm.record.allow.is_none(),
                &restarting(&vm, &format!("Let {} reach {reach}?", vm.name)),
            )?;
            client::open_network(&mut vm, ui).map(|()| vm)?
        }
        Command::Unlock(Question { name, yes }) => {
            let mut vm = locked(name.get())?;
            let question = restarting(&vm, &format!("Give root back to the user of {}?", vm.name));
            context.approve(yes || !vm.record.system.locked, &question)?;
            client::unlock(&mut vm, ui).map(|()| vm)?
        }
    };
    ui.finish();
    ui.say(&format!("The network of {} is now: {}.", changed.name, changed.record.network_status().describe()));
    Ok(())
}

fn restarting(vm: &Vm, question: &str) -> String {
    if vm.is_running() { format!("{question} It restarts.") } else { question.to_owned() }
}

fn list(vm: &Vm, json: bool, context: &Context) -> Result<()> {
    let (ui, status) = (context.ui, vm.record.network_status());
    let allow = vm.record.allow.clone().unwrap_or_default();
    let hosts = |rule: &Rule| rule.preset().and_then(|name| allow.presets.get(name)).map(|hosts| hosts.all());
    let source = |rule: &Rule| if allow.by_user.contains(rule) { "you" } else { "project" };
    let link_row = |link: &Link| {
        let other = vm.machines.engine().find(&Key::Id(link.id))?.map(|(name, _)| name);
        Ok((link.to.clone(), other))
    };
    let links = vm.record.links.iter().map(link_row).collect::<Result<Vec<_>>>()?;
    if json {
        let links = links.iter().map(|(to, other)| json!({"host": to.bare_host(), "port": to.port, "vm": other}));
        let rules = allow.rules.iter().map(|rule| json!({"rule": rule, "from": source(rule), "hosts": hosts(rule)}));
        ui.json(
            json!({"vm": vm.name, "network": status, "rules": Vec::from_iter(rules), "links": Vec::from_iter(links)}),
        );
        return Ok(());
    }
    ui.print(&format!("{}: {}", vm.name, status.describe()));
    if !allow.rules.is_empty() {
        let row = |rule: &Rule| {
            vec![rule.to_string(), source(rule).to_owned(), joined(hosts(rule).unwrap_or_default(), ", ")]
        };
        ui.table(&["RULE", "FROM", "HOSTS"], allow.rules.iter().map(row).collect());
    }
    if !links.is_empty() {
        let rows = links.into_iter().map(|(to, other)| vec![to.to_string(), other.unwrap_or("(removed)".to_owned())]);
        ui.table(&["LINK", "TO"], rows.collect());
    }
    Ok(())
}

fn log(vm: &Vm, follow: bool, json: bool, context: &Context) -> Result<()> {
    let ui = context.ui;
    if json {
        ui.json(
            json!({"vm": vm.name, "events": Vec::from_iter(vm.network_log()?.since(Timestamp::MIN)?.iter().map(client::event_row))}),
        );
        return Ok(());
    }
    let mut shown = Timestamp::MIN;
    loop {
        for Event { time, destination, allowed, reason, remedy, .. } in vm.network_log()?.since(shown)? {
            let (verdict, reason) = (if allowed { "allowed" } else { "refused" }, reason.unwrap_or_default());
            let clock = local_time(time);
            let remedy = remedy.map(|command| format!("; to allow it: {command}")).unwrap_or_default();
            ui.print(format!("{clock}  {verdict}  {destination}  {reason}{remedy}").trim_end());
            shown = time;
        }
        if !follow || ui.stdout_closed() {
            return Ok(());
        }
        std::thread::sleep(POLL_INTERVAL);
        cancel::check()?;
    }
}

fn learn(vm: Vm, mut argv: Vec<String>, yes: bool, context: &Context) -> Result<()> {
    let (ui, vm) = (context.ui, vm.connected(context.ui)?);
    if argv.is_empty() {
        let setup = vm.record.setup.as_ref().ok_or_else(|| {
            Error::usage(format!("{} has no `setup` to learn from", vm.name))
                .hint("name a command: bothy network learn -- npm ci")
        })?;
        argv = vec!["bash".into(), "-ec".into(), setup.script.clone()];
    }
    if vm.record.allow.is_none() {
        ui.note("the network is open, so only programs that follow the proxy variables are seen");
        argv.splice(..0, ["env", "NODE_USE_ENV_PROXY=1"].map(String::from));
    } else if vm.record.limits().mode() != "public" {
        context.approve(yes, &format!("Let everything in {} reach any public host while this runs?", vm.name))?;
    }
    let (began, learning) = (Timestamp::now(), network::learn(&vm)?);
    let user = vm.user()?;
    let mut command = user.connection.entry(user.entry(Place::default(), &argv));
    let finished = process::run(&mut command).limit(Duration::MAX).lines(&|line| ui.output(line))?;
    drop(learning);

    ui.print("network:");
    ui.print(&format!("  allow: {}", json!(client::needed_since(&vm, began)?).to_string().replace(',', ", ")));
    let blocked = Vec::from_iter(network::blocked_since(&vm, began)?);
    if !blocked.is_empty() {
        ui.warn(&format!(
            "these are not public, so only you can allow them: bothy network allow {}",
            blocked.join(" ")
        ));
    }
    if finished.status.success() { Ok(()) } else { Err(Error::failed("the command failed, so the list may be short")) }
}
