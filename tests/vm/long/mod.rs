//! Scenarios that build their own images or boot dozens of times. `tests/run --all` includes them.

mod aarch64;
// The image that it makes boots through a PC's BIOS.
#[cfg(target_arch = "x86_64")]
mod cloud_image;
mod containers;
mod crowd;
mod desktop;
mod every_pack;
mod full_disk;
mod guides;
mod hosts;
mod hot_reload;
mod kills;
mod packs;
mod patch;
mod programs;
mod proof;
mod recipes;
mod refresh;
mod rootless;
mod services;
mod setup_cache;
mod soak;
mod tools;
mod upgrade;
