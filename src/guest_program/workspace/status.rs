//! What has changed in the current folder, including what git was told to overlook.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::files::{describe, measure};
use super::git::{Git, fields, is_repository, path};
use super::scratch::Scratch;
use crate::protocol::workspace::{Fact, Found};

const BUSY_MARKS: [&str; 6] =
    ["MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "BISECT_LOG", "rebase-merge", "rebase-apply"];
const LFS_FILES: &str = ":(attr:filter=lfs)";
/// Git may read a smaller file, however much it has grown.
const LARGE_BYTES: u64 = 10_000_000;

/// The size and the blob's id of tracked files that git might have to read: they were touched, and kept their mode.
type Touched = BTreeMap<OsString, (u64, String)>;

pub fn facts(scratch: &mut Scratch, gently: bool, within: &[OsString]) -> io::Result<Vec<Fact>> {
    let (mut git, mut grown) = (Git::for_any_folder(scratch)?, Touched::new());
    // A look at a few files comes unasked, and must not take the lock from the user's own git.
    if gently || !within.is_empty() {
        git.export("GIT_OPTIONAL_LOCKS", "0");
    }
    if gently {
        git.configure("filter.lfs.process", "");
        git.configure("filter.lfs.required", "false");
    }
    if is_repository() && within.is_empty() {
        use_unmarked_index(&mut git, scratch)?;
        if gently {
            grown = overlook_costly_files(&mut git, scratch)?;
        }
    }
    let command = "status --porcelain=v2 -z --branch --no-ahead-behind --no-renames --untracked-files=all \
        --ignore-submodules=all --";
    let literal = |path: &OsString| path.to_str().map(|path| format!(":(literal){path}"));
    let within: Vec<_> = within.iter().map(literal).collect::<Option<_>>().unwrap_or_default();
    let listing = git.output(&Vec::from_iter(command.split(' ').chain(within.iter().map(String::as_str))), b"")?;
    let facts = fields(&listing).filter(|field| field[0] != b'#').map(|field| parse_change(field, &mut grown));
    let mut facts: Vec<_> = facts.collect::<Option<_>>().ok_or_else(|| io::Error::other("git's status is garbled"))?;
    facts.extend(grown.into_keys().map(|path| Fact::Dirty { path, staged: None }));

    let header = |name: &[u8], none: &[u8]| {
        let value = fields(&listing).find_map(|field| field.strip_prefix(name)).filter(|value| *value != none);
        value.map(|value| String::from_utf8_lossy(value).into_owned())
    };
    let (branch, commit) = (header(b"# branch.head ", b"(detached)"), header(b"# branch.oid ", b"(initial)"));
    facts.extend(is_repository().then_some(Fact::Head { branch, commit }));
    facts.extend(BUSY_MARKS.iter().any(|mark| Path::new(".git").join(mark).exists()).then_some(Fact::Busy));
    Ok(facts)
}

/// From git's porcelain format 2. A `grown` file that is listed there is taken out of those.
fn parse_change(field: &[u8], grown: &mut Touched) -> Option<Fact> {
    let columns = match field[0] {
        b'?' => 2,
        b'1' => 9,
        b'u' => 11,
        _ => return None,
    };
    let words = Vec::from_iter(field.splitn(columns, |&byte| byte == b' '));
    let name = *words.get(columns - 1)?;
    if let Some(folder) = name.strip_suffix(b"/") {
        return Some(Fact::UntrackedRepository(path(folder)));
    }
    let path = path(name);
    let staged = match words[..] {
        [b"1", [index, worktree], .., id, _] if !b".D".contains(index) && *worktree != b'.' => {
            Some(String::from_utf8_lossy(id).into_owned())
        }
        // Git was kept from the file, so it has listed it for what is staged.
        _ => grown.remove(&path).map(|(_, id)| id),
    };
    Some(Fact::Dirty { path, staged })
}

/// Git overlooks files marked assume-unchanged or skip-worktree, so it gets an index without the marks.
fn use_unmarked_index(git: &mut Git, scratch: &mut Scratch) -> io::Result<()> {
    let listing = git.output(&["ls-files", "-v", "-z"], b"")?;
    let marked = Vec::from_iter(fields(&listing).filter_map(|entry| match entry {
        [b'h', b' ', name @ ..] => Some(path(name)),
        // A sparse checkout lacks files on purpose.
        [b's' | b'S', b' ', name @ ..] => Some(path(name)).filter(|path| measure(path).is_some()),
        _ => None,
    }));
    mark(git, scratch, "--no-assume-unchanged", &marked)?;
    mark(git, scratch, "--no-skip-worktree", &marked)
}

fn mark(git: &mut Git, scratch: &mut Scratch, option: &str, paths: &[OsString]) -> io::Result<()> {
    if !paths.is_empty() {
        git.use_own_index(scratch)?;
    }
    git.apply_to(&["update-index", option], paths)
}

/// Returns the large files that no change of line ends could turn into their blob, which git would read whole.
fn overlook_costly_files(git: &mut Git, scratch: &mut Scratch) -> io::Result<Touched> {
    let mut files = touched(git, &[])?;
    let mut overlooked = if files.is_empty() { Vec::new() } else { intact_lfs_files(git)? };
    overlooked.iter().for_each(|path| drop(files.remove(path)));
    files.retain(|_, (size, _)| *size >= LARGE_BYTES);
    if !files.is_empty() {
        let ids = String::from_iter(files.values().map(|(_, id)| format!("{id}\n")));
        let blob_sizes = git.text(&["cat-file", "--batch-check=%(objectsize)"], ids.as_bytes())?;
        let mut blob_sizes = blob_sizes.lines().map(|size| size.parse::<u64>().ok());
        files.retain(|_, (size, _)| blob_sizes.next().flatten().is_some_and(|blob| *size > 2 * blob));
    }
    overlooked.extend(files.keys().cloned());
    mark(git, scratch, "--assume-unchanged", &overlooked)?;
    Ok(files)
}

fn touched(git: &Git, patterns: &[&str]) -> io::Result<Touched> {
    let arguments = ["diff-files", "-0", "-z", "--raw", "--diff-filter=M", "--ignore-submodules=all", "--"];
    let listing = git.output(&[&arguments, patterns].concat(), b"")?;
    let (mut fields, mut files) = (fields(&listing), Touched::new());
    while let (Some(summary), Some(path)) = (fields.next(), fields.next().map(path)) {
        if let [old_mode, mode, id, ..] = Vec::from_iter(String::from_utf8_lossy(&summary[1..]).split(' '))[..]
            && old_mode == mode
            && let Some(file) = measure(&path)
        {
            files.insert(path, (file.size, id.to_owned()));
        }
    }
    Ok(files)
}

/// Does the comparing for git-lfs, whose filter would write a copy of each file.
fn intact_lfs_files(git: &Git) -> io::Result<Vec<OsString>> {
    let files = touched(git, &[LFS_FILES])?;
    if files.is_empty() {
        return Ok(Vec::new());
    }
    let grep = ["grep", "--cached", "-zIE", "--no-color", "--no-line-number", "--no-column", "^(oid|size) ", "--"];
    let listing = git.attempt(&[&grep[..], &[LFS_FILES]].concat())?.unwrap_or_default();
    let (mut ids, mut of_equal_size) = (BTreeMap::new(), Vec::new());
    // A path ends in a zero byte, and then a line of its pointer follows.
    let mut rest = listing.as_bytes();
    while let Some(end) = memchr::memchr(0, rest) {
        let mut parts = rest[end + 1..].splitn(2, |&byte| byte == b'\n');
        let (path, line) = (path(&rest[..end]), parts.next().unwrap_or_default());
        rest = parts.next().unwrap_or_default();
        if let Some(id) = line.strip_prefix(b"oid sha256:") {
            ids.insert(path, id);
        } else if files.get(&path).is_some_and(|(size, _)| line == format!("size {size}").as_bytes()) {
            of_equal_size.push(path);
        }
    }
    let intact = describe(&of_equal_size).zip(&of_equal_size).filter(|(found, path)| {
        matches!(found, Found::File(content) if ids.get(*path) == Some(&hex::encode(content.digest).as_bytes()))
    });
    Ok(intact.map(|(_, path)| path.clone()).collect())
}
