//! Looks at and changes files in the guest, through `templates/workspace/serve.sh`.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::{self, BufWriter, Read, Seek, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use minijinja::context;
use tar::EntryType;

use super::Workspace;
use super::archive::Archive;
use super::content::{Content, FileKind, Hashing};
use super::session::{Session, converse};
use crate::catalog::script::render;
use crate::error::{Context, Error, Result};

pub const NO_ARGUMENTS: [&str; 0] = [];

/// What is at a path in the guest.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Found {
    Absent,
    File(Content),
    Link(PathBuf),
    Folder,
    /// A file or a link stands where the path needs a folder.
    Obstructed,
    /// A socket, an unreadable file or the like.
    Other,
}

impl Found {
    pub fn content(&self) -> Option<Content> {
        match self {
            Self::File(content) => Some(*content),
            Self::Link(target) => Some(Content::link(target)),
            _ => None,
        }
    }

    /// Whether this is `content`; `None` stands for no file.
    pub fn is(&self, content: Option<Content>) -> bool {
        *self != Self::Other && self.content() == content
    }
}

/// What is known of a file without reading it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Measure {
    pub size: u64,
    /// Changes whenever the file does.
    stamp: Vec<u8>,
}

pub type Spool = Archive<BufWriter<std::fs::File>>;

/// One folder of the guest, in a running session.
pub struct GuestCopy<'a> {
    session: &'a mut Session,
    /// Relative to the guest's home.
    pub folder: PathBuf,
}

impl Workspace<'_> {
    pub(super) fn visit<T>(&self, folder: &Path, work: impl FnOnce(&mut GuestCopy) -> Result<T>) -> Result<T> {
        let script = render("workspace/serve", context! {})?;
        converse(self.shell, &script, |session| work(&mut GuestCopy { session, folder: folder.to_owned() }))
    }
}

impl GuestCopy<'_> {
    pub fn within(&mut self, path: &Path) -> GuestCopy<'_> {
        GuestCopy { session: self.session, folder: self.folder.join(path) }
    }

    pub fn call(&mut self, function: &str, arguments: &[impl AsRef<OsStr>]) -> Result<Vec<Vec<u8>>> {
        self.request(function, arguments)?;
        self.session.answer()
    }

    /// For the functions that answer with paths.
    pub fn list(&mut self, function: &str, arguments: &[impl AsRef<OsStr>]) -> Result<Vec<PathBuf>> {
        let fields = self.call(function, arguments)?;
        Ok(fields.iter().map(|path| OsStr::from_bytes(path.strip_prefix(b"./").unwrap_or(path)).into()).collect())
    }

    /// For the functions that have nothing to do without paths.
    pub fn change(&mut self, function: &str, paths: &[PathBuf]) -> Result<()> {
        if paths.is_empty() { Ok(()) } else { self.call(function, paths).map(drop) }
    }

    pub fn describe(&mut self, paths: &[impl AsRef<OsStr>]) -> Result<Vec<Found>> {
        if paths.is_empty() {
            return Ok(Vec::new());
        }
        parse_description(self.call("describe", paths)?, paths.len()).ok_or_else(nonsense)
    }

    /// Of those of `paths` that exist.
    pub fn measure(&mut self, paths: &[&PathBuf]) -> Result<BTreeMap<PathBuf, Measure>> {
        let fields = self.call("measure", paths)?;
        let measures = fields.iter().map(|field| {
            let mut words = field.splitn(3, |&byte| byte == b' ');
            let size = str::from_utf8(words.next()?).ok()?.parse().ok()?;
            let measure = Measure { size, stamp: words.next()?.to_vec() };
            Some((OsStr::from_bytes(words.next()?.strip_prefix(b"./")?).into(), measure))
        });
        measures.collect::<Option<_>>().ok_or_else(nonsense)
    }

    /// Unpacks what `fill` adds. The archive is finished first, so that a host's error cannot leave half a file.
    pub fn upload<T>(&mut self, scratch: &Path, fill: impl FnOnce(&mut Spool) -> Result<T>) -> Result<T> {
        let mut archive = Archive::new(BufWriter::new(tempfile::tempfile_in(scratch).context(scratch.display())?));
        let filled = fill(&mut archive)?;
        let mut file = archive.finish()?.into_inner().map_err(io::IntoInnerError::into_error)?;
        self.request("unpack", &[file.stream_position()?.to_string()])?;
        file.rewind()?;
        io::copy(&mut file, self.session)?;
        self.session.answer().map(|_| filled)
    }

    /// Saves each file in `into` under its digest in hex. No name in the guest's archive is ever read.
    pub fn download(&mut self, files: &[(PathBuf, [u8; 32])], into: &Path) -> Result<()> {
        if files.is_empty() {
            return Ok(());
        }
        self.request("pack", &files.iter().map(|(path, _)| path).collect::<Vec<_>>())?;
        let mut expected = files.iter();
        for entry in tar::Archive::new(&mut *self.session).entries()?.raw(true) {
            let entry = entry?;
            match entry.header().entry_type() {
                EntryType::GNULongName if entry.size() < 1 << 16 => {}
                EntryType::Regular => {
                    let (path, digest) = expected.next().ok_or_else(nonsense)?;
                    save(entry.size(), entry, digest, into).context(path.display().to_string().escape_debug())?;
                }
                _ => return Err(nonsense()),
            }
        }
        // An archive ends in two blocks, and the reader stops after the first.
        self.session.read_exact(&mut [0; 512]).map_err(|_| nonsense())?;
        if expected.next().is_some() { Err(nonsense()) } else { self.session.answer().map(drop) }
    }

    fn request(&mut self, function: &str, arguments: &[impl AsRef<OsStr>]) -> Result<()> {
        let mut words = function.as_bytes().to_vec();
        for word in [self.folder.as_os_str()].into_iter().chain(arguments.iter().map(AsRef::as_ref)) {
            words.push(b' ');
            words.extend(quoted(word));
        }
        Ok(self.session.write_all(&[format!("{}\n", words.len()).into_bytes(), words].concat())?)
    }
}

