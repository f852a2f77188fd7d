//! The client's word on a VM that moves: what its record says on the new host, and what `sync` remembers there.

use jiff::Timestamp;
use uuid::Uuid;

use super::paper::{Notes, SEALED_NOTES, from_hex, read_notes, seal, unseal};
use super::record::{Asked, Secrets, Snapshot, System};
use super::{Lifecycle, Manifest, Record, Supplies, Vm, mirror};
use crate::error::Result;
use crate::settings::Enforcement;
use crate::store::{self, Store};

impl Vm<'_> {
    /// For its arrival on the host that `to` is for.
    pub fn supplies_to_move(&self, mut manifest: Manifest, to: &Store) -> Result<Supplies> {
        let (from, record) = (&self.machines.store, self.record_on(to));
        let opened = |notes: Notes| match (&from.host, notes.get(SEALED_NOTES)) {
            (None, _) => Ok(notes),
            (Some(_), Some(sealed)) => unseal(from, &self.record, &from_hex(sealed)?),
            (Some(_), None) => Ok(Notes::new()),
        };
        let packed = |notes: Result<Notes>| match to.host {
            None => notes,
            Some(_) => Ok([(SEALED_NOTES.to_owned(), hex::encode(seal(to, &record, notes?)?))].into()),
        };
        let of_probes = manifest.builds.iter_mut().flat_map(|build| build.hosts.values_mut());
        of_probes.for_each(|hosts| hosts.retain(|host| !host.is_host_alias()));
        let of_snapshots = std::mem::take(&mut manifest.notes).into_iter().skip(1).map(opened);
        let own = self.without_sync(|| read_notes(&self.workspace_notes()));
        manifest.notes = [own].into_iter().chain(of_snapshots).map(packed).collect::<Result<_>>()?;
        Ok(Supplies { like: Some(record), manifest: Some(manifest), ..Supplies::default() })
    }

    fn record_on(&self, to: &Store) -> Record {
        let mut old = self.record.clone();
        if let Some(asked) = &old.asked {
            old.code.repo.clone_from(&asked.repo);
        }
        let presets = old.allow.iter_mut().flat_map(|allow| allow.presets.values_mut());
        for rules in presets.flat_map(|hosts| [&mut hosts.public, &mut hosts.vouched]) {
            // A mirror on the loopback of the old host.
            rules.retain(|rule| mirror::loopback_port(rule).is_none());
        }
        let asked = Asked { lineage: store::new_id(), repo: old.code.repo.clone(), ..Asked::default() };
        let (due, placeholders_of) = (old.secrets.are_in_play(), Some(old.placeholders_of()));
        Record {
            // The old one keeps its own in the trash, beside which this one may come back.
            id: Uuid::new_v4(),
            created: Timestamp::now(),
            lifecycle: Lifecycle::Creating,
            rests: false,
            // A firewall on its disk would be the old host's word.
            enforcement: Enforcement::Host,
            system: System { briefing: None, ..old.system },
            secrets: Secrets { due, in_memory: None, placeholders_of, ..old.secrets },
            snapshots: old.snapshots.into_iter().map(|it| Snapshot { memory: None, program: None, ..it }).collect(),
            links: Default::default(),
            forwards: Vec::new(),
            next_disks: None,
            spare: None,
            lease: None,
            asked: to.host.as_ref().map(|_| asked),
            ..old
        }
    }
}
