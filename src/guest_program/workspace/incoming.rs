//! Takes the host's files in. Each appears whole or not at all, and is on the disk before the host hears of it.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, BufRead};
use std::path::{Path, PathBuf};

use super::files::{if_present, remove};
use crate::guest_program::kernel;
use crate::protocol::swap::{STAGED, is_staged, swap};
use crate::protocol::tree::Reader;
use crate::protocol::tree::stage::{TOP, merge};
use crate::protocol::workspace::{Expected, Swap};

/// More are written out with the whole disk, which also waits for the user's own programs.
const MOST_FLUSHED_SINGLY: usize = 32;
/// Beside the copy, where none of its watchers sees a file that is half there.
const STAGE: &str = "..";

pub fn staged(name: impl AsRef<Path>) -> PathBuf {
    Path::new(STAGE).join(name)
}

/// Also what a tool that was killed has left.
pub fn clear(folder: &Path) {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    // The next time tries again.
    entries.filter(|entry| is_staged(&entry.file_name())).for_each(|entry| drop(remove(&entry.path().into())));
}

pub fn stage(input: &mut Reader<impl BufRead>) -> io::Result<()> {
    clear(STAGE.as_ref());
    input.unpack(STAGE.as_ref()).inspect_err(|_| clear(STAGE.as_ref()))
}

pub fn swap_all(swaps: &[Swap]) -> io::Result<Vec<bool>> {
    let stages = Vec::from_iter(swaps.iter().filter_map(|swap| swap.staged.as_ref().map(staged)));
    let leaving = |number| staged(format!("{STAGED}{}-leaving-{number}", std::process::id()));
    let each = swaps.iter().enumerate().map(|(number, each)| swap_one(each, &leaving(number)));
    let outcomes = flush(&stages).and_then(|()| each.collect());
    clear(STAGE.as_ref());
    // With the folders above it, which may be new.
    let folders = swaps.iter().flat_map(|swap| Path::new(&swap.path).ancestors().skip(1));
    flush(&Vec::from_iter(BTreeSet::from_iter(folders))).and(outcomes)
}

fn swap_one(Swap { path, staged: name, expected }: &Swap, leaving: &Path) -> io::Result<bool> {
    let (target, source) = (Path::new(".").join(path), name.as_ref().map_or(leaving.to_owned(), staged));
    let named = |error: io::Error| io::Error::new(error.kind(), format!("{}: {error}", path.display()));
    let make_folders = || target.parent().map_or(Ok(()), std::fs::create_dir_all);
    if name.is_some() {
        // Without it, the swap would be a deletion.
        source.symlink_metadata().map_err(named)?;
    }
    let outcome = match expected {
        Expected::File(content) => swap(&source, &target, Some(*content), kernel::is_open_for_writing),
        Expected::Nothing => make_folders().and_then(|()| {
            remove_empty_folders(&target);
            swap(&source, &target, None, |_| false)
        }),
        Expected::Anything if name.is_none() => remove(path).map(|()| true),
        Expected::Anything => make_folders().and_then(|()| {
            std::fs::rename(&source, &target)
                .or_else(|_| remove(path).and_then(|()| std::fs::rename(&source, &target)))?;
            Ok(true)
        }),
    };
    // A place that cannot be written keeps its file, and holds up no other.
    outcome.or_else(|error| match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Err(named(error)),
        _ => Ok(false),
    })
}

fn remove_empty_folders(top: &Path) {
    if top.symlink_metadata().is_ok_and(|found| found.is_dir()) {
        let deepest_first = walkdir::WalkDir::new(top).contents_first(true).into_iter().flatten();
        deepest_first.for_each(|entry| drop(std::fs::remove_dir(entry.path())));
    }
}

/// For git's own files, which are only ever added.
pub fn unpack_into(target: &Path, input: &mut Reader<impl BufRead>) -> io::Result<()> {
    let parent = if target.is_dir() { target } else { STAGE.as_ref() };
    clear(parent);
    let stage = tempfile::Builder::new().prefix(STAGED).tempdir_in(parent)?;
    input.unpack(stage.path())?;
    flush_all()?;
    target.parent().map(fs_err::create_dir_all).transpose()?;
    merge(&stage.path().join(TOP), target, false).and_then(|()| flush_all())
}

/// These as they are now, or that they are gone.
pub fn flush_with_folders(paths: &[OsString]) -> io::Result<()> {
    flush(&Vec::from_iter(BTreeSet::from_iter(paths.iter().flat_map(|path| Path::new(path).ancestors()))))
}

fn flush(paths: &[impl AsRef<OsStr>]) -> io::Result<()> {
    if paths.len() > MOST_FLUSHED_SINGLY {
        return flush_all();
    }
    for path in paths.iter().map(|path| Path::new(".").join(path.as_ref())) {
        if if_present(path.symlink_metadata())?.is_some_and(|found| found.is_file() || found.is_dir()) {
            File::open(path).map_or_else(|_| flush_all(), |file| file.sync_all())?;
        }
    }
    Ok(())
}

pub fn flush_all() -> io::Result<()> {
    Ok(rustix::fs::syncfs(File::open(".")?)?)
}
