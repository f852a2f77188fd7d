//! The files that `--out` brings home.

use std::path::{Component, Path, PathBuf};

use crate::cli::{Context, exec};
use crate::engine::Vm;
use crate::error::{Error, Result};
use crate::guest::copy::fetch;
use crate::progress::Progress;
use crate::store;
use crate::workspace::names_git;

/// A relative path has the same place on the host. Any other arrives in the current folder.
pub struct Output<'a> {
    path: &'a str,
    is_relative: bool,
    folder: PathBuf,
}

impl<'a> Output<'a> {
    pub fn new(path: &'a str, here: &Path, subfolder: Option<&str>) -> Result<Self> {
        let parts = Vec::from_iter(Path::new(path).components().filter(|part| *part != Component::CurDir));
        let is_refused = |part: &Component| *part == Component::ParentDir || names_git(part.as_ref());
        let (Some((Component::Normal(_), above)), false) =
            (parts.split_last(), path == "~" || parts.iter().any(is_refused))
        else {
            let error = Error::usage(format!("--out cannot bring `{path}` home"));
            return Err(error.hint("name a file or folder of its own, without `..` or `.git`"));
        };
        let (is_relative, mut folder) = (!path.starts_with('/') && !path.starts_with("~/"), here.to_owned());
        for part in subfolder.map(Path::new).into_iter().chain(above.iter().filter(|_| is_relative).map(AsRef::as_ref))
        {
            folder.push(part);
            // A stranger's checkout can have one to anywhere.
            if folder.is_symlink() {
                return Err(Error::usage(format!("--out does not write through the link {}", folder.display())));
            }
        }
        Ok(Self { path, is_relative, folder })
    }

    pub fn bring_home(&self, vm: &Vm, context: &Context, progress: &dyn Progress) -> Result<()> {
        let below = exec::subfolder(vm, context).filter(|_| self.is_relative);
        let path = below.map_or_else(|| self.path.to_owned(), |below| format!("./{below}/{}", self.path));
        fs_err::create_dir_all(&self.folder)?;
        fetch((&vm.user()?, &path), &self.folder, |top| self.leave_out_git(top, progress), progress)
    }

    /// It would replace that of a repository on the host, and git there runs what it names.
    fn leave_out_git(&self, top: &Path, progress: &dyn Progress) -> Result<()> {
        let mut walk = walkdir::WalkDir::new(top).into_iter();
        while let Some(entry) = walk.next().transpose().map_err(std::io::Error::from)? {
            if let Ok(below) = entry.path().strip_prefix(top)
                && names_git(below)
            {
                if entry.file_type().is_dir() {
                    walk.skip_current_dir();
                }
                store::remove(entry.path())?;
                progress.warn(&format!("--out leaves {:?} behind", Path::new(self.path).join(below)));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_output_lands_below_the_current_folder_or_is_refused() {
        let here = tempfile::tempdir().unwrap();
        std::os::unix::fs::symlink("/", here.path().join("link")).unwrap();
        let folder = |path| Output::new(path, here.path(), None).map(|output| output.folder).ok();
        for (path, below) in [("report.xml", ""), ("./test/shots/", "test"), ("/tmp/a/b", ""), ("~/a/b", "")] {
            assert_eq!(folder(path), Some(here.path().join(below)), "{path}");
        }
        for path in ["", ".", "/", "~", "..", "../a", "a/../b", ".git", "a/.GIT/hooks", "link/a"] {
            assert_eq!(folder(path), None, "{path}");
        }
        assert!(Output::new("a", here.path(), Some("link")).is_err());
    }
}
