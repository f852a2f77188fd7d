//! An existing VM follows its file, survives faults, and never loses work.

mod faults;
mod folders;
mod following;
mod live;
mod power;
mod rebuild;
mod services;
mod settings;
mod setup_cache;
mod trash;
mod work;
