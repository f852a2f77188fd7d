//! A plan, and a VM's ports, as people read them.

use super::ui::{Tone, Ui};
use crate::helper::Forward;
use crate::plan::{Action, Change, Plan};

/// Pieces of text, each with its tone.
type Line = Vec<(Tone, String)>;

/// On stderr, before a question or before work begins.
pub fn show(plan: &Plan, ui: &Ui) {
    for line in lines(plan) {
        ui.styled_line(&line.iter().map(|(tone, text)| (*tone, text.as_str())).collect::<Vec<_>>());
    }
}

/// On stdout, where the plan is the data that was asked for.
pub fn print(plan: &Plan, ui: &Ui) {
    for line in lines(plan) {
        ui.print(&line.into_iter().map(|(_, text)| text).collect::<String>());
    }
}

pub fn describe_port(port: &Forward) -> String {
    let stand_in = if port.host == port.wanted { String::new() } else { format!("; {} was taken", port.wanted) };
    format!("{} (port {} in the VM{stand_in})", port.url(), port.guest)
}

fn lines(plan: &Plan) -> Vec<Line> {
    let mut lines = Vec::new();
    for (title, changes) in [("Changes to", &plan.changes), ("Withheld from", &plan.withheld)] {
        if !changes.is_empty() {
            lines.push(vec![(Tone::Bold, format!("{title} {}:", plan.vm))]);
            lines.extend(rows(changes));
        }
    }
    lines.extend(plan.costs.iter().map(|cost| vec![(Tone::Plain, cost.clone())]));
    lines
}

fn rows(changes: &[Change]) -> Vec<Line> {
    let action_width = changes.iter().map(|change| change.action.name().len()).max().unwrap_or(0);
    let key_width = changes.iter().map(|change| change.key.len()).max().unwrap_or(0);
    let mut rows = Vec::new();
    for change in changes {
        let tone = match change.action {
            Action::Create | Action::Start | Action::Live => Tone::Good,
            Action::Restart => Tone::Warn,
            Action::Rebuild => Tone::Bad,
        };
        let mut labels = (change.action.name(), change.key.as_str());
        // Further lines of a script are indented, so that none can pass for a change of its own.
        for text in change.summary.split('\n') {
            let (action, key) = std::mem::take(&mut labels);
            rows.push(vec![
                (tone, format!("  {action:action_width$}")),
                (Tone::Bold, format!("  {key:key_width$}")),
                (Tone::Plain, format!("  {text}")),
            ]);
        }
        let hint =
            |command: &String| vec![(Tone::Plain, "    to do so: ".to_owned()), (Tone::Command, command.clone())];
        rows.extend(change.command.iter().map(hint));
    }
    rows
}