/// One word for a shell.
pub fn quoted(word: &OsStr) -> Vec<u8> {
    let pieces: Vec<_> = word.as_bytes().split(|&byte| byte == b'\'').collect();
    [b"'", &pieces.join(&br"'\''"[..])[..], b"'"].concat()
}

pub fn nonsense() -> Error {
    Error::failed("the VM's answer makes no sense")
}

fn parse_description(mut kinds: Vec<Vec<u8>>, count: usize) -> Option<Vec<Found>> {
    let mut digests = (kinds.len() >= count).then(|| kinds.split_off(count))?;
    let links = kinds.iter().filter(|kind| *kind == b"link").count();
    let mut targets = digests.split_off(digests.len().checked_sub(links)?).into_iter();
    let mut digests = digests.into_iter();
    let mut file = |kind| {
        let digest = hex::decode(digests.next()?.get(..64)?).ok()?.try_into().ok()?;
        Some(Found::File(Content { kind, digest }))
    };
    let found = kinds.iter().map(|kind| match kind.as_slice() {
        b"plain" => file(FileKind::Plain),
        b"executable" => file(FileKind::Executable),
        b"link" => Some(Found::Link(OsString::from_vec(targets.next()?).into())),
        b"absent" => Some(Found::Absent),
        b"folder" => Some(Found::Folder),
        b"obstructed" => Some(Found::Obstructed),
        b"other" => Some(Found::Other),
        _ => None,
    });
    found.collect()
}

fn save(size: u64, bytes: impl Read, digest: &[u8; 32], into: &Path) -> Result<()> {
    let disk = rustix::fs::statvfs(into).map_err(io::Error::from).context(into.display())?;
    if size > disk.f_bavail.saturating_mul(disk.f_frsize) / 2 {
        return Err(Error::failed("it would take more than half of the host's free disk space"));
    }
    let mut bytes = Hashing::new(bytes);
    io::copy(&mut bytes, &mut fs_err::File::create(into.join(hex::encode(digest)))?)?;
    if bytes.digest() == *digest { Ok(()) } else { Err(Error::failed("it is damaged, or changed while it was read")) }
}
