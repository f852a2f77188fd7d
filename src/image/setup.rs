//! A cached `setup`: a copy of the disks of the VM in which it ran, kept as a build on that VM's image.
//!
//! It is complete, and can be used, only once that VM's checkout and identity are out of it.

use std::net::Ipv4Addr;

use minijinja::context;
use serde::{Deserialize, Serialize};

use super::{Build, Builder};
use crate::backend::{self, Origin};
use crate::catalog::script::render;
use crate::error::{Error, Result};
use crate::guest::connection::Connection;
use crate::guest::keys::{KeyPair, MANAGER_KEY};
use crate::guest::wake::{Gateway, PackState, Wake};
use crate::protocol::request::Request;
use crate::size::Size;
use crate::store;

/// In its folder: what package managers have downloaded, for a `setup` that has to run.
pub const CACHES_FILE: &str = "package-caches.tar";

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct KeptSetup {
    pub data_disk: String,
    pub size: Size,
    pub locked: bool,
    pub pack_state: PackState,
    /// The VM whose placeholders of bound secrets its files may hold.
    pub placeholders_of: uuid::Uuid,
    /// Whether a VM with other inputs may have its package caches.
    pub shares_caches: bool,
    pub took: std::time::Duration,
}

impl Builder<'_> {
    /// Does what is left to make it complete. One that cannot be is forgotten.
    pub fn complete_setup(&self, id: &str) -> Result<Build> {
        let _only_builder = self.cache.store.lock(&format!("setup-{id}"), "the cached setup", self.progress)?;
        let mut build = self.cache.build(id)?.ok_or_else(|| Error::failed("it was removed meanwhile"))?;
        let Some(setup) = build.setup.clone().filter(|_| !build.complete) else { return Ok(build) };
        self.progress.step("Taking the first VM's files out of the cached setup");
        let _claim = self.cache.claim(id)?;
        let scrubbed = self.scrub(&build, &setup);
        if let Err(error) = scrubbed.and(self.dismiss(&self.cache.instance(&build))) {
            return self.cache.forget(&build.key).and(Err(error));
        }
        build.complete = true;
        self.cache.write(&build).map(|()| build)
    }

    fn scrub(&self, build: &Build, setup: &KeptSetup) -> Result<()> {
        let (folder, instance) = (self.cache.build_dir(&build.id), self.cache.instance(build));
        // So that one which was cut short is not begun again.
        let key = folder.join("key");
        fs_err::rename(folder.join(MANAGER_KEY), &key)?;
        let helper = self.start(&instance, Origin::Boot, Some(&key))?;
        store::remove(&key)?;
        backend::watch(self.backend, &instance, |_| {
            let (guest, anonymous) = (helper.connection()?, Request::Script(render("image/anonymous", context! {})?));
            guest.ask(&anonymous)?;
            self.wake_as_nobody(&guest, setup, false)?;
            guest.scrub_checkout()?;
            if setup.shares_caches {
                guest.save_package_caches(&folder.join(CACHES_FILE), setup.size.disk.0)?;
            }
            guest.ask(&anonymous)
        })?;
        self.shut_down(&instance, &helper)
    }

    /// With keys that nobody keeps, but for the manager's of images.
    pub(super) fn wake_as_nobody(&self, guest: &Connection, setup: &KeptSetup, with_services: bool) -> Result<()> {
        let folder = tempfile::tempdir()?;
        let (nobodys, of_images) = (KeyPair::at(&folder.path().join("key"))?, KeyPair::of_images(self.cache.store)?);
        let mut packs = setup.pack_state.clone();
        packs.services.retain(|_| with_services);
        Wake {
            hostname: "bothy",
            machine_id: &uuid::Uuid::new_v4().simple().to_string(),
            host_key: &nobodys,
            user_key: &nobodys,
            manager_key: &of_images,
            shared_key: &of_images,
            depends_on_ssh: false,
            is_start: true,
            authority: None,
            nameserver: Ipv4Addr::UNSPECIFIED,
            gateway: Gateway::Confined,
            locked: setup.locked,
            mount: None,
            blank_data_disk: false,
            packs: &packs,
            host_settings: None,
            ends_programs: false,
        }
        .run(guest)
    }
}
