//! Trying things side by side, and undoing them: snapshots, forks, throwaways, jobs, copies and a mount.

mod checkpoints;
mod mount;
mod snapshots;
mod throwaways;
mod tools;
