//! Runs git in the current folder.

use std::ffi::{OsStr, OsString};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use super::files::if_present;
use super::scratch::Scratch;
use crate::guest_program::system_path;

#[derive(Default)]
pub struct Git {
    variables: Vec<(&'static str, OsString)>,
    settings: Vec<OsString>,
    own_index: Option<PathBuf>,
    stand_in: Option<PathBuf>,
}

impl Git {
    /// Also looks at a folder that is no repository: all of its files are then untracked.
    pub fn for_any_folder(scratch: &mut Scratch) -> io::Result<Self> {
        let mut git = Self::default();
        if !is_repository() {
            let stand_in = scratch.small()?.join("stand-in.git");
            init(&stand_in, "sha1")?;
            git.export("GIT_DIR", &stand_in);
            git.export("GIT_WORK_TREE", std::env::current_dir()?);
            git.stand_in = Some(stand_in);
        }
        Ok(git)
    }

    pub fn export(&mut self, name: &'static str, value: impl Into<OsString>) {
        self.variables.push((name, value.into()));
    }

    pub fn configure(&mut self, name: &str, value: impl AsRef<OsStr>) {
        self.settings.extend(["-c".into(), [name.as_ref(), value.as_ref()].join(OsStr::new("="))]);
    }

    /// From here on, git changes a copy of the index, and writes nothing beside it.
    pub fn use_own_index(&mut self, scratch: &mut Scratch) -> io::Result<PathBuf> {
        if let Some(own) = &self.own_index {
            return Ok(own.clone());
        }
        let own = scratch.small()?.join("index");
        if_present(fs_err::remove_file(&own))?;
        if let Some(index) = if_present(fs_err::File::open(self.folder("--git-dir")?.join("index")))? {
            let copy = fs_err::File::create(&own)?;
            io::copy(&mut index.file(), &mut copy.file())?;
            // By this time git tells which files may have changed without a trace.
            copy.file().set_modified(index.metadata()?.modified()?)?;
        }
        self.export("GIT_INDEX_FILE", &own);
        self.configure("core.splitIndex", "false");
        self.configure("index.sparse", "false");
        self.configure("core.fsmonitor", "");
        self.configure("core.hooksPath", "/dev/null");
        Ok(self.own_index.insert(own).clone())
    }

    /// What all worktrees of the repository share.
    pub fn common_folder(&self) -> io::Result<PathBuf> {
        self.folder("--git-common-dir")
    }

    fn folder(&self, option: &str) -> io::Result<PathBuf> {
        let usual = self.stand_in.as_deref().unwrap_or(Path::new(".git"));
        if usual.join("objects").is_dir() && !usual.join("commondir").exists() {
            return Ok(usual.to_owned());
        }
        Ok(line(self.output(&["rev-parse", option], b"")?).into())
    }

    /// Its stdout, if it succeeds. Why it fails is not shown.
    pub fn attempt(&self, arguments: &[impl AsRef<OsStr>]) -> io::Result<Option<OsString>> {
        let finished = self.command(arguments)?.stdin(Stdio::null()).stderr(Stdio::null()).output()?;
        Ok(finished.status.success().then(|| line(finished.stdout)))
    }

    pub fn text(&self, arguments: &[&str], input: &[u8]) -> io::Result<String> {
        Ok(line(self.output(arguments, input)?).to_string_lossy().into_owned())
    }

    /// For a command that takes `-z --stdin`. It is not run without paths.
    pub fn apply_to(&self, arguments: &[&str], paths: &[impl AsRef<OsStr>]) -> io::Result<()> {
        let input = Vec::from_iter(paths.iter().flat_map(|path| path.as_ref().as_bytes().iter().copied().chain([0])));
        if paths.is_empty() { Ok(()) } else { self.output(&[arguments, &["-z", "--stdin"]].concat(), &input).map(drop) }
    }

    pub fn output(&self, arguments: &[&str], input: &[u8]) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.stream(arguments, input, |stdout| stdout.read_to_end(&mut bytes))?;
        Ok(bytes)
    }

    pub fn stream<T>(
        &self,
        arguments: &[&str],
        input: &[u8],
        read: impl FnOnce(&mut dyn BufRead) -> io::Result<T>,
    ) -> io::Result<T> {
        let (stdout, theirs) = io::pipe()?;
        let mut child = self.command(arguments)?.stdin(Stdio::piped()).stdout(theirs).spawn()?;
        let stdin = child.stdin.take().filter(|_| !input.is_empty());
        let outcome = std::thread::scope(|scope| {
            // If git stops reading, its exit code tells more than the broken pipe.
            let _feeding = stdin.map(|mut stdin| scope.spawn(move || stdin.write_all(input)));
            read(&mut BufReader::with_capacity(64 << 10, stdout))
        });
        let status = child.wait()?;
        if status.success() {
            outcome
        } else {
            Err(io::Error::other(format!("git {} failed ({status})", arguments[0])))
        }
    }

    fn command(&self, arguments: &[impl AsRef<OsStr>]) -> io::Result<Command> {
        let mut git = Command::new("git");
        git.args(&self.settings).args(arguments);
        git.envs(fields(network_variables()?).filter_map(|variable| {
            let (name, value) = variable.split_at(memchr::memchr(b'=', variable)?);
            Some((OsStr::from_bytes(name), OsStr::from_bytes(&value[1..])))
        }));
        git.env("LC_ALL", "C").env("GIT_TERMINAL_PROMPT", "0").envs(self.variables.iter().cloned());
        Ok(git)
    }
}

/// The proxy and the secrets. Nearly any command may run a filter, or fetch what a partial clone lacks.
fn network_variables() -> io::Result<&'static [u8]> {
    static VARIABLES: OnceLock<Vec<u8>> = OnceLock::new();
    let script = system_path("/etc/bothy/network.sh");
    if VARIABLES.get().is_none() && script.exists() {
        let mut bash = Command::new("/bin/bash");
        bash.args(["--norc", "-c", r#". "$0"; exec /usr/bin/env -0 -u PWD"#]).arg(script);
        let printed = bash.stdin(Stdio::null()).stderr(Stdio::inherit()).output()?.stdout;
        return Ok(VARIABLES.get_or_init(|| printed));
    }
    Ok(VARIABLES.get_or_init(Vec::new))
}

pub fn is_repository() -> bool {
    Path::new(".git").exists()
}

/// Makes an empty bare repository.
pub fn init(folder: &Path, object_format: &str) -> io::Result<()> {
    fs_err::create_dir_all(folder.join("objects/info"))?;
    fs_err::create_dir_all(folder.join("refs"))?;
    fs_err::write(folder.join("HEAD"), "ref: refs/heads/main\n")?;
    let core = "[core]\nrepositoryformatversion = 1\nbare = true\n";
    fs_err::write(folder.join("config"), format!("{core}[extensions]\nobjectformat = {object_format}\n"))
}

/// Of a listing whose fields each end in a zero byte.
pub fn fields(listing: &[u8]) -> impl Iterator<Item = &[u8]> {
    listing.split(|&byte| byte == 0).filter(|field| !field.is_empty())
}

pub fn path(bytes: &[u8]) -> OsString {
    OsStr::from_bytes(bytes).to_owned()
}

fn line(mut bytes: Vec<u8>) -> OsString {
    bytes.pop_if(|last| *last == b'\n');
    OsString::from_vec(bytes)
}
