//! Sharing one folder of the host's with a QEMU guest, through virtiofsd.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use minijinja::context;

use super::Instance;
use crate::catalog::script::render;
use crate::error::{Error, Result};
use crate::host::programs::{self, Program};
use crate::host::{process, user_namespaces, wait};
use crate::store::daemon::Daemon;
use crate::store::{self, Store};

const NAME: &str = "share";
const START_LIMIT: Duration = Duration::from_secs(60);

pub struct Share {
    /// Short and plain, for its socket.
    run_dir: PathBuf,
}

impl Share {
    pub fn of(store: &Store, instance: &Instance) -> Result<Self> {
        Ok(Self { run_dir: store.short_path(&store.runs_dir().join(&instance.id))? })
    }

    /// Returns QEMU's options for it. The guest's memory has to be shared as well.
    pub fn start(&self, folder: &Path) -> Result<Vec<String>> {
        self.stop()?;
        let (socket, log_file) = (self.run_dir.join("share.sock"), self.run_dir.join("share.log"));
        store::remove(&socket)?;
        let log = fs_err::File::create(&log_file)?.into_file();
        let mut command = programs::command("unshare");
        command.args(["--map-root-user", "--mount", "sh", "-c", &render("host/share", context! {})?, NAME]);
        command.arg(Program::Virtiofsd.path()?).arg(folder).arg(&socket).arg(self.run_dir.join("share.pid"));
        let daemon = self.daemon();
        daemon.spawn(command.current_dir("/").stdout(log.try_clone()?).stderr(log).process_group(0))?;
        wait::until_true("virtiofsd to start", START_LIMIT, || match daemon.is_alive() {
            true => Ok(socket.exists()),
            false => Err(user_namespaces::explain(Error::failed(format!("cannot share {}", folder.display())))
                .detail(process::log_tail(&log_file))
                .hint("a mount needs virtiofsd 1.13 or newer, and user namespaces; `workspace: copy` needs neither")
                .hint("where the distribution's virtiofsd is older, as on Ubuntu 24.04: cargo install virtiofsd")),
        })?;
        let chardev = format!("socket,id=share,path={}", socket.display());
        Ok(["-chardev", &chardev, "-device", "vhost-user-fs-pci,chardev=share,tag=project"].map(String::from).into())
    }

    /// It ends by itself with the QEMU that it has served.
    pub fn stop(&self) -> Result<()> {
        self.daemon().kill()
    }

    fn daemon(&self) -> Daemon {
        Daemon::new(&self.run_dir, NAME)
    }
}
