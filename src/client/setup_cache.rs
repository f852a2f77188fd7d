//! Whether a new VM's `setup` may be shared, and with which other VMs.

use std::path::Path;

use serde_json::{Value, json};

use super::checkout;
use crate::engine::{Machines, SetupWish};
use crate::error::Result;
use crate::guest::wake::HostSettings;
use crate::host::git::Repository;
use crate::host::programs::Program;
use crate::host::region;
use crate::plan::{Desired, Plan, SetupChoice, Step};
use crate::project::{self, Folder};
use crate::store;
use crate::workspace::Config;

/// With the id of the cached one, if there is any.
pub struct Sharing {
    pub wish: SetupWish,
    /// What `setup` makes is full of the project's path, so all that share it have one.
    pub folder_name: String,
    pub cached: Option<String>,
}

/// `None` unless the plan makes a VM whose `setup` learns of nothing but its checkout and what is in the key.
pub fn sharing(
    machines: &Machines,
    desired: &Desired,
    plan: &Plan,
    (checkout, is_patient): (&Path, bool),
) -> Result<Option<Sharing>> {
    let (project, consent) = (&desired.project, &desired.consent);
    let is_granted_now =
        |name| plan.steps.iter().any(|step| matches!(step, Step::ApproveSecrets { grant, .. } if grant.contains(name)));
    let offers = project.secrets.iter().filter_map(|name| consent.secrets.get_key_value(name));
    let grants = Vec::from_iter(offers.filter(|(name, offer)| offer.granted || is_granted_now(*name)));
    let is_private = consent.untrusted || consent.ssh_agent || grants.iter().any(|(_, offer)| !offer.is_bound);
    let gets_a_copy =
        matches!(plan.steps.first(), Some(Step::Create(_))) && plan.steps.contains(&Step::DeliverCode(None));
    let is_off = machines.settings.setup_cache.0 == 0 || Program::Git.path().is_err();
    if project.setup.is_none() || !gets_a_copy || is_private || is_off {
        return Ok(None);
    }

    let (home, subfolder) = home_of(checkout)?;
    let main = home.path.parent().filter(|_| home.path.ends_with(".git")).unwrap_or(&home.path).join(&subfolder);
    let folder_name = name_in(machines, &main);
    let policy = plan.limits.allow.as_ref().map(|allow| {
        // Not the mirrors among them, which come with the image and the host's settings.
        let own = |name| machines.catalog.preset(name).map(|preset| preset.own).ok();
        json!([allow.public, allow.rules, Vec::from_iter(allow.preset_names().map(own))])
    });
    let grants = Vec::from_iter(grants.iter().map(|(name, offer)| (name, &offer.id, &offer.description)));
    let dotfiles = super::agents::dotfiles(&machines.settings).ok().map(|files| store::digest(&[&files.archive]));
    let config = Config::read(checkout)?;
    let wish = SetupWish {
        lineage: digest(json!([home, grants, policy, plan.limits.locked, consent.enforcement])),
        rest: digest(json!([
            [json!(project.setup), json!(project.vars), json!(project.path), json!(project.size())],
            [json!(project.marketplaces()), json!(machines.settings.copy_agent_files), json!(dotfiles)],
            [folder_name, subfolder, config.personal(), config.personal_ignores(), HostSettings::read()?.digest],
            [region::locale(), region::time_zone()],
        ])),
        checkout: checkout.to_owned(),
        admitted: desired.admission.as_ref().map(|admission| admission.named.clone()).unwrap_or_default(),
        git_mark: String::new(),
        is_forced: desired.setup == SetupChoice::Always,
        is_patient,
    };
    let cached = machines.cached_setup(&desired.image.key, &wish)?;
    Ok(Some(Sharing { wish, folder_name, cached }))
}

/// What all worktrees of a project have in common: their repository, and the way from its top to the project.
pub fn home_of(checkout: &Path) -> Result<(Folder, String)> {
    let repository = Repository::of(checkout)?;
    let subfolder = repository.as_ref().map(|repository| repository.subfolder(checkout)).transpose()?;
    let home = Folder::at(repository.as_ref().map_or(checkout, |repository| &repository.common_dir))?;
    Ok((home, subfolder.unwrap_or_default()))
}

/// The name of the project in the repository's main checkout, which may be bare or at another commit.
fn name_in(machines: &Machines, folder: &Path) -> String {
    let found = project::find(folder, false).ok().flatten().filter(|found| found.root == folder);
    let project = found.and_then(|found| checkout::project_of(machines, &found).ok());
    project.map_or_else(|| project::name_from_folder(folder), |project| project.name)
}

fn digest(parts: Value) -> String {
    store::digest(&[parts.to_string().as_bytes()])[..27].to_owned()
}
