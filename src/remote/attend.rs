//! Keeping a far VM's ports, agent and following alive on this machine, also across a lost connection.

use std::os::unix::net::UnixStream;
use std::time::Duration;

use super::wire::{self, Door};
use super::{Line, hosts, tether};
use crate::engine::{Machines, mirror};
use crate::error::{Kind, Result};
use crate::helper::Helper;
use crate::helper::near::{self, FarVm};
use crate::host::wait;

/// The hidden command that runs [`rejoin`].
pub const REJOIN_COMMAND: &str = "_rejoin";
const ANSWER_LIMIT: Duration = Duration::from_secs(60);
/// After that, the next command connects.
const REJOIN_LIMIT: Duration = Duration::from_hours(7 * 24);
const LONGEST_PAUSE: Duration = Duration::from_secs(20);

struct Attended(Line, String);

impl FarVm for Attended {
    fn helper(&self) -> Result<UnixStream> {
        tether::open(&self.0, &Door::Helper(self.1.clone()))
    }

    fn may_reach(&self, port: u16) -> bool {
        let record = mirror::read(&self.0.store, &self.1).ok().flatten();
        record.is_some_and(|record| mirror::loopback_ports(record.allow.as_ref()).contains(&port))
    }
}

pub fn attend(machines: &Machines, name: &str) -> Result<()> {
    let (store, record) = (&machines.store, machines.recall(name)?.record);
    let line = Line::to_vm(store, name)?;
    let link = tether::open(&line, &Door::Attach(name.to_owned()))?;
    link.set_read_timeout(Some(ANSWER_LIMIT))?;
    let run = wire::receive_first::<Result<String>>(&link)??;
    near::serve(&Helper::of(store, &record.short_id())?, (link, run), Attended(line, name.to_owned()))?;
    machines.host.start_in_background(store, &[REJOIN_COMMAND, name])
}

/// Connects to a VM whose link has ended, if it still runs, once its host answers.
pub fn rejoin(machines: &Machines, name: &str) -> Result<()> {
    let Some(only_one) = machines.store.try_lock(&format!("rejoin-{name}"))? else { return Ok(()) };
    let mut pause = Duration::from_secs(1);
    let pulse = wait::until("its host", REJOIN_LIMIT, || {
        wait::pause(pause)?;
        pause = LONGEST_PAUSE.min(pause * 2);
        hosts::read(&machines.store)?;
        match machines.engine().pulse(name, &false) {
            Err(error) if error.kind == Kind::Failed => Ok(None),
            pulse => pulse.map(Some),
        }
    })?;
    drop(only_one);
    let connect = || machines.named(name)?.connected(&machines.notices()).map(drop);
    match pulse.is_running.then(connect) {
        Some(Err(error)) if error.message == wire::lost(&machines.store).message => {
            machines.host.start_in_background(&machines.store, &[REJOIN_COMMAND, name])
        }
        outcome => outcome.unwrap_or(Ok(())),
    }
}
