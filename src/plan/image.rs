//! The image's part of a plan.

use std::collections::BTreeMap;

use super::{Action, Change, Desired, Observed};
use crate::catalog::Pack;
use crate::project::{Container, LOCK_FILE, Origin, Project};

/// What the project or the user's own templates and packs have changed about the image.
pub(super) fn changes(desired: &Desired, observed: &Observed) -> Vec<Change> {
    let (project, action) = (&desired.project, Action::Rebuild);
    let own_has_changed = desired.image.own_digest != observed.image.own_digest;
    if desired.image.key == observed.image.key && !own_has_changed {
        return Vec::new();
    }
    let in_file = [
        Change::of_value("base", action, Some(&observed.base), Some(&project.base)),
        container(action, observed.container.as_ref(), project),
        Change::of_list("packs", action, &observed.packs, &project.packs),
        Change::of_list("apt", action, &observed.apt, &project.apt),
    ];
    let mut changes: Vec<Change> = in_file.into_iter().flatten().collect();
    changes.extend(tools(action, &observed.tools, project));
    let moved = project.pins.iter().filter_map(|(name, pin)| {
        let installed = observed.pins.get(name).filter(|installed| installed.wanted == pin.wanted)?;
        Change::of_value(&format!("tools.{name}"), action, Some(&installed.version), Some(&pin.version))
    });
    changes.extend(moved);
    changes.extend(brought_packs(action, &observed.brought_packs, &project.brought_packs));
    if changes.is_empty() && own_has_changed {
        changes.push(whole(desired, observed, "your own template or pack has changed"));
    }
    changes
}

/// A Dockerfile is shown whole, since it is the project's code.
pub(super) fn container(action: Action, from: Option<&Container>, project: &Project) -> Option<Change> {
    let (to, identity) = (project.container.as_ref(), |it: &Container| (it.digest.clone(), it.teachers.clone()));
    let summary = match to {
        _ if from.map(identity) == to.map(identity) => return None,
        None => format!("{} again", project.base),
        Some(to) if from.is_some_and(|from| from.digest == to.digest) => "the same, with other presets".to_owned(),
        Some(to) => {
            let mut lines =
                Vec::from_iter(to.images.iter().map(|(name, it)| format!("{name} at {}", &it[..it.len().min(19)])));
            if let (Origin::Build { dockerfile, context, target, args }, Some(text)) = (&to.origin, &to.dockerfile) {
                lines.extend(target.iter().map(|stage| format!("up to the stage {stage}")));
                lines.extend(args.iter().map(|(name, value)| format!("{name}={}", value.escape_debug())));
                lines.push(format!("{dockerfile}, with the files that it copies from {context}:"));
                lines.push(textwrap::indent(text.trim_end(), "  "));
            }
            lines.join("\n")
        }
    };
    Some(Change::new("from", action, from, to, summary))
}

/// Each with the version that the lockfile makes of it.
pub(super) fn tools(action: Action, from: &BTreeMap<String, String>, project: &Project) -> Vec<Change> {
    let mut changes = Change::of_map("tools", action, from, &project.tools);
    for change in &mut changes {
        let pin = project.pins.get(&change.key["tools.".len()..]).filter(|pin| pin.version != pin.wanted);
        change.summary.extend(pin.map(|pin| format!(", locked at {}", pin.version)));
    }
    changes
}

pub(super) fn lock(desired: &Desired, action: Action) -> Option<Change> {
    let names = Vec::from_iter(desired.tools_to_lock.iter().map(String::as_str));
    let summary = format!("write {LOCK_FILE}, for {}", names.join(", "));
    (!names.is_empty()).then(|| Change::new("lock", action, (), &names, summary))
}

pub(super) fn whole(desired: &Desired, observed: &Observed, reason: &str) -> Change {
    Change::new("image", Action::Rebuild, &observed.image.key, &desired.image.key, reason.to_owned())
}

/// Each is shown whole, since its scripts are the project's.
pub(super) fn brought_packs(action: Action, from: &[Pack], to: &[Pack]) -> Vec<Change> {
    let by_name = |packs: &[Pack]| packs.iter().map(|pack| (pack.name.clone(), pack.clone())).collect();
    Change::of_each("packs", action, &by_name(from), &by_name(to), describe, "remove it")
}

fn describe(pack: &Pack) -> String {
    let mut lines = vec!["the project's own".to_owned()];
    let keys = serde_json::json!(pack.manifest);
    let keys = keys.as_object().into_iter().flatten().map(|(key, value)| (key, value.to_string()));
    let keys = keys.filter(|(_, value)| !["[]", "{}", "false", "null"].contains(&&**value));
    lines.extend(keys.map(|(key, value)| format!("{key}: {value}")));
    for (title, script) in [("install.sh, as root:", &pack.install), ("check.sh:", &pack.check)] {
        lines.extend(script.iter().map(|script| format!("{title}\n{}", textwrap::indent(script.trim_end(), "  "))));
    }
    lines.join("\n")
}
