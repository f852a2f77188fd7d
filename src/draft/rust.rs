//! Rust with Cargo.

use super::command::port_in_code;
use super::guesses::Guesses;
use super::repository::Folder;
use super::start::{Rank, Start};
use super::versions::RUST;

const MANIFEST: &str = "Cargo.toml";
const MAIN: &str = "src/main.rs";
const SERVERS: [&str; 5] = ["axum", "actix-web", "rocket", "warp", "poem"];

pub fn detect(folder: &Folder, guesses: &mut Guesses) {
    if !folder.has(MANIFEST) {
        return;
    }
    let is_member = guesses.language("rust", folder, MANIFEST) && !folder.has("Cargo.lock");
    let (Some(cargo), source) = (folder.toml(MANIFEST), folder.source(MANIFEST)) else { return };
    let oldest = cargo["package"]["rust-version"].as_str().or(cargo["workspace"]["package"]["rust-version"].as_str());
    if let Some(oldest) = oldest {
        RUST.require(&format!(">={oldest}"), &source, guesses);
    }
    if !is_member {
        guesses.install(folder, MANIFEST, "cargo fetch");
    }
    if ["openssl", "native-tls"].iter().any(|name| !cargo["dependencies"][name].is_null()) {
        guesses.apt.add("libssl-dev", &source);
    }
    let server = SERVERS.into_iter().find(|name| !cargo["dependencies"][name].is_null());
    if let Some((server, code)) = server.and_then(|server| Some((server, folder.text(MAIN)?))) {
        let port = port_in_code(&code).or(guesses.port_variable(folder)).or((server == "rocket").then_some(8000));
        Start::new(Rank::Program, folder, MANIFEST, "cargo run").offer("rust", port, guesses);
    }
}
