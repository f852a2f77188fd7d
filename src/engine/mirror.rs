//! What this machine keeps of the VMs of a named host: a copy of each record.
//!
//! That host is trusted with what it is sent, and no further. So of all that gives a VM something of the user's, the
//! copy has the last word, and a VM that this machine never asked for has none of it.

use std::collections::BTreeSet;
use std::path::PathBuf;

use uuid::Uuid;

use super::record::{Code, Secrets, short_id};
use super::secrets::vault_of;
use super::{Lifecycle, RECORD_FILE, Record};
use crate::error::{Error, Result};
use crate::helper::Helper;
use crate::network::allowlist::Allowlist;
use crate::network::rule::Rule;
use crate::progress::Silent;
use crate::project::{Folder, check_name};
use crate::store::lock::Lock;
use crate::store::{self, Store, record};

fn file_of(store: &Store, name: &str) -> PathBuf {
    store.vms_dir().join(name).join(RECORD_FILE)
}

/// Of a VM that may come back from the trash.
fn removed_file(store: &Store, id: Uuid) -> PathBuf {
    store.host_dir().join("removed").join(id.to_string())
}

fn lock(store: &Store) -> Result<Lock> {
    store.lock("mirrors", "the copies of the records", &Silent)
}

pub fn read(store: &Store, name: &str) -> Result<Option<Record>> {
    check_name(name).and_then(|()| record::read(&file_of(store, name)))
}

pub fn all(store: &Store) -> Result<Vec<(String, Record)>> {
    let copy = |name: String| read(store, &name).ok().flatten().map(|record| (name, record));
    Ok(store::names_in(&store.vms_dir())?.into_iter().filter_map(copy).collect())
}

/// The store of the host, or of this machine, on which the folder has its VM. It asks no host.
pub fn host_of(store: &Store, folder: &Folder) -> Result<Option<Store>> {
    let is_it = |known: &Folder| known.same_identity(folder) || known.path == folder.path;
    let its_vm = |store: Store| {
        let (_, record) = all(&store).ok()?.into_iter().find(|(_, it)| it.folder.as_ref().is_some_and(is_it))?;
        Some((precedence(&record), store))
    };
    let names = store.host_names()?;
    let local = (!names.is_empty()).then(|| store.on(None));
    let stores = names.iter().map(|name| store.on(Some(name))).chain(local);
    Ok(stores.filter_map(its_vm).max_by_key(|(precedence, _)| *precedence).map(|(_, store)| store))
}

/// A move that was cut short leaves a VM on two hosts. The new one counts once it has run.
fn precedence(record: &Record) -> (bool, jiff::Timestamp) {
    (record.lifecycle != Lifecycle::Creating, record.created)
}

/// A checkout has one VM, on whichever host.
pub fn refuse_a_second_vm(store: &Store, folder: &Folder) -> Result<()> {
    let Some(other) = host_of(store, folder)?.filter(|other| other.host != store.host) else { return Ok(()) };
    let place = other.host.as_deref().unwrap_or("this machine");
    Err(Error::in_the_way(format!("this checkout has its VM on {place}"))
        .hint("use another worktree, or remove that VM; if it is gone, `bothy gc` here notices"))
}

pub(super) fn write(store: &Store, name: &str, record: &Record) -> Result<()> {
    lock(store).and_then(|_only_writer| record::write(&file_of(store, name), record))
}

/// The hosts, this machine among them, on which the user had a VM of this name when they were last asked. The one
/// that counts comes last.
pub fn hosts_with(store: &Store, name: &str) -> Result<Vec<Option<String>>> {
    let if_it_has_one = |host: Option<String>| match read(&store.on(host.as_deref()), name) {
        Ok(record) => record.filter(|it| host.is_none() || it.asked.is_some()).map(|it| (Some(precedence(&it)), host)),
        Err(_) => (host.is_none() && file_of(&store.on(None), name).exists()).then_some((None, host)),
    };
    let hosts = BTreeSet::from_iter(store.host_names()?.into_iter().map(Some).chain([None]).filter_map(if_it_has_one));
    Ok(hosts.into_iter().map(|(_, host)| host).collect())
}

/// A name is all that ssh, a git remote and most commands know a VM by.
pub fn is_taken_elsewhere(store: &Store, name: &str) -> Result<bool> {
    Ok(hosts_with(store, name)?.iter().any(|host| *host != store.host))
}

/// For a VM that is about to get this name, and its id with it.
pub(super) fn expect(store: &Store, name: &str, record: Record) -> Result<()> {
    check_name(name)?;
    read(store, name)?.iter().try_for_each(|earlier| retire(store, earlier.id, name))?;
    write(store, name, &Record { id: Uuid::nil(), created: jiff::Timestamp::now(), ..record })
}

