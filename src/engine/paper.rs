//! The files of a VM on a named host that its client reads.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::link::{KNOWN_HOSTS, USER_KEY};
use super::{Chore, Locked, Vm, setup};
use crate::error::{Error, Result};
use crate::progress::Silent;
use crate::store::{self, record};

const SEALED_NOTES: &str = "sealed";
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
    /// By name, in hex.
    files: BTreeMap<String, String>,
    seal: String,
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

    fn seal_for(&self, files: &BTreeMap<String, String>) -> Result<String> {
        let (store, record) = (&self.machines.store, &self.record);
        let _only_maker = store.lock(SEAL_KEY, "a key", &Silent)?;
        let key = store.host_dir().join(SEAL_KEY);
        if !key.exists() {
            record::replace(&key, uuid::Uuid::new_v4().as_bytes())?;
        }
        let lineage = record.asked.as_ref().map(|asked| &asked.lineage);
        Ok(store::digest(&[&fs_err::read(key)?, &serde_json::to_vec(&(lineage, files))?]))
    }
}

pub(super) fn keep_sealed_notes(vm: &Vm, text: &str) -> Result<()> {
    record::replace(&vm.place_of(Paper::SealedNotes), text.as_bytes())
}

/// Before the host keeps the VM's disks as they are. No sync may be under way.
pub(super) fn deposit_notes(vm: &mut Locked) -> Result<()> {
    let folder = vm.workspace_notes();
    let names = store::names_in(&folder)?.into_iter().filter(|name| folder.join(name).is_file());
    let files = names.map(|name| Ok((name.clone(), hex::encode(fs_err::read(folder.join(name))?))));
    let files = files.collect::<Result<_>>()?;
    let sealed = serde_json::to_string(&Sealed { seal: vm.seal_for(&files)?, files })?;
    vm.have_done(Chore::KeepSealedNotes(sealed), &Silent)
}

/// For a VM that is new to this machine, or has gone back to a snapshot.
pub(super) fn collect_notes(vm: &Vm) -> Result<()> {
    let (engine, draft) = (vm.machines.engine(), tempfile::tempdir_in(vm.dir())?);
    if let Some(text) = engine.paper(&vm.name, &Paper::SealedNotes)? {
        let Sealed { files, seal } = serde_json::from_str(&text)?;
        // Those of another lineage are of no use, and the copy then counts as unknown.
        let is_ours = vm.seal_for(&files)? == seal;
        for (name, bytes) in files.iter().filter(|_| is_ours) {
            record::replace(
                &draft.path().join(name),
                &hex::decode(bytes).map_err(|it| Error::failed(it.to_string()))?,
            )?;
        }
    } else if let Some(inputs) = engine.paper(&vm.name, &Paper::CachedInputs)? {
        record::replace(&draft.path().join(setup::CACHED_INPUTS), inputs.as_bytes())?;
        vm.fetch(Paper::SetupLog)?;
    }
    Ok(fs_err::rename(draft.keep(), vm.workspace_notes())?)
}
