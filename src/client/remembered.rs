//! Noting for a VM's folder and repository what has been approved for the VM.

use crate::approvals::Approvals;
use crate::engine::Vm;
use crate::error::Result;
use crate::network::allowlist::Limits;
use crate::project::Folder;
use crate::store::Store;

pub struct Remembered<'a> {
    approvals: Option<Approvals<'a>>,
    untrusted: bool,
}

impl<'a> Remembered<'a> {
    pub fn at(store: &'a Store, folder: Option<&'a Folder>, untrusted: bool) -> Self {
        Self { approvals: folder.map(|folder| Approvals::of(store, &folder.path)), untrusted }
    }

    pub fn of(vm: &'a Vm) -> Self {
        Self::at(&vm.machines.store, vm.record.folder.as_ref(), vm.record.untrusted)
    }

    pub fn narrow_to(&self, limits: &Limits) -> Result<()> {
        if self.untrusted {
            self.note_trust()?;
        }
        self.change(|remembered| remembered.narrow_to(limits))
    }

    /// Only where a plan has decided it: this can also lift a folder's mark.
    pub fn note_trust(&self) -> Result<()> {
        self.approvals.as_ref().map_or(Ok(()), |approvals| approvals.set_untrusted(self.untrusted))
    }

    pub fn change(&self, change: impl FnOnce(&mut Limits)) -> Result<()> {
        // A look at a stranger's branch says nothing about the user's own repository.
        let approvals = self.approvals.as_ref().filter(|approvals| !(self.untrusted && approvals.is_linked_worktree()));
        approvals.map_or(Ok(()), |approvals| approvals.change_limits(change))
    }
}
