//! The user's commands on a VM's network: what it has reached, and the changes that only they make.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::apply::carry_out;
use super::claim::Claimed;
use super::remembered::Remembered;
use super::{checkout, consent};
use crate::engine::Vm;
use crate::error::{Error, Result};
use crate::network::allowlist::Allowlist;
use crate::network::destination::Destination;
use crate::network::link::Link;
use crate::network::log::Event;
use crate::network::rule::{Rule, joined};
use crate::plan::Operation;
use crate::progress::Progress;
use crate::project;

/// A preset may be that of a pack which only the project file has so far.
fn parse_rules(vm: &Vm, texts: &[String]) -> Result<Vec<Rule>> {
    let mut packs = vm.record.system.contents.preset_packs().to_vec();
    let in_file = checkout::checkout_of(vm)?.and_then(|checkout| checkout::project_of(vm.machines, &checkout).ok());
    packs.extend(in_file.into_iter().flat_map(|project| project.preset_packs(&vm.machines.catalog)));
    let parse = |text: &String| match Destination::parse(text, 80).filter(|it| it.vm().is_some()) {
        Some(other) => Err(Error::usage(format!("{text} is another VM")).hint(format!(
            "to reach it: bothy link {} {}:{}",
            vm.name,
            other.vm().unwrap_or_default(),
            other.port
        ))),
        None => project::allow_rule(text, &packs, &vm.machines.catalog).map_err(|mut error| {
            if vm.record.system.contents.container.is_some() && error.message.contains("comes with the pack") {
                error.hints = vec!["with `from`, name it under `network.allow` and run `bothy up`".to_owned()];
            }
            error
        }),
    };
    texts.iter().map(parse).collect()
}

pub fn allow(vm: &mut Claimed, rules: &[String], progress: &dyn Progress) -> Result<()> {
    let added = Allowlist::from_iter(parse_rules(vm, rules)?);
    let mut allow = allowlist(vm)?;

    allow.presets.extend(consent::presets(vm.machines, [&added], Some(&vm.record.system.build))?);
    allow.rules.extend(added.rules.clone());
    allow.by_user.extend(added.rules.clone());
    Remembered::of(vm)
        .change(|limits| limits.allow.iter_mut().for_each(|own| own.rules.extend(added.rules.clone())))?;
    carry_out(vm, Operation::SetRules(allow), progress).map(drop)
}

pub fn deny(vm: &mut Claimed, rules: &[Rule], progress: &dyn Progress) -> Result<()> {
    let mut allow = allowlist(vm)?;
    if let Some(unknown) = rules.iter().find(|rule| !allow.rules.contains(rule)) {
        let error = Error::not_found(format!("{} has no rule {unknown}", vm.name));
        return Err(error.hint(match allow.public {
            true => "it reaches every public host; `network: allow:` in .project.yaml narrows that".to_owned(),
            false => format!("its rules are: {}", joined(&allow.rules, ", ")),
        }));
    }
    allow.rules.retain(|rule| !rules.contains(rule));
    allow.by_user.retain(|rule| !rules.contains(rule));
    allow.expand(&allow.presets.clone());
    Remembered::of(vm).change(|limits| {
        limits.allow.iter_mut().for_each(|own| own.rules.retain(|rule| !rules.contains(rule)));
    })?;
    carry_out(vm, Operation::SetRules(allow), progress).map(drop)
}

/// The rules that cover what it has reached since `start`, as presets where there are any.
pub fn needed_since(vm: &Vm, start: Timestamp) -> Result<BTreeSet<Rule>> {
    let catalog = &vm.machines.catalog;
    let names =
        catalog.package_presets(vm.record.system.contents.preset_packs())?.into_iter().chain(catalog.service_presets());
    let every = Allowlist::from_iter(names.map(Rule::Preset));
    let presets = consent::presets(vm.machines, [&every], Some(&vm.record.system.build))?;
    let events = vm.network_log()?.since(start)?;
    let needed = events
        .iter()
        .filter(|event| event.allowed && event.reason.is_none() && event.destination.vm().is_none())
        .map(|event| {
            let preset =
                presets.iter().find(|(_, hosts)| hosts.all().iter().any(|rule| rule.covers(&event.destination)));
            preset.map_or_else(|| event.destination.rule(), |(name, _)| name.clone()).parse()
        });
    needed.collect()
}

pub fn allowlist(vm: &Vm) -> Result<Allowlist> {
    vm.record.allow.clone().ok_or_else(|| {
        Error::in_the_way(format!("the network of {} is open, so it has no rules", vm.name))
            .hint(format!("`bothy network public {}` keeps it from this machine and your local network", vm.name))
    })
}

/// For a VM that is not open. The user's own rules stay.
pub fn make_public(vm: &mut Claimed, progress: &dyn Progress) -> Result<()> {
    let old = allowlist(vm)?;
    if old.public {
        return Ok(());
    }
    let mut allow = Allowlist { public: true, rules: old.by_user.clone(), ..old.clone() };
    allow.expand(&old.presets);
    Remembered::of(vm).change(|limits| limits.allow = None)?;
    carry_out(vm, Operation::SetRules(allow), progress).map(drop)
}

/// Returns what it calls that port.
pub fn link(vm: &mut Claimed, other: &Vm, port: u16, progress: &dyn Progress) -> Result<Destination> {
    if other.record.id == vm.record.id {
        return Err(Error::usage(format!("{} reaches its own ports as localhost", vm.name)));
    }
    let to = Destination::of_vm(&other.name, port);
    let to = to.ok_or_else(|| Error::usage(format!("a VM named {} cannot be linked to", other.name)))?;
    let others = vm.record.links.iter().filter(|link| link.to != to).cloned();
    let links = others.chain([Link { to: to.clone(), id: other.record.id }]).collect();
    carry_out(vm, Operation::SetLinks(links), progress).map(|_| to)
}

/// The other VM may be gone.
pub fn unlink(vm: &mut Claimed, other: &str, port: u16, progress: &dyn Progress) -> Result<()> {
    let mut links = vm.record.links.clone();
    links.retain(|link| (link.to.vm(), link.to.port) != (Some(other), port));
    if links == vm.record.links {
        let error = Error::not_found(format!("{} has no link to {other}:{port}", vm.name));
        return Err(error.hint(format!("`bothy network ls {}` shows its links", vm.name)));
    }
    carry_out(vm, Operation::SetLinks(links), progress).map(drop)
}

/// Restarts it if it runs.
pub fn open_network(vm: &mut Claimed, progress: &dyn Progress) -> Result<()> {
    Remembered::of(vm).change(|limits| limits.allow = None)?;
    carry_out(vm, Operation::OpenNetwork, progress).map(drop)
}

/// Restarts it if it runs.
pub fn unlock(vm: &mut Claimed, progress: &dyn Progress) -> Result<()> {
    Remembered::of(vm).change(|limits| limits.locked = false)?;
    carry_out(vm, Operation::Unlock, progress).map(drop)
}

/// One line of a network log, as scripts and agents read it.
pub fn event_row(Event { time, destination, allowed, reason, remedy, .. }: &Event) -> Value {
    let (host, port) = (destination.bare_host(), destination.port);
    json!({"time": time, "host": host, "port": port, "allowed": allowed, "reason": reason, "remedy": remedy})
}
