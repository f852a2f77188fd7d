//! Keeping a checkout's lockfile in step with its `tools` and `from`.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::{checkout, claim, container};
use crate::engine::{Machines, Vm, Wish};
use crate::error::{Error, Result, unknown_name};
use crate::host::programs;
use crate::progress::Progress;
use crate::project::{Checkout, Folder, LockFile, Project};

/// What a command does about a lockfile that is missing or stale.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Locking {
    /// The tools that it lacks get the newest version that matches.
    #[default]
    Read,
    Write,
    Frozen,
}

#[derive(Serialize)]
pub struct Moved {
    pub tool: String,
    pub from: Option<String>,
    pub to: Option<String>,
}

/// Gives the project the file's versions, and else those of its VM. Returns the tools that are to be written down.
pub(super) fn pin(lock: &LockFile, project: &mut Project, vm: Option<&Vm>, how: Locking) -> Result<BTreeSet<String>> {
    let due = match how {
        Locking::Read => BTreeSet::new(),
        Locking::Write => lock.due_for(project),
        Locking::Frozen => lock.demand_fresh().map(|()| BTreeSet::new())?,
    };
    vm.inspect(|vm| project.pin_to(&vm.record.system.contents.pins));
    project.pin_to(&lock.pins);
    Ok(due)
}

/// Pins these tools of the project that `wish` stands for, and writes them down. Returns the key of its image then.
pub(super) fn settle(
    machines: &Machines,
    (lock, project): (&mut LockFile, &mut Project),
    mut wish: Wish,
    afresh: bool,
    progress: &dyn Progress,
) -> Result<String> {
    let (engine, mut names) = (machines.engine(), lock.due_for(project));
    names.retain(|name| project.tools.contains_key(name) && !project.pins.contains_key(name));
    if !names.is_empty() {
        let outlook = engine.outlook(&wish, progress)?;
        programs::require(&outlook.programs_to_build)?;
        project.pin_to(&engine.pin_tools(&outlook.image.key, &names, &afresh, progress)?);
    }
    lock.write(project)?;
    wish.contents = (&*project).into();
    Ok(engine.outlook(&wish, progress)?.image.key)
}

/// Moves one tool or image, or all, to the newest version that the project file allows. Returns those that have moved.
pub fn update(
    machines: &Machines,
    checkout: &Checkout,
    only: Option<&str>,
    progress: &dyn Progress,
) -> Result<Vec<Moved>> {
    let (mut project, untrusted) = checkout::consented(machines, checkout, progress)?;
    (project.tools, project.from) = (project.team_tools.clone(), project.team_from.clone());
    if project.tools.is_empty() && project.from.is_none() {
        return Err(Error::usage("the project file has no `tools` and no `from`"));
    }
    let blank = |error| if only.is_none() { Ok(LockFile::blank(&checkout.root, &project)) } else { Err(error) };
    let mut lock = LockFile::read(&checkout.root, &project).or_else(blank)?;
    let blueprint = container::read(machines, (&checkout.root, untrusted), &project, &mut lock)?;
    let known = Vec::from_iter(project.tools.keys().chain(blueprint.iter().flat_map(|it| it.images())));
    if let Some(unknown) = only.filter(|only| known.iter().all(|name| name != only)) {
        return Err(unknown_name("tool", unknown, known));
    }
    let versions = |lock: &LockFile| -> BTreeMap<String, String> {
        lock.pins.iter().map(|(name, pin)| (name.clone(), pin.version.clone())).chain(lock.images.clone()).collect()
    };
    let (before, stays) = (versions(&lock), |name: &String| only.is_some_and(|only| only != name));
    lock.pins.retain(|name, _| stays(name));
    lock.images.retain(|name, _| stays(name));
    project.pin_to(&lock.pins);
    container::resolve(machines, blueprint.as_ref(), (&mut project, &lock), None, progress)?;
    if project.pins.len() < project.tools.len() {
        container::deliver(machines, blueprint.as_ref(), &project, progress)?;
    }
    let vm = claim::of_folder(machines, &Folder::at(&checkout.root)?).unwrap_or_default().map(|vm| vm.name);
    let wish = Wish { contents: (&project).into(), vm, folder: None, mounts: false };
    settle(machines, (&mut lock, &mut project), wish, true, progress)?;
    let after = versions(&lock);
    let moved = |tool: &String| {
        let [from, to] = [&before, &after].map(|versions| versions.get(tool).cloned());
        (from != to).then(|| Moved { tool: tool.clone(), from, to })
    };
    Ok(BTreeSet::from_iter(before.keys().chain(after.keys())).into_iter().filter_map(moved).collect())
}
