//! What the guest says of itself.

use std::path::{Component, Path};

use super::VARS;
use crate::guest_program::{service, system_path, task, visit};
use crate::protocol::home::Status;
use crate::protocol::task::Task;

pub fn of(project: &Path) -> Status {
    let vars = text_of(&system_path(VARS)).unwrap_or_default();
    let [start_is_running, setup_is_running] = [Task::Start, Task::Setup].map(|task| task::is_running(&task));
    let new_kernel = newest_kernel().filter(|newest| *newest != rustix::system::uname().release().to_string_lossy());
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

fn newest_kernel() -> Option<String> {
    let installed = std::fs::read_dir(system_path("/boot")).ok()?.flatten().filter_map(|entry| {
        let version = entry.file_name().to_str()?.strip_prefix("vmlinuz-")?.to_owned();
        Some((entry.metadata().ok().filter(|file| file.is_file())?.modified().ok()?, version))
    });
    installed.max().map(|(_, version)| version)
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
