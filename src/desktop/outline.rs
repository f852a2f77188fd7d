//! Chromium's accessibility tree as indented text, with a number for each element.

use std::collections::HashMap;

use serde_json::Value;

const MAX_BYTES: usize = 100 << 10;
const MAX_NAME_CHARACTERS: usize = 1000;
const MAX_INDENT: usize = 20;
/// They only hold others, or repeat them.
const MUTE_ROLES: [&str; 5] = ["InlineTextBox", "LabelText", "LineBreak", "generic", "none"];
const STATES: [&str; 7] = ["checked", "disabled", "expanded", "focused", "invalid", "required", "selected"];

/// Also says whether it was cut short.
pub fn of(nodes: &Value) -> (String, bool) {
    let nodes = nodes.as_array().map_or(&[][..], Vec::as_slice);
    // Each is taken out when it is shown, so that a guest's circle of nodes ends.
    let mut by_id: HashMap<&str, &Value> =
        nodes.iter().filter_map(|node| Some((node["nodeId"].as_str()?, node))).collect();
    let (mut waiting, mut text) = (Vec::from_iter(nodes.first().map(|root| (&root["nodeId"], 0, ""))), String::new());
    while let Some((id, depth, above)) = waiting.pop().filter(|_| text.len() < MAX_BYTES) {
        let Some(node) = id.as_str().and_then(|id| by_id.remove(id)) else { continue };
        let [role, name] = ["role", "name"].map(|key| node[key]["value"].as_str().unwrap_or_default().trim());
        let is_an_echo = role == "StaticText" && (name.is_empty() || name == above);
        let is_shown = node["ignored"] != true
            && !is_an_echo
            && !(MUTE_ROLES.contains(&role) && (name.is_empty() || role != "generic"));
        if is_shown {
            text += &format!("{}{}\n", "  ".repeat(MAX_INDENT.min(depth)), line(node, role, name));
        }
        let said = node["value"]["value"].as_str().unwrap_or(name);
        let below = node["childIds"].as_array().into_iter().flatten().rev();
        waiting.extend(below.map(|child| if is_shown { (child, depth + 1, said) } else { (child, depth, above) }));
    }
    let is_cut = text.len() >= MAX_BYTES;
    (text, is_cut)
}

fn line(node: &Value, role: &str, name: &str) -> String {
    let quoted = |text: &str| Value::from(text.chars().take(MAX_NAME_CHARACTERS).collect::<String>());
    let mut line =
        role.replace("StaticText", "text").replace("RootWebArea", "page").chars().take(40).collect::<String>();
    line.extend((!name.is_empty()).then(|| format!(" {}", quoted(name))));
    let value = Some(&node["value"]["value"]).filter(|value| !value.is_null());
    line.extend(
        value.map(|value| format!(" = {}", quoted(&value.as_str().map_or_else(|| value.to_string(), str::to_owned)))),
    );
    let holds = |state: &&&str| {
        let mut properties = node["properties"].as_array().into_iter().flatten();
        properties.any(|it| it["name"] == ***state && (it["value"]["value"] == true || it["value"]["value"] == "true"))
    };
    line.extend(STATES.iter().filter(holds).map(|state| format!(" {state}")));
    line + &node["backendDOMNodeId"].as_u64().map(|number| format!(" [{number}]")).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn wrappers_and_echoes_are_left_out_and_a_circle_ends() {
        let node = |id: u32, role: &str, name: &str, below: &[&str]| json!({"nodeId": id.to_string(), "backendDOMNodeId": id, "role": {"value": role}, "name": {"value": name}, "childIds": below});
        let mut field = node(5, "textbox", "Na\nme", &["1"]);
        (field["value"], field["properties"]) =
            (json!({"value": "x"}), json!([{"name": "required", "value": {"value": true}}]));
        let nodes = json!([
            node(1, "RootWebArea", "Shop", &["2"]),
            node(2, "generic", "", &["3", "5"]),
            node(3, "button", "Save", &["4"]),
            node(4, "StaticText", "Save", &[]),
            field,
        ]);
        let expected = "page \"Shop\" [1]\n  button \"Save\" [3]\n  textbox \"Na\\nme\" = \"x\" required [5]\n";
        assert_eq!(of(&nodes), (expected.to_owned(), false));
    }
}