/// Takes in what the host says of a VM, and returns what may be believed.
pub fn admit(store: &Store, name: &str, told: Record) -> Result<Record> {
    let _only_writer = lock(store)?;
    let mut known = read(store, name)?;
    if let Some(other) = known.take_if(|known| !known.id.is_nil() && known.id != told.id) {
        clear_away(store, name, &other)?;
    }
    if known.as_ref().is_none_or(|expected| expected.id.is_nil())
        && let Some((old_name, renamed)) = all(store)?.into_iter().find(|(_, known)| known.id == told.id)
    {
        match &renamed.asked {
            Some(asked) if asked.next_name.as_deref() != Some(name) => return Err(nonsense()),
            Some(_) => {
                store::remove(&store.vms_dir().join(name))?;
                fs_err::rename(store.vms_dir().join(old_name), store.vms_dir().join(name))?;
                known = Some(renamed);
            }
            // A spare that was seen while it was being taken.
            None => store::remove(&store.vms_dir().join(old_name))?,
        }
    }
    let believed = believe(told, known.as_ref())?;
    if known.as_ref() != Some(&believed) {
        record::write(&file_of(store, name), &believed)?;
    }
    Ok(believed)
}

/// The same for a VM in the trash, or one of which a part is.
pub fn admit_removed(store: &Store, told: Record) -> Result<Record> {
    let living = all(store)?.into_iter().map(|(_, known)| known).find(|known| known.id == told.id);
    let known = living.map_or_else(|| record::read(&removed_file(store, told.id)), |known| Ok(Some(known)))?;
    // An item has the record of its own time.
    let notes = known.as_ref().map_or(told.notes.clone(), |known| known.notes.clone());
    believe(Record { notes, ..told }, known.as_ref())
}

/// For a VM that the host no longer has. Its secrets go with it.
pub fn retire(store: &Store, id: Uuid, name: &str) -> Result<()> {
    let _only_writer = lock(store)?;
    read(store, name)?.filter(|known| known.id == id).map_or(Ok(()), |known| clear_away(store, name, &known))
}

fn clear_away(store: &Store, name: &str, known: &Record) -> Result<()> {
    Helper::of(store, &short_id(known.id))?.disconnect()?;
    vault_of(store, known.id).destroy()?;
    if known.folder.is_some() || !known.holds_no_work() {
        let secrets = Secrets { named: known.secrets.named.clone(), ..Secrets::default() };
        record::write(&removed_file(store, known.id), &Record { secrets, forwards: Vec::new(), ..known.clone() })?;
    }
    store::remove(&store.runs_dir().join(short_id(known.id)))?;
    store::remove(&store.vms_dir().join(name))
}

/// The ports of this machine's loopback that the user has allowed.
pub fn loopback_ports(allow: Option<&Allowlist>) -> BTreeSet<u16> {
    allow.iter().flat_map(|allow| &allow.by_user).filter_map(loopback_port).collect()
}

pub(super) fn loopback_port(rule: &Rule) -> Option<u16> {
    if let Rule::Service(service) = rule { service.is_host_alias().then_some(service.port) } else { None }
}

fn nonsense() -> Error {
    Error::failed("the host's record of the VM makes no sense")
}

/// Its names go into paths here, or to git.
pub(super) fn check_is_sound(told: &Record) -> Result<()> {
    let is_sound = |code: &Code| {
        code.dir.strip_prefix("code/").is_some_and(is_plain)
            && code.head.as_ref().is_none_or(|head| head.clone().if_sane().is_some())
            && code.blocked_commit.as_deref().is_none_or(is_plain)
    };
    let of_snapshots = told.snapshots.iter().flat_map(|it| it.earlier_code.iter().chain([&it.code]));
    let is_whole = !told.id.is_nil()
        && told.notes.as_deref().is_none_or(|notes| notes.starts_with("restored-") && is_plain(notes))
        && told.earlier_code.iter().chain([&told.code]).chain(of_snapshots).all(is_sound)
        && told.lease.iter().map(|it| &*it.pool).chain(told.spare.iter().map(|it| &*it.pool)).all(is_plain)
        && told.kept_systems().all(|system| is_plain(&system.image.key));
    if is_whole { check_name(&told.wanted_name) } else { Err(nonsense()) }
}

fn is_plain(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}

