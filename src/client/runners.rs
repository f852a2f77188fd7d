//! Serving GitHub Actions jobs, each in a VM of its own.

use std::path::PathBuf;

use super::propose::{Access, Flags, Request, Target, propose};
use super::throwaway::{Purpose, Throwaway};
use crate::catalog::script::render;
use crate::engine::{Machines, Vm};
use crate::error::Result;
use crate::guest::copy::{Location, copy};
use crate::guest::user::Place;
use crate::host::github::{self, Repository};
use crate::host::{cancel, download, programs};
use crate::progress::Progress;
use crate::project::Checkout;
use crate::protocol::Entry;
use crate::store;

/// The runner reads it in place of `--jitconfig`, which any process could see.
const REGISTRATION_VARIABLE: &str = "ACTIONS_RUNNER_INPUT_JITCONFIG";
const ARCHIVE: &str = "/tmp/actions-runner.tar.gz";

pub struct Runners<'a> {
    pub machines: &'a Machines,
    pub repository: Repository,
    /// Its project gives the image, the size and the network policy.
    pub checkout: Option<Checkout>,
    /// Beside the usual ones.
    pub labels: Vec<String>,
    /// What a runner may reach on top of that policy.
    pub rules: Vec<String>,
}

impl Runners<'_> {
    /// Makes a VM and has `run` run the runner there, which ends after one job. Returns the runner's exit code.
    pub fn serve_one(&self, progress: &dyn Progress, run: impl FnOnce(&Vm, Entry) -> Result<u8>) -> Result<u8> {
        let archive = self.archive(progress)?;
        let target =
            self.checkout.clone().map_or(Target::Bare(Purpose::Runner), |it| Target::Throwaway(it, Purpose::Runner));
        let proposal = propose(self.machines, Request { target, flags: Flags::default() }, Access::Change, progress)?;
        programs::require(&proposal.programs())?;
        let throwaway = Throwaway::make(proposal, progress)?;
        let (vm, script) = (throwaway.vm()?, render("guest/runner", minijinja::context! {})?);
        // As the user's own rules, which no earlier approval narrows.
        super::allow(&mut vm.clone().locked(progress)?, &self.rules, progress)?;
        let user = vm.user()?;
        copy(&Location::Host(archive), &Location::Guest(&user, ARCHIVE), progress)?;

        // Last, so that GitHub never gives a job to a runner that is not there.
        let usual = ["self-hosted", "linux", github::architecture(self.machines.arch), "bothy"].map(str::to_owned);
        let registration = self.repository.register(&vm.name, &[&usual[..], &self.labels].concat(), progress)?;
        progress.step(&format!("Waiting for a job as {}", vm.name));
        let entry = user.entry(Place::default(), &["bash", "-c", &script, "runner", ARCHIVE].map(str::to_owned));
        let variables = vec![(REGISTRATION_VARIABLE.to_owned(), registration.encoded_jit_config.into())];
        let code = run(&vm, Entry { variables, ..entry });
        if let Err(error) = cancel::shielded(|| self.repository.deregister(&registration.runner)) {
            progress.warn(&format!("the runner {} stays registered until GitHub drops it: {error}", vm.name));
        }
        code
    }

    /// The runner's program, downloaded once for each of its versions.
    fn archive(&self, progress: &dyn Progress) -> Result<PathBuf> {
        let (application, store) = (self.repository.application(self.machines.arch, progress)?, &self.machines.store);
        let (url, sum) =
            (&application.download_url, application.sha256_checksum.as_deref().filter(|it| !it.is_empty()));
        let folder = store.state_dir.join("runners");
        let file = folder.join(&store::digest(&[sum.unwrap_or(url).as_bytes()])[..16]);
        let _only_one = store.lock("runner-download", "another download of the runner", progress)?;
        if !file.exists() {
            progress.step("Downloading the runner");
            store::remove(&folder)?;
            store::create_private_dir(&folder)?;
            let token = application.temp_download_token.as_deref().filter(|token| !token.is_empty());
            download::named(url, token, sum, &file, progress)?;
        }
        Ok(file)
    }
}
