//! Testing whether a confined guest is cut off: root in a pristine one tries to reach a listener on the host's loopback.

use std::net::{Ipv4Addr, TcpListener};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::builder::Builder;
use super::cache::Build;
use crate::backend::{Extras, Instance};
use crate::error::Result;
use crate::host::cancel;
use crate::host::process::run;
use crate::network::destination::HYPERVISORS_ALIAS;
use crate::network::policy::Policy;
use crate::store;

/// On top of twice the time that the control took.
const GRACE: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Holds,
    Leaks,
    DoesNotStart,
    ShowsNothing,
}

impl Verdict {
    pub fn failure(self) -> Option<&'static str> {
        match self {
            Self::Holds => None,
            Self::Leaks => Some("a confined guest has reached the host"),
            Self::DoesNotStart => Some("a confined guest does not start"),
            Self::ShowsNothing => Some("its test shows nothing here"),
        }
    }
}

impl Builder<'_> {
    /// `pristine` must hold nothing of a project's: a hostile guest would just not try.
    pub fn test_confinement(&self, pristine: &Build) -> Result<Verdict> {
        self.progress.step("Testing, once, whether this host can confine a VM");
        let (began, plain) = (Instant::now(), Extras::default());
        if !self.reaches_the_host(pristine, false, &plain)? {
            return Ok(Verdict::ShowsNothing);
        }
        let limit = began.elapsed() * 2 + GRACE;
        let attempt = |confined, extras: &Extras| {
            let reached = cancel::within("the guest", limit, || self.reaches_the_host(pristine, confined, extras));
            cancel::check().map(|()| reached.ok())
        };
        match attempt(true, &plain)? {
            Some(true) => return Ok(Verdict::Leaks),
            None => return Ok(Verdict::DoesNotStart),
            Some(false) => {}
        }
        // With a shared folder, Lima starts a guest in another way.
        let folder = tempfile::tempdir()?;
        let sharing = Extras { share: Some(folder.path().into()), ..plain };
        Ok(match attempt(true, &sharing)? {
            Some(true) => Verdict::Leaks,
            None if attempt(false, &sharing)?.is_some() => Verdict::DoesNotStart,
            _ => Verdict::Holds,
        })
    }

    fn reaches_the_host(&self, pristine: &Build, confined: bool, extras: &Extras) -> Result<bool> {
        // As a build that is never finished, which a sweep clears away if this is cut short.
        let (id, parent) = (store::new_id(), Some(pristine.id.clone()));
        let _claim = self.cache.claim(&id)?;
        let build = Build { id, parent, disk: store::new_id(), complete: false, ..pristine.clone() };
        self.cache.refer_to(Some(&pristine.id), || self.cache.write(&build))?;

        let instance = Instance { extras: extras.clone(), ..self.cache.instance(&build) };
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listener.set_nonblocking(true)?;
        let target = format!("/dev/tcp/{HYPERVISORS_ALIAS}/{}", listener.local_addr()?.port());
        // A firewall in the guest would be no proof.
        let attempt = format!("set -e; nft flush ruleset; timeout 5 bash -c ': <{target}' || true");
        let tried = self.boot(&instance, pristine, confined, Policy::default());
        let tried = tried.and_then(|helper| run(&mut helper.connection()?.as_root(&attempt)).text());
        let cleared = cancel::shielded(|| {
            self.dismiss(&instance)?;
            self.backend.delete_disk(&build.disk).and_then(|()| store::remove(&self.cache.build_dir(&build.id)))
        });
        tried.and(cleared).map(|()| listener.accept().is_ok())
    }
}
