//! The guest's copy of a checkout. The host decides everything, and asks for one step at a time until the tool's input
//! ends. Each answer is a list. A step that fails ends the tool.

use std::ffi::{OsStr, OsString};
use std::fs::Metadata;
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::message;

/// Room for a million paths. A guest must not be able to fill the host's memory.
const MAX_ANSWER_BYTES: u64 = 128 << 20;
const MAX_ANSWER_ITEMS: usize = 2 << 20;

#[derive(Clone, Debug, Deserialize, Serialize)]
pub enum Request {
    Serve,
}

/// Each says what its answer lists, if anything. Paths start from the step's folder, and *places* lead from the home
/// folder through no link.
#[derive(Debug, Deserialize, Serialize)]
pub enum Step {
    /// A [`Found`] for each.
    Describe(Vec<OsString>),
    /// An optional [`Measure`] for each.
    Measure(Vec<OsString>),
    /// The name of each folder in this one, and whether it is a link. Links come last.
    ListFolders(OsString),
    /// The paths of all but folders below this one.
    ListFiles(OsString),
    /// The folder's place.
    Locate,
    Remove(Vec<OsString>),
    RemoveIfEmpty(Vec<OsString>),
    /// A tree of files with staged names follows, for the next `Swap`. It has no answer.
    Stage,
    /// Whether each has taken place. All is on the disk by then.
    Swap(Vec<Swap>),
    /// Returns once these would outlast a power cut as they are.
    Flush(Vec<OsString>),
    /// A tree follows, whose top is merged into this folder.
    Unpack(OsString),
    /// A tree of these files comes before the answer.
    Pack(Vec<OsString>),

    /// The place of the repository around the folder, or else the folder's.
    LocateRepository,
    /// Places.
    ListWorktrees,
    /// Paths.
    ListNestedRepositories,
    /// Paths.
    ListTracked,
    /// Paths.
    ListLfsObjects,
    /// The id that git would give to each of these files.
    ListBlobIds(Vec<OsString>),
    /// [`Fact`]s. Gently, it writes to no disk and reads no file that is far larger than what git has of it.
    Status {
        gently: bool,
        /// Unless it is empty, nothing else is looked at.
        within: Vec<OsString>,
    },
    /// A [`Tip`] for the branches, tags, stashes and detached heads of all worktrees.
    ListTips,
    /// Each [`Branch`] that has this name, or one that git cannot have beside it.
    ListBranchesInTheWay(String),
    /// The commits whose parents it lacks.
    ListShallow,
    /// The commits behind these that no remote has.
    ListUnpublished {
        tips: Vec<String>,
        most: usize,
    },
    /// The ids of the git-lfs objects that those commits point to.
    ListUnpublishedLfsIds {
        tips: Vec<String>,
    },
    /// Whether the head is on this branch, at this commit or beyond it.
    HasMerged {
        branch: String,
        commit: String,
    },
    SetRef {
        name: String,
        commit: String,
    },
    Advance(Move),
    /// A commit of these paths as they are, with the place of a repository that holds it until the tool ends.
    Snapshot(Vec<OsString>),
}

/// To a commit that has arrived.
#[derive(Debug, Deserialize, Serialize)]
pub struct Move {
    /// `None` detaches the head.
    pub branch: Option<String>,
    /// Where that branch has to be now.
    pub branch_tip: Option<String>,
    /// These are deleted to make room for its name.
    pub displaced: Vec<Tip>,
    pub commit: String,
    pub index: Vec<IndexEntry>,
    /// Git writes these below a folder with this staged name, for the next `Swap`.
    pub check_out: (String, Vec<OsString>),
}

#[derive(Debug, Deserialize, Serialize)]
pub struct Swap {
    pub path: OsString,
    /// What takes its place. `None` deletes it.
    pub staged: Option<OsString>,
    pub expected: Expected,
}

impl Swap {
    pub fn writing(path: &Path, staged: impl Into<OsString>, expected: Expected) -> Self {
        Self { path: path.into(), staged: Some(staged.into()), expected }
    }

