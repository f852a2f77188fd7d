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

/// The commands of the services of a Node app with these further files.
fn commands_with(scripts: &str, files: &[(&str, &str)]) -> Vec<String> {
    let package = format!(
        r#"{{"scripts": {{"start": "node app.js", {scripts}}}, "dependencies": {{"pg": "8", "express": "4"}}}}"#
    );
    let dir = repository([("package.json", package.as_str())].into_iter().chain(files.iter().copied()));
    loaded(dir.path()).services.into_values().map(|service| service.run).collect()
}

#[test]
fn nothing_prepares_a_database_that_may_be_outside_the_vm() {
    let local = "DATABASE_URL=postgres://localhost/shop";
    for scripts in [r#""db:reset": "x""#, r#""db:init": "x""#, r#""migrate": "x""#] {
        assert_eq!(commands_with(scripts, &[(".env.example", local)]).len(), 2, "{scripts}");
        for example in [
            "DATABASE_URL=postgres://ada:pw@db.example.com/shop\nTEST_DATABASE_URL=postgres://localhost/test",
            "DB_HOST=db.example.com\nDB_USER=ada",
        ] {
            assert_eq!(commands_with(scripts, &[(".env.example", example)]), ["npm start"], "{scripts} {example}");
        }
    }
    let blank = (".env.example", "DATABASE_URL=\nDB_PASSWORD=");
    assert_eq!(commands_with(r#""db:reset": "x""#, &[blank]), ["npm start"]);
}

#[test]
fn a_rollback_is_not_run_and_a_worker_is_no_migration() {
    let processes =
        "back: npx knex migrate:rollback --all\nfresh: npx prisma migrate reset\nworker: work -Q a,migrations";
    let commands = commands_with(r#""migrate": "x""#, &[("Procfile", processes)]);
    assert_eq!(commands, ["npm run migrate", "npm start", "work -Q a,migrations"]);

    let compose = "services:\n  schema: {build: ., command: npm run migrate}\n  web: {build: ., command: npm start, ports: ['3000:3000']}";
    let dir = repository([("package.json", "{}"), ("Dockerfile", "FROM node"), ("compose.yaml", compose)]);
    let services = loaded(dir.path()).services;
    assert_eq!(
        (services["schema"].ready.as_deref(), &services["web"].needs[..]),
        (Some("exit"), &["schema".into()][..])
    );
}

#[test]
fn rails_gets_the_user_of_its_example_and_prepares_no_remote_database() {
    let with = |example: &str, own: &str| {
        let files = [("Gemfile", "gem 'pg'"), ("bin/rails", ""), ("config/application.rb", "")];
        let settings = [("config/database.yml.example", example), ("config/database.yml", own)];
        drafted(repository(files.into_iter().chain(settings)).path()).text
    };
    for user in
        ["ledger # change me", r#"<%= ENV.fetch("DB_USER", "ledger") %>"#, r#"<%= ENV.fetch("U") { "ledger" } %>"#]
    {
        let text = with(&format!("development:\n  username: {user}\n"), "");
        assert!(text.contains("--createrole ledger") && text.contains("db:prepare"), "{text}");
    }
    assert!(!with("", "development:\n  host: db.example.com\n").contains("db:prepare"));
}

#[test]
fn a_private_file_is_no_example_for_a_word_inside_its_name() {
    let compose = "services: {web: {build: ., command: npm start, env_file: .env.dist.local}}";
    let dir = repository([("package.json", "{}"), ("compose.yaml", compose), (".env.dist.local", "ACCOUNT=mine9")]);
    assert!(!drafted(dir.path()).text.contains("mine9"));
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
        assert!(project.start.is_none() && project.services.is_empty());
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

/// Runs a script as the VM does, and returns what it printed.
fn output_of(script: &str, folder: &Path) -> String {
    let output = Command::new("bash").args(["-ec", script]).current_dir(folder).env("HOME", folder).output().unwrap();
    assert!(output.status.success(), "{script}\n{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn an_example_is_copied_only_where_its_file_is_missing() {
    let dir = repository([
        (".env.example", "A=example"),
        (".env", "A=mine"),
        ("a $(touch ran)/Gemfile", ""),
        ("a $(touch ran)/config/database.yml.example", "example"),
    ]);
    output_of(&format!("bundle() {{ :; }}\n{}", loaded(dir.path()).setup.unwrap()), dir.path());
    assert_eq!(output_of("cat .env */config/database.yml; test ! -e ran", dir.path()), "A=mineexample");
}

#[test]
fn a_seed_is_loaded_once_whatever_its_name() {
    let compose = "services: {db: {image: postgres, volumes: ['./seeds:/docker-entrypoint-initdb.d']}}";
    let dir = repository([("compose.yaml", compose), ("seeds/2 $(touch ran).sql", "two"), ("seeds/1.sql", "one")]);
    let script = format!("psql() {{ cat; }}\n{}\ntest ! -e ran", loaded(dir.path()).setup.unwrap());
    assert_eq!([(); 2].map(|()| output_of(&script, dir.path())), ["onetwo", ""]);
}

#[test]
fn the_words_of_a_containers_command_stay_words() {
    let compose = r#"services: {job: {build: ., command: "printf [%s] '$$(touch ran)' a;b * --x=${WORD}"}}"#;
    let dir = repository([("compose.yaml", compose), ("package.json", "{}"), (".env.example", "WORD=`'touch'`")]);
    assert_eq!(output_of(&loaded(dir.path()).services["job"].run, dir.path()), "[$(touch ran)][a;b][*][--x=touch]");
}

#[test]
fn no_password_and_nothing_from_a_real_env_file_gets_into_a_draft() {
    let compose = "services:
      app:
        build: {context: ., dockerfile: .env}
        command: serve --as ${API_TOKEN} ${REAL}
        env_file: [.env, app.env]
        environment:
          A: ${REAL}
          B: ${API_TOKEN}
          C: postgres://shop:hunter2@db/shop?password=hunter2
          D: amqp://shop:hunter2@queue
          DB_PASSWORD: hunter2
          DB_PASSWORD_FILE: /run/hunter2
          SECRET_KEY: hunter2
      db: {image: postgres, env_file: .env, environment: {POSTGRES_PASSWORD: hunter2}}";
    let real = "REAL=hunter2\nPOSTGRES_DB=hunter2\nCMD hunter2";
    let files = [("compose.yaml", compose), (".env", real), ("app.env", real), (".env.example", "API_TOKEN=hunter2")];
    let text = drafted(repository(files.into_iter().chain([("requirements.txt", ""), ("manage.py", "")])).path()).text;
    assert!(text.contains("C: postgres://shop:unused@localhost:5432/shop") && !text.contains("hunter2"), "{text}");
}

#[test]
fn services_that_need_each_other_or_share_a_name_give_a_file_that_loads() {
    let compose = "services:
      a.b: {build: ., command: one, depends_on: [a-b, c, gone]}
      a-b: {build: ., command: two, depends_on: [c]}
      c: {build: ., command: three, depends_on: [a-b, c]}";
    let services = loaded(repository([("compose.yaml", compose), ("package.json", "{}")]).path()).services;
    let needs = Vec::from_iter(services.iter().map(|(name, service)| format!("{name}: {}", service.needs.join(" "))));
    assert_eq!(needs, ["a-b: c", "a-b-2: a-b c", "c: "]);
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
