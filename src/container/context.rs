//! The files of a checkout that a Dockerfile's build gets: none from outside it, and none that git ignores.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use super::dockerfile::Dockerfile;
use super::ignore::IgnoreList;
use crate::error::{Context, Error, Result};
use crate::host::cancel;
use crate::size::Bytes;
use crate::workspace;

const MAX_DOCKERFILE: Bytes = Bytes(256 << 10);
/// Every `up` reads them.
const MAX_CONTEXT: Bytes = Bytes::gib(2);
const IGNORE_LISTS: [&str; 2] = [".dockerignore", ".containerignore"];

pub struct Checkout {
    root: PathBuf,
    /// From the root.
    files: BTreeSet<PathBuf>,
}

/// By the path that each has in the context.
pub type Files = BTreeMap<PathBuf, PathBuf>;

impl Checkout {
    pub fn at(root: &Path) -> Result<Self> {
        let root = fs_err::canonicalize(root)?;
        Ok(Self { files: workspace::unignored_files(&root)?, root })
    }

    /// The same words for one that is absent and one that is outside, so that the host cannot be probed.
    fn resolve(&self, path: &Path) -> Result<PathBuf> {
        let found =
            self.root.join(path).canonicalize().ok().and_then(|it| Some(it.strip_prefix(&self.root).ok()?.to_owned()));
        found.ok_or_else(|| Error::usage(format!("the project has no {}", path.display())))
    }

    pub fn text_of(&self, path: &str) -> Result<String> {
        let file = self.resolve(path.as_ref())?;
        if !self.files.contains(&file) || !self.root.join(&file).is_file() {
            return Err(Error::usage(format!("{path} is not a file, or git ignores it")));
        }
        let mut bytes = Vec::new();
        fs_err::File::open(self.root.join(file))?.take(MAX_DOCKERFILE.0 + 1).read_to_end(&mut bytes)?;
        if bytes.len() as u64 > MAX_DOCKERFILE.0 {
            return Err(Error::usage(format!("{path} is larger than {} KiB", MAX_DOCKERFILE.0 >> 10)));
        }
        let text = String::from_utf8(bytes).map_err(|_| Error::usage(format!("{path} is not UTF-8 text")))?;
        Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
    }

    /// A link stays a link, and what it leads to inside the context goes along.
    pub fn context(&self, folder: &str, (path, dockerfile): (&str, &Dockerfile)) -> Result<Files> {
        let top = self.resolve(folder.as_ref())?;
        if !self.root.join(&top).is_dir() {
            return Err(Error::usage(format!("the context {folder} is not a folder")));
        }
        let mut lists = IGNORE_LISTS.iter().flat_map(|list| [format!("{path}{list}"), format!("{folder}/{list}")]);
        let list = lists.find(|list| self.resolve(list.as_ref()).is_ok_and(|file| self.files.contains(&file)));
        let list = list.map_or(IgnoreList::parse(""), |list| IgnoreList::parse(&self.text_of(&list)?).context(list))?;
        let in_context = |file: &Path| file.strip_prefix(&top).unwrap_or(file).to_string_lossy().into_owned();
        // `up` writes the lockfile, and a change of a port must not be a rebuild.
        let is_bothys = |file: &Path| file.to_string_lossy().starts_with(".project.");
        let below = |place: PathBuf| {
            let files = self.files.range(place.clone()..).take_while(move |it| it.starts_with(&place));
            files.filter(|file| !is_bothys(file) && !list.ignores(&in_context(file)))
        };
        let is_read = |file: &&PathBuf| dockerfile.may_read(&in_context(file));
        let (mut waiting, mut files, mut bytes) = (Vec::from_iter(below(top.clone()).filter(is_read)), Files::new(), 0);
        let mut followed = BTreeSet::new();
        while let Some(file) = waiting.pop() {
            let (place, folder) = (self.root.join(file), file.parent().unwrap_or(file));
            // Git may still list it, though its folder has become a link.
            if !self.resolve(folder).is_ok_and(|real| real == folder)
                || files.insert(file.strip_prefix(&top).unwrap_or(file).to_owned(), place.clone()).is_some()
            {
                continue;
            }
            let target = place.is_symlink().then(|| self.resolve(file).ok()).flatten();
            let target = target.filter(|target| target.starts_with(&top) && followed.insert(target.clone()));
            waiting.extend(target.into_iter().flat_map(below));
            bytes += fs_err::symlink_metadata(place)?.len();
            if bytes > MAX_CONTEXT.0 {
                return Err(Error::usage(format!("its Dockerfile copies more than {MAX_CONTEXT}")));
            }
        }
        Ok(files)
    }
}

/// Of their paths, kinds and contents.
pub fn digest_of(files: &Files) -> Result<String> {
    let (mut whole, mut buffer) = (Sha256::new(), vec![0; 1 << 20]);
    for (path, place) in files {
        let (found, mut own) = (fs_err::symlink_metadata(place)?, Sha256::new());
        if found.is_symlink() {
            own.update(fs_err::read_link(place)?.as_os_str().as_bytes());
        } else {
            let mut file = fs_err::File::open(place)?;
            while let count @ 1.. = cancel::check().and_then(|()| Ok(file.read(&mut buffer)?))? {
                own.update(&buffer[..count]);
            }
        }
        let kind = [0, u8::from(found.is_symlink()), u8::from(found.permissions().mode() & 0o100 != 0)];
        [path.as_os_str().as_bytes(), &kind, &own.finalize()].iter().for_each(|part| whole.update(part));
    }
    Ok(hex::encode(whole.finalize()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::process::run;

    #[test]
    fn nothing_that_is_ignored_or_outside_goes_along() {
        let dir = tempfile::tempdir().unwrap();
        let script = "echo FROM a >outside; mkdir -p shop/{app,lib,real}; cd shop; git init -q; echo .env >.gitignore
            echo 'lib/*.log' >.dockerignore; touch .project.lock app/{main,.env} lib/{used,a.log} real/x unused; echo FROM a >.env; printf '\\xef\\xbb\\xbfFROM a\\r\\n' >Dockerfile
            ln -s ../lib app/lib; ln -s ../.env app/secret; ln -s ../../outside app/out; ln -s .. up; ln -s .env hidden
            git add real; rm -r real; mkdir ../other; touch ../other/x; ln -s ../other real";
        run(std::process::Command::new("bash").args(["-ec", script]).current_dir(&dir)).text().unwrap();
        let checkout = Checkout::at(&dir.path().join("shop")).unwrap();
        assert_eq!(checkout.text_of("./Dockerfile").unwrap(), "FROM a\n");
        assert!([".env", "hidden", "app/out", "up/outside", "app"].iter().all(|path| checkout.text_of(path).is_err()));

        let dockerfile = Dockerfile::parse(
            "FROM a\nCOPY app real/x .project.lock /",
            &Default::default(),
            None,
            crate::host::Arch::X86_64,
        )
        .unwrap();
        assert!(checkout.context("up", ("Dockerfile", &dockerfile)).is_err());
        let files = checkout.context(".", ("Dockerfile", &dockerfile)).unwrap();
        let paths = Vec::from_iter(files.keys().map(|path| path.to_str().unwrap()).filter(|path| *path != "real"));
        assert_eq!(paths, ["app/lib", "app/main", "app/out", "app/secret", "lib/used"]);
        let before = digest_of(&files).unwrap();
        for (file, counts) in [("shop/.env", false), ("outside", false), ("shop/lib/used", true)] {
            fs_err::write(dir.path().join(file), "changed").unwrap();
            assert_eq!(digest_of(&files).unwrap() != before, counts, "{file}");
        }
    }
}
