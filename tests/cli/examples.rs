//! Every example in the manual is checked.

use regex_lite::Regex;

use crate::World;
use crate::links::pages;

#[test]
fn every_block_is_valid_in_its_language() {
    let block = Regex::new(r"(?s)\n *```(\w+)\n(.*?)\n *```").unwrap();
    for (page, text) in pages() {
        assert!(!block.replace_all(&text, "").contains("\n\n    "), "{} has a block without a fence", page.display());
        for example in block.captures_iter(&text) {
            let body = &example[2];
            match &example[1] {
                "sh" => check_commands(body),
                "console" => body.lines().filter_map(|line| line.strip_prefix("$ ")).for_each(check_commands),
                "yaml" => check_yaml(body),
                "json" => drop(serde_json::from_str::<serde_json::Value>(body).unwrap()),
                "toml" => drop(body.parse::<toml::Table>().unwrap()),
                language => assert_eq!(language, "text", "{}", page.display()),
            }
        }
    }
}

#[test]
fn the_recording_shows_the_plan_that_its_example_gets() {
    let world = World::without_file();
    world.write("hello/.project.yaml", include_str!("../../examples/hello/.project.yaml"));
    let plan = world.bothy_in(&world.path("hello"), "up --preview").exits(0).stdout;
    // Its image was cached, and its folder another.
    for line in plan.lines().filter(|line| !line.starts_with("The image is built") && !line.contains("a copy of")) {
        assert!(include_str!("../../docs/recording.svg").contains(line), "{line:?} is missing: run docs/record.sh");
    }
}

fn check_commands(script: &str) {
    let commands = script.split(['\n', '&', '(', ')']).filter_map(|line| line.trim().strip_prefix("bothy "));
    for words in commands.map(|line| shlex::split(line).unwrap()) {
        let words = Vec::from_iter(words.into_iter().take_while(|word| !word.starts_with(['>', '|'])));
        assert_eq!(bothy::cli::check_usage(&words), Ok(()), "{script}");
    }
}

/// A project file, unless its first line names one of the user's own.
fn check_yaml(text: &str) {
    let world = World::with_file(text);
    if let Some(file) = text.strip_prefix("# ~/.config/bothy/").and_then(|rest| rest.lines().next()) {
        world.write(&format!("bothy/{file}"), text);
        world.write("shop/.project.yaml", "packs: [node]\nnetwork: {allow: [npm]}");
        world.bothy("packs").exits(0);
        world.bothy("up --preview").exits(0);
    } else {
        world.bothy("check").exits(0);
    }
}

/// These may leave arguments out, so only their commands and long flags are looked up.
#[test]
fn commands_within_sentences_exist() {
    let (span, flag) = (Regex::new(r"`bothy ([a-z][^`]*)`").unwrap(), Regex::new(r"[ \[]--([a-z-]+)").unwrap());
    let grammar = World::with_file("").bothy("help --json").exits(0).json();
    let find = |list: &serde_json::Value, field: &str, name: &str| {
        list.as_array().unwrap().iter().find(|item| item[field] == name).cloned()
    };
    for (page, text) in pages() {
        for found in span.captures_iter(&text) {
            let (own, mut command) = (found[1].split(" -- ").next().unwrap(), grammar.clone());
            let problem = format!("{}: {own}", page.display());
            for word in own.split_whitespace().take_while(|word| word.starts_with(char::is_lowercase)) {
                if command["commands"][0].is_object() {
                    command = find(&command["commands"], "name", word).expect(&problem);
                }
            }
            for name in flag.captures_iter(own) {
                find(&command["arguments"], "long", &name[1]).expect(&problem);
            }
        }
    }
}