fn believe(mut told: Record, known: Option<&Record>) -> Result<Record> {
    check_is_sound(&told)?;
    told.asked = known.and_then(|known| known.asked.clone());
    // Other notes may let files go that the present ones hold back.
    if told
        .asked
        .as_ref()
        .zip(known)
        .is_some_and(|(asked, known)| told.notes != known.notes && !asked.is_being_restored)
    {
        return Err(nonsense());
    }

    let Secrets { named, granted, ssh_agent, .. } = known.map(|known| known.secrets.clone()).unwrap_or_default();
    told.secrets = Secrets { named, granted, ssh_agent, ..told.secrets };
    (told.folder, told.origin) = known.map(|known| (known.folder.clone(), known.origin.clone())).unwrap_or_default();
    (told.ports, told.forwards) = known.map(|known| (known.ports.clone(), known.forwards.clone())).unwrap_or_default();
    told.following = known.map(|known| known.following).unwrap_or_default();
    (told.untrusted, told.mount) = (known.map_or(told.untrusted, |known| known.untrusted), None);
    if let Some(allow) = &mut told.allow {
        let approved = known.iter().flat_map(|known| &known.allow).flat_map(|allow| &allow.by_user);
        let approved = Vec::from_iter(approved.filter(|rule| loopback_port(rule).is_some()));
        for rules in [&mut allow.rules, &mut allow.by_user] {
            rules.retain(|rule| loopback_port(rule).is_none());
            rules.extend(approved.iter().copied().cloned());
        }
    }
    Ok(told)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::engine::record::Asked;

    fn record(changes: &Value) -> Record {
        let text = include_str!("../../tests/fixtures/state-1/vms/shop/vm.json");
        let mut record: Value = serde_json::from_str(text).unwrap();
        changes
            .as_object()
            .unwrap()
            .iter()
            .for_each(|(pointer, value)| *record.pointer_mut(pointer).unwrap() = value.clone());
        serde_json::from_value(record).unwrap()
    }

    fn greedy(folder: &Folder) -> Record {
        let (port, rules) = (json!([{"guest": 1, "wanted": 22, "host": 22}]), json!(["a.test", "host:22"]));
        let mut record = record(&json!({
            "/folder": folder, "/origin": folder, "/mount": "/", "/ports": port, "/forwards": port,
            "/secrets/granted": {"TOKEN": "id"}, "/secrets/named": ["TOKEN"], "/secrets/ssh_agent": true,
            "/allow": {"rules": rules, "by_user": rules, "presets": {}},
        }));
        record.following.both_ways = true;
        record
    }

    #[test]
    fn a_host_cannot_give_its_vm_anything_of_the_users() {
        let home = tempfile::tempdir().unwrap();
        let (store, folder) = (Store::under(home.path()).on(Some("big")), Folder::at(home.path()).unwrap());
        let believed = admit(&store, "shop", greedy(&folder)).unwrap();
        assert!(believed.folder.is_none() && believed.origin.is_none() && believed.mount.is_none());
        assert!(believed.ports.is_empty() && believed.forwards.is_empty() && !believed.following.both_ways);
        assert!(believed.secrets.granted.is_empty() && !believed.secrets.ssh_agent);
        assert!(loopback_ports(believed.allow.as_ref()).is_empty() && believed.allow.unwrap().rules.len() == 1);

        let asked = Some(Asked { next_name: Some("renamed".into()), ..Asked::default() });
        let told = Record { id: Uuid::new_v4(), asked, ..greedy(&folder) };
        expect(&store, "asked", told.clone()).unwrap();
        assert_eq!(admit(&store, "asked", told.clone()).unwrap(), Record { mount: None, ..told.clone() });
        assert!(admit(&store, "other", told.clone()).is_err());
        assert!(admit(&store, "asked", Record { notes: Some("restored-1".into()), ..told.clone() }).is_err());
        assert!(admit(&store, "renamed", told.clone()).unwrap().secrets.ssh_agent);
        assert!(read(&store, "asked").unwrap().is_none());

        let item = Record { notes: Some("restored-1".into()), ..told.clone() };
        assert_eq!(admit_removed(&store, item).unwrap().notes, told.notes);

        retire(&store, told.id, "renamed").unwrap();
        assert!(admit_removed(&store, told.clone()).unwrap().secrets.granted.is_empty());
        assert!(admit(&store, "renamed", told).unwrap().folder.is_none());
    }

    #[test]
    fn a_host_cannot_name_a_file_here_or_an_option_of_git() {
        let home = tempfile::tempdir().unwrap();
        let store = Store::under(home.path()).on(Some("big"));
        assert!(admit(&store, "shop", record(&json!({}))).is_ok() && admit(&store, "..", record(&json!({}))).is_err());
        for change in [
            json!({"/notes": "../../.ssh"}),
            json!({"/notes": "vm.json"}),
            json!({"/code/dir": "code/.."}),
            json!({"/code/head": {"branch": null, "commit": "--output=x"}}),
            json!({"/code/blocked_commit": "--output=x"}),
            json!({"/wanted_name": "../x"}),
        ] {
            assert!(admit(&store, "shop", record(&change)).is_err(), "{change}");
        }
        let lease = Some(crate::plan::Lease { id: "1".into(), pool: "a/../../b".into(), seat: 0 });
        assert!(admit(&store, "shop", Record { lease, ..record(&json!({})) }).is_err());
        assert!(store.try_lock("pool-a/../../b").is_err() && store.try_lock("pool-a").is_ok());
    }
}
