//! Writing in the checkout: each file whole, only if it is still what was checked, and never through a link.

use std::collections::BTreeSet;
use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::content::{Content, FileKind};
use super::guest_copy::staged_name;
use super::on_disk::{metadata_if_present, obstacle};
use crate::error::{Context, Result};
use crate::protocol::swap::swap;

pub struct Replacement {
    pub path: PathBuf,
    pub expected: Option<Content>,
    pub source: Source,
}

pub enum Source {
    Nothing,
    File(PathBuf, FileKind),
    Link(PathBuf),
}

/// Says of each whether it has taken place. The folder `spared` stays even if it is left empty.
pub fn replace_all(top: &Path, spared: &Path, replacements: &[Replacement]) -> Result<Vec<bool>> {
    let is_deletion = |each: &Replacement| matches!(each.source, Source::Nothing);
    let needed = replacements.iter().filter(|each| !is_deletion(each)).flat_map(|each| each.path.ancestors().skip(1));
    let needed = BTreeSet::from_iter(needed.chain(spared.ancestors()).chain([Path::new("")]));
    let mut in_order = Vec::from_iter(replacements.iter().enumerate());
    in_order.sort_by_key(|(_, each)| !is_deletion(each));
    let mut outcomes = vec![false; replacements.len()];
    for (position, each) in in_order {
        outcomes[position] = replace(top, each).context(each.path.display().to_string().escape_debug())?;
        let emptied = each.path.ancestors().skip(1).take_while(|folder| outcomes[position] && !needed.contains(folder));
        let _ = emptied.map(|folder| top.join(folder)).try_for_each(std::fs::remove_dir);
    }
    let folders = BTreeSet::from_iter(replacements.iter().flat_map(|each| each.path.ancestors().skip(1)));
    flush_folders(folders.into_iter().map(|folder| top.join(folder))).map(|()| outcomes)
}

pub fn flush_folders(folders: impl Iterator<Item = PathBuf>) -> Result<()> {
    Ok(folders.filter(|folder| folder.is_dir()).try_for_each(|folder| File::open(folder)?.sync_all())?)
}

fn replace(top: &Path, Replacement { path, expected, source }: &Replacement) -> Result<bool> {
    // Where names ignore case, an earlier one may have made a link under another spelling.
    if obstacle(top, path).is_some() {
        return Ok(false);
    }
    let place = top.join(path);
    let staged = tempfile::TempPath::try_from_path(place.with_file_name(staged_name()))?;
    if !matches!(source, Source::Nothing) {
        fs_err::create_dir_all(place.parent().unwrap_or(top))?;
    }
    match source {
        Source::Nothing => {}
        Source::Link(target) => fs_err::os::unix::fs::symlink(target, &staged)?,
        Source::File(bytes, kind) => {
            let earlier = metadata_if_present(&place)?.filter(|metadata| metadata.is_file());
            let mode = earlier.map_or_else(|| fs_err::metadata(bytes), Ok)?.permissions().mode() & 0o666;
            let may_run = if *kind == FileKind::Executable { 0o100 | (mode & 0o444) >> 2 } else { 0 };
            copy(bytes, &staged, mode | may_run)?;
        }
    }
    Ok(swap(&staged, &place, *expected, |_| false)?)
}

/// Into a new file, which is on the disk when this returns.
pub fn copy(from: &Path, to: &Path, mode: u32) -> io::Result<()> {
    let mut file = fs_err::File::create_new(to)?;
    file.set_permissions(Permissions::from_mode(mode))?;
    io::copy(fs_err::File::open(from)?.file_mut(), file.file_mut())?;
    file.sync_all()
}
