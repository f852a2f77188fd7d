//! noVNC's files. They are the host's own, since a guest's scripts would run in the user's browser.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use crate::error::{Context, Error, Result};
use crate::host::download;
use crate::progress::Progress;
use crate::store::{self, Store};

const RELEASE: &str = "https://github.com/novnc/noVNC/archive/refs/tags/v1.7.0.tar.gz";
/// Of that release's [`SERVED`] files. The archive itself has no lasting checksum.
const DIGEST: &str = "26125d16dffcf810557e45d46516e85e5a000a793c05c71b9d108766aee8630d";
const SERVED: [&str; 7] = ["app", "core", "defaults.json", "mandatory.json", "package.json", "vendor", FIRST_PAGE];
pub const FIRST_PAGE: &str = "vnc.html";
/// Where Debian's and Fedora's packages put it.
const INSTALLED: &str = "/usr/share/novnc";
const MAX_BYTES: u64 = 64 << 20;

/// By path.
pub struct Pages(pub(super) BTreeMap<String, Vec<u8>>);

fn is_served(path: &str) -> bool {
    path.split('/').next().is_some_and(|first| SERVED.contains(&first))
}

impl Pages {
    /// `setting` is a folder, or the URL of a copy of the release.
    pub fn find(store: &Store, setting: Option<&str>, progress: &dyn Progress) -> Result<Self> {
        let installed = Path::new(INSTALLED).join(FIRST_PAGE).exists().then_some(INSTALLED);
        let (place, kept) = (setting.or(installed).unwrap_or(RELEASE), store.state_dir.join("novnc.tar.gz"));
        if place.starts_with('/') {
            return Self::in_folder(place.as_ref());
        }
        Self::in_release(&kept).or_else(|_| {
            progress.step("Downloading noVNC");
            store::create_private_dir(&store.state_dir)?;
            let hint = "the setting `novnc` can name a folder that has it";
            download::named(place, None, None, &kept, progress).map_err(|error| error.hint(hint))?;
            Self::in_release(&kept).context(place)
        })
    }

    fn in_folder(folder: &Path) -> Result<Self> {
        let mut files = BTreeMap::new();
        let path_of =
            |entry: &walkdir::DirEntry| entry.path().strip_prefix(folder).unwrap_or(folder).display().to_string();
        let entries = walkdir::WalkDir::new(folder).min_depth(1).follow_links(true).into_iter();
        for file in
            entries.filter_entry(|entry| is_served(&path_of(entry))).flatten().filter(|it| it.file_type().is_file())
        {
            files.insert(path_of(&file), fs_err::read(file.path())?);
        }
        let lacking = || Error::usage(format!("{} has no {FIRST_PAGE} of noVNC", folder.display()));
        files.contains_key(FIRST_PAGE).then_some(Self(files)).ok_or_else(lacking)
    }

    fn in_release(archive: &Path) -> Result<Self> {
        let unzipped = flate2::read::GzDecoder::new(fs_err::File::open(archive)?);
        let (mut archive, mut files) = (tar::Archive::new(unzipped.take(MAX_BYTES)), BTreeMap::new());
        for entry in archive.entries()? {
            let mut entry = entry?;
            let path = entry.path()?.to_string_lossy().split_once('/').unwrap_or_default().1.to_owned();
            if entry.header().entry_type().is_file() && is_served(&path) {
                entry.read_to_end(files.entry(path).or_default())?;
            }
        }
        let parts =
            Vec::from_iter(files.iter().flat_map(|(path, bytes): (&String, &Vec<u8>)| [path.as_bytes(), bytes]));
        if store::digest(&parts) == DIGEST {
            Ok(Self(files))
        } else {
            Err(Error::failed("it is not the release of noVNC that bothy knows"))
        }
    }
}
