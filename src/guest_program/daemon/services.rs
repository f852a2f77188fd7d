//! Having systemd start and stop the project's services.

use std::io;

use super::script;
use crate::guest_program::service::{launched, specs};
use crate::protocol::service::Spec;

pub fn launch(all: &[Spec]) -> io::Result<()> {
    let names = Vec::from_iter(all.iter().map(|spec| spec.name.clone()));
    // A unit that is between two tries would take up the new spec, and its end would count against that.
    end(|name| names.contains(name))?;
    fs_err::create_dir_all(specs())?;
    for spec in all {
        let draft = specs().join(format!("{}.new", spec.name));
        fs_err::write(&draft, serde_json::to_vec(spec)?)?;
        fs_err::rename(draft, specs().join(&spec.name))?;
    }
    // Otherwise they would pass for starting.
    systemctl("restart", &names).inspect_err(|_| drop(end(|name| names.contains(name))))
}

pub fn end(is_meant: impl Fn(&String) -> bool) -> io::Result<()> {
    let names = Vec::from_iter(launched().filter(is_meant));
    // First, or they would pass for ready while they stop.
    let removed = names.iter().try_for_each(|name| fs_err::remove_file(specs().join(name)));
    systemctl("stop", &names).and(removed)
}

fn systemctl(verb: &str, names: &[String]) -> io::Result<()> {
    script::units(verb, &Vec::from_iter(names.iter().map(|name| format!("bothy-service@{name}.service"))))
}
