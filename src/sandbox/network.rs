//! What a sandbox may reach. It can rewrite its project file, so the file only ever narrows what is remembered.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Place, presets};
use crate::approvals::Approvals;
use crate::catalog::Catalog;
use crate::error::Result;
use crate::network::allowlist::{Allowlist, Limits};
use crate::network::policy::Policy;
use crate::network::rule::{Rule, joined};
use crate::project::Project;
use crate::store::{self, Store, record};

pub struct NetworkOptions {
    pub offline: bool,
    /// Takes the project file's word, also where that is wider.
    pub approve: bool,
    /// For this run only.
    pub allow: Vec<Rule>,
}

pub struct Network {
    /// Those of this run.
    pub limits: Limits,
    pub(super) warnings: Vec<String>,
    /// What to remember. `None` is an open network.
    approved: Option<Allowlist>,
    widens: bool,
    /// A stranger's branch says nothing about the user's own repository.
    speaks_for_repository: bool,
    /// The repository's approval says the same already.
    is_on_record: bool,
}

/// Kept by path as well, since a sandbox can turn its folder, or one below, into another repository.
#[derive(Deserialize, Serialize)]
struct FolderNote {
    allow: Option<Allowlist>,
}

impl Network {
    pub(super) fn decide(
        store: &Store,
        catalog: &Catalog,
        place: &Place,
        mut project: Project,
        options: &NetworkOptions,
    ) -> Result<Self> {
        let approvals = Approvals::of(store, &place.project);
        let untrusted = approvals.is_untrusted()?;
        if untrusted {
            project = catalog.package_presets(&project.packs).map(|presets| project.distrusted(presets))?;
        }
        let asked = project.limits().allow;
        let on_record = approvals.limits()?.allow;
        let mut approved = match options.approve {
            true => asked.clone(),
            false => common(common(asked.clone(), on_record.clone()), noted_for(store, &place.root)?),
        };
        approved.iter_mut().for_each(|approved| approved.rules.retain(|rule| !rule.needs_consent()));

        let mut allow = if options.offline { Some(Allowlist::default()) } else { approved.clone() };
        if !options.allow.is_empty() {
            let allow = allow.get_or_insert_default();
            allow.rules.extend(options.allow.iter().cloned());
            allow.by_user.extend(options.allow.iter().cloned());
        }
        let mut warnings = Vec::new();
        if let Some(allow) = allow.as_mut().filter(|_| !options.offline) {
            warnings.extend(approved.iter().flat_map(|_| withheld(asked.as_ref(), allow)));
            warnings.extend(presets::expand(allow, store, catalog)?);
        }
        Ok(Self {
            limits: Limits { allow, locked: false },
            warnings,
            is_on_record: approved == on_record,
            approved,
            widens: options.approve,
            speaks_for_repository: !(untrusted && approvals.is_linked_worktree()),
        })
    }

    pub(super) fn is_open(&self) -> bool {
        self.limits.allow.is_none()
    }

    /// `None` where there is no proxy: the network is open, or there is none.
    pub(super) fn policy(&self) -> Option<Policy> {
        let allow = self.limits.allow.as_ref().filter(|allow| !allow.rules.is_empty())?;
        Some(Policy { remedy: Some("bothy sandbox --allow".to_owned()), ..allow.policy() })
    }

    pub(super) fn remember(&self, store: &Store, place: &Place) -> Result<()> {
        if noted_for(store, &place.root)? != self.approved {
            record::write(&note_file(store, &place.root), &FolderNote { allow: self.approved.clone() })?;
        }
        if self.is_on_record || !self.speaks_for_repository || self.approved.is_none() && !self.widens {
            return Ok(());
        }
        let approvals = Approvals::of(store, &place.project);
        match self.widens {
            true => approvals.change_limits(|limits| limits.allow.clone_from(&self.approved)),
            false => approvals.narrow_to(&Limits { allow: self.approved.clone(), locked: false }),
        }
    }
}

fn common(one: Option<Allowlist>, other: Option<Allowlist>) -> Option<Allowlist> {
    match (one, other) {
        (Some(one), Some(other)) => Some(Allowlist::from_iter(one.common_with(&other))),
        (one, other) => one.or(other).map(|only| Allowlist::from_iter(only.rules)),
    }
}

fn withheld(asked: Option<&Allowlist>, given: &Allowlist) -> Vec<String> {
    let unapproved = |what: &str| format!("not approved for this repository: {what}; --approve-network approves it");
    let Some(asked) = asked else { return vec![unapproved("an open network")] };
    let (private, public): (Vec<&Rule>, Vec<&Rule>) =
        asked.rules.iter().filter(|rule| !given.includes(rule)).partition(|rule| rule.needs_consent());
    let public = (!public.is_empty()).then(|| unapproved(&joined(public, ", ")));
    let private = private.iter().map(|rule| format!("a project file cannot allow {rule}; `--allow {rule}` does"));
    public.into_iter().chain(private).collect()
}

/// The nearest note, from the folder upward.
fn noted_for(store: &Store, folder: &Path) -> Result<Option<Allowlist>> {
    for folder in folder.ancestors() {
        if let Some(FolderNote { allow }) = record::read(&note_file(store, folder))? {
            return Ok(allow);
        }
    }
    Ok(None)
}

fn note_file(store: &Store, folder: &Path) -> PathBuf {
    let digest = store::digest(&[folder.as_os_str().as_encoded_bytes()]);
    store.state_dir.join("sandbox/folders").join(format!("{}.json", &digest[..32]))
}
