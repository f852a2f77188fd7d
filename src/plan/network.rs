//! The network's part of a plan. It tightens what the file tightens, and withholds whatever would widen.

use serde_json::{Value, json};

use super::{Action, Change, Desired, Observed, Plan};
use crate::network::allowlist::{Allowlist, Limits};
use crate::network::rule::{Rule, joined};
use crate::settings::Enforcement;

const ALLOW: &str = "network.allow";
const LOCKED: &str = "network.locked";

/// Sets the plan's limits and lists their changes. The steps follow from comparing them with the VM's.
pub(super) fn decide(plan: &mut Plan, desired: &Desired, observed: Option<&Observed>) {
    let asked = desired.project.limits();
    let mut approved = observed.map_or(&desired.consent.remembered, |observed| &observed.limits).clone();
    if observed.is_none() {
        approved.allow.take_if(|allow| allow.public);
    }
    // What the user allowed was for that VM, and for a project that they trusted.
    if let Some(allow) = &mut approved.allow
        && observed.is_none_or(|observed| desired.consent.untrusted && !observed.untrusted)
    {
        allow.by_user.clear();
    }

    let mut allow = match (&asked.allow, &approved.allow) {
        (None, None) => (!desired.consent.stays_open).then(Allowlist::public),
        (Some(only), None) | (None, Some(only)) => Some(only.clone()),
        (Some(asked), Some(approved)) => {
            let mut rules = asked.common_with(approved);
            let is_wider = |name: &str| approved.public && desired.consent.own_presets.contains(name);
            rules.retain(|rule| !rule.preset().is_some_and(is_wider));
            rules.extend(approved.by_user.iter().cloned());
            Some(Allowlist { rules, public: false, ..approved.clone() })
        }
    };
    if let Some(allow) = &mut allow {
        allow.rules.retain(|rule| !rule.needs_consent() || allow.by_user.contains(rule));
        allow.expand(&desired.consent.presets);
    }
    plan.limits = Limits { allow, locked: asked.locked || approved.locked };

    match observed {
        None => describe_new(plan),
        Some(observed) => describe_changes(plan, desired, observed),
    }
    withhold(plan, &asked);
    if plan.limits.allow.is_some() && desired.consent.enforcement == Enforcement::Guest {
        if !plan.limits.locked {
            let remedy = format!("`bothy network lock {}` prevents that", plan.vm);
            plan.warnings.push(format!("a firewall in the guest enforces its network, and root can lift it; {remedy}"));
        } else if observed.is_none_or(|observed| !observed.limits.locked) {
            plan.costs
                .push("A firewall in the guest enforces its network, which takes the lock: there is no sudo.".into());
        }
    }
}

fn describe_new(plan: &mut Plan) {
    let limits = &plan.limits;
    if limits.mode() == "public" {
        plan.costs.push("It reaches the internet, and neither this machine nor your local network.".into());
    } else {
        plan.changes.push(Change::new(ALLOW, Action::Create, (), rules(limits), limits.describe_network()));
    }
    if limits.locked {
        plan.changes.push(Change::new(LOCKED, Action::Create, (), true, "no way to root".to_owned()));
    }
}

pub(super) fn new_enforcement(plan: &Plan, desired: &Desired, observed: &Observed) -> Option<Enforcement> {
    Some(desired.consent.enforcement).filter(|by| plan.limits.allow.is_some() && *by != observed.enforcement)
}

fn describe_changes(plan: &mut Plan, desired: &Desired, observed: &Observed) {
    if let Some(by) = new_enforcement(plan, desired, observed).filter(|_| observed.limits.allow.is_some()) {
        plan.changes.extend(Change::of_value(
            "network.enforcement",
            Action::Restart,
            Some(observed.enforcement),
            Some(by),
        ));
    }
    let (from, to) = (&observed.limits, &plan.limits);
    let change = |action, summary| Change::new(ALLOW, action, rules(from), rules(to), summary);
    match (&from.allow, &to.allow) {
        (None, Some(after)) => {
            plan.changes.push(change(Action::Restart, format!("open → {}", to.describe_network())));
            let loss =
                format!("It loses this machine and your local network; `bothy network open {}` keeps them.", plan.vm);
            plan.costs.extend(after.public.then_some(loss));
        }
        (Some(before), Some(after)) if before.public && !after.public => {
            plan.changes.push(change(Action::Live, format!("public → {}", to.describe_network())));
        }
        (Some(before), Some(after)) => {
            let list = |allow: &Allowlist| Vec::from_iter(allow.rules.iter().cloned());
            plan.changes.extend(Change::of_list(ALLOW, Action::Live, &list(before), &list(after)));
            for (name, hosts) in &after.presets {
                let Some(earlier) = before.presets.get(name).filter(|earlier| *earlier != hosts) else { continue };
                let key = format!("network.presets.{name}");
                let reach = || Change::new(&key, Action::Live, earlier, hosts, "which hosts may be private".to_owned());
                let listed = Change::of_list(&key, Action::Live, &earlier.all(), &hosts.all());
                plan.changes.push(listed.unwrap_or_else(reach));
            }
        }
        (_, None) => {}
    }
    if observed.unconfined {
        let summary = "it was started outside bothy, with an open network; start it confined".to_owned();
        plan.changes.push(Change::new("network", Action::Restart, "open", to.mode(), summary));
    }
    if to.locked && !from.locked {
        let summary = "no way to root, on a fresh system that no former root has touched".to_owned();
        plan.changes.push(Change::new(LOCKED, Action::Rebuild, false, true, summary));
    }
}

fn withhold(plan: &mut Plan, asked: &Limits) {
    let (vm, given) = (&plan.vm, &plan.limits);
    let change = |action, summary| Change::new(ALLOW, action, rules(given), rules(asked), summary);
    match (&asked.allow, &given.allow) {
        (None, Some(allow)) if !allow.public => {
            let summary = format!("{} → public", given.describe_network());
            let change = Change::new(ALLOW, Action::Live, rules(given), "public", summary);
            plan.withheld.push(change.left_to(format!("bothy network public {vm}")));
        }
        (Some(asked), Some(given)) => {
            let more: Vec<&Rule> = asked.rules.iter().filter(|rule| !given.includes(rule)).collect();
            if !more.is_empty() {
                let change = change(Action::Live, format!("+{}", joined(more.iter().copied(), ", +")));
                plan.withheld.push(change.left_to(format!("bothy network allow --vm {vm} {}", joined(more, " "))));
            }
        }
        (None, Some(_)) | (_, None) => {}
    }
    if given.locked && !asked.locked {
        let change = Change::new(LOCKED, Action::Restart, true, false, "give root back".to_owned());
        plan.withheld.push(change.left_to(format!("bothy network unlock {vm}")));
    }
}

fn rules(limits: &Limits) -> Value {
    json!(limits.allow.as_ref().map(|allow| if allow.public { json!("public") } else { json!(allow.rules) }))
}
