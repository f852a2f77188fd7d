//! What stands at a path of the checkout, with no link followed.

use std::fs::Metadata;
use std::path::Path;

use crate::error::Result;
use crate::protocol::swap::is_absence;

/// The link or file that stands where `path` needs a folder.
pub fn obstacle<'a>(top: &Path, path: &'a Path) -> Option<&'a Path> {
    let folders = path.ancestors().skip(1).filter(|folder| !folder.as_os_str().is_empty());
    folders.filter(|folder| top.join(folder).symlink_metadata().is_ok_and(|metadata| !metadata.is_dir())).last()
}

pub fn metadata_if_present(path: &Path) -> Result<Option<Metadata>> {
    match fs_err::symlink_metadata(path) {
        Ok(metadata) => Ok(Some(metadata)),
        Err(error) if is_absence(&error) => Ok(None),
        Err(error) => Err(error.into()),
    }
}
