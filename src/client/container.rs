//! A project's `from`: which images it may have, which digests they stand for, and getting them to the engine.

use std::path::Path;

use crate::approvals::Approvals;
use crate::container::{self, Blueprint, Grant, Grants};
use crate::engine::{Machines, Vm};
use crate::error::{Error, Result};
use crate::host::joined;
use crate::progress::Progress;
use crate::project::{self, LockFile, Project};

/// `None` for a project without `from`. The lockfile learns which images it is for.
pub(super) fn read(
    machines: &Machines,
    (root, untrusted): (&Path, bool),
    project: &Project,
    lock: &mut LockFile,
) -> Result<Option<Blueprint>> {
    let grants = || if untrusted { Ok(Grants::new()) } else { Approvals::of(&machines.store, root).images() };
    let blueprint =
        project.from.as_ref().map(|origin| Blueprint::read(root, origin, grants()?, machines.arch)).transpose()?;
    if project.from == project.team_from {
        lock.want_images(blueprint.iter().flat_map(Blueprint::images));
    }
    Ok(blueprint)
}

/// Each image gets the lockfile's digest, else that of the VM, else the registry's.
pub(super) fn resolve(
    machines: &Machines,
    blueprint: Option<&Blueprint>,
    (project, lock): (&mut Project, &LockFile),
    vm: Option<&Vm>,
    progress: &dyn Progress,
) -> Result<()> {
    let present = vm.and_then(|vm| vm.record.system.contents.container.clone());
    let mut known = present.map(|container| container.images).unwrap_or_default();
    known.extend(lock.images.clone());
    let rules = project.network.as_ref().and_then(|network| network.allow.as_deref()).unwrap_or_default();
    let teachers = || project::teachers_of(rules, &machines.catalog);
    project.container = blueprint.map(|blueprint| blueprint.resolve(&known, teachers(), progress)).transpose()?;
    Ok(())
}

/// Before the engine builds the project's image.
pub(super) fn deliver(
    machines: &Machines,
    blueprint: Option<&Blueprint>,
    project: &Project,
    progress: &dyn Progress,
) -> Result<()> {
    let (engine, Some((blueprint, container))) = (machines.engine(), blueprint.zip(project.container.as_ref())) else {
        return Ok(());
    };
    if engine.has_bundle(&container.digest, progress)? {
        return Ok(());
    }
    blueprint.bundle(container, &machines.store, progress, |write| {
        progress.step(&format!("Handing over {}", container.origin.title()));
        let (mut source, mut sink) = std::io::pipe()?;
        let (written, received) = std::thread::scope(|scope| {
            let writing = scope.spawn(move || write(&mut sink).and_then(|()| Ok(crate::image::end_bundle(&mut sink)?)));
            let received = engine.receive_bundle(&container.digest, &mut source);
            drop(source);
            (joined(writing), received)
        });
        match written {
            Err(changed) if changed.kind == crate::error::Kind::InTheWay => Err(changed),
            written => received.and(written),
        }
    })
}

/// `None` takes it back.
pub fn set_image_grant(machines: &Machines, root: &Path, image: &str, grant: Option<Grant>) -> Result<()> {
    let (approvals, name) = (Approvals::of(&machines.store, root), container::repository_of(image)?);
    if grant.is_some() && approvals.is_untrusted()? {
        return Err(
            Error::in_the_way("an untrusted project gets public images only").hint("`bothy up --trusted` lifts that")
        );
    }
    approvals.set_image(&name, grant)
}
