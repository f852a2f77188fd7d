//! The guest's copy as a git remote of the checkout.

use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use minijinja::context;

use super::Workspace;
use super::config::Config;
use super::guest_copy::GuestCopy;
use super::history::{FETCHED_REFS, lfs_path, lfs_store};
use super::saved::keep_fetched;
use crate::catalog::script::render;
use crate::error::{Context, Error, Result};
use crate::host::git::{BULK_LIMIT, Repository};
use crate::host::process::run;
use crate::progress::Progress;
use crate::protocol::workspace::Step;

/// The names under which one VM appears in a repository's configuration.
struct Remote {
    name: String,
    /// Git wants a path, and hands it to a command that ignores it.
    url: String,
    /// git-lfs wants an address to choose its transfer agent by. Nothing connects to it.
    lfs_url: String,
    /// Within the repository's common folder.
    script: String,
}

impl Remote {
    fn of(vm: &str) -> Self {
        Self {
            name: format!("bothy-{vm}"),
            url: format!("file:///bothy/{vm}"),
            lfs_url: format!("https://{vm}.bothy.invalid"),
            script: format!("bothy/{vm}.sh"),
        }
    }

    fn is_someone_elses(&self, config: &Config) -> bool {
        config.get(&format!("remote.{}.url", self.name)).is_some_and(|url| url != self.url)
    }

    /// The remote's own section is last, and its address the last key, so that half a remote is none.
    fn sections(&self, vm: &str) -> [(String, Vec<(&'static str, String)>); 3] {
        let Self { name, url, lfs_url, script } = self;
        // Found anew each time, since the checkout may move.
        let script = format!("\"$(git rev-parse --git-common-dir)/{script}\"");
        let agent = vec![
            ("path", "bash".into()),
            ("args", format!("{script} lfs")),
            ("direction", "download".into()),
            ("concurrent", "false".into()),
        ];
        let remote = vec![
            ("uploadpack", format!("bash {script} upload-pack")),
            ("fetch", branches_of(vm)),
            ("tagOpt", "--no-tags".into()),
            ("pruneTags", "false".into()),
            // A branch that the guest has deleted may be the only copy of its work.
            ("prune", "false".into()),
            // `git fetch --all` should not fail because a VM is down.
            ("skipFetchAll", "true".into()),
            ("lfsurl", lfs_url.clone()),
            ("url", url.clone()),
        ];
        [
            (format!("lfs.customtransfer.{name}"), agent),
            (format!("lfs.{lfs_url}"), vec![("standalonetransferagent", name.clone())]),
            (format!("remote.{name}"), remote),
        ]
    }
}

/// Makes `git fetch NAME` fetch the branches of `dir` in the VM. Returns the name.
pub fn add_remote(checkout: &Path, vm: &str, bothy_exe: &Path, dir: &str) -> Result<String> {
    let (repository, remote) = (repository_of(checkout)?, Remote::of(vm));
    let config = Config::of(&repository)?;
    if remote.is_someone_elses(&config) {
        let error = Error::in_the_way(format!("the checkout already has another remote named {}", remote.name));
        return Err(error.hint(format!("rename it: git remote rename {} NEW", remote.name)));
    }
    if !config.has_section(&format!("remote.{}", remote.name)) {
        keep_fetched(&repository, vm)?;
    }
    let bothy =
        bothy_exe.to_str().ok_or_else(|| Error::usage(format!("{} is not valid UTF-8", bothy_exe.display())))?;
    let script = render("workspace/remote", context! { bothy, vm, offer => offer_script(dir)? })?;
    fs_err::create_dir_all(repository.common_dir.join("bothy"))?;
    fs_err::write(repository.common_dir.join(&remote.script), script)?;

    // Git has no such setting for a single remote.
    if config.get("fetch.fsckobjects").or(config.get("transfer.fsckobjects")).is_none() {
        repository.text(&["config", "fetch.fsckObjects", "true"])?;
    }
    for (section, entries) in remote.sections(vm) {
        for (key, value) in entries {
            repository.text(&["config", "--replace-all", &format!("{section}.{key}"), &value])?;
        }
    }
    Ok(remote.name)
}

/// Keeps the branches that were fetched.
pub fn remove_remote(repository: &Repository, vm: &str) -> Result<()> {
    let remote = Remote::of(vm);
    let config = Config::of(repository)?;
    if remote.is_someone_elses(&config) {
        return Ok(());
    }
    for (section, _) in remote.sections(vm).iter().filter(|(section, _)| config.has_section(section)) {
        repository.text(&["config", "--remove-section", section])?;
    }
    match fs_err::remove_file(repository.common_dir.join(remote.script)) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error.into()),
        _ => Ok(()),
    }
}

