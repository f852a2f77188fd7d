//! Watching a run of `setup`.

use std::collections::{BTreeSet, HashMap};
use std::ffi::{OsStr, OsString};
use std::fs::Metadata;
use std::io::{self, BufWriter};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::inotify;
use rustix::io::ioctl_fionread;

use super::git_runs;
use super::outputs::Originals;
use super::trace::{Event, Kind, Trace};
use crate::guest_program::cgroup::{self, Group};
use crate::protocol::setup::{Copy, Remains, Sighting, Use};
use crate::protocol::workspace::{read_answer, write_answer};

/// Soon enough to find most processes still there.
const PAUSE: Duration = Duration::from_millis(25);
/// Beginnings of the names of the programs that keep a container running.
const CONTAINER_KEEPERS: [&str; 2] = ["containerd-shim", "conmon"];
const BRIEFING: [&str; 2] = ["/var/lib/bothy/user/info.json", "/var/lib/bothy/user/info.txt"];

/// Files and folders as they were before, by their whole paths.
type Stock = Vec<(PathBuf, Metadata)>;

pub fn run(home: &Path, copy: &Copy) -> io::Result<()> {
    // The end of its input ends it, with the probes taken out.
    signal_hook::flag::register(signal_hook::consts::SIGHUP, std::sync::Arc::default())?;
    let (top, mut output) = (home.join(&copy.top), BufWriter::new(io::stdout().lock()));
    let files: Vec<OsString> = read_answer(&mut io::stdin())?;
    let sent = BTreeSet::from_iter(files.iter().flat_map(|file| Path::new(file).ancestors()).chain([Path::new("")]));
    let of_git = copy.repositories.iter().flat_map(|repository| all_in(top.join(repository).join(".git")));
    let stock = take_stock(sent.into_iter().map(|path| top.join(path)).chain(of_git));
    let personal = take_stock(copy.personal_folders.iter().flat_map(|folder| all_in(home.join(folder))));
    let units_before = units();

    git_runs::begin()?;
    let (trace, briefing) = (Trace::begin()?, watch_briefing()?);
    write_answer(&mut output, None::<()>)?;
    let mut seen = watch(trace, &stock)?;

    let mut originals = Originals { top: top.clone().into(), units: &units() - &units_before, ..Originals::default() };
    for (path, before) in stock {
        let now =
            path.symlink_metadata().ok().filter(|now| (now.ino(), now.is_dir()) == (before.ino(), before.is_dir()));
        let kind = if before.is_dir() { Use::Listed } else { Use::Changed };
        match now {
            Some(now) if now.is_dir() => originals.note_folder(path, &before, &now),
            Some(now) if is_untouched(&before, &now) => originals.untouched.push(path.into()),
            _ => {
                seen.insert((path.clone(), kind));
                originals.replaced.push(path.into());
            }
        }
    }
    let personal = personal.into_iter().filter(|(_, before)| !before.is_dir());
    let (untouched, changed): (Stock, Stock) =
        personal.partition(|(path, before)| path.symlink_metadata().is_ok_and(|now| is_untouched(before, &now)));
    originals.untouched.extend(untouched.into_iter().map(|(path, _)| path.into()));
    originals.save()?;

    let sighting = |(path, kind): (PathBuf, Use)| Some(Sighting { path: path.strip_prefix(&top).ok()?.into(), kind });
    write_answer(&mut output, seen.into_iter().filter_map(sighting))?;
    let (programs, units) = (left_running(), Vec::from_iter(originals.units));
    let (has_changed_personal_files, has_read_the_briefing) = (!changed.is_empty(), ioctl_fionread(briefing)? > 0);
    write_answer(&mut output, [Remains { programs, units, has_changed_personal_files, has_read_the_briefing }])
}

/// Has something to read once `bothy-info` has run.
fn watch_briefing() -> io::Result<OwnedFd> {
    let watch = inotify::init(inotify::CreateFlags::CLOEXEC)?;
    for file in BRIEFING {
        inotify::add_watch(&watch, file, inotify::WatchFlags::ACCESS)?;
    }
    Ok(watch)
}

