//! The copies that editors make beside a file. One of an ignored file holds the same secrets, and is seldom ignored.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex_lite::Regex;

/// Vim's, Kate's and nano's, Emacs's, JetBrains', and the usual endings of backups and of a save by rename.
const COPY: &str = r"^(?:(\..+)\.(?:sw[a-p]|swx|kate-swp)|#(.+)#|(.+?)(?:~|\.~\d+~|___jb_(?:tmp|old)___|\.(?:bak|backup|old|orig|save|new|tmp|vsctmp|crswap)(?:[.-][\da-f.-]+)?))$";
/// GTK's and sed's, which last for a moment.
const NAMELESS: &str = r"^(?:\.goutputstream-\w{6}|sed[a-z]{0,5}[A-Z\d][A-Za-z\d]{0,5})$";

pub fn is_nameless(path: &Path) -> bool {
    static PATTERN: LazyLock<Regex> = LazyLock::new(|| Regex::new(NAMELESS).expect("it is valid"));
    name_of(path)
        .is_some_and(|name| (name.len() == "sedXXXXXX".len() || name.starts_with(".go")) && PATTERN.is_match(name))
}

/// The files of which it may be a copy.
pub fn originals(path: &Path) -> Vec<PathBuf> {
    static PATTERN: LazyLock<Regex> = LazyLock::new(|| Regex::new(COPY).expect("it is valid"));
    let Some(found) = name_of(path).and_then(|name| PATTERN.captures(name)) else { return Vec::new() };
    // A swap file begins with a dot, whether or not its original does.
    let undotted = found.get(1).map(|name| &name.as_str()[1..]);
    let names = found.iter().skip(1).flatten().map(|name| name.as_str()).chain(undotted);
    names.filter(|name| !matches!(*name, "." | "..")).map(|name| path.with_file_name(name)).collect()
}

/// `None` for a folder, which ends in a slash.
fn name_of(path: &Path) -> Option<&str> {
    path.to_str()?.rsplit('/').next().filter(|name| !name.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_is_known_by_its_name() {
        for copy in [".env.swp", ".env~", "#.env#", ".env.bak", ".env.tmp.41.17", ".env___jb_tmp___", ".env.~2~"] {
            assert!(originals(&Path::new("a").join(copy)).contains(&"a/.env".into()), "{copy}");
        }
        assert!(originals(".key.pem.swo".as_ref()).contains(&"key.pem".into()));
        for other in [".env.example", "main.rs", "template.tmpl", "dist.old/", "..~", "sediments"] {
            assert!(originals(other.as_ref()).is_empty() && !is_nameless(other.as_ref()), "{other}");
        }
        assert!(is_nameless("a/sedq3ZxWb".as_ref()));
    }
}
