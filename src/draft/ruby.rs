//! Ruby with Bundler, Rails, Rack and Jekyll.

use super::addresses::note_outside;
use super::databases::{self, Database};
use super::document::captures;
use super::guesses::{Guesses, is_plain_word};
use super::repository::Folder;
use super::start::{Rank, Start};
use super::versions::RUBY;

const MANIFEST: &str = "Gemfile";
const DATABASE_GEMS: [(&str, &str); 6] = [
    ("pg", "postgres"),
    ("mysql2", "mysql"),
    ("trilogy", "mysql"),
    ("sqlite3", "sqlite"),
    ("redis", "redis"),
    ("sidekiq", "redis"),
];
const DATABASE_FILE: &str = "config/database.yml";
const DATABASE_EXAMPLES: [&str; 5] = [
    "config/database.yml.example",
    "config/database.yml.sample",
    "config/database.yml.dist",
    "config/database.example.yml",
    "config/database.sample.yml",
];

pub fn detect(folder: &Folder, guesses: &mut Guesses) {
    if !folder.has(MANIFEST) || (guesses.language("ruby", folder, MANIFEST) && !folder.has("Gemfile.lock")) {
        return;
    }
    guesses.install(folder, MANIFEST, "bundle install");
    let (gemfile, source) = (folder.text(MANIFEST).unwrap_or_default(), folder.source(MANIFEST));
    if let Some(range) = captures(r#"^ruby[ (]+["']([^"']+)"#, &gemfile).first() {
        RUBY.require(range, &source, guesses);
    }

    let gems = captures(r#"^\s*gem[ (]+["']([\w-]+)"#, &gemfile);
    let database_file = configure_database(folder, guesses);
    let (file, command, port) = if folder.has("bin/rails") && folder.has("config/application.rb") {
        for (_, pack) in DATABASE_GEMS.iter().filter(|(gem, _)| gems.contains(gem)) {
            guesses.packs.add(pack, &source);
        }
        if let Some(file) = database_file {
            guesses.migration(folder, file, "bin/rails db:prepare");
        }
        ("bin/rails", "bin/rails server", guesses.port_variable(folder).unwrap_or(3000))
    } else if folder.has("_config.yml") && (gems.contains(&"jekyll") || gems.contains(&"github-pages")) {
        ("_config.yml", "bundle exec jekyll serve", 4000)
    } else if folder.has("config.ru") {
        databases::note_drivers(|name| gems.contains(&name), &source, guesses);
        if gems.contains(&"sinatra-activerecord") && folder.has("Rakefile") {
            guesses.migration(folder, "Rakefile", "bundle exec rake db:create db:migrate");
        }
        return Start::new(Rank::Program, folder, "config.ru", "bundle exec rackup").offer("ruby", Some(9292), guesses);
    } else {
        databases::note_drivers(|name| gems.contains(&name), &source, guesses);
        return;
    };
    Start::new(Rank::Framework, folder, file, command).offer("ruby", Some(port), guesses);
}

/// Returns the file that describes it. Active Record creates the database, but not its user.
fn configure_database(folder: &Folder, guesses: &mut Guesses) -> Option<&'static str> {
    let example = folder.first_of(&DATABASE_EXAMPLES);
    if let Some(example) = example {
        guesses.copy_example(&folder.source(example), &folder.source(DATABASE_FILE));
    }
    let file = example.or_else(|| folder.first_of(&[DATABASE_FILE]))?;
    let values = |file: &str, key: &str| {
        let text = folder.text(file).unwrap_or_default();
        // As it stands, or as the default of a variable.
        let pattern = format!(r#"^\s+{key}: *(?:<%=.*(?:, *|\{{ *|\|\| *))?["']?([\w.-]+)["']?[ )}}%>]*(?:#.*)?\s*$"#);
        let found = captures(&pattern, text.split("\nproduction:").next().unwrap_or_default());
        Vec::from_iter(found.into_iter().map(str::to_owned))
    };
    let source = folder.source(file);
    if values(file, "adapter").iter().any(|adapter| ["mysql2", "trilogy"].contains(&adapter.as_str())) {
        // The file itself may be one person's own.
        let password = values(file, "password").into_iter().next().unwrap_or_default();
        if file == DATABASE_FILE && !password.is_empty() {
            guesses
                .note(&source, "its MySQL password is not copied; add it with `CALL mysql.add_login(USER, PASSWORD)`");
        } else if let Some(user) = values(file, "user(?:name)?").first() {
            databases::add_mysql_login(user, &password, &source, guesses);
        }
    } else if let Some(user) = values(file, "user(?:name)?").iter().find(|user| is_plain_word(user)) {
        guesses.databases.push(Database::new("postgres", user, user, &source));
    }
    if values(file, "host").iter().any(|host| !host.contains('.') && host != "localhost") {
        guesses.note(&source, "its database's host has to be `localhost` in the VM");
    }
    // One that is there already is not replaced by the example.
    for file in [file, DATABASE_FILE] {
        values(file, "host").iter().for_each(|host| note_outside(true, host, &folder.source(file), guesses));
    }
    Some(file)
}
