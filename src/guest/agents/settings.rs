//! Merging a project's marketplaces into Claude Code's settings in a guest. What the user has set there wins.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::error::{Error, Result};
use crate::guest::home::ask;
use crate::guest::user::User;
use crate::project::Marketplace;
use crate::protocol::home::Request;
use crate::protocol::message;

const MARKETPLACES: &str = "extraKnownMarketplaces";
const PLUGINS: &str = "enabledPlugins";

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Merged {
    pub marketplaces: Vec<Marketplace>,
    /// The entries that were not there before, each as its section and key. Only these are ever taken out.
    added: BTreeSet<(String, String)>,
}

pub(super) fn defaults() -> Value {
    json!({"statusLine": {"type": "command", "command": "cat /var/lib/bothy/user/status.txt"}})
}

impl User {
    pub fn merge_marketplaces(&self, earlier: &Merged, wanted: &[Marketplace]) -> Result<Merged> {
        let own = ask(&self.connection, Request::ReadSettings, &[])?;
        let (text, merged) = merge(&String::from_utf8_lossy(&own), earlier, wanted)?;
        ask(&self.connection, Request::WriteSettings, &message::encode(&text)?).map(|_| merged)
    }
}

fn merge(text: &str, earlier: &Merged, wanted: &[Marketplace]) -> Result<(String, Merged)> {
    let invalid = || Error::in_the_way("~/.claude/settings.json in the VM is not valid, so it was left as it is");
    let text = Some(text.trim_start_matches('\u{feff}').trim()).filter(|text| !text.is_empty());
    let mut settings: Map<String, Value> =
        text.map_or(serde_json::from_value(defaults()), serde_json::from_str).map_err(|_| invalid())?;
    for (section, key, value) in entries(&earlier.marketplaces) {
        let entries = settings.get_mut(section).and_then(Value::as_object_mut);
        let is_still_ours = |entries: &&mut Map<_, _>| {
            entries.get(&key) == Some(&value) && earlier.added.contains(&(section.to_owned(), key.clone()))
        };
        entries.filter(is_still_ours).map(|entries| entries.remove(&key));
    }
    let mut added = BTreeSet::new();
    for (section, key, value) in entries(wanted) {
        let entries = settings.entry(section).or_insert(json!({})).as_object_mut().ok_or_else(invalid)?;
        if !entries.contains_key(&key) {
            added.insert((section.to_owned(), key.clone()));
            entries.insert(key, value);
        }
    }
    Ok((serde_json::to_string_pretty(&settings)? + "\n", Merged { marketplaces: wanted.to_vec(), added }))
}

fn entries(marketplaces: &[Marketplace]) -> Vec<(&'static str, String, Value)> {
    let mut entries = Vec::new();
    for Marketplace { marketplace, plugins } in marketplaces {
        let source = match marketplace.contains(':') {
            true => json!({"source": "git", "url": marketplace}),
            false => json!({"source": "github", "repo": marketplace}),
        };
        // A marketplace names itself, and its plugins repeat that name.
        let of_repo = marketplace.rsplit(['/', ':']).next().unwrap_or_default().trim_end_matches(".git");
        let name = plugins.iter().find_map(|plugin| plugin.split_once('@')).map_or(of_repo, |(_, name)| name);
        entries.push((MARKETPLACES, name.to_owned(), json!({"source": source})));
        let full_name =
            |plugin: &String| if plugin.contains('@') { plugin.clone() } else { format!("{plugin}@{name}") };
        entries.extend(plugins.iter().map(|plugin| (PLUGINS, full_name(plugin), json!(true))));
    }
    entries
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tools() -> [Marketplace; 1] {
        [Marketplace {
            marketplace: "acme/plugins".into(),
            plugins: ["a@acme", "b@acme", "c@acme"].map(Into::into).into(),
        }]
    }

    #[test]
    fn what_the_user_set_outlasts_adding_and_removing() {
        let own = json!({"model": "mine", PLUGINS: {"a@acme": false, "b@acme": true}});
        let (text, merged) = merge(&format!("\u{feff}{own}\r\n"), &Merged::default(), &tools()).unwrap();
        let settings: Value = serde_json::from_str(&text).unwrap();
        assert_eq!(settings[PLUGINS], json!({"a@acme": false, "b@acme": true, "c@acme": true}));
        assert_eq!(settings[MARKETPLACES], json!({"acme": {"source": {"source": "github", "repo": "acme/plugins"}}}));

        let settings: Value = serde_json::from_str(&merge(&text, &merged, &[]).unwrap().0).unwrap();
        assert_eq!(settings, json!({"model": "mine", PLUGINS: own[PLUGINS], MARKETPLACES: {}}));
    }

    #[test]
    fn invalid_settings_are_left_alone() {
        for text in ["{", "[]", r#"{"enabledPlugins": 3}"#] {
            assert!(merge(text, &Merged::default(), &tools()).is_err(), "{text}");
        }
    }
}
