//! The coding agents' files.

use std::io::{self, BufRead, Read};
use std::path::Path;

use memchr::memmem::{find, rfind};

use super::{read_if_present, replace, write_through_link};
use crate::guest_program::system_path;
use crate::protocol::home::Brief;
use crate::protocol::tree::{Entry, Reader};

const SETTINGS: &str = ".claude/settings.json";
const MAX_SETTINGS_BYTES: u64 = 1 << 20;
const BEGIN: &[u8] = b"<!-- bothy: begin; it rewrites this block -->";
const END: &[u8] = b"<!-- bothy: end -->";

pub fn brief(brief: &Brief) -> io::Result<()> {
    for (name, text) in [("info.txt", &brief.text), ("info.json", &brief.json), ("status.txt", &brief.status)] {
        replace(&system_path("/var/lib/bothy/user").join(name), text.as_bytes(), 0o644)?;
    }
    // Left alone if it is the same, as a change has the profile read again.
    let path = system_path("/var/lib/bothy/user/path");
    if read_if_present(&path)? != brief.path.as_bytes() {
        replace(&path, brief.path.as_bytes(), 0o644)?;
    }
    if let Some((name, target)) = &brief.link {
        // It may be there already, or the user may have taken the name.
        let _ = std::os::unix::fs::symlink(target, name);
    }
    let block = [BEGIN, b"\n", brief.block.as_bytes(), END].concat();
    for (folder, name) in [(".claude", "CLAUDE.md"), (".codex", "AGENTS.md")] {
        fs_err::create_dir_all(folder)?;
        let path = Path::new(folder).join(name);
        let own = read_if_present(&path)?;
        let new = with_block(&own, &block);
        if new != own {
            write_through_link(&path, &new)?;
        }
    }
    if Path::new(SETTINGS).exists() { Ok(()) } else { write_through_link(SETTINGS.as_ref(), brief.settings.as_bytes()) }
}

fn with_block(own: &[u8], block: &[u8]) -> Vec<u8> {
    // From the last beginning: one whose end the user has deleted is followed by their own text.
    let start = rfind(own, END).and_then(|end| rfind(&own[..end], BEGIN));
    match start.and_then(|start| Some((start, start + find(&own[start..], END)? + END.len()))) {
        Some((start, end)) => [&own[..start], block, &own[end..]].concat(),
        None if own.is_empty() => [block, b"\n"].concat(),
        None => [own, b"\n", block, b"\n"].concat(),
    }
}

pub fn read_settings() -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if Path::new(SETTINGS).exists() {
        fs_err::File::open(SETTINGS)?.take(MAX_SETTINGS_BYTES).read_to_end(&mut bytes)?;
    }
    Ok(bytes)
}

pub fn write_settings(text: &str) -> io::Result<()> {
    fs_err::create_dir_all(".claude")?;
    replace(SETTINGS.as_ref(), text.as_bytes(), 0o644)
}

/// Unlike a copy, it follows the user's links to folders.
pub fn add_files(stream: impl BufRead) -> io::Result<()> {
    let (mut reader, mut bytes) = (Reader::new(stream), Vec::new());
    while let Entry::File(header) = reader.entry()? {
        bytes.clear();
        reader.contents(header.size, &mut bytes)?;
        let path = Path::new(&header.path);
        let is_stock = |stock: Vec<u8>| !path.is_symlink() && std::fs::read(path).is_ok_and(|own| own == stock);
        if path.symlink_metadata().is_err() || std::fs::read(system_path("/etc/skel").join(path)).is_ok_and(is_stock) {
            fs_err::create_dir_all(path.parent().unwrap_or(path))?;
            replace(path, &bytes, header.mode & 0o777)?;
        }
    }
    Ok(())
}
