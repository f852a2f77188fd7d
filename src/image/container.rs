//! The layer whose root is a container image's, and the archives from which such layers are built.
//!
//! It is built in a clone of one of bothy's own images, which lends it the kernel and the way to boot.

use std::io::{self, Read, Seek, Write};
use std::path::PathBuf;
use std::time::Duration;

use minijinja::context;
use minijinja::value::Serde;

use super::Cache;
use super::recipe::{Step, UPLOAD, pack_steps, system_step};
use crate::backend::{MANAGER_HOME, MANAGER_UID};
use crate::catalog::script::render;
use crate::catalog::{Pack, PackManifest};
use crate::error::{Error, Result};
use crate::project::{Container, Origin, Pins};
use crate::protocol::PROGRAM;
use crate::store;

/// Where the builder puts the script that gives a system the host's mirrors and authorities.
pub(super) const HOST_SETTINGS: &str = "/var/tmp/bothy-host-settings";
/// Where the new root is, until it takes the old one's place.
const NEW_ROOT: &str = "/bothy-new";
/// What a container lacks of a machine, beside the packages of `core`.
const SYSTEM_PACKAGES: [&str; 7] =
    ["dbus", "kmod", "libpam-systemd", "openssh-server", "systemd-sysv", "udev", "util-linux"];
/// Ends a whole archive, so that one which was cut short is not kept. tar reads no further than its own end.
const LAST_WORDS: &[u8] = b"the end of a bundle";
/// A new one waits this long for the layers below its own to be built.
const GRACE: Duration = Duration::from_hours(24);

/// The layer below, with the programs that make the new root.
pub(super) fn builder_pack() -> Pack {
    let apt = ["buildah", "busybox-static", "netavark"].map(str::to_owned).into();
    Pack { name: "builder".to_owned(), manifest: PackManifest { apt, ..PackManifest::default() }, ..Pack::default() }
}

pub(super) fn steps(container: &Container, core: &Pack) -> Result<Vec<Step>> {
    let (root, digest, images) = (NEW_ROOT, &container.digest, container.images.len());
    let (title, args) = match &container.origin {
        Origin::Image(_) => ("unpacking the image", Default::default()),
        Origin::Build { args, .. } => ("running the Dockerfile", args.clone()),
    };
    let build = render(
        "image/container-build",
        context! { root, digest, images, args => Serde(&args), upload => UPLOAD, settings => HOST_SETTINGS },
    )?;
    let packages = Vec::from_iter(SYSTEM_PACKAGES.map(str::to_owned).into_iter().chain(core.manifest.apt.clone()));
    let values = context! { packages, manager_uid => MANAGER_UID, manager_home => MANAGER_HOME };
    let mut inside = vec![
        Step::new("adding init and sshd", render("image/container-system", values)?),
        system_step()?,
        Step::new("taking over the image's account", render("image/container-account", context! {})?),
    ];
    let without_packages = Pack { manifest: PackManifest::default(), probe: None, ..core.clone() };
    inside.extend(pack_steps(&without_packages, &Pins::new())?);

    let mut steps = vec![Step::new(title, build)];
    for Step { title, script, .. } in inside {
        steps.push(Step::new(title, render("image/container-enter", context! { root, script })?));
    }
    steps.push(Step::new("making it the root", render("image/container-swap", context! { root, program => PROGRAM })?));
    Ok(steps)
}

pub fn end_bundle(sink: &mut dyn Write) -> io::Result<()> {
    sink.write_all(LAST_WORDS)
}

impl Cache<'_> {
    fn bundles_dir(&self) -> PathBuf {
        self.store.state_dir.join("bundles")
    }

    pub fn bundle_file(&self, digest: &str) -> Result<PathBuf> {
        hex::decode(digest)
            .map(|_| self.bundles_dir().join(digest))
            .map_err(|_| Error::failed(format!("`{digest}` is not a digest")))
    }

    pub fn keep_bundle(&self, digest: &str, source: &mut dyn Read) -> Result<()> {
        store::create_private_dir(&self.bundles_dir())?;
        let (mut file, mut end) =
            (tempfile::Builder::new().prefix("part").tempfile_in(self.bundles_dir())?, [0; LAST_WORDS.len()]);
        io::copy(source, &mut file)?;
        let read = file.seek(io::SeekFrom::End(-(end.len() as i64))).and_then(|_| file.read_exact(&mut end));
        if read.is_err() || end != LAST_WORDS {
            return Err(Error::failed("the image was cut short on its way"));
        }
        file.as_file().sync_all()?;
        Ok(file.persist(self.bundle_file(digest)?).map(drop).map_err(|failure| failure.error)?)
    }

    /// Those that none of these builds is made from. One that a `dropped` build was made from gets no grace.
    pub fn idle_bundles(&self, needed: &[String], dropped: &[String]) -> Result<Vec<PathBuf>> {
        let age = |file: &PathBuf| file.metadata().ok()?.modified().ok()?.elapsed().ok();
        let others = store::names_in(&self.bundles_dir())?.into_iter().filter(|name| !needed.contains(name));
        let files = others.map(|name| (dropped.contains(&name), self.bundles_dir().join(name)));
        Ok(files
            .filter(|(is_done, file)| *is_done || age(file).is_some_and(|age| age > GRACE))
            .map(|(_, file)| file)
            .collect())
    }
}
