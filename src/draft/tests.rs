use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use super::*;
use crate::project::{Defaults, Project};

/// Ends the files of a fixture; the draft that they give follows. `UPDATE_DRAFTS=1 cargo test draft` writes it.
const DRAFT_MARK: &str = "=== the draft\n";

fn repository<T: AsRef<[u8]>>(files: impl IntoIterator<Item = (impl AsRef<Path>, T)>) -> tempfile::TempDir {
    let dir = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = dir.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    dir
}

fn drafted(root: &Path) -> Draft {
    draft(root, &Catalog::builtin()).unwrap()
}

fn loaded(root: &Path) -> Project {
    let file = root.join(".project.yaml");
    fs::write(&file, drafted(root).text).unwrap();
    project::load(&file, &Catalog::builtin(), &Defaults::default()).unwrap()
}

#[test]
fn each_fixture_gives_its_draft_however_its_files_were_saved() {
    let validator = jsonschema::draft7::new(&project::schema()).unwrap();
    for entry in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/draft")).unwrap() {
        let path = entry.unwrap().path();
        let fixture = fs::read_to_string(&path).unwrap();
        let (listing, expected) = fixture.split_once(DRAFT_MARK).unwrap_or((&fixture, ""));
        let files: Vec<(&str, &str)> =
            listing.split("=== ").skip(1).map(|file| file.split_once('\n').unwrap()).collect();
        let text = drafted(repository(files.clone()).path()).text;
        let (_header, body) = text.split_once('\n').unwrap();
        if std::env::var_os("UPDATE_DRAFTS").is_some() {
            fs::write(&path, format!("{listing}{DRAFT_MARK}{body}")).unwrap();
        } else {
            assert_eq!(body, expected, "{}", path.display());
        }
        assert!(validator.is_valid(&crate::yaml::as_an_editor_reads(&text)), "{text}");
        let from_windows = files.iter().map(|(name, text)| (name, format!("\u{feff}{}", text.replace('\n', "\r\n"))));
        assert_eq!(drafted(repository(from_windows.clone()).path()).text, text, "{}", path.display());
        for bytes in [u16::to_le_bytes, u16::to_be_bytes] {
            let wide = |text: String| Vec::from_iter(text.encode_utf16().flat_map(bytes));
            let files = from_windows.clone().map(|(name, text)| (name, wide(text)));
            assert_eq!(drafted(repository(files).path()).text, text, "{}", path.display());
        }
    }
}

#[test]
fn no_link_is_followed_and_no_fifo_is_waited_for() {
    let dir = repository([
        ("outside/package.json", "{}"),
        ("outside/devcontainer.json", r#"{"containerEnv": {"LEAK": "yes"}}"#),
        ("outside/compose.yml", "services: {db: {image: redis}}"),
        ("shop/.env", "LEAK=yes"),
        ("shop/.devcontainer.json", r#"{"dockerComposeFile": ["../outside/compose.yml", ".env"], "service": "a"}"#),
    ]);
    let root = dir.path().join("shop");
    for (target, link) in
        [("../outside", "web"), ("../outside", "apps"), ("../outside", ".devcontainer"), (".env", ".env.example")]
    {
        symlink(target, root.join(link)).unwrap();
    }
    assert!(Command::new("mkfifo").arg(root.join("Cargo.toml")).status().unwrap().success());
    assert_eq!(loaded(&root), Project::with_defaults("shop", &Defaults::default()));
    assert!(drafted(&root).notes.contains(&".env.example was not read: links are not followed".to_owned()));
}

#[test]
fn a_file_is_parsed_up_to_two_mebibytes_and_deep_nesting_is_a_note() {
    let notes = |name: &str, text: String| drafted(repository([(name, text)]).path()).notes.concat();
    assert_eq!(notes(".nvmrc", "#".repeat(2 << 20)), "");
    assert_eq!(notes(".nvmrc", "#".repeat((2 << 20) + 1)), ".nvmrc was not read: it is larger than 2 MiB");
    for (name, opening) in [("package.json", "["), ("Cargo.toml", "a={"), ("pom.xml", "<a>"), ("compose.yaml", "[")] {
        assert!(notes(name, opening.repeat(50_000)).starts_with(name), "{name}");
    }
}

#[test]
fn a_folders_name_stays_one_word_in_the_shell() {
    for name in
        ["a b", "$(touch ran)", "a'; touch ran; '", "-P", "a\nstart: touch ran", "größe #1", "`touch ran`\u{1b}[2J"]
    {
        let dir = repository([(format!("{name}/go.mod"), "")]);
        let project = loaded(dir.path());
        let script = format!("go() {{ touch here; }}\n{}", project.setup.unwrap());
        assert!(
            Command::new("bash").args(["-ec", &script]).current_dir(dir.path()).status().unwrap().success(),
            "{script}"
        );
        assert!(dir.path().join(name).join("here").exists() && !dir.path().join("ran").exists(), "{script}");
        assert_eq!(project.start, None);
    }
}

#[test]
fn a_crowded_repository_gives_a_short_draft_that_says_so() {
    let names = (0..400).map(|number| format!("{number} &a *a {}/go.mod", "[,".repeat(100)));
    let draft = drafted(repository(names.map(|name| (name, ""))).path());
    assert_eq!(
        draft.notes,
        ["`setup` shows only the first 40 that were found", "only the first 300 folders were read"]
    );
}

#[test]
fn text_that_outgrows_a_project_file_gives_a_shorter_draft() {
    let entries = |count, length| -> serde_json::Value {
        (0..count).map(|number| (format!("A{number}"), format!("{number}{}", "\u{1b}".repeat(length)))).collect()
    };
    let mut config = serde_json::json!({"containerEnv": entries(40, 290)});
    for (key, length) in [("onCreate", 990), ("updateContent", 991), ("postCreate", 992), ("postStart", 993)] {
        config[format!("{key}Command")] = entries(10, length);
    }
    assert_eq!(loaded(repository([(".devcontainer.json", config.to_string())]).path()).vars.len(), FEW_ITEMS);
}

#[test]
fn each_command_of_a_dev_container_starts_in_the_root() {
    let config = r#"{"onCreateCommand": "cd a && touch one # first", "updateContentCommand": "(true) && exit",
        "postCreateCommand": {"a": "cd a; cat <<END >two\n2\nEND", "b": "touch three"}}"#;
    let dir = repository([(".devcontainer.json", config), ("a/README", "")]);
    let script = loaded(dir.path()).setup.unwrap();
    assert!(Command::new("bash").args(["-ec", &script]).current_dir(dir.path()).status().unwrap().success());
    assert!(["a/one", "a/two", "three"].iter().all(|file| dir.path().join(file).exists()), "{script}");
}

proptest::proptest! {
    #![proptest_config(proptest::test_runner::Config::with_cases(64))]
    #[test]
    fn a_value_arrives_as_it_was_written(value in "(a|0|1e3|no|null|~|: | #|- |&a|\\*a|é|😀|[\\[\\]{},\"'\\\\!|>%@`./ \t\n\r\u{85}\u{2028}\u{feff}\u{1b}]){0,8}") {
        let config = serde_json::json!({"containerEnv": {"A": value}});
        let dir = repository([(".devcontainer.json", config.to_string())]);
        let project = loaded(dir.path());
        assert!(project.vars.get("A") == Some(&value) || project.secrets == ["A"]);
    }
}
