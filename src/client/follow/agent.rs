//! Whether a coding agent that `attach` or `prompt` has started is at work. Asking the guest takes long, so a note on
//! the host says when there is no need to.

use std::fs::File;
use std::io::Write;

use crate::engine::Vm;
use crate::error::Result;
use crate::guest::agents::AGENTS;
use crate::guest::jobs::JobState;

/// Empty if none is. Whoever starts one holds a shared lock on it.
const NOTE: &str = "agent";

/// The result has to live until the agent is running.
pub fn announce_agent(vm: &Vm) -> Result<Option<File>> {
    let Some(mut note) = open(vm)?.map(|(note, _)| note) else { return Ok(None) };
    // It waits for no round that is under way, only for a look at the guest.
    note.lock_shared()?;
    note.write_all(b"1")?;
    Ok(Some(note))
}

pub(super) fn is_at_work(vm: &Vm) -> Result<bool> {
    let Some((mut note, is_new)) = open(vm)? else { return Ok(false) };
    if is_new {
        // Without a note, only the guest can tell.
        note.write_all(b"1")?;
    }
    if note.metadata()?.len() == 0 {
        return Ok(false);
    }
    if note.try_lock().is_err() {
        return Ok(true);
    }
    let user = vm.user()?;
    let is_task =
        |job: &crate::guest::jobs::Job| job.state == JobState::RUNNING && AGENTS.iter().any(|it| it.ran(&job.command));
    let is_at_work = user.jobs(false)?.iter().any(is_task)
        || user.terminal_sessions()?.iter().any(|session| AGENTS.iter().any(|agent| agent.name == session.name));
    if !is_at_work {
        note.set_len(0)?;
    }
    Ok(is_at_work)
}

/// For a guest that is new, and so runs none.
pub fn note_no_agent(vm: &Vm) -> Result<()> {
    open(vm).map(drop)
}

fn open(vm: &Vm) -> Result<Option<(File, bool)>> {
    let Some(path) = vm.machines.engine().run_dir(&vm.name)?.map(|folder| folder.join(NOTE)) else { return Ok(None) };
    let is_new = !path.exists();
    Ok(Some((fs_err::OpenOptions::new().create(true).append(true).open(path)?.into_file(), is_new)))
}
