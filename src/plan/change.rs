//! One difference between the file and the VM, for people and for JSON.

use std::collections::BTreeMap;
use std::fmt::Display;

use serde::Serialize;
use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Create,
    Start,
    Live,
    Restart,
    Rebuild,
}

impl Action {
    pub fn name(self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::Start => "start",
            Self::Live => "live",
            Self::Restart => "restart",
            Self::Rebuild => "rebuild",
        }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Change {
    pub key: String,
    pub action: Action,
    pub from: Value,
    pub to: Value,
    /// For a withheld change: what the user can type to make it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    /// For `setup`: it is not run, as its result is cached.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub cached: bool,
    /// For `setup`: the inputs that have changed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub inputs: Vec<String>,
    /// `from` and `to` as people read them. A script keeps its lines.
    #[serde(skip)]
    pub summary: String,
}

impl Change {
    pub(crate) fn new(key: &str, action: Action, from: impl Serialize, to: impl Serialize, summary: String) -> Self {
        let (key, from, to) = (key.to_owned(), json!(from), json!(to));
        Self { key, action, from, to, command: None, cached: false, inputs: Vec::new(), summary }
    }

    pub(super) fn headed(self, heading: &str) -> Self {
        Self { summary: format!("{heading}:\n{}", self.summary), ..self }
    }

    pub(super) fn left_to(self, command: String) -> Self {
        Self { command: Some(command), ..self }
    }

    /// None if the two are the same.
    pub(super) fn of_value<T>(key: &str, action: Action, from: Option<T>, to: Option<T>) -> Option<Self>
    where
        T: Display + PartialEq + Serialize,
    {
        let summary = match (&from, &to) {
            _ if from == to => return None,
            (Some(from), Some(to)) => format!("{from} → {to}"),
            (Some(from), None) => format!("remove {from}"),
            (None, to) => to.as_ref()?.to_string(),
        };
        Some(Self::new(key, action, from, to, summary))
    }

    /// None if the two hold the same items, in whatever order.
    pub(super) fn of_list<T>(key: &str, action: Action, from: &[T], to: &[T]) -> Option<Self>
    where
        T: Display + PartialEq + Serialize,
    {
        let plus = if action == Action::Create { "" } else { "+" };
        let added = to.iter().filter(|item| !from.contains(item)).map(|item| format!("{plus}{item}"));
        let removed = from.iter().filter(|item| !to.contains(item)).map(|item| format!("-{item}"));
        let summary = added.chain(removed).collect::<Vec<_>>().join(", ");
        let from = (action != Action::Create).then_some(from);
        (!summary.is_empty()).then(|| Self::new(key, action, from, to, summary))
    }

    pub(super) fn of_map(
        key: &str,
        action: Action,
        from: &BTreeMap<String, String>,
        to: &BTreeMap<String, String>,
    ) -> Vec<Self> {
        let removed = from.keys().filter(|name| !to.contains_key(*name));
        let change = |name| Self::of_value(&format!("{key}.{name}"), action, from.get(name), to.get(name));
        to.keys().chain(removed).filter_map(change).collect()
    }

    /// One for each item that differs. Only the new one is shown: that is what gets approved.
    pub(super) fn of_each<T: PartialEq + Serialize>(
        key: &str,
        action: Action,
        from: &BTreeMap<String, T>,
        to: &BTreeMap<String, T>,
        describe: impl Fn(&T) -> String,
        removal: &str,
    ) -> Vec<Self> {
        let names = to.keys().chain(from.keys().filter(|name| !to.contains_key(*name)));
        let change = |name| {
            let (from, to) = (from.get(name), to.get(name));
            let summary = || to.map_or_else(|| removal.to_owned(), &describe);
            (from != to).then(|| Self::new(&format!("{key}.{name}"), action, from, to, summary()))
        };
        names.filter_map(change).collect()
    }

    /// Only the new text is shown: that is what gets approved.
    pub(super) fn of_script(key: &str, action: Action, from: Option<&str>, to: Option<&str>) -> Self {
        Self::new(key, action, from, to, to.unwrap_or("stop it and run it no more").trim_end().to_owned())
    }
}