    pub fn deleting(path: &Path, expected: Expected) -> Self {
        Self { path: path.into(), staged: None, expected }
    }
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub enum Expected {
    /// Or only empty folders.
    Nothing,
    File(Content),
    /// The user agreed to lose what is there, even a folder.
    Anything,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct IndexEntry {
    /// In octal; zero removes the entry.
    pub mode: String,
    pub id: String,
    pub path: OsString,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum FileKind {
    Plain = 0,
    Executable = 1,
    Link = 2,
}

impl FileKind {
    /// `None` for folders, sockets and the like.
    pub fn of(metadata: &Metadata) -> Option<Self> {
        if metadata.is_symlink() {
            Some(Self::Link)
        } else {
            metadata.is_file().then(|| if metadata.mode() & 0o100 == 0 { Self::Plain } else { Self::Executable })
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Content {
    pub kind: FileKind,
    /// SHA-256 of the bytes, or of a link's target.
    pub digest: [u8; 32],
}

/// What is at a path.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum Found {
    Absent,
    File(Content),
    Link(OsString),
    Folder,
    /// A file or a link stands where the path needs a folder.
    Obstructed,
    /// A socket, an unreadable file or the like.
    Other,
}

impl Content {
    pub fn link(target: impl AsRef<OsStr>) -> Self {
        Self { kind: FileKind::Link, digest: Sha256::digest(target.as_ref().as_encoded_bytes()).into() }
    }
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
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Measure {
    pub size: u64,
    /// Changes whenever the file does.
    pub stamp: (u64, i64, i64),
}

/// A part of git's status. A folder that is no repository has no head, and all of its files are dirty.
#[derive(Debug, Deserialize, Serialize)]
pub enum Fact {
    Head {
        branch: Option<String>,
        commit: Option<String>,
    },
    /// A merge, a rebase or the like is under way.
    Busy,
    /// Changed or untracked. One that is staged and then changed again has the staged object's id.
    Dirty {
        path: OsString,
        staged: Option<String>,
    },
    UntrackedRepository(OsString),
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Tip {
    /// A full ref, `stash` or `detached`.
    pub name: String,
    pub commit: String,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct Branch {
    pub name: String,
    pub commit: String,
    /// In any worktree.
    pub is_checked_out: bool,
    /// Nothing but the host has moved it since.
    pub is_as_sent: bool,
}

/// `folder` is relative to the home folder. A step may be too long for a message, which therefore holds its length.
pub fn write_step(sink: &mut impl Write, folder: OsString, step: Step) -> io::Result<()> {
    let bytes = postcard::to_stdvec(&(folder, step)).map_err(io::Error::other)?;
    sink.write_all(&[message::encode(&bytes.len())?, bytes].concat())
}

pub fn read_step(source: &mut impl Read) -> io::Result<(OsString, Step)> {
    let mut bytes = vec![0; message::read(source)?];
    source.read_exact(&mut bytes)?;
    message::decode(&bytes)
}

/// One message an item, so that the reader can count them before they take up memory.
pub fn write_answer<T: Serialize>(sink: &mut impl Write, items: impl IntoIterator<Item = T>) -> io::Result<()> {
    items.into_iter().map(Some).chain([None]).try_for_each(|item| message::write(sink, &item))?;
    sink.flush()
}

/// Fails with `QuotaExceeded` if there is too much.
pub fn read_answer<T: DeserializeOwned>(source: &mut impl Read) -> io::Result<Vec<T>> {
    let (mut source, mut items) = (source.take(MAX_ANSWER_BYTES), Vec::new());
    loop {
        let item = message::read(&mut source);
        if source.limit() == 0 || items.len() > MAX_ANSWER_ITEMS {
            return Err(io::ErrorKind::QuotaExceeded.into());
        }
        let Some(item) = item? else { return Ok(items) };
        items.push(item);
    }
}
