//! `docs/commands.md` is the binary's own help. `UPDATE_DOCS=1 cargo test --test cli` writes it.

use crate::World;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/commands.md");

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
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(PAGE, &page).unwrap();
    }
    assert!(std::fs::read_to_string(PAGE).unwrap() == page, "stale: run UPDATE_DOCS=1 cargo test --test cli");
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
