//! Which paths and links from a guest may be written on the host, judged by their text.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// Relative, and only ever downward.
pub fn is_plain(path: &Path) -> bool {
    names(path).all(|name| !matches!(name, b"" | b"." | b".."))
}

/// Whether any file system could take a part of `path` for `.git`.
pub fn names_git(path: &Path) -> bool {
    folded_names(path).any(|name| matches!(name.as_str(), ".git" | "git~1"))
}

/// The parts of `path`, such that those which any file system takes for the same are equal.
pub fn folded_names(path: &Path) -> impl Iterator<Item = String> + use<> {
    let fold = |name: &str| {
        // HFS+ skips these letters; NTFS and FAT drop a stream's name and final dots and spaces.
        let is_skipped = |letter: &char| matches!(letter, '\u{200c}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{206a}'..='\u{206f}' | '\u{feff}');
        let name: String =
            name.chars().take_while(|&letter| letter != ':').filter(|letter| !is_skipped(letter)).collect();
        name.trim_end_matches(['.', ' ']).to_uppercase().to_lowercase()
    };
    Vec::from_iter(path.to_string_lossy().split(['/', '\\']).filter(|name| !name.is_empty()).map(fold)).into_iter()
}

/// Whether a link at `path` leads to a place below the folder that `path` starts from, and not into `.git`.
pub fn link_stays_inside(path: &Path, target: &Path) -> bool {
    let steps: Vec<_> = names(target).filter(|name| !matches!(*name, b"" | b".")).collect();
    let climbs = steps.iter().take_while(|&&name| name == b"..").count();
    // After a name, which may itself be a link, `..` could lead anywhere.
    target.is_relative() && climbs < names(path).count() && !steps[climbs..].contains(&&b".."[..]) && !names_git(target)
}

fn names(path: &Path) -> impl Iterator<Item = &[u8]> {
    path.as_os_str().as_bytes().split(|&byte| byte == b'/')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_downward_paths_are_plain() {
        assert!(is_plain("a/..b/.c".as_ref()));
        for path in ["", "/etc/passwd", "../a", "a/../../b", "a/./b", "a//b", "a/"] {
            assert!(!is_plain(path.as_ref()), "{path}");
        }
    }

    #[test]
    fn git_is_known_in_every_spelling() {
        for path in [".git", "a/.GiT/config", ".g\u{200c}it/x", ".git. /x", "GIT~1/x", ".git::$INDEX/x", "a\\.git"] {
            assert!(names_git(path.as_ref()), "{path}");
        }
        assert!(!names_git(".github/a.git/.gitignore".as_ref()));
    }

    #[test]
    fn links_may_not_lead_out() {
        assert!(link_stays_inside("a/link".as_ref(), "../b/./c".as_ref()));
        for target in ["/etc", "../..", "b/../..", "../.git/hooks"] {
            assert!(!link_stays_inside("a/link".as_ref(), target.as_ref()), "{target}");
        }
    }
}
