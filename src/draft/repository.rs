//! The only way in which detectors read: inside the root, through no link, and no large file.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use serde_json::Value;

use crate::error::Result;
use crate::size::Bytes;
use crate::yaml;

const MAX_FILE_SIZE: Bytes = Bytes(2 << 20);
const MAX_FOLDERS: usize = 300;
const FOLDERS_OF_PROJECTS: [&str; 3] = ["apps", "packages", "services"];
/// A manifest in one of these says nothing of what the project itself needs.
const SIDE_FOLDERS: &str = "__pycache__ _build bench benches benchmark benchmarks bower_components build ci contrib \
    coverage demo demos deps dev-docs dist doc docs documentation e2e example examples external fixtures fuzz hack \
    node_modules out playground sample samples scripts spec target template templates test testdata tests third-party \
    third_party tmp tools vendor venv";

pub struct Repository {
    root: PathBuf,
    problems: RefCell<Vec<String>>,
}

/// A folder that may hold a project. Names given to its methods are relative to it.
pub struct Folder<'a> {
    repository: &'a Repository,
    /// From the root; empty for the root.
    pub path: String,
    files: BTreeSet<String>,
    links: BTreeSet<String>,
    subfolders: BTreeSet<String>,
}

impl Repository {
    pub fn open(root: &Path) -> Result<Self> {
        Ok(Self { root: fs_err::canonicalize(root)?, problems: RefCell::default() })
    }

    /// The root, then the folders in which projects are looked for.
    pub fn folders(&self) -> Result<Vec<Folder<'_>>> {
        let top = self.list(String::new())?;
        let groups: Vec<Folder> = FOLDERS_OF_PROJECTS.iter().filter_map(|name| top.subfolder(name)).collect();
        let mut below = groups.iter().chain([&top]).flat_map(|parent| {
            parent.subfolders().filter(|name| !is_side_folder(name)).map(move |name| (parent, name))
        });
        let mut folders: Vec<Folder> =
            below.by_ref().take(MAX_FOLDERS).filter_map(|(parent, name)| parent.subfolder(name)).collect();
        if below.next().is_some() {
            self.problems.borrow_mut().push(format!("only the first {MAX_FOLDERS} folders were read"));
        }
        drop(below);
        folders.sort_by(|a, b| a.path.cmp(&b.path));
        folders.insert(0, top);
        Ok(folders)
    }

    pub fn problems(&self) -> Vec<String> {
        self.problems.borrow().clone()
    }

    fn list(&self, path: String) -> io::Result<Folder<'_>> {
        let (mut files, mut links, mut subfolders) = (Vec::new(), Vec::new(), Vec::new());
        for entry in fs_err::read_dir(self.root.join(&path))?.flatten() {
            let (Ok(name), Ok(kind)) = (entry.file_name().into_string(), entry.file_type()) else { continue };
            if kind.is_file() {
                files.push(name);
            } else if kind.is_dir() {
                subfolders.push(name);
            } else if kind.is_symlink() {
                links.push(name);
            }
        }
        let [files, links, subfolders] = [files, links, subfolders].map(BTreeSet::from_iter);
        Ok(Folder { repository: self, path, files, links, subfolders })
    }

    fn open_file(&self, path: &str) -> io::Result<File> {
        // NONBLOCK, because opening a FIFO would wait for a writer.
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let mut opened = File::open(&self.root)?;
        for step in steps_inside(path).ok_or_else(|| io::Error::other("it is outside the project"))? {
            opened = match rustix::fs::openat(&opened, step, flags, Mode::empty()) {
                Err(rustix::io::Errno::LOOP) => return Err(io::Error::other("links are not followed")),
                next => next?.into(),
            };
        }
        if opened.metadata()?.is_file() { Ok(opened) } else { Err(io::Error::other("it is not a regular file")) }
    }
}

/// Windows PowerShell writes UTF-16 on `pip freeze > requirements.txt`.
fn decode(bytes: &[u8]) -> String {
    let unit = match bytes {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        _ => return String::from_utf8_lossy(bytes).into_owned(),
    };
    String::from_utf16_lossy(&Vec::from_iter(bytes.as_chunks().0.iter().copied().map(unit)))
}

fn is_side_folder(name: &str) -> bool {
    name.starts_with('.') || SIDE_FOLDERS.split(' ').any(|side| side.eq_ignore_ascii_case(name))
}

fn steps_inside(path: &str) -> Option<Vec<&str>> {
    let mut steps = Vec::new();
    for step in path.split('/') {
        match step {
            "" => return None,
            "." => {}
            ".." => drop(steps.pop()?),
            step => steps.push(step),
        }
    }
    Some(steps)
}

