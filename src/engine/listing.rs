//! All VMs at a glance, without entering a guest.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::record::Record;
use super::{Lifecycle, Machines, NetworkStatus, Vm, network};
use crate::backend::Power;
use crate::error::Result;
use crate::plan::State;
use crate::project::Presence;
use crate::settings::BackendKind;
use crate::size::Bytes;

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Row {
    pub name: String,
    pub state: Option<State>,
    pub backend: Option<BackendKind>,
    pub cpus: Option<u32>,
    pub memory: Option<Bytes>,
    pub disk: Option<Bytes>,
    pub folder: Option<PathBuf>,
    pub folder_state: Option<Presence>,
    /// The key of its image.
    pub image: Option<String>,
    pub network: Option<NetworkStatus>,
    /// Why something about it is unknown or amiss.
    pub problem: Option<String>,
}

impl Row {
    pub fn state(record: &Record, power: Power) -> State {
        match power {
            _ if record.lifecycle == Lifecycle::Creating => State::Incomplete,
            Power::DataDiskGone => State::Damaged,
            Power::SystemDiskGone => State::Missing,
            _ if record.lifecycle.has_memory() => State::Suspended,
            Power::Running => State::Running,
            Power::Stopped => State::Stopped,
        }
    }
}

pub fn list(machines: &Machines) -> Result<Vec<Row>> {
    let (mut rows, mut readable) = (Vec::new(), Vec::new());
    for (name, record) in machines.records()? {
        match record {
            Ok(record) => readable.push((name, record)),
            Err(error) => {
                rows.push(Row { name, state: Some(State::Damaged), problem: Some(error.message), ..Row::default() })
            }
        }
    }
    for backend in machines.host.backends() {
        let own: Vec<_> = readable.iter().filter(|(_, record)| record.backend == backend.kind()).collect();
        let instances: Vec<_> =
            own.iter().map(|(_, record)| record.instance(machines.cache(), &record.system)).collect();
        // One backend that cannot answer must not hide the other's VMs.
        let statuses = backend.status(&instances);
        for (position, (name, record)) in own.into_iter().enumerate() {
            let status = statuses.as_ref().ok().map(|statuses| statuses[position]);
            let size = status.map_or(record.size, |status| status.size);
            let vm = Vm { machines, name: name.clone(), record: record.clone() };
            let unconfined = (record.lifecycle.is_settled() && network::is_unconfined(&vm))
                .then(|| format!("it runs with an open network; `bothy restart {name}` starts it confined"));
            rows.push(Row {
                name: name.clone(),
                network: Some(record.network_status()),
                state: status.map(|status| Row::state(record, status.power)),
                backend: Some(record.backend),
                cpus: Some(size.cpus),
                memory: Some(size.memory),
                disk: Some(size.disk),
                folder: record.folder.as_ref().map(|folder| folder.path.clone()),
                folder_state: record.folder.as_ref().map(|folder| folder.presence()),
                image: Some(record.system.image.key.clone()),
                problem: statuses.as_ref().err().map(|error| error.message.clone()).or(unconfined),
            });
        }
    }
    rows.sort_by(|one, other| one.name.cmp(&other.name));
    Ok(rows)
}
