//! The files of a VM on a named host that its client reads.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::link::{KNOWN_HOSTS, USER_KEY};
use super::snapshot::names_of_notes;
use super::{Chore, Locked, Record, Vm, setup};

use crate::error::{Error, Result};
use crate::progress::Silent;
use crate::store::{self, Store, record};

pub(super) const SEALED_NOTES: &str = "sealed";
const SEAL_KEY: &str = "seal";

#[derive(Clone, Copy, Deserialize, Serialize)]
pub enum Paper {
    SealedNotes,
    CachedInputs,
    SetupLog,
    Console,
    NetworkLog,
    UserKey,
    KnownHosts,
}

/// What `sync` remembers says which ignored files may be sent, so a host must not be able to write it.
#[derive(Deserialize, Serialize)]
struct Sealed {
    files: Notes,
    seal: String,
}

/// Small files by name, in hex.
pub(super) type Notes = BTreeMap<String, String>;

pub(super) fn read_notes(folder: &Path) -> Result<Notes> {
    let read = |name: String| Ok((name.clone(), hex::encode(fs_err::read(folder.join(name))?)));
    names_of_notes(folder)?.into_iter().map(read).collect()
}

pub(super) fn write_notes(folder: &Path, notes: &Notes) -> Result<()> {
    store::create_private_dir(folder)?;
    let mut plain = notes.iter().filter(|(name, _)| Path::new(name).file_name() == Some(name.as_ref()));
    plain.try_for_each(|(name, bytes)| record::replace(&folder.join(name), &from_hex(bytes)?))
}

pub(super) fn from_hex(text: &str) -> Result<Vec<u8>> {
    hex::decode(text).map_err(|error| Error::failed(error.to_string()))
}

/// For the VM with this record, on the host that `store` is for.
pub(super) fn seal(store: &Store, record: &Record, files: Notes) -> Result<String> {
    Ok(serde_json::to_string(&Sealed { seal: seal_for(store, record, &files)?, files })?)
}

/// Those of another lineage are of no use, and the copy then counts as unknown.
pub(super) fn unseal(store: &Store, record: &Record, text: &[u8]) -> Result<Notes> {
    let Sealed { files, seal } = serde_json::from_slice(text)?;
    Ok(if seal_for(store, record, &files)? == seal { files } else { Notes::new() })
}

fn seal_for(store: &Store, record: &Record, files: &Notes) -> Result<String> {
    let _only_maker = store.lock(SEAL_KEY, "a key", &Silent)?;
    let key = store.host_dir().join(SEAL_KEY);
    if !key.exists() {
        record::replace(&key, uuid::Uuid::new_v4().as_bytes())?;
    }
    let lineage = record.asked.as_ref().map(|asked| &asked.lineage);
    Ok(store::digest(&[&fs_err::read(key)?, &serde_json::to_vec(&(lineage, files))?]))
}

impl Vm<'_> {
    fn place_of(&self, paper: Paper) -> PathBuf {
        match paper {
            Paper::SealedNotes => self.workspace_notes().join(SEALED_NOTES),
            Paper::CachedInputs => setup::cached_inputs(self),
            Paper::SetupLog => self.setup_log(),
            Paper::Console => self.dir().join("console.log"),
            Paper::NetworkLog => self.dir().join("network.log"),
            Paper::UserKey => self.dir().join(USER_KEY),
            Paper::KnownHosts => self.dir().join(KNOWN_HOSTS),
        }
    }

    pub(super) fn read_paper(&self, paper: Paper) -> Result<Option<String>> {
        let file = match paper {
            Paper::NetworkLog => return self.network_log()?.text().map(Some),
            Paper::Console => self.console_log()?,
            paper => self.place_of(paper),
        };
        file.exists().then(|| Ok(String::from_utf8_lossy(&fs_err::read(file)?).into_owned())).transpose()
    }

    /// Returns where its copy is, if the host has it.
    pub(super) fn fetch(&self, paper: Paper) -> Result<PathBuf> {
        let (text, file) = (self.machines.engine().paper(&self.name, &paper)?, self.place_of(paper));
        text.map_or(Ok(()), |text| record::replace(&file, text.as_bytes())).map(|()| file)
    }
}

pub(super) fn keep_sealed_notes(vm: &Vm, text: &str) -> Result<()> {
    record::replace(&vm.place_of(Paper::SealedNotes), text.as_bytes())
}

/// Before the host keeps the VM's disks as they are. No sync may be under way.
pub(super) fn deposit_notes(vm: &mut Locked) -> Result<()> {
    let sealed = seal(&vm.machines.store, &vm.record, read_notes(&vm.workspace_notes())?)?;
    vm.have_done(Chore::KeepSealedNotes(sealed), &Silent)
}

/// For a VM that is new to this machine, or has gone back to a snapshot.
pub(super) fn collect_notes(vm: &Vm) -> Result<()> {
    let (engine, draft) = (vm.machines.engine(), tempfile::tempdir_in(vm.dir())?);
    if let Some(text) = engine.paper(&vm.name, &Paper::SealedNotes)? {
        write_notes(draft.path(), &unseal(&vm.machines.store, &vm.record, text.as_bytes())?)?;
    } else if let Some(inputs) = engine.paper(&vm.name, &Paper::CachedInputs)? {
        record::replace(&draft.path().join(setup::CACHED_INPUTS), inputs.as_bytes())?;
        vm.fetch(Paper::SetupLog)?;
    }
    Ok(fs_err::rename(draft.keep(), vm.workspace_notes())?)
}