impl Workspace<'_> {
    pub(super) fn fetch_into<'a>(
        &self,
        repository: &Repository,
        dir: &str,
        refspecs: impl IntoIterator<Item = &'a str>,
        progress: &dyn Progress,
    ) -> Result<()> {
        let mut command = repository.git(&[])?;
        for setting in ["protocol.file.allow=always", "protocol.version=0", "fetch.fsckObjects=true"] {
            command.args(["-c", setting]);
        }
        command.args(["fetch", "--no-tags", "--no-prune", "--no-recurse-submodules", "--no-write-fetch-head"]);
        command.arg("--upload-pack").arg(command_line(&self.shell.command(&offer_script(dir)?)));
        command.args(["--stdin", "file:///bothy"]);
        let refspecs: String = refspecs.into_iter().flat_map(|refspec| [refspec, "\n"]).collect();
        run(&mut command).input(refspecs).limit(BULK_LIMIT).lines(&|line| progress.activity(line))?.success()
    }
}

impl GuestCopy<'_> {
    /// The guest's path and the digest of each git-lfs object that `repository` lacks.
    pub fn lfs_objects_not_in(&mut self, repository: &Repository) -> Result<Vec<(PathBuf, [u8; 32])>> {
        let paths = self.list(Step::ListLfsObjects)?;
        if paths.is_empty() {
            return Ok(Vec::new());
        }
        let store = lfs_store(repository, &Config::of(repository)?);
        let objects = paths.into_iter().filter_map(|path| {
            let digest: [u8; 32] = hex::decode(path.file_name()?.to_str()?).ok()?.try_into().ok()?;
            Some((path, digest))
        });
        Ok(objects.filter(|(_, digest)| !store.join(lfs_path(&hex::encode(digest))).exists()).collect())
    }

    /// Brings those that `repository` lacks, each checked against its name.
    pub fn fetch_lfs_objects(&mut self, repository: &Repository) -> Result<()> {
        let missing = self.lfs_objects_not_in(repository)?;
        if missing.is_empty() {
            return Ok(());
        }
        let store = lfs_store(repository, &Config::of(repository)?);
        fs_err::create_dir_all(&store)?;
        let downloads = tempfile::tempdir_in(&store).context(store.display())?;
        self.download(&missing, downloads.path())?;
        for (_, digest) in &missing {
            let target = store.join(lfs_path(&hex::encode(digest)));
            fs_err::create_dir_all(target.parent().unwrap_or(&store))?;
            fs_err::rename(downloads.path().join(hex::encode(digest)), target)?;
        }
        Ok(())
    }
}

fn repository_of(checkout: &Path) -> Result<Repository> {
    Repository::of(checkout)?.ok_or_else(|| Error::usage(format!("{} is not a git repository", checkout.display())))
}

fn branches_of(vm: &str) -> String {
    format!("+refs/heads/*:{FETCHED_REFS}{vm}/*")
}

fn offer_script(dir: &str) -> Result<String> {
    render("workspace/offer", context! { dir })
}

/// `command` for a shell. It ends in a comment, which swallows the path that git appends.
fn command_line(command: &Command) -> OsString {
    let mut words = Vec::new();
    if let Some(folder) = command.get_current_dir() {
        words.extend([b"cd".to_vec(), quoted(folder.as_os_str()), b"&&".to_vec()]);
    }
    for (name, value) in command.get_envs() {
        words.extend(match value {
            Some(value) => [b"export".to_vec(), quoted(&[name, value].join(OsStr::new("="))), b"&&".to_vec()],
            None => [b"unset".to_vec(), quoted(name), b"&&".to_vec()],
        });
    }
    words.push(b"exec".to_vec());
    words.extend([command.get_program()].into_iter().chain(command.get_args()).map(quoted));
    words.push(b"#".to_vec());
    OsString::from_vec(words.join(&b' '))
}

/// One word for a shell.
fn quoted(word: &OsStr) -> Vec<u8> {
    let pieces: Vec<_> = word.as_bytes().split(|&byte| byte == b'\'').collect();
    [b"'", &pieces.join(&br"'\''"[..])[..], b"'"].concat()
}
