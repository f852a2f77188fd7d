//! The services' part of a plan. One that is out of date ends before anything that it depends on changes, so the next
//! `up` launches it if this one is interrupted.

use std::collections::BTreeSet;

use super::{Action, Change, Desired, Observed, Plan, Step};
use crate::project::{Project, Service, Services};
use crate::protocol::service::State;

pub(super) fn changes(action: Action, from: &Services, to: &Services) -> Vec<Change> {
    Change::of_each("services", action, from, to, Service::to_string, "stop it and run it no more")
}

/// After the plan has its secrets, and before it has its variables.
pub(super) fn end_outdated(plan: &mut Plan, desired: &Desired, observed: &Observed) {
    let project = &desired.project;
    let all_are_outdated = observed.path != project.path
        || (desired.mount.is_none() && observed.repo != project.repo)
        || plan.changes.iter().any(|change| change.key.starts_with("secrets."));
    let has_old_vars = |service: &Service| {
        let mut inherited =
            observed.vars.keys().chain(project.vars.keys()).filter(|it| !service.vars.contains_key(*it));
        inherited.any(|name| observed.vars.get(name) != project.vars.get(name))
    };
    let (mut ended, mut unchanged) = (BTreeSet::new(), Vec::new());
    for (name, service) in &observed.services {
        let is_same = project.services.get(name) == Some(service);
        if !is_same || all_are_outdated || has_old_vars(service) {
            ended.insert(name.clone());
            unchanged.extend((is_same && observed.service_statuses.contains_key(name)).then_some(name.as_str()));
        }
    }
    if !unchanged.is_empty() && !plan.powers_on() {
        plan.costs.push(format!("These services restart: {}.", unchanged.join(", ")));
    }
    plan.steps.extend((!ended.is_empty()).then_some(Step::EndServices(ended)));
}

pub(super) fn approve(plan: &mut Plan, project: &Project, observed: &Observed) {
    let changes = changes(Action::Live, &observed.services, &project.services);
    plan.steps.extend((!changes.is_empty()).then(|| Step::ApproveServices(project.services.clone())));
    plan.changes.extend(changes);
}

pub(super) fn launch(plan: &mut Plan, project: &Project, observed: Option<&Observed>) {
    let names = BTreeSet::from_iter(project.services.keys().cloned());
    let is_known = !plan.powers_on() && !plan.steps.iter().any(|step| matches!(step, Step::EndServices(_)));
    let state = |name| Some(observed.filter(|_| is_known)?.service_statuses.get(name)?.state);
    if names.iter().any(|name| state(name).is_none_or(|state| state == State::Failed)) {
        plan.steps.push(Step::LaunchServices(names.clone()));
    }
    if !names.iter().all(|name| state(name).is_some_and(State::serves)) {
        plan.steps.push(Step::AwaitServices(names));
    }
}
