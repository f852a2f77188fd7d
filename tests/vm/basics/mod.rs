//! From a checkout to a working VM, and back to nothing.

mod approval;
mod checkouts;
mod commands;
mod host_tools;
mod images;
mod local_feel;
mod real_project;
