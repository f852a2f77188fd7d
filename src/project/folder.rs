//! How a VM knows its folder again: by path, and by an identity that a move keeps and a copy does not.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Folder {
    /// Canonical.
    pub path: PathBuf,
    identity: Identity,
}

/// Holds no device number, because a reboot can change those.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Identity {
    inode: u64,
    /// ext4 gives a freed inode to the very next folder. `None` where the file system keeps no birth time.
    born: Option<Timestamp>,
    mount_point: PathBuf,
}

/// What is at a recorded folder's path now.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Presence {
    Here,
    /// Another folder has taken its place.
    Replaced,
    /// Deleted or moved.
    Gone,
    /// The file system that held it is not mounted.
    Disconnected,
}

impl Folder {
    /// Gone, and not just renamed where it stood.
    pub fn seems_deleted(&self) -> bool {
        let mut siblings = self.path.parent().and_then(|parent| parent.read_dir().ok()).into_iter().flatten().flatten();
        self.presence() == Presence::Gone
            && !siblings.any(|entry| Self::at(&entry.path()).is_ok_and(|other| self.same_identity(&other)))
    }

    pub fn at(path: &Path) -> Result<Self> {
        let path = fs_err::canonicalize(path)?;
        let metadata = fs_err::metadata(&path)?;
        if !metadata.is_dir() {
            return Err(Error::usage(format!("{} is not a folder", path.display())));
        }
        if path.to_str().is_none() {
            return Err(Error::usage(format!("the path {} is not valid UTF-8", path.display())).hint("rename it"));
        }
        let identity = Identity {
            inode: metadata.ino(),
            born: metadata.created().ok().and_then(|time| time.try_into().ok()),
            mount_point: path.ancestors().find(|folder| is_mount_point(folder)).unwrap_or(&path).to_owned(),
        };
        Ok(Self { path, identity })
    }

    /// Whether both are the same folder, wherever each was seen.
    pub fn same_identity(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.identity, &other.identity);
        ours.inode == theirs.inode
            && match (ours.born, theirs.born) {
                (Some(one), Some(other)) => one == other,
                // An inode number alone means something only within one file system.
                _ => ours.mount_point == theirs.mount_point,
            }
    }

    pub fn presence(&self) -> Presence {
        match Self::at(&self.path) {
            Ok(now) if self.same_identity(&now) => Presence::Here,
            _ if !is_mount_point(&self.identity.mount_point) => Presence::Disconnected,
            Ok(_) => Presence::Replaced,
            Err(_) => Presence::Gone,
        }
    }
}

fn is_mount_point(folder: &Path) -> bool {
    let device = |path: &Path| path.metadata().as_ref().map(Metadata::dev).ok();
    folder.parent().is_none_or(|parent| device(folder).is_some_and(|own| Some(own) != device(parent)))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn made(path: &Path) -> Folder {
        fs::create_dir(path).unwrap();
        Folder::at(path).unwrap()
    }

    #[test]
    fn edits_a_record_and_a_move_keep_the_identity() {
        let dir = tempfile::tempdir().unwrap();
        let record = serde_json::to_string(&made(&dir.path().join("shop"))).unwrap();
        let shop: Folder = serde_json::from_str(&record).unwrap();
        assert_eq!(fs::read_dir(&shop.path).unwrap().count(), 0);
        fs::write(shop.path.join("file"), "").unwrap();
        assert_eq!(shop.presence(), Presence::Here);

        fs::rename(&shop.path, dir.path().join("moved")).unwrap();
        assert_eq!(shop.presence(), Presence::Gone);
        assert!(shop.same_identity(&Folder::at(&dir.path().join("moved")).unwrap()) && !shop.seems_deleted());
        assert!(!shop.same_identity(&made(&shop.path)));
        assert_eq!(shop.presence(), Presence::Replaced);
        [shop.path.clone(), dir.path().join("moved")].iter().for_each(|path| fs::remove_dir_all(path).unwrap());
        assert!(shop.seems_deleted());
    }

    #[test]
    fn a_reused_inode_is_told_apart_by_birth_time_or_else_by_file_system() {
        let folder = |born: Option<i64>, mount_point: &str| {
            let born = born.map(|second| Timestamp::from_second(second).unwrap());
            Folder { path: "/shop".into(), identity: Identity { inode: 7, born, mount_point: mount_point.into() } }
        };
        assert!(!folder(Some(1), "/").same_identity(&folder(Some(2), "/")));
        assert!(folder(Some(1), "/media/a").same_identity(&folder(Some(1), "/media/b")));
        assert!(!folder(None, "/media/a").same_identity(&folder(None, "/media/b")));
        assert!(folder(None, "/").same_identity(&folder(None, "/")));
    }

    #[test]
    fn a_folder_whose_mount_point_is_empty_or_absent_is_disconnected() {
        let dir = tempfile::tempdir().unwrap();
        let disk = made(&dir.path().join("disk")).path;
        let mut shop = made(&disk.join("shop"));
        shop.identity.mount_point = disk.clone();
        for removed in [&shop.path, &disk] {
            fs::remove_dir(removed).unwrap();
            assert_eq!(shop.presence(), Presence::Disconnected);
        }
    }
}