/// Until the host says that `setup` has ended.
fn watch(mut trace: Trace, stock: &Stock) -> io::Result<BTreeSet<(PathBuf, Use)>> {
    let paths = HashMap::<u64, &Path>::from_iter(stock.iter().map(|(path, found)| (found.ino(), &**path)));
    let (mut seen, mut heads, mut bystanders) = (BTreeSet::new(), BTreeSet::new(), HashMap::new());
    let mut note = |Event { pid, inode, kind }: Event| {
        let Some(&path) = paths.get(&inode) else { return };
        seen.insert(match (kind, *bystanders.entry(pid).or_insert_with(|| is_a_bystander(pid))) {
            (Kind::Look(name), true) => (path.join(OsStr::from_bytes(name)), Use::Glanced),
            (Kind::Look(name), false) => (path.join(OsStr::from_bytes(name)), Use::LookedFor),
            (_, true) => return,
            (Kind::OpenByGit, false) if path.ends_with(".git/HEAD") => return heads.extend([(pid, path)]),
            (Kind::Open | Kind::OpenByGit, false) => (path.to_owned(), Use::Opened),
            (Kind::List, false) => (path.to_owned(), Use::Listed),
        });
    };
    let end = std::thread::spawn(|| read_answer::<()>(&mut io::stdin()));
    while !end.is_finished() {
        std::thread::sleep(PAUSE);
        trace.drain(&mut note)?;
    }
    end.join().map_err(|_| io::Error::other("the guest program has a fault"))??;
    trace.pause().and_then(|()| trace.drain(&mut note))?;
    let blind = git_runs::end()?;
    seen.extend(heads.iter().filter(|(pid, _)| !blind.contains(pid)).map(|(_, head)| (head.into(), Use::Opened)));
    Ok(seen)
}

/// A daemon or a container may work for `setup`, and so may a process that is gone by now.
fn is_a_bystander(pid: u32) -> bool {
    let is_apart = |group: &Group| group.holds_sessions() && !group.0.ends_with(cgroup::OF_SETUP);
    Group::of(pid).is_some_and(|group| is_apart(&group) || group.is_a_projects_service())
}

fn all_in(folder: PathBuf) -> impl Iterator<Item = PathBuf> {
    walkdir::WalkDir::new(folder).follow_root_links(false).into_iter().flatten().map(walkdir::DirEntry::into_path)
}

fn take_stock(paths: impl Iterator<Item = PathBuf>) -> Stock {
    paths.filter_map(|path| path.symlink_metadata().ok().map(|found| (path, found))).collect()
}

/// A new link to it counts as a change too.
fn is_untouched(before: &Metadata, now: &Metadata) -> bool {
    let stamp = |file: &Metadata| (file.ino(), file.ctime(), file.ctime_nsec());
    stamp(before) == stamp(now)
}

fn units() -> BTreeSet<String> {
    let added = cgroup::members().filter_map(|(_, group)| group.added_unit().map(str::to_owned));
    added.filter(|unit| unit.ends_with(".service")).collect()
}

fn left_running() -> Vec<String> {
    let own = std::fs::read_link("/proc/self/exe").ok();
    let names = cgroup::members().filter_map(|(pid, group)| {
        let process = PathBuf::from(format!("/proc/{}", pid.as_raw_nonzero()));
        let name = String::from_utf8_lossy(&std::fs::read(process.join("comm")).ok()?).trim().to_owned();
        let is_of_setup = group.0.ends_with(cgroup::OF_SETUP) && process.join("exe").read_link().ok() != own;
        let is_container = CONTAINER_KEEPERS.iter().any(|keeper| name.starts_with(keeper));
        (is_of_setup || is_container).then(|| if is_container { "a container".to_owned() } else { name })
    });
    Vec::from_iter(BTreeSet::from_iter(names))
}
