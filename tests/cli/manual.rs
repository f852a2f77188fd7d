//! Much of the reference is the binary's own word. `UPDATE_DOCS=1 cargo test --test cli` writes those parts.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;

use regex_lite::{Captures, Regex};
use serde_json::Value;

use crate::links::files;
use crate::mcp_client::Client;
use crate::{Outcome, World};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/reference/commands.md");

fn assert_current(page: &Path, text: &str) {
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(page, text).unwrap();
    }
    assert!(
        std::fs::read_to_string(page).unwrap() == text,
        "{page:?} is stale: run UPDATE_DOCS=1 cargo test --test cli"
    );
}

/// The help of a command, then that of each command below it.
fn sections(world: &World, command: &str) -> String {
    let help = world.bothy(&format!("{command} -h")).exits(0).stdout;
    let own_help = if command.is_empty() { &help } else { help.split("\nGlobal options:").next().unwrap() };
    let mut page = format!("\n## {}\n\n```text\n{}\n```\n", format!("bothy {command}").trim(), own_help.trim_end());
    let described = world.bothy(&format!("help {command} --json")).exits(0).json();
    for name in described["commands"].as_array().unwrap().iter().map(|below| below["name"].as_str().unwrap()) {
        page += &sections(world, format!("{command} {name}").trim());
    }
    page
}

#[test]
fn the_page_of_commands_is_current() {
    let page =
        format!("# Commands\n\nThis page is generated from `bothy -h`.\n{}", sections(&World::with_file(""), ""));
    assert_current(PAGE.as_ref(), &page);
}

fn table(name: &str) -> Vec<Vec<String>> {
    let world = World::with_file("packs: [desktop]");
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let code = |value: &Value| if value.is_null() { String::new() } else { format!("`{}`", text(value)) };
    let listed = || world.bothy(&format!("{name} --json")).exits(0).json()[name].as_array().unwrap().clone();
    let gib = |bytes: &Value| format!("{} GiB", bytes.as_u64().unwrap() >> 30);
    let (heads, rows): (&str, Vec<Vec<String>>) = match name {
        "keys" => {
            let schema: Value = serde_json::from_str(&world.bothy("schema").exits(0).stdout).unwrap();
            let row = |(key, it): (&String, &Value)| {
                vec![format!("`{key}`"), text(&it["description"]), code(&it["examples"][0])]
            };
            ("Key,Value,Example", schema["properties"].as_object().unwrap().iter().map(row).collect())
        }
        "packs" => {
            let needs = |it: &Value| Vec::from_iter(it["needs"].as_array().unwrap().iter().map(code)).join(", ");
            let row = |it: Value| vec![code(&it["name"]), text(&it["description"]), needs(&it), code(&it["preset"])];
            ("Pack,Holds,Needs,Network preset", listed().into_iter().map(row).collect())
        }
        "recipes" => {
            ("Recipe,For", listed().iter().map(|it| vec![code(&it["name"]), text(&it["description"])]).collect())
        }
        "shapes" => {
            let row = |it: Value| vec![code(&it["name"]), text(&it["cpus"]), gib(&it["memory"]), gib(&it["disk"])];
            ("Shape,CPUs,Memory,Disk", listed().into_iter().map(row).collect())
        }
        "tools" => {
            let arguments = |schema: &Value| {
                let is_required =
                    |name: &String| schema["required"].as_array().is_some_and(|all| all.iter().any(|it| it == name));
                let names = schema["properties"].as_object().unwrap().keys();
                let (required, optional): (Vec<_>, Vec<_>) = names.partition(|name| is_required(name));
                let optional = optional.iter().map(|name| format!("[`{name}`]"));
                Vec::from_iter(required.iter().map(|name| format!("`{name}`")).chain(optional)).join(" ")
            };
            let row = |it: Value| vec![code(&it["name"]), arguments(&it["inputSchema"]), text(&it["description"])];
            let tools = Client::start(&world, "--allow-destructive").list("tools");
            ("Tool,Arguments,What it does", tools.into_iter().map(row).collect())
        }
        _ => panic!("there is no table of {name}"),
    };
    let heads = Vec::from_iter(heads.split(',').map(str::to_owned));
    [vec![heads.clone(), vec!["---".to_owned(); heads.len()]], rows].concat()
}

#[test]
fn the_generated_tables_are_current() {
    let place = Regex::new(r"(?s)<!-- generated: (\w+) -->\n.*?<!-- end -->").unwrap();
    let filled = |found: &Captures| {
        let rows = table(&found[1]).into_iter().map(|cells| format!("| {} |\n", cells.join(" | ")));
        format!("<!-- generated: {} -->\n\n{}\n<!-- end -->", &found[1], String::from_iter(rows))
    };
    let pages = Vec::from_iter(files("docs", "md").into_iter().filter(|(_, text)| place.is_match(text)));
    assert!(!pages.is_empty());
    pages.iter().for_each(|(page, text)| assert_current(page, &place.replace_all(text, filled)));
}

