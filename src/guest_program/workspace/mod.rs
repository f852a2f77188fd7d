//! The guest's copy of a checkout: takes the host's steps until its input ends.

mod files;
mod git;
mod incoming;
mod refs;
mod repositories;
mod scratch;
mod snapshot;
mod status;

use std::fs::File;
use std::io::{self, BufRead, BufWriter, Write};
use std::os::fd::AsFd;
use std::path::Path;

use self::scratch::Scratch;
use crate::protocol::tree::{BUFFER_BYTES, Reader};
use crate::protocol::workspace::{Request, Step, read_step, write_answer};

/// Returns the exit code.
pub fn run(Request::Serve: Request) -> io::Result<u8> {
    let home = std::env::current_dir()?;
    let mut scratch = Scratch::new(&home);
    let mut input = Reader::from_stdin()?;
    // The usual handle would write at each line's end.
    let mut output = BufWriter::with_capacity(BUFFER_BYTES, File::from(io::stdout().as_fd().try_clone_to_owned()?));
    while !input.source.fill_buf()?.is_empty() {
        let (folder, step) = read_step(&mut input.source)?;
        let folder = home.join(folder);
        let named = |error: io::Error| io::Error::new(error.kind(), format!("{}: {error}", folder.display()));
        std::env::set_current_dir(&folder).map_err(named)?;
        if matches!(step, Step::Remove(_) | Step::Swap(_) | Step::Unpack(_) | Step::SetRef { .. } | Step::Advance(_)) {
            super::visit::note();
        }
        take(step, &home, &mut scratch, &mut input, &mut output)?;
    }
    Ok(0)
}

/// In the current folder.
fn take(
    step: Step,
    home: &Path,
    scratch: &mut Scratch,
    input: &mut Reader<impl BufRead>,
    out: &mut impl Write,
) -> io::Result<()> {
    match step {
        Step::Remove(paths) => paths.iter().try_for_each(files::remove)?,
        Step::RemoveIfEmpty(paths) => paths.iter().for_each(|path| drop(std::fs::remove_dir(path))),
        Step::Stage => return incoming::stage(input),
        Step::Flush(paths) => incoming::flush_with_folders(&paths)?,
        Step::Unpack(target) => incoming::unpack_into(target.as_ref(), input)?,
        Step::Pack(paths) => files::pack(&paths, out)?,
        Step::SetRef { name, commit } => refs::set(&[&name, &commit]).and_then(|()| incoming::flush_all())?,
        Step::Advance(to) => refs::advance(&to).and_then(|()| incoming::flush_all())?,

        Step::Swap(swaps) => return write_answer(out, incoming::swap_all(&swaps)?),
        Step::Describe(paths) => return write_answer(out, files::describe(&paths)),
        Step::Measure(paths) => return write_answer(out, paths.iter().map(files::measure)),
        Step::ListFolders(parent) => return write_answer(out, files::folders_in(parent.as_ref())?),
        Step::ListFiles(folder) => return write_answer(out, files::below(folder.as_ref(), |kind| !kind.is_dir())?),
        Step::Locate => return write_answer(out, [files::locate(home, ".".as_ref())?]),
        Step::LocateRepository => return write_answer(out, [files::locate(home, &repositories::top()?)?]),
        Step::ListWorktrees => return write_answer(out, repositories::worktrees(home)?),
        Step::ListNestedRepositories => return write_answer(out, repositories::nested()?),
        Step::ListTracked => return write_answer(out, repositories::tracked()?),
        Step::ListLfsObjects => return write_answer(out, repositories::lfs_objects()?),
        Step::ListBlobIds(paths) => return write_answer(out, repositories::blob_ids(&paths)?),
        Step::Status { gently, within } => return write_answer(out, status::facts(scratch, gently, &within)?),
        Step::ListTips => return write_answer(out, refs::tips()?),
        Step::ListBranchesInTheWay(name) => return write_answer(out, refs::branches_in_the_way(&name)?),
        Step::ListShallow => return write_answer(out, refs::shallow()?),
        Step::ListUnpublished { tips, most } => return write_answer(out, refs::unpublished(&tips, most)?),
        Step::ListUnpublishedLfsIds { tips } => return write_answer(out, refs::unpublished_lfs_ids(&tips)?),
        Step::HasMerged { branch, commit } => return write_answer(out, [refs::has_merged(&branch, &commit)?]),
        Step::Snapshot(paths) => {
            let folder = scratch.roomy(home)?;
            return write_answer(out, [(snapshot::commit(scratch, &folder, &paths)?, files::locate(home, &folder)?)]);
        }
    }
    write_answer(out, None::<()>)
}
