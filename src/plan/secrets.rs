//! The secrets' part of a plan. A VM gets those that its file names, that are set, and that were granted to it.

use std::collections::BTreeSet;

use super::{Action, Change, Desired, Observed, Plan, Step};

/// Lists the changes. The step is for before the VM starts, so that it is never given what it is about to lose.
pub(super) fn decide(plan: &mut Plan, desired: &Desired, observed: Option<&Observed>) -> Option<Step> {
    let (consent, action) = (&desired.consent, if observed.is_some() { Action::Live } else { Action::Create });
    let named: BTreeSet<String> = desired.project.secrets.iter().cloned().collect();
    let before = observed.map(|observed| observed.secrets.clone()).unwrap_or_default();
    let (mut grant, changes_before) = (BTreeSet::new(), plan.changes.len());

    for name in before.union(&named) {
        let key = format!("secrets.{name}");
        let change = |to: Option<&str>, summary| {
            Change::new(&key, action, before.contains(name).then_some("named"), to, summary)
        };
        let command = format!("bothy secrets set {name} --vm {}", plan.vm);
        match consent.secrets.get(name) {
            _ if !named.contains(name) => plan.changes.push(change(None, "revoke it".to_owned())),
            Some(offer) if offer.granted && before.contains(name) => {}
            Some(offer) if offer.granted => plan.changes.push(change(Some("granted"), offer.description.clone())),
            Some(offer) if consent.may_grant => {
                plan.changes.push(change(Some("granted"), format!("GRANT it: {}", offer.description)));
                grant.insert(name.clone());
            }
            Some(_) => {
                let summary = "not granted to this VM; `bothy up` asks on a terminal, without --yes".to_owned();
                plan.withheld.push(change(Some("granted"), summary).left_to(command));
            }
            None => plan.withheld.push(change(Some("granted"), "not set".to_owned()).left_to(command)),
        }
    }

    let had_agent = observed.is_some_and(|observed| observed.ssh_agent);
    let ssh_agent = (had_agent || consent.ssh_agent) && !consent.untrusted;
    if ssh_agent != had_agent {
        let summary = if ssh_agent { "it can sign with every key in your ssh agent" } else { "take it away" };
        plan.changes.push(Change::new("ssh_agent", action, had_agent, ssh_agent, summary.to_owned()));
    }
    // A name that is only withheld changes nothing in the guest, but `secrets set --vm` has to know of it.
    (plan.changes.len() > changes_before || named != before).then_some(Step::ApproveSecrets { named, grant, ssh_agent })
}

/// Whether the guest holds, or is to hold, anything.
pub(super) fn are_in_play(desired: &Desired, observed: Option<&Observed>) -> bool {
    let had_some = observed.is_some_and(|observed| observed.ssh_agent || !observed.secrets.is_empty());
    had_some || desired.consent.ssh_agent || !desired.project.secrets.is_empty()
}

/// What follows a delivery of code.
pub(super) fn after_code(desired: &Desired) -> Option<Step> {
    let consent = &desired.consent;
    let mut offers = desired.project.secrets.iter().filter_map(|name| consent.secrets.get(name));
    offers.any(|offer| offer.is_file && (offer.granted || consent.may_grant)).then_some(Step::DeliverFiles)
}
