//! PHP with Composer, Laravel and Symfony.

use super::document::entries;
use super::guesses::Guesses;
use super::repository::Folder;
use super::start::{Rank, Start};

const MANIFEST: &str = "composer.json";
/// Those that the pack lacks and Debian has as `php-NAME`.
const EXTENSIONS: [&str; 8] = ["apcu", "gd", "gmp", "imagick", "ldap", "memcached", "redis", "soap"];

pub fn detect(folder: &Folder, guesses: &mut Guesses) {
    if !folder.has(MANIFEST) || (guesses.language("php", folder, MANIFEST) && !folder.has("composer.lock")) {
        return;
    }
    let Some(composer) = folder.json(MANIFEST) else { return };
    guesses.install(folder, MANIFEST, "composer install");
    let required = entries(&composer["require"]).filter_map(|(name, _)| name.strip_prefix("ext-"));
    for extension in required.filter(|name| EXTENSIONS.contains(name)) {
        guesses.apt.add(&format!("php-{extension}"), &folder.source(MANIFEST));
    }
    if folder.has("artisan") && folder.has(".env.example") {
        guesses.install(
            folder,
            ".env.example",
            "if [ ! -f .env ]; then cp .env.example .env && php artisan key:generate; fi",
        );
    }
    if folder.has("artisan") {
        guesses.migration(folder, "artisan", "php artisan migrate --force");
    }
    let (file, command) = match folder.first_of(&["artisan", "public/index.php"]) {
        Some(file @ "artisan") => (file, "php artisan serve"),
        Some(file) => (file, "php -S localhost:8000 -t public"),
        None => return,
    };
    Start::new(Rank::Framework, folder, file, command).offer("php", Some(8000), guesses);
}
