//! Finding VMs, and holding the engine's locks on them.

use crate::engine::{Claim, Dropped, Effects, Fate, Key, Lifecycle, Machines, Supplies, Token, Vm, mirror};
use crate::error::{Error, Kind, Result};
use crate::plan::Step;
use crate::progress::{Progress, Silent};
use crate::project::{self, Folder, MAX_NAME_LENGTH};
use crate::store::{self, lock::Lock};

pub fn find<'a>(machines: &'a Machines, key: Key) -> Result<Option<Vm<'a>>> {
    Ok(machines.engine().find(&key)?.map(|(name, record)| Vm { machines, name, record }))
}

pub fn named<'a>(machines: &'a Machines, name: &str) -> Result<Option<Vm<'a>>> {
    find(machines, Key::Name(name.to_owned()))
}

pub fn of_folder<'a>(machines: &'a Machines, folder: &Folder) -> Result<Option<Vm<'a>>> {
    find(machines, Key::Folder(folder.clone()))
}

/// Held while a folder gets a VM, so that it gets only one on all hosts.
pub(super) fn lock_folder(machines: &Machines, folder: &Folder, progress: &dyn Progress) -> Result<Lock> {
    let digest = store::digest(&[folder.path.as_os_str().as_encoded_bytes()]);
    machines.store.on(None).lock(&format!("folder-{}", &digest[..16]), "another bothy in this folder", progress)
}

/// A lock that the engine holds until this is dropped.
pub struct Grip<'a> {
    machines: &'a Machines,
    pub(super) token: Token,
}

impl Drop for Grip<'_> {
    fn drop(&mut self) {
        // An engine that cannot be told has ended, and its locks with it.
        let _ = self.machines.engine().unlock(&self.token);
    }
}

impl<'a> Grip<'a> {
    pub(super) fn on(machines: &'a Machines, claim: Claim, progress: &dyn Progress) -> Result<Self> {
        let token = machines.engine().lock(&claim, progress)?.ok_or_else(|| Error::failed("no lock was given"))?;
        Ok(Self { machines, token })
    }

    pub(super) fn on_name(machines: &'a Machines, name: &str, progress: &dyn Progress) -> Result<Self> {
        Self::on(machines, Claim::Name(name.to_owned()), progress)
    }

    pub(super) fn unless_busy(machines: &'a Machines, name: &str) -> Result<Option<Self>> {
        Self::if_free(machines, Claim::NameUnlessBusy(name.to_owned()))
    }

    /// For a claim that does not wait.
    pub(super) fn if_free(machines: &'a Machines, claim: Claim) -> Result<Option<Self>> {
        Ok(machines.engine().lock(&claim, &Silent)?.map(|token| Self { machines, token }))
    }

    /// For a VM that has to get exactly this name.
    pub(super) fn on_new_name(machines: &'a Machines, name: &str) -> Result<Self> {
        project::check_name(name)?;
        let is_free = || {
            matches!((named(machines, name), mirror::is_taken_elsewhere(&machines.store, name)), (Ok(None), Ok(false)))
        };
        Self::unless_busy(machines, name)?.filter(|_| is_free()).ok_or_else(|| {
            Error::in_the_way(format!("there is already a VM named {name}"))
                .hint(format!("choose another name, or `bothy rm {name}` first"))
        })
    }

    /// Reads the VM of its name again, and clears up after an interrupted command. `None` if that leaves no VM.
    pub(super) fn claim(self, seen: &Vm, progress: &dyn Progress) -> Result<Option<Claimed<'a>>> {
        let known = self.machines.read(&seen.name)?.filter(|known| known.record.id == seen.record.id);
        let Some(mut now) = known.map(|vm| Claimed::new(vm, self)) else { return Ok(None) };
        match now.only(Step::Recover, progress) {
            // A named host no longer has it. Listing its VMs clears this machine's copy away.
            Err(error) if error.kind == Kind::NotFound && named(now.machines, &seen.name)?.is_none() => {
                now.machines.records().map(|_| None)
            }
            recovered => recovered.map(|()| Some(now).filter(|vm| vm.record.lifecycle != Lifecycle::Creating)),
        }
    }

    /// Takes a step that gives its name a VM.
    pub(super) fn make(self, step: &Step, supplies: &Supplies, progress: &dyn Progress) -> Result<Claimed<'a>> {
        let taken = self.machines.take_step(&self.token, None, step, supplies, progress)?;
        taken.effects.warnings.iter().for_each(|warning| progress.warn(warning));
        taken.failure.map_or(Ok(()), Err)?;
        let (name, record) = taken.vm.ok_or_else(|| Error::failed("no VM was made"))?;
        Ok(Claimed::new(Vm { machines: self.machines, name, record }, self))
    }
}

