//! Trying things side by side, and undoing them: snapshots, forks, throwaways, pools, jobs, copies and a mount.

mod checkpoints;
mod mount;
mod pools;
mod runners;
mod shards;
mod snapshots;
mod throwaways;
mod tools;
