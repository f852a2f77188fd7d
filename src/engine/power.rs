//! Starting, stopping and suspending a VM, and clearing up after a command that was cut short.

use std::path::PathBuf;
use std::time::Duration;

use super::guest::Waking;
use super::record::{Intent, System};
use super::system::rebuild_advice;
use super::{Refresh, Vm};
use crate::backend::{self, Instance, Launch, Origin, Trouble};
use crate::error::{Context, Error, Result};

use crate::host::cancel;
use crate::progress::Progress;
use crate::size::Size;
use crate::store;

impl Vm<'_> {
    fn memory_file(&self) -> PathBuf {
        self.dir().join("memory")
    }

    /// Resumes it if it is suspended, else boots it.
    pub(super) fn start(&mut self, progress: &dyn Progress) -> Result<()> {
        self.power_on(self.must_be_confined(), progress)?;
        self.reopen_ports()
    }

    pub(super) fn power_on(&mut self, confined: bool, progress: &dyn Progress) -> Result<()> {
        if self.record.suspended {
            return self.resume(confined, progress);
        }
        self.note_power_on()?;
        store::remove(&self.memory_file())?;
        self.boot(confined, Waking::Again, progress).map_err(|error| match error.detail {
            Some(_) => error.hint(rebuild_advice(&self.name)),
            None => error,
        })
    }

    /// Before the guest can write: after that, saved memory no longer fits the disks.
    fn note_power_on(&mut self) -> Result<()> {
        self.update(|record| {
            (record.suspended, record.secrets.due) = (false, record.secrets.are_in_play());
            record.forwards.clear();
            record.secrets.in_memory = None;
        })
    }

    /// Until the guest runs, a failure leaves it suspended. After that it is left running, for the next command to
    /// connect to. So its programs outlast both.
    fn resume(&mut self, confined: bool, progress: &dyn Progress) -> Result<()> {
        progress.step(&format!("Resuming {}", self.name));
        let (backend, instance, file) = (self.backend(), self.instance(), self.memory_file());
        self.guest()?.end_run()?;
        let loaded = backend.start(&instance, Launch { origin: Origin::Suspended(&file), confined });
        if let Err(error) = loaded.and_then(|()| self.note_power_on()) {
            cancel::shielded(|| backend.power_off(&instance))?;
            cancel::check()?;
            let error =
                backend::with_logs(error, backend, &instance).context(format_args!("cannot resume {}", self.name));
            return Err(
                error.hint(format!("it stays suspended; `bothy restart {}` gives its memory up and boots", self.name))
            );
        }
        backend.unpause(&instance)?;
        store::remove(&file)?;
        self.reach_running(Waking::Again)
    }

    pub(super) fn boot(&mut self, confined: bool, waking: Waking, progress: &dyn Progress) -> Result<()> {
        progress.step(&format!("Booting {}", self.name));
        self.guest()?.end_run()?;
        let launch = Launch { origin: Origin::Boot, confined };
        let reached = self.launch(&self.record.system, &self.instance(), launch, waking, progress);
        let settings = reached.context(format_args!("cannot start {}", self.name))?;
        self.update(|record| record.system.host_settings = settings)
    }

    /// Returns the digest of the host's settings, which the guest now has.
    pub(super) fn launch(
        &self,
        system: &System,
        instance: &Instance,
        launch: Launch,
        waking: Waking,
        progress: &dyn Progress,
    ) -> Result<Option<String>> {
        self.check_mount()?;
        self.check_can_be_confined(self.backend().hypervisor(Some(&system.disk)))?;
        self.backend().shortcomings(instance).iter().for_each(|shortcoming| progress.warn(shortcoming));
        let orders = self.guest_on(instance.clone())?.start(launch, &|| self.orders(system, waking), progress)?;
        Ok(system.settings_after(orders))
    }

    /// Shuts it down, if it runs.
    pub fn stop(&mut self, progress: &dyn Progress) -> Result<()> {
        let instance = self.instance();
        if self.is_running() {
            progress.step(&format!("Stopping {}", self.name));
            // It must also stop when the host's disk is full.
            let _ = self.note_head_and(|record| record.intent = Some(Intent::Stop));
            self.guest()?.end_run()?;
            let trouble = self.backend().trouble(&instance);
            let stopped = trouble.map_or_else(|| self.guest()?.shut_down(), |trouble| Err(trouble.into_error()));
            cancel::check()?;
            if let Some(error) = stopped.err().filter(|_| self.is_running()) {
                progress.warn(&format!("cutting the power: {error}"));
            }
        }
        self.power_off(&instance)?;
        self.update(|record| record.intent = None)
    }

    /// Saves its memory and ends its processes.
    pub fn suspend(&mut self, progress: &dyn Progress) -> Result<()> {
        let (backend, instance) = (self.backend(), self.instance());
        let memory = backend.memory().ok_or_else(|| {
            Error::usage(format!("the {} backend cannot suspend a VM", backend.kind())).hint("`bothy down` stops it")
        })?;
        if !self.is_running() {
            return Ok(());
        }
        if self.record.mount.is_some() {
            return Err(Error::usage("a VM with a mounted folder cannot be suspended").hint("`bothy down` stops it"));
        }
        if let Some(name) = &self.record.secrets.in_memory {
            let error = Error::in_the_way(format!("suspending could write the secret {name} to disk"));
            return Err(error.hint(
                "`bothy down` stops the VM; one whose secrets were set with --host before it booted can be suspended",
            ));
        }
        progress.step(&format!("Suspending {}", self.name));
        self.note_head_and(|_| {})?;
        self.guest()?.disconnect()?;
        // The disks must be whole by themselves, as a rebuild or a resize drops the memory.
        self.guest()?.flush()?;
        let saved = memory.suspend(&instance, &self.memory_file(), progress);
        if let Err(error) = saved.and_then(|()| self.update(|record| (record.suspended, record.intent) = (true, None)))
        {
            store::remove(&self.memory_file())?;
            cancel::shielded(|| backend.unpause(&instance).and_then(|()| self.reconnect(progress)))?;
            return Err(error.context("cannot save its memory, so it runs on"));
        }
        cancel::shielded(|| self.power_off(&instance))
    }

    /// Stops it and starts it as it is. `start` runs only while the project file still has the approved text.
    pub fn restart(&mut self, progress: &dyn Progress) -> Result<()> {
        self.stop(progress)?;
        self.resize(self.record.size)?;
        self.start_as_it_was(progress)
    }

    /// Makes a change that needs it stopped, and starts it again if it ran.
    pub(super) fn while_stopped(
        &mut self,
        progress: &dyn Progress,
        change: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let was_running = self.is_running();
        self.stop(progress)?;
        let changed = change(self);
        cancel::check()?;
        changed.and(if was_running { self.start_as_it_was(progress) } else { Ok(()) })
    }

    pub(super) fn start_as_it_was(&mut self, progress: &dyn Progress) -> Result<()> {
        self.start(progress)?;
        self.resume_work(progress)
    }

    /// Gives a guest that has just started its secrets, and runs its `start`.
    pub(super) fn resume_work(&mut self, progress: &dyn Progress) -> Result<()> {
        if self.record.secrets.due {
            self.deliver_secrets(Refresh::All)?.iter().for_each(|problem| progress.warn(&problem.message));
        }
        self.brief();
        let Some(approved) = &self.record.start else { return Ok(()) };
        let in_file = self.checkout()?.map(|checkout| self.machines.project_of(&checkout)).transpose()?;
        if in_file.is_some_and(|project| project.start.as_ref() != Some(approved)) {
            progress.warn("start has changed, so neither version runs until `bothy up` has asked");
            return Ok(());
        }
        self.guest()?.launch_start(approved)
    }

    /// For a VM without power. Its next start is a boot.
    pub(super) fn resize(&mut self, size: Size) -> Result<()> {
        self.update(|record| (record.size, record.suspended) = (size, false))?;
        store::remove(&self.memory_file())
    }

    pub(super) fn power_off(&self, instance: &Instance) -> Result<()> {
        self.guest()?.end_run()?;
        self.backend().power_off(instance)
    }

    pub(super) fn power_off_every_system(&self) -> Result<()> {
        self.record
            .systems()
            .try_for_each(|system| self.power_off(&self.record.instance(self.machines.cache(), system)))
    }

    /// The quick way down, for disks that are about to be dropped or replaced: all is written out, and nothing more.
    pub(super) fn park(&self) -> Result<()> {
        let (backend, instance) = (self.backend(), self.instance());
        if self.is_running() && backend.trouble(&instance).is_none() {
            self.guest()?.end_run()?;
            let parked = self.guest()?.park(&self.record.system.pack_state);
            cancel::check()?;
            if parked.is_err() && self.is_running() {
                // A guest that obeys neither is past saving, and a rebuild is its cure.
                backend.shut_down(&instance).or_else(|_| cancel::check())?;
            }
        }
        self.power_off(&instance)
    }

    /// Finishes or undoes what its record says was under way, and deals with a guest that is not executing.
    pub(super) fn recover(mut self, progress: &dyn Progress) -> Result<Option<Self>> {
        self.settle_snapshots(progress)?;
        match self.record.intent {
            Some(Intent::Create) => {
                progress.step(&format!("Clearing away the half-made {}", self.name));
                return self.destroy(progress).map(|()| None);
            }
            Some(Intent::Rebuild(_)) => {
                progress.step(&format!("Undoing an interrupted rebuild of {}", self.name));
                self.abandon_rebuild(progress)?;
            }
            Some(Intent::Stop) => self.stop(progress)?,
            None if self.is_running() => self.revive(progress)?,
            None => {}
        }
        Ok(Some(self))
    }

    fn revive(&self, progress: &dyn Progress) -> Result<()> {
        let (backend, instance) = (self.backend(), self.instance());
        if self.record.suspended {
            return self.power_off(&instance);
        }
        match backend.trouble(&instance) {
            None => Ok(()),
            Some(Trouble::Dead(cause)) => {
                progress.warn(&format!("{} had stopped working: {cause}", self.name));
                self.power_off(&instance)
            }
            Some(Trouble::Paused | Trouble::HostDiskFull) => {
                backend.unpause(&instance)?;
                // QEMU first repeats the write that failed.
                std::thread::sleep(Duration::from_millis(500));
                if let Some(trouble) = backend.trouble(&instance) {
                    return Err(trouble.into_error());
                }
                // Reconnecting sets its clock.
                self.guest()?.end_helper()
            }
        }
    }
}
