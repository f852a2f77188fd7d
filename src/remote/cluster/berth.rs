//! What this machine knows of each berth. One without a pod cannot change, so this answers for it.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::engine::{Row, TrashRow};
use crate::error::{Error, Result};
use crate::plan::State;
use crate::progress::Silent;
use crate::size::{Bytes, Size};
use crate::store::{self, Store, record};

pub const DEPOT: &str = "images";
const FILE: &str = "berth.json";
const DEPOT_CLAIM: Bytes = Bytes::gib(50);
const ROOM_FOR_AN_IMAGE: Bytes = Bytes::gib(8);

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Berth {
    pub id: String,
    /// The size of its claim. Without one, all goes with the pod.
    pub claim: Option<Bytes>,
    /// The VM that its last pod has asked for room for.
    pub room: Option<Size>,
    pub has_had_a_pod: bool,
    /// No engine has ever answered in it, so it holds nothing.
    pub is_new: bool,
    /// Its claim was missing when it was last needed.
    pub is_lost: bool,
    /// Its last pod was deleted from here, so the cluster need not be asked.
    pub is_freed: bool,
    /// Those of its VMs. It has more than one only while a fork is made.
    pub names: BTreeSet<String>,
    pub spare: Option<Spare>,
    /// The pool of which it is becoming a spare.
    pub is_meant_for: Option<String>,
    /// Nothing has been done to it since it gave `rows` and `trash`.
    pub is_settled: bool,
    pub rows: Vec<Row>,
    pub trash: Vec<TrashRow>,
}

#[derive(Clone, Deserialize, PartialEq, Serialize)]
pub struct Spare {
    pub pool: String,
    pub mould: String,
}

/// One disk when it is full, saved memory, and the image.
pub fn claim_for(size: Size) -> Bytes {
    Bytes(size.disk.0 + size.memory.0 + ROOM_FOR_AN_IMAGE.0)
}

pub fn folder_of(store: &Store, id: &str) -> PathBuf {
    store.host_dir().join("berths").join(id)
}

/// That of the berth with this VM, on a host that has berths.
pub fn id_for(store: &Store, vm: &str) -> Result<Option<String>> {
    Ok(Berth::all(store)?.into_iter().find(|berth| berth.names.contains(vm)).map(|berth| berth.id))
}

impl Berth {
    pub fn new(claim: Option<Bytes>) -> Self {
        Self { claim, is_new: true, ..Self::default() }
    }

    /// All but the depot.
    pub fn all(store: &Store) -> Result<Vec<Self>> {
        let ids = store::names_in(&folder_of(store, ""))?.into_iter().filter(|id| id != DEPOT);
        ids.filter_map(|id| record::read(&folder_of(store, &id).join(FILE)).transpose()).collect()
    }

    pub fn read(store: &Store, id: &str) -> Result<Self> {
        let depot = || (id == DEPOT).then(|| Self { id: id.to_owned(), ..Self::new(Some(DEPOT_CLAIM)) });
        record::read(&folder_of(store, id).join(FILE))?
            .or_else(depot)
            .ok_or_else(|| Error::not_found("its pod is gone"))
    }

    pub fn write(&self, store: &Store) -> Result<()> {
        record::write(&folder_of(store, &self.id).join(FILE), self)
    }

    pub fn change<T>(store: &Store, id: &str, change: impl FnOnce(&mut Self) -> T) -> Result<T> {
        let _only_writer = store.lock("berths", "the notes on the pods", &Silent)?;
        let mut berth = Self::read(store, id)?;
        let (before, answer) = (serde_json::to_value(&berth)?, change(&mut berth));
        if serde_json::to_value(&berth)? != before {
            berth.write(store)?;
        }
        Ok(answer)
    }

    pub fn forget(store: &Store, id: &str) -> Result<()> {
        let _only_writer = store.lock("berths", "the notes on the pods", &Silent)?;
        store::remove(&folder_of(store, id))
    }

    /// From now on, that VM is sought here and nowhere else.
    pub fn assign(store: &Store, id: &str, name: &str) -> Result<()> {
        let has_a_say = |berth: &Self| (berth.id == id) != berth.names.contains(name);
        Self::all(store)?.iter().filter(|berth| has_a_say(berth)).try_for_each(|berth| {
            Self::change(store, &berth.id, |it| {
                _ = if it.id == id { it.names.insert(name.into()) } else { it.names.remove(name) }
            })
        })
    }

    /// Or would be, once a VM is taken out of its trash.
    pub fn is_shared(&self) -> bool {
        self.names.len() + self.trash.iter().filter(|item| item.is_a_vm()).count() > 1
    }

    /// Such a VM has no record to copy.
    pub fn is_damaged(&self) -> bool {
        self.rows.iter().any(|row| row.state == Some(State::Damaged))
    }

    pub fn has_room_for(&self, size: Size) -> bool {
        self.room.is_some_and(|room| (room.cpus, room.memory) == (size.cpus, size.memory))
    }

    /// As in "the pod of …".
    pub fn title(&self) -> &str {
        self.names.first().map_or(if self.id == DEPOT { "the images" } else { "a VM" }, String::as_str)
    }
}
