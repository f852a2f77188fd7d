//! Makes the project's folder in the guest. One that exists is left as it is.

use std::io::{BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::mpsc;
use std::thread;

use super::archive::Archive;
use super::config::Config;
use super::gate::Gate;
use super::history::History;
use super::layout::{STAGING, shown};
use super::scan::Scan;
use super::scope::Scope;
use super::sent::{Sent, SentFile};
use super::{Head, Workspace, note_repository};
use crate::error::{Context, Error, Result};
use crate::guest::copy::{Meter, Metered};
use crate::host::git::{BULK_LIMIT, Repository};
use crate::host::process::run;
use crate::host::{cancel, joined};
use crate::progress::{Progress, Silent};
use crate::protocol::copy::{ABSENT, Layout, Request, Seed, Source};
use crate::protocol::tree::stage::TOP;
use crate::protocol::{Tool, message};

#[derive(Debug)]
pub struct Copied {
    /// Ignored paths. A folder ends in a slash and stands for all that is in it.
    pub left_behind: Vec<String>,
    /// The checkout's.
    pub head: Option<Head>,
}

impl Workspace<'_> {
    /// Sends the checkout with its history and its uncommitted work.
    pub fn copy_in(&self, checkout: &Path, progress: &dyn Progress) -> Result<Copied> {
        let repository = Repository::of(checkout)?;
        let (top, subfolder) = match &repository {
            Some(repository) => (repository.top.as_path(), repository.subfolder(checkout)?),
            None => (checkout, String::new()),
        };
        let scratch = self.scratch()?;
        note_repository(self.state_dir, checkout)?;
        let seed = seed(Some(&Config::read(top)?), Source::Tree)?;
        let mut copied =
            Copied { left_behind: Vec::new(), head: repository.as_ref().map(Repository::head).transpose()? };
        let (left_behind, subfolder, scratch) = (&mut copied.left_behind, &subfolder, scratch.path());
        let (tell, is_absent) = mpsc::channel();
        let feed = move |guest: &mut dyn Write| {
            guest.write_all(&seed)?;
            let (mut scan, sent) = (Scan::of(top, scratch)?, Sent::new(checkout, subfolder.clone())?);
            let mut gate = Gate::load(self.state_dir)?;
            gate.sift(&mut scan, &Scope::Everything, &sent, self.is_trusted)?;
            if gate.note_lists(&scan)? {
                gate.save(self.state_dir)?;
            }
            // While the guest starts its tool and makes the working files.
            thread::scope(|scope| {
                let ignored = scope.spawn(cancel::inherited(|| scan.ignored()));
                let histories = scope.spawn(cancel::inherited(|| pack(&scan)));
                if is_absent.recv() == Ok(true) {
                    self.send(&scan, sent, || joined(histories), guest, progress)?;
                    left_behind.extend(joined(ignored)?.iter().map(|path| shown(subfolder, path.as_ref())));
                }
                Ok(())
            })
        };
        let listen = move |guest: &mut dyn Read| {
            let line = BufReader::new(guest.take(64)).lines().next().transpose()?;
            let _ = tell.send(line.as_deref() == Some(ABSENT));
            Ok(())
        };
        let mut command = self.create_command(subfolder);
        let finished = run(&mut command).limit(BULK_LIMIT).feed(feed).drain(listen);
        finished.and_then(|finished| finished.success()).context("cannot copy the checkout into the VM")?;
        Ok(copied)
    }

    /// Has the guest clone `url`, with only the access that it has.
    pub fn clone_repo(&self, url: &str, progress: &dyn Progress) -> Result<()> {
        if url.contains('\0') {
            return Err(Error::usage("the repository's address holds a zero byte"));
        }
        self.create(Source::Clone { url: url.into() }, true, progress).context("cannot clone the repository")
    }

    /// One that `is_personal` comes with the user's git settings.
    pub fn create_empty(&self, is_personal: bool) -> Result<()> {
        self.create(Source::Empty, is_personal, &Silent).context("cannot make the project's folder in the VM")
    }

    fn create(&self, source: Source, is_personal: bool, progress: &dyn Progress) -> Result<()> {
        let config = is_personal.then(|| Config::read(Path::new("/"))).transpose()?;
        let (input, mut command) = (seed(config.as_ref(), source)?, self.create_command(""));
        let record = self.record_path();
        let finished = run(&mut command).input(input).limit(BULK_LIMIT).lines(&|line| match line {
            // Whatever was once sent to a folder of this name is gone.
            ABSENT => drop(std::fs::remove_file(&record)),
            _ => progress.activity(line.rsplit('\r').next().unwrap_or(line)),
        });
        finished?.success()
    }

    fn create_command(&self, subfolder: &str) -> Command {
        self.shell.tool(&Tool::Copy(Request::Create(Layout {
            parent: self.beside(""),
            name: self.name().into(),
            top: self.top_name(subfolder),
            subfolder: subfolder.into(),
            stage_prefix: STAGING.into(),
        })))
    }

    fn send(
        &self,
        scan: &Scan,
        mut sent: Sent,
        histories: impl FnOnce() -> Result<Vec<(PathBuf, History, Head)>>,
        sink: &mut dyn Write,
        progress: &dyn Progress,
    ) -> Result<()> {
        let tree = Path::new(TOP);
        let (mut meter, total) = (Meter::new(progress), scan.files.values().map(|stamp| stamp.size).sum());
        meter.total = Some(total);
        let mut archive = Archive::new(Metered(sink, &mut meter));
        archive.announce(total)?;
        archive.add_folder(&tree.join(&sent.subfolder))?;
        scan.empty_folders.iter().try_for_each(|folder| archive.add_folder(&tree.join(folder)))?;
        for (path, &stamp) in &scan.files {
            if let Some(content) = archive.add_working_file(&tree.join(path), &scan.top.join(path))? {
                sent.files.insert(path.clone(), SentFile { content, stamp });
            }
        }
        for (path, history, head) in histories()? {
            archive.announce(history.size_bytes())?;
            history.write(&mut archive, &tree.join(&path).join(".git"))?;
            sent.heads.insert(path.display().to_string(), head);
            sent.lfs_objects.extend(history.lfs_objects);
        }
        // In this order, so that no copy ever exists without its record.
        sent.write_out(&self.record_path(), true)?;
        archive.finish().map(drop)
    }
}

fn pack(scan: &Scan) -> Result<Vec<(PathBuf, History, Head)>> {
    let pack = |(path, repository): &(PathBuf, Repository)| {
        let head = repository.head()?;
        Ok((path.clone(), History::whole(repository, &head, &Config::of(repository)?, &scan.scratch)?, head))
    };
    scan.repositories.iter().map(pack).collect()
}

fn seed(config: Option<&Config>, source: Source) -> Result<Vec<u8>> {
    let (git_config, git_ignores) = config.map(|it| (it.personal(), it.personal_ignores())).unwrap_or_default();
    Ok(message::encode(&Seed { git_config, git_ignores, source })?)
}
