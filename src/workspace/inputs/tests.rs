use std::process::Command;

use super::*;
use crate::protocol::setup::{Sighting, Use};

fn sh(folder: &Path, script: &str) {
    let script = format!("git() {{ command git -c user.name=a -c user.email=a@b.example \"$@\"; }}; {script}");
    assert!(Command::new("sh").args(["-ec", &script]).current_dir(folder).status().unwrap().success());
}

/// Whether a cached result still holds after `change`, and what a VM is told is due.
fn after(seen: &[(&str, Use)], change: &str) -> (bool, String) {
    let folder = tempfile::tempdir().unwrap();
    let (top, sent) = (folder.path(), Sent::default());
    sh(
        top,
        "git init -q; mkdir db; echo 1 >lock; echo 1 >db/1.sql; echo 1 >app; echo .env >.gitignore; ln -s app link",
    );
    sh(top, "git add -A; git commit -qm a");
    let view = || View::of_checkout(top, &sent, &Gate::default(), true).unwrap();
    let questions = seen.iter().flat_map(|&(path, kind)| watch::questions(&Sighting { path: path.into(), kind }));
    let input = |((path, aspect), is_doubt): ((PathBuf, _), _)| Input {
        value: view().value(&path, aspect).unwrap(),
        path: Name::of(path),
        aspect,
        own_value: None,
        is_doubt,
    };
    let inputs = Inputs { script: String::new(), inputs: questions.map(input).collect() };
    sh(top, change);
    (inputs.are_same_in(&view()), inputs.changed_in(&view(), "").join(", "))
}

#[test]
fn only_what_setup_has_learned_counts() {
    let seen = [
        ("lock", Use::Opened),
        (".npmrc", Use::LookedFor),
        (".env", Use::LookedFor),
        ("app", Use::LookedFor),
        ("link", Use::LookedFor),
        ("db", Use::Listed),
        ("notes", Use::Glanced),
        (".git", Use::LookedFor),
    ];
    for (change, is_same, due) in [
        ("echo 2 >app; echo 2 >db/1.sql; touch new .env; git commit -qam b", true, ""),
        ("echo 2 >lock", false, "lock"),
        ("chmod +x lock", false, "lock"),
        ("touch .npmrc", false, ".npmrc"),
        ("mkdir .npmrc; touch .npmrc/a", false, ".npmrc"),
        ("touch db/2.sql; rm db/1.sql", false, "db/1.sql, db/2.sql"),
        ("echo 22 >app", false, ""),
        (": >app", false, "app"),
        ("ln -sf lock link", false, "link"),
        ("touch notes", false, ""),
    ] {
        assert_eq!(after(&seen, change), (is_same, due.to_owned()), "{change}");
    }
}

#[test]
fn a_commit_counts_only_if_git_has_looked_it_up() {
    let (settings, commit) =
        ([(".git/HEAD", Use::Opened), (".git/config", Use::Changed)], [(".git/packed-refs", Use::Opened)]);
    assert_eq!(after(&settings, "git commit -q --allow-empty -m b"), (true, String::new()));
    assert_eq!(after(&settings, "git switch -qc other"), (false, String::new()));
    assert_eq!(after(&settings[1..], "git switch -qc other"), (true, String::new()));
    assert_eq!(after(&settings[1..], "git config core.autocrlf input"), (false, String::new()));
    assert_eq!(after(&commit, "echo 2 >app"), (true, String::new()));
    assert_eq!(after(&commit, "git tag v1"), (false, String::new()));
    assert_eq!(after(&commit, "git commit -q --allow-empty -m b"), (false, "the commit".to_owned()));
}

#[test]
fn a_guest_learns_nothing_of_a_file_that_it_would_not_get() {
    let seen =
        [(".env", Use::Opened), ("/etc/passwd", Use::Opened), ("..", Use::Listed), ("../x/.git/index", Use::Opened)];
    assert_eq!(after(&seen, "echo secret >.env"), (true, String::new()));
}

#[test]
fn package_caches_are_private_once_setup_could_have_packed_what_is_not_committed() {
    let folder = tempfile::tempdir().unwrap();
    let (top, file) = (folder.path(), folder.path().join(".git/inputs"));
    sh(top, "git init -q; mkdir lib; echo 1 | tee lock lib/a >lib/b; git add -A; git commit -qm a");
    sh(top, "echo 2 | tee lock lib/b >own.tgz");
    for (listed, read, is_private) in [
        ("lib", "lib/a", false),
        ("lib", "lock", false),
        ("lib", "lib/b", true),
        ("", "lock", true),
        ("lib", "own.tgz", true),
    ] {
        let input = |path: &str, aspect| Input {
            path: Name::of(path.into()),
            aspect,
            value: String::new(),
            own_value: None,
            is_doubt: false,
        };
        let inputs = vec![input(listed, Aspect::Names), input(read, Aspect::Content)];
        record::write(&file, &Inputs { script: String::new(), inputs }).unwrap();
        assert_eq!(may_have_packed_own_work(&file, top).unwrap(), is_private, "{listed} {read}");
    }
}
