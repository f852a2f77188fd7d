//! The parts of a client's own steps that have to be done where the VM's disks are.

use serde::{Deserialize, Serialize};

use super::link::CERTIFICATE;
use super::setup_cache::{self, Keeping};
use super::{Locked, Record, SetupWish, paper, remove};
use crate::error::Result;
use crate::progress::Progress;
use crate::store;

#[derive(Deserialize, Serialize)]
pub enum Chore {
    Amend(Box<Record>),
    /// They then go along with its snapshots and forks.
    KeepSealedNotes(String),
    /// Of its own authority, which it then trusts at each start.
    KeepCertificate(String),
    WarmSetup(SetupWish),
    KeepSetup(Box<Keeping>),
    Destroy,
}

impl Locked<'_> {
    pub(super) fn have_done(&mut self, chore: Chore, progress: &dyn Progress) -> Result<()> {
        match &self.token {
            Some(token) => self.machines.engine().assist(token, &chore, progress),
            None => self.attend_to(&chore, progress),
        }
    }

    pub(super) fn attend_to(&mut self, chore: &Chore, progress: &dyn Progress) -> Result<()> {
        match chore {
            Chore::Amend(amended) => self.update(|record| record.clone_from(amended)),
            Chore::KeepSealedNotes(text) => paper::keep_sealed_notes(self, text),
            Chore::KeepCertificate(text) => store::record::replace(&self.dir().join(CERTIFICATE), text.as_bytes()),
            Chore::WarmSetup(wish) => setup_cache::warm(self, wish, progress),
            Chore::KeepSetup(keeping) => setup_cache::keep(self, keeping, progress),
            Chore::Destroy => remove::destroy(self, progress),
        }
    }
}
