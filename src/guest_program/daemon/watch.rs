//! Noticing what the guest changes in its copy of the checkout. The host says which folders matter.

use std::ffi::OsString;
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::guest_program::account::Account;
use crate::guest_program::kernel;
use crate::protocol::mux::Stream;
use crate::protocol::watch::{Changes, Watch, subfolders};

/// Here and not in a tool, so that a command's exit can tell whether there is news.
static WATCH: Mutex<Option<(PathBuf, Watch)>> = Mutex::new(None);

fn current() -> MutexGuard<'static, Option<(PathBuf, Watch)>> {
    WATCH.lock().unwrap_or_else(PoisonError::into_inner)
}

fn with<T>(work: impl FnOnce(&Path, &mut Watch) -> io::Result<T>) -> io::Result<T> {
    current().as_mut().map_or(Err(io::Error::other("no folder is watched")), |(root, watch)| work(root, watch))
}

pub fn add(anew_at: Option<OsString>, folders: &[OsString]) -> io::Result<Vec<OsString>> {
    if let Some(root) = anew_at {
        let root = Account::user()?.home.join(root);
        let mut watch = Watch::new(&root, false)?;
        watch.add("..".as_ref())?;
        *current() = Some((root, watch));
    }
    let mut below = Vec::new();
    for folder in folders {
        let root = with(|root, watch| watch.add(folder.as_ref()).map(|_| root.to_owned()))?;
        below.extend(subfolders(&root, folder.as_ref()));
    }
    Ok(below)
}

pub fn take() -> io::Result<Changes> {
    with(|_, watch| watch.take())
}

/// It waits for no disk, so whatever holds the watch counts as news.
pub fn has_news() -> bool {
    let queued = |(_, watch): &(PathBuf, Watch)| rustix::io::ioctl_fionread(watch) != Ok(0);
    WATCH.try_lock().map_or(true, |current| current.as_ref().is_some_and(queued))
}

pub async fn await_news(stream: &mut Stream) -> io::Result<()> {
    let watch = kernel::watch(super::blocking(|| with(|_, watch| watch.as_fd().try_clone_to_owned())).await?)?;
    tokio::select! {
        news = watch.readable() => news.map(drop),
        _ = stream.receiver.receive(1) => Ok(()),
    }
}
