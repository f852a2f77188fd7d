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
    // What the user allowed was for that VM, and for a project that they trusted.
    if let Some(allow) = &mut approved.allow
        && observed.is_none_or(|observed| desired.consent.untrusted && !observed.untrusted)
    {
        allow.by_user.clear();
    }

    let mut allow = match (&asked.allow, &approved.allow) {
        (None, None) => None,
        (Some(only), None) | (None, Some(only)) => Some(only.clone()),
        (Some(asked), Some(approved)) => {
            let rules = asked.common_with(approved).union(&approved.by_user).cloned().collect();
            Some(Allowlist { rules, ..approved.clone() })
        }
    };
    if let Some(allow) = &mut allow {
        allow.rules.retain(|rule| !rule.needs_consent() || allow.by_user.contains(rule));
        allow.expand(&desired.consent.presets);
    }
    plan.limits = Limits { allow, locked: asked.locked || approved.locked };

    match observed {
        None => describe_new(plan),
        Some(observed) => describe_changes(plan, observed),
    }
    withhold(plan, &asked);
    if plan.limits.allow.is_some() && !plan.limits.locked && desired.consent.enforcement == Enforcement::Guest {
        let warning =
            "a firewall in the guest enforces the allowlist, and root can lift it; `locked: true` prevents that";
        plan.warnings.push(warning.to_owned());
    }
}

fn describe_new(plan: &mut Plan) {
    let limits = &plan.limits;
    match limits.allow {
        Some(_) => plan.changes.push(Change::new(ALLOW, Action::Create, (), rules(limits), limits.describe_network())),
        None => {
            plan.costs.push("Its network is open: the internet, your local network and the host's loopback.".into())
        }
    }
    if limits.locked {
        plan.changes.push(Change::new(LOCKED, Action::Create, (), true, "no way to root".to_owned()));
    }
}

fn describe_changes(plan: &mut Plan, observed: &Observed) {
    let (from, to) = (&observed.limits, &plan.limits);
    let change = |action, summary| Change::new(ALLOW, action, rules(from), rules(to), summary);
    match (&from.allow, &to.allow) {
        (None, Some(_)) => plan.changes.push(change(Action::Restart, format!("open → {}", to.describe_network()))),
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
        (None, Some(_)) => {
            let change = change(Action::Restart, format!("{} → open", given.describe_network()));
            plan.withheld.push(change.left_to(format!("bothy network open {vm}")));
        }
        (Some(asked), Some(given)) => {
            let more: Vec<&Rule> = asked.rules.iter().filter(|rule| !given.includes(rule)).collect();
            if !more.is_empty() {
                let change = change(Action::Live, format!("+{}", joined(more.iter().copied(), ", +")));
                plan.withheld.push(change.left_to(format!("bothy network allow --vm {vm} {}", joined(more, " "))));
            }
        }
        (_, None) => {}
    }
    if given.locked && !asked.locked {
        let change = Change::new(LOCKED, Action::Restart, true, false, "give root back".to_owned());
        plan.withheld.push(change.left_to(format!("bothy network unlock {vm}")));
    }
}

fn rules(limits: &Limits) -> Value {
    json!(limits.allow.as_ref().map(|allow| &allow.rules))
}
