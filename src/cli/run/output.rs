//! The files that `--out` brings home.

use std::path::{Component, Path, PathBuf};

use crate::cli::{Context, exec};
use crate::engine::Vm;
use crate::error::{Error, Result};
use crate::guest::copy::{Location, copy};
use crate::progress::Progress;

/// A relative path has the same place on the host. Any other arrives in the current folder.
pub struct Output<'a> {
    path: &'a str,
    is_relative: bool,
    folder: PathBuf,
}

impl<'a> Output<'a> {
    pub fn new(path: &'a str, here: &Path, subfolder: Option<&str>) -> Result<Self> {
        let parts = Vec::from_iter(Path::new(path).components().filter(|part| *part != Component::CurDir));
        let is_refused =
            |part: &Component| *part == Component::ParentDir || part.as_os_str().eq_ignore_ascii_case(".git");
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
        copy(&Location::Guest(&vm.user()?, &path), &Location::Host(self.folder.clone()), progress).map(drop)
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
