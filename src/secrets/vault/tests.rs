use std::os::unix::fs::PermissionsExt;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Mutex;

use super::*;

fn resolved(reference: &str, file: &[u8], route: Route) -> Result<Vec<u8>> {
    let home = tempfile::tempdir().unwrap();
    std::fs::write(home.path().join("token"), file).unwrap();
    let store = Store::under(home.path());
    let vault = Vault::shared(&store);
    vault.resolve("TOKEN", &vault.set("TOKEN", Reference::parse(reference, home.path())?, route, None, &Silent)?)
}

#[test]
fn a_line_is_the_same_however_it_was_saved_and_a_file_is_exact() {
    for saved in ["a'b", "a'b\n", "a'b\r\n", "\u{feff}a'b\r\n"] {
        assert_eq!(resolved("file:token", saved.as_bytes(), Route::Variable).unwrap(), b"a'b");
        assert_eq!(resolved("file:token", saved.as_bytes(), Route::File("key".into())).unwrap(), saved.as_bytes());
    }
    assert_eq!(resolved("cmd:echo one; echo two", b"", Route::Variable).unwrap(), b"one\ntwo");
}

#[test]
fn a_value_that_cannot_be_used_is_refused_without_being_shown() {
    let bound = || Route::Bound { hosts: Default::default(), read_only: false };
    for (reference, file, route, cause) in [
        ("file:token", &b"\n"[..], Route::Variable, "empty"),
        ("file:token", b"hunter2\0", Route::Variable, "NUL"),
        ("file:token", b"hunter2\nmore", bound(), "header"),
        ("cmd:yes hunter2", b"", Route::Variable, "64 KiB"),
        ("cmd:echo hunter2; exit 3", b"", Route::Variable, "cannot get"),
        ("hunter2", b"", Route::Variable, "not a reference"),
    ] {
        let error = format!("{:?}", resolved(reference, file, route).unwrap_err());
        assert!(error.contains(cause) && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn grants_outlast_a_new_value_but_not_a_wider_route() {
    let home = tempfile::tempdir().unwrap();
    let store = Store::under(home.path());
    let id = |route| Vault::shared(&store).set("TOKEN", Reference::Env("A".into()), route, None, &Silent).unwrap().id;
    let bound = |hosts: &[&str], read_only| Route::Bound {
        hosts: hosts.iter().map(|host| String::from(*host).try_into().unwrap()).collect(),
        read_only,
    };
    for wider in [Route::Variable, bound(&["a.test"], false), bound(&["a.test", "b.test"], true)] {
        let narrow = id(bound(&["a.test"], true));
        let wide = id(wider);
        assert!(narrow != wide && wide == id(bound(&["a.test"], true)));
    }
}

#[test]
fn a_stored_value_is_private_and_goes_with_its_secret() {
    let home = tempfile::tempdir().unwrap();
    let store = Store::under(home.path());
    let vault = Vault::shared(&store);
    let first = vault.set("TOKEN", Reference::Stored, Route::Variable, Some(b"typed"), &Silent).unwrap();
    assert_eq!(vault.resolve("TOKEN", &first).unwrap(), b"typed");
    assert_eq!(vault.value_file("TOKEN").metadata().unwrap().permissions().mode() & 0o077, 0);
    assert!(vault.remove("TOKEN", &Silent).unwrap() && !vault.value_file("TOKEN").exists());
    assert_ne!(vault.set("TOKEN", Reference::Stored, Route::Variable, Some(b"typed"), &Silent).unwrap().id, first.id);
}

/// Its steps are the moments before and after each change or answer.
#[derive(Default)]
struct FakeKeychain {
    items: Mutex<BTreeMap<String, Vec<u8>>>,
    steps: Mutex<usize>,
    /// From which step on, and how, it goes wrong.
    fault: Mutex<Option<(usize, Fault)>>,
}

#[derive(Clone, Copy, Debug)]
enum Fault {
    Killed,
    Refused,
}

impl FakeKeychain {
    fn vault<'a>(&'a self, store: &'a Store, owner: &str) -> Vault<'a> {
        Vault { keychain: self, ..Vault::of(store, owner) }
    }

    fn values(&self) -> Vec<Vec<u8>> {
        self.items.lock().unwrap().values().cloned().collect()
    }

    /// Returns the steps taken since the last time.
    fn set_fault(&self, fault: Option<(usize, Fault)>) -> usize {
        *self.fault.lock().unwrap() = fault;
        std::mem::take(&mut self.steps.lock().unwrap())
    }

    fn step(&self) -> Result<()> {
        *self.steps.lock().unwrap() += 1;
        let fault = self.fault.lock().unwrap().filter(|(from, _)| *self.steps.lock().unwrap() > *from);
        match fault {
            Some((_, Fault::Killed)) => resume_unwind(Box::new(())),
            Some((_, Fault::Refused)) => Err(Error::failed("refused")),
            None => Ok(()),
        }
    }

    fn call<T>(&self, work: impl FnOnce(&mut BTreeMap<String, Vec<u8>>) -> T) -> Result<T> {
        self.step()?;
        let answer = work(&mut self.items.lock().unwrap());
        self.step().map(|()| answer)
    }
}

impl Keychain for FakeKeychain {
    fn unlock(&self) -> Result<bool> {
        self.call(|_| true)
    }

    fn add(&self, item: &str, _: &str, value: &[u8]) -> Result<()> {
        self.call(|items| drop(items.insert(item.to_owned(), value.to_vec())))
    }

    fn read(&self, item: &str) -> Result<Vec<u8>> {
        self.call(|items| items[item].clone())
    }

    fn delete(&self, item: &str) -> Result<()> {
        self.call(|items| drop(items.remove(item)))
    }
}

fn type_in(vault: &Vault, value: &str) -> Result<()> {
    vault.set("TOKEN", Reference::Stored, Route::Variable, Some(value.as_bytes()), &Silent).map(drop)
}

fn refer(vault: &Vault) -> Result<()> {
    vault.set("TOKEN", Reference::Cmd("echo new".into()), Route::Variable, None, &Silent).map(drop)
}

fn value(vault: &Vault) -> Option<String> {
    let secret = vault.secrets().unwrap().remove("TOKEN")?;
    Some(String::from_utf8(vault.resolve("TOKEN", &secret).unwrap()).unwrap())
}

#[test]
fn a_change_that_ends_at_any_step_loses_no_value_and_leaves_none_behind() {
    type Change = fn(&Vault, &Vault) -> Result<()>;
    let changes: [(Change, Option<&str>); 5] = [
        (|vault, _| type_in(vault, "new"), Some("new")),
        (|vault, _| refer(vault), Some("new")),
        (|vault, source| source.copy_to(vault), Some("source")),
        (|vault, _| vault.remove("TOKEN", &Silent).map(drop), None),
        (|vault, _| vault.destroy().map(drop), None),
    ];
    let beginnings = [Fault::Killed, Fault::Refused].into_iter().flat_map(|fault| [(fault, true), (fault, false)]);
    for ((fault, was_in_file), (change, wanted)) in beginnings.flat_map(|first| changes.map(|change| (first, change))) {
        for step in 0.. {
            let (home, keychain) = (tempfile::tempdir().unwrap(), FakeKeychain::default());
            let store = Store::under(home.path());
            let [vault, source] = ["one", "source"].map(|owner| keychain.vault(&store, owner));
            type_in(&if was_in_file { Vault::of(&store, "one") } else { vault.clone() }, "old").unwrap();
            type_in(&source, "source").unwrap();

            keychain.set_fault(Some((step, fault)));
            let succeeded = catch_unwind(AssertUnwindSafe(|| change(&vault, &source))).is_ok_and(|done| done.is_ok());
            let was_undisturbed = keychain.set_fault(None) <= step;
            let (now, case) = (value(&vault), format!("{fault:?} at {step}, from a file: {was_in_file}"));
            assert!(now.as_deref() == wanted || (!succeeded && now.as_deref() == Some("old")), "{case}: {now:?}");

            if !was_undisturbed {
                vault.tidy(&Silent);
            }
            let reference = vault.secrets().unwrap().remove("TOKEN").map(|secret| secret.reference);
            assert_eq!(
                keychain.values().len(),
                1 + usize::from(matches!(reference, Some(Reference::Item(_)))),
                "{case}"
            );
            assert_eq!(vault.value_file("TOKEN").exists(), reference == Some(Reference::Stored), "{case}");
            assert!(vault.destroy().unwrap().is_none() && !vault.folder.exists());
            assert_eq!(keychain.values(), [b"source"], "{case}");
            if was_undisturbed {
                assert!(succeeded, "{case}");
                break;
            }
        }
    }
}

#[test]
fn destroying_outlasts_a_damaged_index_and_a_keychain_that_is_away() {
    let (home, keychain) = (tempfile::tempdir().unwrap(), FakeKeychain::default());
    let store = Store::under(home.path());
    let vault = keychain.vault(&store, "one");
    type_in(&vault, "typed").unwrap();
    vault.make_authority("0123456789ab").unwrap();
    std::fs::write(vault.folder.join(INDEX), "{").unwrap();

    assert!(Vault::of(&store, "one").destroy().unwrap().is_some());
    assert!(vault.secrets().unwrap().is_empty() && vault.authority().unwrap().is_none());
    assert!(vault.destroy().unwrap().is_none());
    assert!(keychain.values().is_empty() && !vault.folder.exists());
}

#[test]
fn a_vault_without_items_never_touches_the_keychain() {
    let (home, keychain) = (tempfile::tempdir().unwrap(), FakeKeychain::default());
    let store = Store::under(home.path());
    type_in(&Vault::of(&store, "one"), "in a file").unwrap();
    let [vault, copy] = ["one", "copy"].map(|owner| keychain.vault(&store, owner));
    vault.copy_to(&copy).unwrap();
    assert_eq!(value(&copy).unwrap(), "in a file");
    refer(&vault).unwrap();
    assert!(vault.remove("TOKEN", &Silent).unwrap() && copy.destroy().unwrap().is_none());
    assert_eq!(keychain.set_fault(None), 0);
}
