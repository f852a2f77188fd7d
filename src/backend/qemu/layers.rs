//! Snapshots under a running guest, and keeping the chains that they make short.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::{Value, json};

use super::{Qemu, pool};
use crate::backend::qmp::Qmp;
use crate::backend::{Backend, Instance, Layers};
use crate::error::{Error, Result};
use crate::host::{cancel, wait};
use crate::store;

pub const MERGE_LIMIT: Duration = Duration::from_secs(3600);
/// The most layers of a VM's own that a read may have to pass through.
const MAX_DEPTH: usize = 8;
const MIN_MERGED: usize = 4;

impl Layers for Qemu {
    fn switch(&self, instance: &Instance) -> Result<()> {
        let action = |(device, disk): (&str, &String)| {
            let data =
                json!({"device": device, "snapshot-file": pool_path(disk), "format": "qcow2", "mode": "existing"});
            json!({"type": "blockdev-snapshot-sync", "data": data})
        };
        let actions: Vec<Value> = drives(instance).map(action).collect();
        self.qmp(instance)?.execute_with("transaction", json!({"actions": actions})).map(drop)
    }

    fn has_switched(&self, instance: &Instance) -> Result<bool> {
        let drives = self.qmp(instance)?.execute("query-block")?;
        // With the layers below it, QEMU may give a file's name as JSON.
        let mut files = drives.as_array().into_iter().flatten().filter_map(|drive| drive["inserted"]["file"].as_str());
        Ok(files.any(|file| file.contains(&pool_path(&instance.system_disk))))
    }

    fn merge(&self, instance: &Instance, own: &BTreeSet<String>) -> Result<()> {
        for (device, top) in drives(instance) {
            let mut below: Vec<String> = Vec::new();
            while let Some(layer) = self.pool.parent(below.last().unwrap_or(top))? {
                below.push(layer);
            }
            let own_layers = below.iter().take_while(|layer| own.contains(*layer));
            let sizes: Vec<u64> = own_layers.map(|layer| store::disk_use(&self.pool.path(layer))).collect();
            let Some(count) = count_to_merge(&sizes) else { continue };
            let base = below.get(count).map(String::as_str);
            if !self.is_running(instance) {
                self.pool.rebase(top, base)?;
                continue;
            }
            let mut job = json!({"device": device, "job-id": format!("{device}-{count}"), "auto-finalize": false});
            if let Some(base) = base {
                job["base-node"] = self.node_below(instance, device, count + 1)?;
                job["backing-file"] = json!(pool::file_name(base));
            }
            self.qmp(instance)?.execute_with("block-stream", job)?;
        }
        Ok(())
    }

    fn finish_merge(&self, instance: &Instance, may_wait: bool) -> Result<()> {
        wait::until_true("earlier snapshots to merge", MERGE_LIMIT, || {
            let Some(mut qmp) = self.is_running(instance).then(|| self.qmp(instance)).transpose()? else {
                return Ok(true);
            };
            let jobs = qmp.execute("query-block-jobs")?;
            for job in jobs.as_array().into_iter().flatten() {
                let (id, has_copied) = (job["device"].as_str().unwrap_or_default(), job["status"] == "pending");
                if !(has_copied && self.finalize(&mut qmp, instance, id)?) && (has_copied || !may_wait) {
                    // It may have ended by itself.
                    let _ = qmp.execute_with("job-cancel", json!({"id": id}));
                }
            }
            Ok(jobs == json!([]))
        })
    }
}

impl Qemu {
    /// QEMU writes the new parent's name at once, while only its memory may know where the copies are. False if they
    /// do not reach the file, which its flush would not tell.
    fn finalize(&self, qmp: &mut Qmp, instance: &Instance, job: &str) -> Result<bool> {
        let of_job = |(device, top)| Some((device, top, job.strip_prefix(device)?.strip_prefix('-')?.parse().ok()?));
        let Some((device, top, count)) = drives(instance).find_map(of_job) else { return Ok(false) };
        let flush = |qmp: &mut Qmp| {
            qmp.ask_human_monitor(&format!("qemu-io {device} flush")).and_then(|_| store::flush(&self.pool.path(top)))
        };
        flush(qmp)?;
        if self.pool.reads_from_next(top, count).unwrap_or(true) {
            return cancel::check().map(|()| false);
        }
        qmp.execute_with("job-finalize", json!({"id": job}))?;
        flush(qmp).map(|()| true)
    }

    /// QEMU's own name for a layer. It cannot find one by its file, once a snapshot has been put on top.
    fn node_below(&self, instance: &Instance, device: &str, depth: usize) -> Result<Value> {
        let drives = self.qmp(instance)?.execute("query-blockstats")?;
        let top = drives.as_array().into_iter().flatten().find(|drive| drive["device"] == device);
        let node = top.and_then(|top| top.pointer(&format!("{}/node-name", "/backing".repeat(depth))));
        node.cloned().ok_or_else(|| Error::failed(format!("QEMU has fewer layers of the {device} disk than the pool")))
    }
}

fn drives(instance: &Instance) -> impl Iterator<Item = (&'static str, &String)> {
    std::iter::once(("system", &instance.system_disk)).chain(instance.data_disk.iter().map(|disk| ("data", disk)))
}

fn pool_path(layer: &str) -> String {
    format!("{}/{}", pool::FOLDER, pool::file_name(layer))
}

/// How many of the layers with these sizes, the newest first, to copy. A large layer is left until those above it
/// have grown to its order, so that no byte is copied often.
fn count_to_merge(sizes: &[u64]) -> Option<usize> {
    let mut total = 0;
    let is_taken = |&(position, &size): &(usize, &u64)| {
        let taken = position < MIN_MERGED || size <= 2 * total;
        total += size;
        taken
    };
    (sizes.len() > MAX_DEPTH).then(|| sizes.iter().enumerate().take_while(is_taken).count())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chain_stays_short_and_a_large_layer_is_not_copied_for_small_ones() {
        let (mut sizes, mut top, mut copied) = (vec![1_000_000], 0, 0);
        for _ in 0..1000 {
            sizes.insert(0, top + 1);
            top = sizes.drain(..count_to_merge(&sizes).unwrap_or(0)).sum();
            copied += top;
            assert!(sizes.len() <= MAX_DEPTH);
        }
        assert!(copied < 20_000, "{copied}");
    }
}