impl<'a> Folder<'a> {
    pub fn is_root(&self) -> bool {
        self.path.is_empty()
    }

    /// How the draft names a file of this folder.
    pub fn source(&self, name: &str) -> String {
        let path = if self.is_root() { name.to_owned() } else { format!("{}/{name}", self.path) };
        steps_inside(&path).map(|steps| steps.join("/")).unwrap_or(path)
    }

    pub fn has(&self, name: &str) -> bool {
        if name.contains('/') {
            return self.repository.open_file(&self.source(name)).is_ok();
        }
        if self.links.contains(name) {
            self.problem(name, "links are not followed");
        }
        self.files.contains(name)
    }

    pub fn first_of<'n>(&self, names: &[&'n str]) -> Option<&'n str> {
        names.iter().copied().find(|name| self.has(name))
    }

    pub fn files_ending(&self, endings: &[&str]) -> impl Iterator<Item = &str> {
        self.files.iter().map(String::as_str).filter(move |name| endings.iter().any(|ending| name.ends_with(ending)))
    }

    pub fn subfolders(&self) -> impl Iterator<Item = &str> {
        self.subfolders.iter().map(String::as_str)
    }

    pub fn subfolder(&self, name: &str) -> Option<Folder<'a>> {
        self.subfolders.get(name)?;
        self.or_problem(name, self.repository.list(self.source(name)).map_err(|error| error.kind()))
    }

    /// Any folder of the repository, by its path from this one.
    pub fn folder_at(&self, path: &str) -> Option<Folder<'a>> {
        let top = self.repository.list(String::new()).ok()?;
        steps_inside(&format!("./{}/{path}", self.path).replace("//", "/"))?
            .iter()
            .try_fold(top, |above, name| above.subfolder(name))
    }

    /// `None` if the file is absent, or cannot be read; the second is noted.
    pub fn text(&self, name: &str) -> Option<String> {
        let file = self.open(name)?;
        if file.metadata().is_ok_and(|metadata| metadata.len() > MAX_FILE_SIZE.0) {
            self.problem(name, format_args!("it is larger than {MAX_FILE_SIZE}"));
            return None;
        }
        self.read(name, file, MAX_FILE_SIZE.0)
    }

    /// The first lines of a file of any size, such as a lockfile.
    pub fn head(&self, name: &str) -> Option<String> {
        self.read(name, self.open(name)?, 512)
    }

    /// An object, with comments and trailing commas allowed.
    pub fn json(&self, name: &str) -> Option<Value> {
        let options = jsonc_parser::ParseOptions { allow_missing_commas: false, ..Default::default() };
        let parsed: Value = self.or_problem(name, jsonc_parser::parse_to_serde_value(&self.text(name)?, &options))?;
        self.or_problem(name, Some(parsed).filter(Value::is_object).ok_or("it holds no JSON object"))
    }

    pub fn toml(&self, name: &str) -> Option<Value> {
        let text = self.text(name)?;
        // The error's own text would quote the line, which may hold a secret.
        let parsed = toml::from_str(&text).map_err(|error| {
            let before = text.bytes().take(error.span().map_or(0, |span| span.start));
            format!("{} on line {}", error.message(), before.filter(|&byte| byte == b'\n').count() + 1)
        });
        self.or_problem(name, parsed)
    }

    /// Every scalar is a string.
    pub fn yaml(&self, name: &str) -> Option<Value> {
        let parsed = yaml::parse(&self.text(name)?, Path::new(name.rsplit('/').next()?));
        self.or_problem(name, parsed.map_err(|error| error.message))
    }

    pub fn xml<T>(&self, name: &str, extract: impl FnOnce(&roxmltree::Document) -> T) -> Option<T> {
        self.or_problem(name, roxmltree::Document::parse(&self.text(name)?).map(|document| extract(&document)))
    }

    fn open(&self, name: &str) -> Option<File> {
        if !name.contains('/') && !self.has(name) {
            return None;
        }
        match self.repository.open_file(&self.source(name)) {
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => None,
            opened => self.or_problem(name, opened),
        }
    }

    fn read(&self, name: &str, file: File, limit: u64) -> Option<String> {
        let mut bytes = Vec::new();
        self.or_problem(name, file.take(limit).read_to_end(&mut bytes))?;
        Some(decode(&bytes).trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
    }

    fn or_problem<T>(&self, name: &str, result: Result<T, impl std::fmt::Display>) -> Option<T> {
        result.map_err(|error| self.problem(name, error)).ok()
    }

    fn problem(&self, name: &str, cause: impl std::fmt::Display) {
        let note = format!("{} was not read: {cause}", self.source(name));
        let mut problems = self.repository.problems.borrow_mut();
        if !problems.contains(&note) {
            problems.push(note);
        }
    }
}
