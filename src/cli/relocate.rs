use std::collections::BTreeSet;

use super::{Context, VmName, plan_view};
use crate::client::{self, Mover};
use crate::engine::{Fate, Vm};
use crate::error::Result;
use crate::plan::State;
use crate::progress::Progress;
use crate::remote::hosts::LOCAL;

/// Carry a VM to another host, with its snapshots
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    name: VmName,
    /// A host, or `local`
    #[arg(long, value_name = "HOST")]
    to: String,
    /// Move it without a question
    #[arg(short, long)]
    yes: bool,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let (ui, to, vm) = (context.ui, context.on(&args.to)?, context.vm(args.name.get())?);
    let from = vm.machines.store.host.clone().unwrap_or(LOCAL.to_owned());
    let moved = client::relocate(vm, to, &Questions(&args, context), ui)?;
    ui.finish();
    ui.say(&format!("{} is on {}.", moved.vm.name, args.to));
    moved.vm.record.ports.iter().for_each(|port| ui.say(&format!("  {}", plan_view::describe_port(port))));
    moved.trashed.inspect(|id| ui.say(&format!("The old one is {id} in `bothy --on {from} trash`, for a week.")));
    Ok(())
}

struct Questions<'a>(&'a Args, &'a Context<'a>);

impl Mover for Questions<'_> {
    fn ask(&self, vm: &Vm, state: State, fate: &Fate) -> Result<()> {
        let (Self(Args { to, yes, .. }, context), record) = (self, &vm.record);
        let reach = match &record.allow {
            None => vec!["everything".to_owned()],
            Some(allow) => {
                let vouched = allow.presets.values().flat_map(|hosts| &hosts.vouched);
                let rules = allow.rules.iter().chain(&allow.by_user).chain(vouched).map(ToString::to_string);
                allow.public.then(|| "the internet".to_owned()).into_iter().chain(BTreeSet::from_iter(rules)).collect()
            }
        };
        let grants = client::describe_grants(vm)?;
        let lines = [
            (!reach.is_empty(), format!("from there it reaches {}", reach.join(", "))),
            (!grants.is_empty(), format!("that host gets, in its memory: {}", grants.join("; "))),
            (matches!(state, State::Running | State::Suspended), "its programs end, since it boots there".to_owned()),
            (record.snapshots.iter().any(|it| it.is_live()), "its live snapshots keep only their disks".to_owned()),
            (!record.links.is_empty(), "its links end".to_owned()),
        ];
        let lines = Vec::from_iter(lines.into_iter().filter(|(holds, _)| *holds).map(|(_, line)| line));
        context.ui.list(&format!("{} is to move to {to}:", vm.name), &lines);
        fate.warning("the old one").inspect(|warning| context.ui.warn(warning));
        context.approve(*yes, "Go ahead?")
    }

    fn ask_for_hosts(&self, hosts: &BTreeSet<String>) -> Result<()> {
        let Self(Args { yes, .. }, context) = self;
        context.ui.list("Its image takes packages from these, private or not:", &Vec::from_iter(hosts.clone()));
        context.approve(*yes, "Let it reach them from there?")
    }
}
