//! What the manual points at exists.

use std::path::{Path, PathBuf};

pub fn files(folder: &str, extension: &str) -> Vec<(PathBuf, String)> {
    let entries = walkdir::WalkDir::new(Path::new(env!("CARGO_MANIFEST_DIR")).join(folder)).into_iter().flatten();
    let paths =
        entries.map(walkdir::DirEntry::into_path).filter(|path| path.extension().is_some_and(|it| it == extension));
    paths.map(|path| (path.clone(), std::fs::read_to_string(path).unwrap())).collect()
}

pub fn pages() -> Vec<(PathBuf, String)> {
    ["docs", "README.md", "CONTRIBUTING.md", "CHANGELOG.md"].map(|place| files(place, "md")).concat()
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let link = regex_lite::Regex::new(r"\]\(([^):#]*)(?:#([^)]*))?\)").unwrap();
    for (page, text) in pages() {
        for found in link.captures_iter(&text) {
            let target = if found[1].is_empty() { page.clone() } else { page.with_file_name(&found[1]) };
            assert!(target.exists(), "{}: {}", page.display(), &found[0]);
            let Some(anchor) = found.get(2) else { continue };
            let slug = |heading: &str| heading.trim().to_lowercase().replace(' ', "-").replace(['`', '\'', ','], "");
            let target = std::fs::read_to_string(target).unwrap();
            let mut headings =
                target.lines().filter(|line| line.starts_with('#')).map(|line| slug(line.trim_start_matches('#')));
            assert!(headings.any(|heading| heading == anchor.as_str()), "{}: {}", page.display(), &found[0]);
        }
    }
}

#[test]
fn every_promise_of_security_names_a_test_that_exists() {
    let code = String::from_iter([files("src", "rs"), files("tests", "rs")].concat().into_iter().map(|(_, text)| text));
    let page = files("docs/security.md", "md").remove(0).1;
    let rows = page.lines().filter(|line| line.starts_with("| ") && !line.starts_with("| Promise"));
    for tests in rows.map(|row| row.rsplit('|').nth(1).unwrap()) {
        for name in tests.split(',').map(|test| test.trim().trim_matches('`').rsplit("::").next().unwrap()) {
            assert!(code.contains(&format!("fn {name}(")), "there is no test {name:?}");
        }
    }
}
