//! Each part of `src/` imports only what the table in `docs/internals.md` allows it.

use std::collections::BTreeMap;
use std::path::Path;

use regex_lite::Regex;

use crate::links::files;

const PLAIN_TYPES: [&str; 4] = ["error", "progress", "safe", "size"];

/// Each part, with those that it may use.
fn table() -> BTreeMap<&'static str, Vec<&'static str>> {
    let lines = include_str!("../../docs/internals.md").lines();
    let rows = lines.skip_while(|line| !line.ends_with("| May use |")).skip(2).take_while(|line| line.starts_with('|'));
    let mut table = BTreeMap::from(PLAIN_TYPES.map(|part| (part, PLAIN_TYPES.to_vec())));
    for row in Vec::from_iter(rows).into_iter().rev() {
        let cells = Vec::from_iter(row.split('|').map(str::trim));
        let part = cells[1].trim_matches(['`', '/']).trim_end_matches(".rs");
        let uses = match cells[3] {
            "all below" => table.keys().copied().collect(),
            "none" => Vec::new(),
            listed => listed.split(", ").collect(),
        };
        for used in &uses {
            assert!(table.contains_key(used), "{used} is not below {part} in the table");
        }
        table.insert(part, [&uses[..], &PLAIN_TYPES].concat());
    }
    table
}

/// The parts that `code` names, as in `crate::store::Store` or `crate::{helper, image}`.
fn imported_by(code: &str) -> Vec<&str> {
    let path = Regex::new(r"\bcrate::(?:(\w+)|\{([^}]*))").unwrap();
    let lists = path.captures_iter(code).filter_map(|found| found.get(1).or(found.get(2)));
    let items = lists.flat_map(|list| list.as_str().split(','));
    items.filter_map(|item| item.trim().split("::").next().filter(|part| !part.is_empty())).collect()
}

#[test]
fn imports_point_down_the_table_of_the_architecture() {
    let (table, src) = (table(), Path::new(env!("CARGO_MANIFEST_DIR")).join("src"));
    let mut wrong = Vec::new();
    for (path, text) in files("src", "rs") {
        let path = path.strip_prefix(&src).unwrap().to_str().unwrap();
        let names = Vec::from_iter(path.trim_end_matches(".rs").split('/'));
        let part = names[0];
        if ["build", "lib", "main"].contains(&part) || names.contains(&"tests") {
            continue;
        }
        let allowed = table.get(part).unwrap_or_else(|| panic!("docs/internals.md has no row for {part}"));
        let code = text.split("mod tests {").next().unwrap();
        let others = imported_by(code).into_iter().filter(|used| *used != part && !allowed.contains(used));
        wrong.extend(others.map(|used| format!("src/{path} uses {used}")));
    }
    assert!(wrong.is_empty(), "docs/internals.md does not allow this:\n{}", wrong.join("\n"));
}
