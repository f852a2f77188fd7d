use std::os::unix::fs::MetadataExt;
use std::process::Stdio;

use super::*;
use crate::error::Kind;
use crate::guest::home::LocalHome;
use crate::host::wait;
use crate::progress::Silent;
use crate::protocol::tree::{Entry, FileHeader};

/// A home with `code/shop`, and a folder of the host's.
struct Sides(LocalHome, tempfile::TempDir);

impl Sides {
    fn new(script: &str) -> Self {
        let sides = Self(LocalHome::new(), tempfile::tempdir().unwrap());
        sides.0.sh(&format!("mkdir -p code/shop; cd code/shop; {script}"));
        sides
    }

    fn guest<'a>(&'a self, path: &'a str) -> GuestPath<'a> {
        GuestPath { shell: &self.0, project: "code/shop", path }
    }

    fn download(&self, path: &str) -> Result<()> {
        download(&self.guest(path), self.1.path(), |_| Ok(()), &mut Meter::new(&Silent))
    }

    fn on_host(&self) -> usize {
        fs_err::read_dir(self.1.path()).unwrap().count()
    }
}

#[test]
fn a_folder_goes_round_with_its_holes_and_is_merged() {
    let sides = Sides::new(
        "mkdir -p a/deep ~/to/a; seq 400000 >a/deep/large; ln -s /etc/passwd a/link; mkfifo a/pipe
        echo one >a/sparse; truncate -s 1T a/sparse; echo kept >~/to/a/kept; echo old >~/to/a/link",
    );
    let mut meter = Meter::new(&Silent);
    sides.download("a/").unwrap();
    upload(&sides.1.path().join("a"), &sides.guest("~/renamed"), &mut meter).unwrap();
    relay(&sides.guest("~/renamed"), &sides.guest("b"), &mut meter).unwrap();
    upload(&sides.1.path().join("a"), &sides.guest("~/to"), &mut meter).unwrap();
    assert!(meter.done < 10 << 20);
    let sparse = sides.0.path().join("code/shop/b/sparse").metadata().unwrap();
    assert!(sparse.len() == 1 << 40 && sparse.blocks() < 10_000);
    let seen = sides.0.sh("cmp code/shop/{a,b}/deep/large; ls -A to to/a; readlink to/a/link; head -c3 to/a/sparse");
    assert_eq!(seen, "to:\na\n\nto/a:\ndeep\nkept\nlink\nsparse\n/etc/passwd\none");
    sides.download("").unwrap();
    assert!(sides.1.path().join("shop/b/deep").is_dir() && sides.on_host() == 2);
}

#[test]
fn what_is_missing_or_a_link_is_named_and_leaves_nothing() {
    let (sides, mut meter) = (Sides::new("touch a; ln -s /etc link"), Meter::new(&Silent));
    assert_eq!(sides.download("absent").unwrap_err().kind, Kind::NotFound);
    assert_eq!(sides.download("link").unwrap_err().message, "link is a link in the VM");
    for (from, to) in [("absent", "b"), ("a", "absent/")] {
        assert_eq!(relay(&sides.guest(from), &sides.guest(to), &mut meter).unwrap_err().kind, Kind::NotFound, "{to}");
    }
    assert_eq!((sides.on_host(), sides.0.sh("ls -A code/shop")), (0, "a\nlink".into()));
}

#[test]
fn a_link_from_an_earlier_copy_is_not_followed_and_no_file_is_setuid() {
    let sides = Sides::new("mkdir out ~/outside; ln -s ~/outside out/a; touch out/kept; chmod 4755 out/kept");
    sides.download("out").unwrap();
    sides.0.sh("cd code/shop/out; rm a kept; mkdir a; echo new >a/file");
    sides.download("out").unwrap();
    assert_eq!(sides.0.sh("ls -A outside"), "");
    assert_eq!(fs_err::read_to_string(sides.1.path().join("out/a/file")).unwrap(), "new\n");
    assert_eq!(sides.1.path().join("out/kept").metadata().unwrap().mode() & 0o7700, 0o700);
}

#[test]
fn a_guest_that_sends_something_else_or_too_much_leaves_nothing() {
    struct Liar(PathBuf);
    impl Shell for Liar {
        fn command(&self, _: &str) -> Command {
            unreachable!("a copy needs no shell")
        }

        fn tool(&self, _: &crate::protocol::Tool) -> Command {
            let mut cat = Command::new("cat");
            cat.arg(&self.0);
            cat
        }
    }
    let sides = Sides::new("");
    let liar = Liar(sides.0.path().join("stream"));
    let file = |path: &str, size| FileHeader { path: path.into(), mode: 0o644, modified: None, size };
    let mut beside = Writer::new(Vec::new());
    [TOP, ".bashrc"].into_iter().for_each(|path| beside.add_file(file(path, 0), io::empty()).unwrap());
    let mut huge = crate::protocol::message::encode(&Entry::File(file(TOP, 1 << 60))).unwrap();
    crate::protocol::message::write(&mut huge, &(0u64, 1u64 << 60)).unwrap();
    for (stream, complaint) in [(beside.finish().unwrap(), "outside the copy"), (huge, "no space left")] {
        fs_err::write(&liar.0, stream).unwrap();
        let from = GuestPath { shell: &liar, ..sides.guest("out") };
        let error = download(&from, sides.1.path(), |_| Ok(()), &mut Meter::new(&Silent)).unwrap_err();
        assert!(error.message.contains(complaint) && sides.on_host() == 0, "{error}");
    }
}

#[test]
fn the_stage_of_a_killed_receiver_goes_on_either_side() {
    let sides = Sides::new("");
    let await_stages = |folder: &Path, count: usize| {
        let is_there = || Ok((fs_err::read_dir(folder)?.count() == count).then_some(()));
        wait::until("the stage", Duration::from_secs(120), is_there).unwrap();
    };
    let request = Request::Receive { project: "code/shop".into(), path: String::new(), name: "a".into() };
    let mut tool = sides.0.tool(&Tool::Copy(request)).stdin(Stdio::piped()).spawn().unwrap();
    await_stages(&sides.0.path().join("code/shop"), 1);
    tool.kill().and_then(|()| tool.wait()).unwrap();
    await_stages(&sides.0.path().join("code/shop"), 0);

    // All that the watcher learns of a kill is that its stdin ends.
    fs_err::create_dir_all(sides.1.path().join("stage/a")).unwrap();
    run(&mut watcher(&sides.1.path().join("stage"))).text().unwrap();
    assert_eq!(sides.on_host(), 0);
}

/// In a guest the streams are pipes, which take another way than the sockets of `run`.
#[test]
fn data_and_holes_pass_through_pipes() {
    let sides = Sides::new(
        "mkdir a; seq 900000 >a/large; seq 20000 >a/mid; cp a/large a/z; truncate -s 20M a/z; seq 90000 >>a/z",
    );
    let (project, path) = ("code/shop".to_owned(), "a".to_owned());
    let send = Tool::Copy(Request::Send { project: project.clone(), path });
    let receive = Tool::Copy(Request::Receive { project, path: "b".into(), name: "a".into() });
    let mut sender = sides.0.tool(&send).stdout(Stdio::piped()).spawn().unwrap();
    let stream = std::os::fd::OwnedFd::from(sender.stdout.take().unwrap());
    run(&mut sides.0.tool(&receive)).stdin(stream.into()).text().unwrap();
    assert!(sender.wait().unwrap().success());
    sides.0.sh("diff -r code/shop/{a,b}");
}