/// A VM that no other command can change, as the last step has left it.
pub struct Claimed<'a> {
    pub(super) vm: Vm<'a>,
    pub(super) grip: Grip<'a>,
    /// When it was claimed.
    pub(super) was_connected: bool,
}

impl<'a> std::ops::Deref for Claimed<'a> {
    type Target = Vm<'a>;

    fn deref(&self) -> &Vm<'a> {
        &self.vm
    }
}

impl<'a> Claimed<'a> {
    pub(super) fn new(vm: Vm<'a>, grip: Grip<'a>) -> Self {
        Self { vm, grip, was_connected: false }
    }

    pub(super) fn take(
        &mut self,
        step: &Step,
        supplies: &Supplies,
        effects: &mut Effects,
        progress: &dyn Progress,
    ) -> Result<()> {
        let taken = self.machines.take_step(&self.grip.token, Some(&self.vm), step, supplies, progress)?;
        if let Some(now) = taken.vm {
            (self.vm.name, self.vm.record) = now;
        }
        self.was_connected |= *step == Step::Recover && taken.is_connected;
        effects.absorb(taken.effects);
        taken.failure.map_or(Ok(()), Err)
    }

    /// For a change that is this one step in any state, and has nothing to report.
    pub(super) fn only(&mut self, step: Step, progress: &dyn Progress) -> Result<()> {
        self.take(&step, &Supplies::default(), &mut Effects::default(), progress)
    }
}

pub fn claim<'a>(vm: &Vm<'a>, progress: &dyn Progress) -> Result<Option<Claimed<'a>>> {
    Grip::on_name(vm.machines, &vm.name, progress)?.claim(vm, progress)
}

impl<'a> Vm<'a> {
    /// Ready to be changed.
    pub fn locked(self, progress: &dyn Progress) -> Result<Claimed<'a>> {
        claim(&self, progress)?.ok_or_else(|| self.machines.no_such_vm(&self.name))
    }

    /// Ready for the user's commands. Takes a lock only if the helper has to be replaced.
    pub fn connected(self, progress: &dyn Progress) -> Result<Self> {
        // A snapshot that is under way, or was killed, may have paused it.
        if self.is_ready_for_use()? && self.record.next_disks.is_none() {
            return Ok(self);
        }
        let mut vm = self.locked(progress)?;
        if !vm.is_running() {
            let message =
                format!("{} is {}", vm.name, if vm.record.lifecycle.has_memory() { "suspended" } else { "stopped" });
            return Err(Error::in_the_way(message).hint(format!("`bothy up {}` starts it", vm.name)));
        }
        vm.only(Step::Connect, progress)?;
        progress.finish();
        super::follow::begin(&vm).map(|()| vm.vm)
    }

    pub(super) fn fate(&self, dropped: Dropped) -> Result<Fate> {
        self.machines.engine().fate(&self.name, &dropped)
    }
}

/// The wanted name, or the first with a suffix that no VM has. If it `reserves`, the name is also locked.
pub fn free_name<'a>(machines: &'a Machines, wanted: &str, reserves: bool) -> Result<(String, Option<Grip<'a>>)> {
    for name in std::iter::once(wanted.to_owned()).chain((2..=u16::MAX).map(|number| with_suffix(wanted, number))) {
        if named(machines, &name)?.is_none() && !mirror::is_taken_elsewhere(&machines.store, &name)? {
            let grip = if reserves { Grip::unless_busy(machines, &name)? } else { None };
            // The second look is for a VM that was made between the first and the reservation.
            if !reserves || (grip.is_some() && named(machines, &name)?.is_none()) {
                return Ok((name, grip));
            }
        }
    }
    Err(Error::in_the_way(format!("too many VMs are named {wanted}")))
}

fn with_suffix(name: &str, number: u16) -> String {
    let suffix = format!("-{number}");
    name[..name.len().min(MAX_NAME_LENGTH - suffix.len())].trim_end_matches('-').to_owned() + &suffix
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_suffix_keeps_the_longest_names_valid() {
        assert_eq!(with_suffix("shop", 2), "shop-2");
        for name in ["a".repeat(MAX_NAME_LENGTH), format!("{}-bb", "a".repeat(MAX_NAME_LENGTH - 3))] {
            project::check_name(&with_suffix(&name, 7)).unwrap();
            project::check_name(&with_suffix(&name, 123)).unwrap();
        }
    }
}
