//! A guest whose answers are made up.

use serde::Serialize;

use super::*;
use crate::protocol::tree::{Entry, FileHeader, Writer};
use crate::protocol::workspace::{Content, Fact, FileKind, Found, write_answer};

fn answer<T: Serialize>(items: impl IntoIterator<Item = T>) -> Vec<u8> {
    let mut bytes = Vec::new();
    write_answer(&mut bytes, items).unwrap();
    bytes
}

fn tree(files: &[&str]) -> Vec<u8> {
    let mut writer = Writer::new(Vec::new());
    for text in files {
        let header = FileHeader { path: "../escaped".into(), mode: 0o644, modified: None, size: text.len() as u64 };
        writer.add_file(header, text.as_bytes()).unwrap();
    }
    [writer.finish().unwrap(), answer(None::<()>), answer(None::<()>)].concat()
}

#[test]
fn a_guest_that_lies_gets_nothing_written() {
    let world = World::repository("").copied();
    let plan_with = |answers: &[Vec<u8>]| {
        fs_err::write(world.home.join("answers"), answers.concat()).unwrap();
        let liar = Prepared(&world, "cat answers; exec cat >/dev/null");
        Workspace { shell: &liar, ..world.workspace() }.plan_back(&world.checkout, &[])
    };
    let dirty = |path: &str, staged: Option<&str>| {
        answer([Fact::Dirty { path: path.into(), staged: staged.map(String::from) }])
    };
    let head =
        |branch: &str, commit: &str| answer([Fact::Head { branch: Some(branch.into()), commit: Some(commit.into()) }]);
    let mine = Found::File(Content { kind: FileKind::Plain, ..Content::link("mine") });
    let unmeasured = || answer([None::<()>]);
    let sends = |tree: Vec<u8>| vec![dirty("README", None), unmeasured(), answer([&mine]), tree];
    let encoded = |entry: Entry| crate::protocol::message::encode(&entry).unwrap();
    let huge = FileHeader { path: "README".into(), mode: 0o644, modified: None, size: u64::MAX };

    assert_eq!(plan_with(&sends(tree(&["mine"]))).unwrap().lines(), ["change README"]);
    for (number, (answers, complaint)) in [
        (vec![dirty("../escaped", None)], "makes no sense"),
        (vec![dirty("README", Some("--all"))], "makes no sense"),
        (vec![head("main", "--all")], "makes no sense"),
        (vec![head("\x1b[2J", &"a".repeat(40))], "makes no sense"),
        (vec![dirty("README", None), unmeasured(), answer([&mine, &mine])], "makes no sense"),
        (vec![dirty("README", None), vec![255; 4]], "makes no sense"),
        (vec![dirty("README", None)], "a step failed"),
        (vec![answer((0..3 << 20).map(|_| Fact::Busy))], "too long"),
        (sends(tree(&["lies"])), "damaged"),
        (sends(tree(&["mine", "more"])), "makes no sense"),
        (sends(tree(&[])), "makes no sense"),
        (sends(encoded(Entry::Link { path: "README".into(), target: "/".into() })), "makes no sense"),
        (sends(encoded(Entry::File(huge))), "free disk space"),
    ]
    .into_iter()
    .enumerate()
    {
        let error = plan_with(&answers).err().unwrap();
        assert!(error.message.contains(complaint), "{number}: {error}");
    }
    assert_eq!(world.host("git status --porcelain; find .. -name escaped"), "");
}
