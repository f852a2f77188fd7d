//! Makes the project's folder in the guest. One that exists is left as it is.

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use minijinja::context;

use super::archive::Archive;
use super::config::Config;
use super::history::History;
use super::layout::{STAGING, shown};
use super::scan::Scan;
use super::sent::{Sent, SentFile};
use super::session::converse;
use super::{Head, Workspace, note_repository};
use crate::catalog::script::render;
use crate::error::{Context, Error, Result};
use crate::host::git::{BULK_LIMIT, Repository};
use crate::host::process::run;
use crate::progress::Progress;

const BUFFER_BYTES: usize = 64 << 10;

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
        let config = Config::read(top)?;
        let copied = converse(self.shell, &self.create_script("archive", &subfolder)?, |session| {
            session.write_all(personal_settings(&config).as_bytes())?;
            let scan = Scan::of(top, scratch.path())?;
            let mut copied = Copied {
                left_behind: scan.ignored()?.iter().map(|path| shown(&subfolder, path.as_ref())).collect(),
                head: repository.as_ref().map(Repository::head).transpose()?,
            };
            if session.answer()? == [b"absent"] {
                self.send(&scan, Sent::new(checkout, subfolder)?, scratch.path(), session, progress)?;
            } else {
                copied.left_behind.clear();
            }
            Ok(copied)
        });
        copied.context("cannot copy the checkout into the VM")
    }

    /// Has the guest clone `url`, with only the access that it has.
    pub fn clone_repo(&self, url: &str, progress: &dyn Progress) -> Result<()> {
        if url.contains('\0') {
            return Err(Error::usage("the repository's address holds a zero byte"));
        }
        self.create("clone", &format!("{url}\0"), progress).context("cannot clone the repository")
    }

    pub fn create_empty(&self) -> Result<()> {
        self.create("empty", "", &crate::progress::Silent).context("cannot make the project's folder in the VM")
    }

    fn create(&self, source: &str, input: &str, progress: &dyn Progress) -> Result<()> {
        let input = personal_settings(&Config::read(Path::new("/"))?) + input;
        let mut command = self.shell.command(&self.create_script(source, "")?);
        let record = self.record_path(self.name());
        let finished = run(&mut command).input(input).limit(BULK_LIMIT).lines(&|line| match line {
            "exists\0\0" => {}
            // Whatever was once sent to a folder of this name is gone.
            "absent\0\0" => drop(std::fs::remove_file(&record)),
            _ => progress.activity(line.rsplit('\r').next().unwrap_or(line)),
        });
        finished?.success()
    }

    fn create_script(&self, source: &str, subfolder: &str) -> Result<String> {
        let top = self.top_name(subfolder);
        let link = if subfolder.is_empty() { String::new() } else { format!("{top}/{subfolder}") };
        let (top, staging) = (self.beside(&top), self.beside(STAGING));
        render("workspace/create", context! { dir => self.dir, top, staging, link, source })
    }

    fn send(
        &self,
        scan: &Scan,
        mut sent: Sent,
        scratch: &Path,
        sink: &mut dyn Write,
        progress: &dyn Progress,
    ) -> Result<()> {
        let tree = Path::new("tree");
        let mut histories: Vec<(PathBuf, History)> = Vec::new();
        for (path, repository) in &scan.repositories {
            let head = repository.head()?;
            let history = History::whole(repository, &head, &Config::of(repository)?, scratch)?;
            sent.heads.insert(path.display().to_string(), head);
            sent.lfs_objects.extend(history.lfs_objects.iter().cloned());
            histories.push((tree.join(path).join(".git"), history));
        }
        let total = histories.iter().map(|(_, history)| history.size_bytes()).sum::<u64>()
            + scan.files.values().map(|stamp| 512 + stamp.size.next_multiple_of(512)).sum::<u64>();

        let mut archive =
            Archive::new(BufWriter::with_capacity(BUFFER_BYTES, Meter { sink, done: 0, total, progress }));
        archive.add_folder(&tree.join(&sent.subfolder))?;
        scan.empty_folders.iter().try_for_each(|folder| archive.add_folder(&tree.join(folder)))?;
        histories.iter().try_for_each(|(git_dir, history)| history.write(&mut archive, git_dir))?;
        for (path, &stamp) in &scan.files {
            if let Some(content) = archive.add_working_file(&tree.join(path), &scan.top.join(path))? {
                sent.files.insert(path.clone(), SentFile { content, stamp });
            }
        }
        // In this order, so that no copy ever exists without its record.
        sent.save(&self.record_path(self.name()))?;
        archive.add_text(Path::new("complete"), "")?;
        archive.finish().map(drop)
    }
}

fn personal_settings(config: &Config) -> String {
    format!("{}\0{}\0", config.personal(), config.personal_ignores())
}

struct Meter<'a> {
    sink: &'a mut dyn Write,
    done: u64,
    /// An estimate.
    total: u64,
    progress: &'a dyn Progress,
}

impl Write for Meter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.sink.write(bytes)?;
        self.done += count as u64;
        self.progress.bytes(self.done, Some(self.total.max(self.done)));
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.sink.flush()
    }
}