#[test]
fn the_guides_are_short_and_the_help_fits_a_screen() {
    let pages = [files("docs/guides", "md"), files("README.md", "md")].concat();
    assert!(pages.iter().map(|(_, text)| text.split_whitespace().count()).sum::<usize>() < 7000);
    let world = World::with_file("");
    let (short, long) = (world.bothy("--help").exits(0).stdout, world.bothy("help").exits(0).stdout);
    assert!(short.lines().count() <= 40 && short.contains("fork") && !short.contains("independent VMs"), "{short}");
    assert!(long.contains("independent VMs"), "{long}");
}

#[test]
fn only_version_check_asks_for_a_newer_release() {
    let (world, server) = (World::with_file(""), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let url = format!("http://{}/latest", server.local_addr().unwrap());
    let run =
        |arguments: &str| Outcome::from(world.command(arguments).env("BOTHY_RELEASES_URL", &url).output().unwrap());
    ["version", "--version", "ls", "up --preview"].iter().for_each(|arguments| drop(run(arguments).exits(0)));
    assert!(server.set_nonblocking(true).and_then(|()| server.accept()).is_err());
    server.set_nonblocking(false).unwrap();
    std::thread::spawn(move || {
        let answers =
            [("200 OK", "v99.0.0"), ("200 OK", env!("CARGO_PKG_VERSION")), ("200 OK", "nightly"), ("403 No", "")];
        for (mut client, (status, tag)) in server.incoming().flatten().zip(answers) {
            BufReader::new(&client).lines().map_while(Result::ok).find(String::is_empty);
            let body = serde_json::json!({"tag_name": tag, "html_url": "https://a.test/99"}).to_string();
            write!(client, "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}", body.len())
                .unwrap();
        }
    });
    assert!(run("version --check").exits(0).stdout.contains("99.0.0 is out: https://a.test/99"));
    assert_eq!(run("version --check --json").exits(0).json()["newest"]["is_newer"], false);
    run("version --check").exits(1).says("no version");
    run("version --check").exits(1).says("403");
}

#[test]
fn completions_man_pages_and_the_version_come_from_the_binary() {
    let world = World::with_file("");
    world.write("bothy/config.yaml", "not: [valid");
    world.write("completions.bash", world.bothy("completions bash").exits(0).stdout);
    let complete = r#". "$1"; COMP_WORDS=(bothy snap) COMP_CWORD=1; _bothy bothy snap bothy; echo "${COMPREPLY[*]}""#;
    let bash =
        std::process::Command::new("bash").args(["-c", complete, "bash"]).arg(world.path("completions.bash")).output();
    assert_eq!(bash.unwrap().stdout, b"snapshot\n");

    assert!(!world.read("completions.bash").contains("_helper"));

    world.bothy_in(&world.path(""), "-C shop man pages").exits(0);
    assert!(world.read("shop/pages/bothy-network-allow.1").contains("RULE"));
    assert!(!world.path("shop/pages/bothy-_helper.1").exists());
    assert_eq!(world.bothy("version --json").exits(0).json()["bothy"], env!("CARGO_PKG_VERSION"));
    world.bothy("help snapshto").exits(2).says("snapshot");
    world.bothy("destroy").exits(2).says("'rm'");
}

#[test]
fn listings_and_a_first_plan_fit_80_columns() {
    let world = World::with_file("packs: [node, postgres]\nsecrets: [STRIPE_SECRET_KEY]\nports: [3000]");
    for command in ["packs", "recipes", "up --preview", "--help"] {
        let output = world.bothy(command).exits(0).stdout;
        assert_eq!(output.lines().find(|line| line.chars().count() > 80), None);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn output_that_is_lost_is_an_error_unless_its_reader_has_gone() {
    let print_to = |stdout: std::process::Stdio| {
        let output = std::process::Command::new(env!("CARGO_BIN_EXE_bothy")).arg("version").stdout(stdout).output();
        output.map(|output| (output.status.code(), String::from_utf8(output.stderr).unwrap())).unwrap()
    };
    let (code, message) = print_to(std::fs::File::create("/dev/full").unwrap().into());
    assert!(code == Some(1) && message.contains("No space left"), "{message}");
    let without_reader = std::io::pipe().unwrap().1;
    assert_eq!(print_to(without_reader.into()), (Some(0), String::new()));
}
