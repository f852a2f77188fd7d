//! A plan, and a VM's ports, as people read them.

use textwrap::WordSplitter;

use super::ui::{Tone, Ui};
use crate::helper::Forward;
use crate::plan::{Action, Change, Plan};
use crate::safe;

/// Narrower than this, broken text reads worse than text that overflows.
const LEAST_COLUMNS: usize = 24;

/// Pieces of text, each with its tone.
type Line = Vec<(Tone, String)>;

/// On stderr, before a question or before work begins.
pub fn show(plan: &Plan, ui: &Ui) {
    for line in lines(plan, ui.message_columns()) {
        ui.styled_line(&line.iter().map(|(tone, text)| (*tone, text.as_str())).collect::<Vec<_>>());
    }
}

/// On stdout, where the plan is the data that was asked for.
pub fn print(plan: &Plan, ui: &Ui) {
    for line in lines(plan, ui.data_columns()) {
        ui.print(&line.into_iter().map(|(_, text)| text).collect::<String>());
    }
}

pub fn describe_port(port: &Forward) -> String {
    let stand_in = if port.host == port.wanted { String::new() } else { format!("; {} was taken", port.wanted) };
    format!("{} (port {} in the VM{stand_in})", port.url(), port.guest)
}

fn lines(plan: &Plan, columns: usize) -> Vec<Line> {
    let mut lines = Vec::new();
    for (title, changes) in [("Changes to", &plan.changes), ("Withheld from", &plan.withheld)] {
        if !changes.is_empty() {
            lines.push(vec![(Tone::Bold, format!("{title} {}:", plan.vm))]);
            lines.extend(rows(changes, columns));
        }
    }
    lines.extend(plan.costs.iter().flat_map(|cost| broken(cost, columns)).map(|text| vec![(Tone::Plain, text)]));
    lines
}

fn rows(changes: &[Change], columns: usize) -> Vec<Line> {
    let action_width = changes.iter().map(|change| change.action.name().len()).max().unwrap_or(0);
    let key_width = changes.iter().map(|change| change.key.len()).max().unwrap_or(0);
    let summary_columns = columns.saturating_sub(action_width + key_width + 6);
    let mut rows = Vec::new();
    for change in changes {
        let tone = match change.action {
            Action::Create | Action::Start | Action::Live => Tone::Good,
            Action::Restart => Tone::Warn,
            Action::Rebuild => Tone::Bad,
        };
        let mut labels = (change.action.name(), change.key.as_str());
        // Further lines of a script are indented, so that none can pass for a change of its own.
        for text in broken(&change.summary, summary_columns) {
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

/// The lines of `text`, each within `columns`. What only continues a line is indented.
fn broken(text: &str, columns: usize) -> Vec<String> {
    let options = textwrap::Options::new(columns.max(LEAST_COLUMNS)).word_splitter(WordSplitter::NoHyphenation);
    let options = options.subsequent_indent("  ");
    let fitted = |line: &str| match textwrap::core::display_width(line) <= options.width {
        true => vec![line.to_owned()],
        false => textwrap::wrap(line, &options).into_iter().map(String::from).collect(),
    };
    safe::text(text).split('\n').flat_map(fitted).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_summary_stays_in_its_column() {
        let summary = "npm ci && npm run build && npm run migrate\nnpm test".to_owned();
        let changes = [Change::new("setup", Action::Live, (), (), summary)];
        let shown = |columns| {
            let joined = |line: Line| line.into_iter().map(|(_, text)| text).collect::<String>();
            rows(&changes, columns).into_iter().map(joined).collect::<Vec<_>>()
        };
        let narrow = [
            "  live  setup  npm ci && npm run build &&",
            "                 npm run migrate",
            "               npm test",
        ];
        assert_eq!(shown(42), narrow);
        assert_eq!(shown(usize::MAX).len(), 2);
    }
}
