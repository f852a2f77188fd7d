//! What the guest says of itself.

use std::path::{Component, Path};

use super::VARS;
use crate::guest_program::{service, system_path, task, visit};
use crate::protocol::home::Status;
use crate::protocol::task::Task;

pub fn of(project: &Path) -> Status {
    let vars = text_of(&system_path(VARS)).unwrap_or_default();
    let [start_is_running, setup_is_running] = [Task::Start, Task::Setup].map(|task| task::is_running(&task));
    let new_kernel = newer_kernel(installed_kernels(), &rustix::system::uname().release().to_string_lossy());
    Status {
        start_is_running,
        setup_is_running,
        services: service::statuses(),
        head_line: head_line(project),
        vars,
        needs_boot: new_kernel.is_some() || system_path("/run/reboot-required").exists(),
        new_kernel,
        was_entered: visit::was_noted(),
    }
}

fn installed_kernels() -> impl Iterator<Item = String> {
    let files = std::fs::read_dir(system_path("/boot")).into_iter().flatten().flatten();
    let files = files.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_file()));
    files.filter_map(|entry| Some(entry.file_name().to_str()?.strip_prefix("vmlinuz-")?.to_owned()))
}

/// The one that a boot loader would pick, unless that is running. A file's time says only when it was built.
fn newer_kernel(installed: impl Iterator<Item = String>, running: &str) -> Option<String> {
    let numbers = |version: &str| {
        Vec::from_iter(version.split(|letter: char| !letter.is_ascii_digit()).filter_map(|it| it.parse::<u64>().ok()))
    };
    installed.max_by_key(|version| (numbers(version), version == running)).filter(|newest| newest != running)
}

fn head_line(project: &Path) -> String {
    let mut git = project.join(".git");
    // A link leads to a subfolder of the repository, which lies beside it.
    if let Ok(target) = project.read_link() {
        let is_there = |part| matches!(part, Component::Normal(name) if project.with_file_name(name).exists());
        match project.canonicalize() {
            Ok(real) => {
                let home = std::env::current_dir().unwrap_or_default();
                let top = real.ancestors().find(|folder| *folder == home || folder.join(".git").exists());
                git = top.unwrap_or(&real).join(".git");
            }
            Err(_) if target.components().next().is_some_and(is_there) => {}
            Err(_) => return "missing".into(),
        }
    } else if !project.exists() {
        return "missing".into();
    }
    let first_line = |name: &str| Some(text_of(&git.join(name))?.lines().next()?.trim().to_owned());
    let Some(head) = first_line("HEAD") else { return "none".into() };
    let Some(name) = head.strip_prefix("ref: ") else { return format!("head {head} ") };
    let commit = first_line(name).or_else(|| {
        let packed = text_of(&git.join("packed-refs"))?;
        packed.lines().find_map(|line| Some(line.strip_suffix(name)?.strip_suffix(' ')?.to_owned()))
    });
    format!("head {} {}", commit.as_deref().unwrap_or("-"), name.strip_prefix("refs/heads/").unwrap_or(name))
}

/// Only of a regular file: reading a FIFO would never end.
fn text_of(path: &Path) -> Option<String> {
    Some(String::from_utf8_lossy(&path.is_file().then(|| std::fs::read(path).ok())??).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_highest_version_is_the_next_kernel() {
        let next = |installed: &str| newer_kernel(installed.split(' ').map(str::to_owned), "6.12.9-cloud-amd64");
        assert_eq!(next("6.12.10-cloud-amd64 6.12.9-cloud-amd64 6.2.0-cloud-amd64").unwrap(), "6.12.10-cloud-amd64");
        assert_eq!(next("6.12.9-cloud-amd64 6.12.9-rt-amd64 6.1.0-cloud-amd64"), None);
    }
}
