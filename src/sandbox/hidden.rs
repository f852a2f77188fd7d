//! The credentials and sockets that a sandbox does not see.

use std::collections::BTreeSet;
use std::env;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use super::mounts::PRIVATE_FOLDERS;
use super::place::{Place, resolved};
use crate::error::{Error, Result};
use crate::store::Store;

const IN_HOME: &[&str] = &[
    ".1password",
    ".Xauthority",
    ".aws",
    ".azure",
    ".bothy-lima",
    ".cargo/credentials",
    ".cargo/credentials.toml",
    ".docker/config.json",
    ".gem/credentials",
    ".git-credentials",
    ".gnupg",
    ".kube",
    ".mozilla",
    ".netrc",
    ".oci",
    ".password-store",
    ".pgpass",
    ".pypirc",
    ".ssh",
    ".terraform.d/credentials.tfrc.json",
    ".vault-token",
];
const IN_CONFIG: &[&str] = &[
    "bothy",
    "chromium",
    "doctl",
    "gcloud",
    "gh",
    "git/credentials",
    "glab-cli",
    "google-chrome",
    "hcloud",
    "op",
    "rclone",
    "sops",
];
const IN_DATA: &[&str] = &["bothy", "keyrings", "kwalletd"];
/// Variables that move credentials from their usual place.
const NAMED_BY: &[&str] = &[
    "AWS_SHARED_CREDENTIALS_FILE",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AZURE_CONFIG_DIR",
    "CLOUDSDK_CONFIG",
    "GH_CONFIG_DIR",
    "GNUPGHOME",
    "GOOGLE_APPLICATION_CREDENTIALS",
    "KUBECONFIG",
    "SSH_AUTH_SOCK",
    "XAUTHORITY",
];
/// No secret, but root's files seem to be nobody's in a sandbox, and ssh would refuse to start over these.
const SSH_DROP_INS: &str = "/etc/ssh/ssh_config.d";

/// Every path is canonical.
pub struct Hidden {
    /// Covered with an empty folder or file.
    pub masked: Vec<PathBuf>,
    /// Asked for, and out of reach unless they are mounted.
    pub revealed: Vec<PathBuf>,
}

impl Hidden {
    pub fn find(place: &Place, store: &Store, exposed: &[PathBuf]) -> Result<Self> {
        let exposed = exposed.iter().map(fs_err::canonicalize).collect::<Result<Vec<_>, _>>();
        let mut revealed = exposed.map_err(|error| Error::not_found(error.to_string()))?;
        let own = [store.config_dir.clone(), SSH_DROP_INS.into()];
        let candidates = credentials(&place.home).chain(own).chain(host_sockets(&place.home)?);
        // Most do not exist, and one call finds that out.
        let existing = candidates.filter(|path| path.exists()).filter_map(|path| path.canonicalize().ok());
        // The first run makes the state folder.
        let existing = existing.chain([resolved(&store.state_dir).components().collect()]);
        let wanted = existing.filter(|path| !revealed.contains(path) && !path.starts_with("/dev"));

        let mut masked: Vec<PathBuf> = Vec::new();
        for path in BTreeSet::from_iter(wanted) {
            if place.root.starts_with(&path) {
                return Err(Error::usage(format!("{} holds credentials, so a sandbox hides it", path.display()))
                    .hint(format!("to work there all the same, add: --expose {}", path.display())));
            }
            if !place.can_write(&path) && !is_private(&path, &place.home) && !is_in_any(&path, &masked) {
                masked.push(path);
            }
        }
        // An overlay shows a socket, but does not connect to it.
        let is_out_of_reach =
            |path: &Path| is_private(path, &place.home) || is_in_any(path, &masked) || is_socket(path);
        revealed.retain(|path| !place.can_write(path) && is_out_of_reach(path));
        Ok(Self { masked, revealed })
    }
}

fn credentials(home: &Path) -> impl Iterator<Item = PathBuf> {
    let moved = |variable| env::var_os(variable).map(PathBuf::from);
    let folders = [
        (Some(home.to_owned()), IN_HOME),
        (Some(home.join(".config")), IN_CONFIG),
        (moved("XDG_CONFIG_HOME"), IN_CONFIG),
        (Some(home.join(".local/share")), IN_DATA),
        (moved("XDG_DATA_HOME"), IN_DATA),
    ];
    let folders = folders.into_iter().filter_map(|(folder, names)| Some((folder?, names)));
    let usual = folders.flat_map(|(folder, names)| names.iter().map(move |name| folder.join(name)));
    let named = NAMED_BY.iter().filter_map(env::var_os).flat_map(|paths| Vec::from_iter(env::split_paths(&paths)));
    usual.chain(named).filter(|path| path.is_absolute())
}

/// A read-only mount does not keep a program from connecting to a socket.
fn host_sockets(home: &Path) -> Result<BTreeSet<PathBuf>> {
    let table = String::from_utf8_lossy(&fs_err::read("/proc/net/unix")?).into_owned();
    let paths = table.lines().filter_map(|line| line.find(" /").map(|at| Path::new(&line[at + 1..])));
    Ok(paths.filter(|path| !is_private(path, home) && is_socket(path)).map(Path::to_owned).collect())
}

fn is_socket(path: &Path) -> bool {
    path.metadata().is_ok_and(|found| found.file_type().is_socket())
}

fn is_private(path: &Path, home: &Path) -> bool {
    is_in_any(path, &PRIVATE_FOLDERS) && !path.starts_with(home)
}

fn is_in_any(path: &Path, folders: &[impl AsRef<Path>]) -> bool {
    folders.iter().any(|folder| path.starts_with(folder))
}
