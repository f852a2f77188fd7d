use std::os::unix::fs::{FileExt, MetadataExt, symlink};
use std::path::PathBuf;

use super::folders::Folders;
use super::*;
use crate::protocol::message;

fn folder(path: &str) -> Entry {
    Entry::Folder { path: path.into(), mode: 0o555 }
}

fn sized(path: &str, size: u64) -> Entry {
    Entry::File(FileHeader { path: path.into(), mode: 0o4755, modified: Some((1000, 5)), size })
}

fn file(path: &str) -> Entry {
    sized(path, 3)
}

fn link(path: &str, target: &str) -> Entry {
    Entry::Link { path: path.into(), target: target.into() }
}

fn hard(path: &str, original: &str) -> Entry {
    Entry::HardLink { path: path.into(), original: original.into() }
}

/// Each file begins with `new`.
fn stream(entries: &[Entry]) -> Vec<u8> {
    let mut writer = Writer::new(Vec::new());
    for entry in entries {
        match entry {
            Entry::File(header) => writer.add_file(header.clone(), &b"new"[..]).unwrap(),
            _ => writer.add(entry).unwrap(),
        }
    }
    writer.finish().unwrap()
}

fn places() -> (tempfile::TempDir, PathBuf, String) {
    let root = tempfile::tempdir().unwrap();
    let (destination, outside) = (root.path().join("to"), root.path().join("outside"));
    [&destination, &outside].into_iter().for_each(|folder| fs_err::create_dir(folder).unwrap());
    fs_err::write(outside.join("file"), "untouched").unwrap();
    (root, destination, outside.display().to_string())
}

#[test]
fn a_tree_arrives_with_its_holes_links_modes_and_times() {
    let (_root, to, from) = places();
    let from = Path::new(&from);
    for number in 0..600 {
        let folder = from.join(format!("a/{}", number % 3));
        fs_err::create_dir_all(&folder).unwrap();
        fs_err::write(folder.join(number.to_string()), "x".repeat(number * 40)).unwrap();
    }
    let sparse = std::fs::File::create(from.join("sparse")).unwrap();
    sparse.write_all_at(b"middle", 1 << 30).and_then(|()| sparse.set_len(1 << 40)).unwrap();
    fs_err::hard_link(from.join("file"), from.join("a/hard")).unwrap();
    symlink("./a//../file", from.join("link")).unwrap();

    let mut writer = Writer::new(Vec::new());
    writer.add_tree("out".as_ref(), from).unwrap();
    let bytes = [&writer.finish().unwrap()[..], b"rest"].concat();
    let mut reader = Reader::new(&bytes[..]);
    reader.unpack(&to).unwrap();
    assert_eq!(reader.source, b"rest");

    let to = to.join("out");
    for number in 0..600 {
        let path = format!("a/{}/{number}", number % 3);
        assert_eq!(fs_err::read_to_string(to.join(&path)).unwrap(), "x".repeat(number * 40));
        let [old, new] = [from, &to].map(|top| top.join(&path).metadata().unwrap());
        assert_eq!((old.mode(), old.modified().unwrap()), (new.mode(), new.modified().unwrap()));
    }
    let (sparse, mut middle) = (std::fs::File::open(to.join("sparse")).unwrap(), [0; 6]);
    sparse.read_exact_at(&mut middle, 1 << 30).unwrap();
    let metadata = sparse.metadata().unwrap();
    assert!(&middle == b"middle" && metadata.len() == 1 << 40 && metadata.blocks() < 10_000);
    assert_eq!(to.join("file").metadata().unwrap().ino(), to.join("a/hard").metadata().unwrap().ino());
    assert_eq!(fs_err::read_link(to.join("link")).unwrap().as_os_str(), "./a//../file");
}

#[test]
fn nothing_lands_outside() {
    let (root, _, outside) = places();
    let (victim, endless) = (format!("{outside}/file"), "a/".repeat(1 << 20));
    for hostile in [
        &[file("out/../../outside/file")][..],
        &[file(&victim)],
        &[file("..")],
        &[link("out/link", &outside), file("out/link/file")],
        &[link("out/link", &outside), folder("out/link/new")],
        &[hard("out/hard", &victim)],
        &[link("out/link", &outside), hard("out/hard", "out/link/file")],
        &[file(&endless)],
    ] {
        let to = tempfile::tempdir_in(&root).unwrap();
        assert!(Reader::new(&stream(hostile)[..]).unpack(to.path()).is_err());
    }
    let onto_link = stream(&[link("link", &victim), file("link")]);
    assert!(Reader::new(&onto_link[..]).unpack(root.path()).is_err());
    assert_eq!(fs_err::read_to_string(&victim).unwrap(), "untouched");
    assert_eq!(fs_err::read_dir(&outside).unwrap().count(), 1);
}

#[test]
fn a_stream_that_is_cut_anywhere_or_strays_from_its_file_is_refused() {
    let whole = stream(&[folder("out"), file("out/a"), link("out/b", "a")]);
    let stray = |run: (u64, u64)| [message::encode(&file("a")).unwrap(), message::encode(&run).unwrap()].concat();
    let cut = (0..whole.len()).map(|length| (whole[..length].to_vec(), io::ErrorKind::UnexpectedEof));
    let strays = [(0, 4), (4, 0), (0, 0), (1, u64::MAX)].map(|run| (stray(run), io::ErrorKind::InvalidData));
    for (bytes, kind) in cut.chain(strays) {
        let to = tempfile::tempdir().unwrap();
        assert_eq!(Reader::new(&bytes[..]).unpack(to.path()).unwrap_err().kind(), kind);
    }
}

#[test]
fn what_would_not_fit_is_refused_whatever_was_announced() {
    let many = |entry: fn(&str) -> Entry| Vec::from_iter((0..300).map(|number| entry(&number.to_string())));
    let lie = vec![Entry::Total(1), sized("a", 2 << 20)];
    for entries in [vec![Entry::Total(2 << 20), file("a")], lie, many(file), many(folder)] {
        let to = tempfile::tempdir().unwrap();
        let folders = Folders::below(to.path()).unwrap();
        let error = Reader::new(&stream(&entries)[..]).unpack_within(folders, 1 << 20).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::StorageFull);
        assert_eq!(to.path().join("a").metadata().map_or(0, |file| file.len()), 0);
    }
}
