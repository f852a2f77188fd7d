//! Edits on both sides, and syncs that are cut at any byte: no version is lost, and no file is ever half there.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read, Write};
use std::sync::Mutex;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::error::Result;
use crate::guest::tool::{Conversation, OverPipes};

const PATHS: [&str; 4] = ["a", "b", "d/e", "d/f"];
const FILLER_BYTES: usize = 150;

#[derive(Clone, Debug)]
enum Action {
    /// On the host or not, which path, and whether it is deleted.
    Edit(bool, usize, bool),
    /// The host goes back to what the path held before its last edit.
    Undo(usize),
    /// To the guest or not, and after how many bytes of both directions the link fails.
    Sync(bool, usize),
}

/// The bytes that may still pass.
struct Fraying<'a>(&'a World, Mutex<usize>);

struct Cut(OverPipes, usize);

impl Shell for Fraying<'_> {
    fn command(&self, script: &str) -> Command {
        self.0.command(script)
    }

    fn tool(&self, tool: &Tool) -> Command {
        local_tool(tool, &self.0.home)
    }

    fn converse(&self, tool: &Tool) -> Result<Box<dyn Conversation>> {
        Ok(Box::new(Cut(OverPipes::begin(self.tool(tool))?, *self.1.lock().unwrap())))
    }
}

impl Cut {
    fn pass(
        &mut self,
        wanted: usize,
        pass: impl FnOnce(&mut OverPipes, usize) -> io::Result<usize>,
    ) -> io::Result<usize> {
        let count = if self.1 == 0 {
            Err(io::ErrorKind::ConnectionReset.into())
        } else {
            pass(&mut self.0, wanted.min(self.1))
        };
        count.inspect(|count| self.1 -= count)
    }
}

impl Read for Cut {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.pass(buffer.len(), |tool, most| tool.read(&mut buffer[..most]))
    }
}

impl Write for Cut {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.pass(bytes.len(), |tool, most| tool.write(&bytes[..most]))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Conversation for Cut {
    fn finish(&mut self) -> Result<()> {
        self.0.finish()
    }
}

fn version(number: usize) -> String {
    format!("{number} {} end\n", "x".repeat(FILLER_BYTES))
}

fn run_actions(actions: &[Action]) {
    let world = World::new("echo stays >other").copied();
    let (link, bin) = (Fraying(&world, Mutex::new(0)), world.bin());
    let (workspace, lookout) = (Workspace { shell: &link, ..world.workspace() }, world.lookout());
    let place = |on_host: bool, path: usize| {
        if on_host { world.checkout.clone() } else { world.home.join(DIR) }.join(PATHS[path])
    };
    let read = |on_host, path| std::fs::read_to_string(place(on_host, path)).ok();
    let put = |on_host, path, text: Option<&String>| match text {
        Some(text) => fs_err::create_dir_all(place(on_host, path).parent().unwrap())
            .and(fs_err::write(place(on_host, path), text))
            .unwrap(),
        None => drop(std::fs::remove_file(place(on_host, path))),
    };
    // Each time as a follower that has just been started, since a cut may as well be its death.
    let sync = |to_guest: bool, bytes: usize| -> Result<()> {
        *link.1.lock().unwrap() = bytes;
        let mut follower = Follower::begin(&workspace, &world.checkout, &lookout)?;
        if to_guest {
            return follower.catch_up().map(drop);
        }
        follower.look()?;
        follower.doubt_the_guest();
        follower.review(Some((&bin, "shop"))).map(drop)
    };

    let (mut wanted, mut earlier, mut guest_has_edited) = (BTreeSet::new(), BTreeMap::new(), BTreeSet::new());
    for (number, action) in actions.iter().enumerate() {
        match *action {
            Action::Edit(on_host, path, deletes) => {
                // Only the user gives a version up.
                read(on_host, path).map(|old| wanted.remove(&old));
                if on_host {
                    earlier.insert(path, read(true, path));
                } else {
                    guest_has_edited.insert(path);
                }
                let text = (!deletes).then(|| version(number));
                put(on_host, path, text.as_ref());
                wanted.extend(text);
            }
            Action::Undo(path) => {
                let Some(text) = earlier.remove(&path) else { continue };
                read(true, path).map(|old| wanted.remove(&old));
                put(true, path, text.as_ref());
            }
            Action::Sync(to_guest, bytes) => {
                let before = Vec::from_iter((0..PATHS.len()).map(|path| read(true, path)));
                let _ = sync(to_guest, bytes);
                let kept = world.host("find .. -type f -path '../replaced/*/files/*' -exec cat {} +");
                for (path, old) in before.iter().enumerate().filter(|(path, old)| read(true, *path) != **old) {
                    assert!(guest_has_edited.contains(&path), "step {number} changed the host's {path} for no edit");
                    assert!(
                        old.as_ref().is_none_or(|old| kept.contains(old.trim_end())),
                        "step {number} kept no {path}"
                    );
                }
            }
        }
        let present = BTreeSet::from_iter((0..2 * PATHS.len()).filter_map(|place| read(place % 2 == 0, place / 2)));
        assert!(present.iter().all(|text| (0..=number).any(|it| *text == version(it))), "step {number} left a stump");
        assert!(wanted.is_subset(&present), "step {number} lost a version");
    }

    [true, false].into_iter().try_for_each(|to_guest| sync(to_guest, usize::MAX)).unwrap();
    let conflicts = world.sync(&[]).conflicts;
    for (path, name) in PATHS.iter().enumerate() {
        let is_conflict = conflicts.iter().any(|conflict| conflict == name);
        assert_eq!(read(true, path) != read(false, path), is_conflict, "{name}");
        assert!(
            !is_conflict || (guest_has_edited.contains(&path) && read(true, path).and(read(false, path)).is_some()),
            "{name}"
        );
    }
    assert_eq!(world.host("find .. -name '.bothy-sync-*' ! -path '../guest/*'"), "");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 40, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_version_is_lost(actions in prop::collection::vec(prop_oneof![
        4 => (any::<bool>(), 0..PATHS.len(), prop::bool::weighted(0.25)).prop_map(|(side, path, deletes)| Action::Edit(side, path, deletes)),
        1 => (0..PATHS.len()).prop_map(Action::Undo),
        4 => (prop::bool::weighted(0.65), prop_oneof![0..900_usize, Just(usize::MAX)]).prop_map(|(way, bytes)| Action::Sync(way, bytes)),
    ], 8..20)) {
        run_actions(&actions);
    }
}

/// The host's undo is what would turn a version that arrived unrecorded into an edit of the guest's.
#[test]
fn an_edit_that_is_cut_at_any_byte_and_then_undone_never_comes_back() {
    let world = World::new("echo one >a").copied();
    let link = Fraying(&world, Mutex::new(0));
    let workspace = Workspace { shell: &link, ..world.workspace() };
    for bytes in 0.. {
        fs_err::write(world.checkout.join("a"), "two\n").unwrap();
        *link.1.lock().unwrap() = bytes;
        let has_finished = workspace.sync(&world.checkout, &[]).is_ok();
        let in_guest = || fs_err::read_to_string(world.home.join(DIR).join("a")).unwrap();
        assert!(["one\n", "two\n"].contains(&&*in_guest()), "{bytes}");
        fs_err::write(world.checkout.join("a"), "one\n").unwrap();
        *link.1.lock().unwrap() = usize::MAX;
        assert_eq!(workspace.sync(&world.checkout, &[]).unwrap().conflicts, [""; 0], "{bytes}");
        assert_eq!(in_guest(), "one\n", "{bytes}");
        if has_finished {
            break;
        }
    }
}
