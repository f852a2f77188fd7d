//! From a project file to a checked [`Project`].

use std::collections::{BTreeMap, HashSet};
use std::hash::Hash;
use std::path::{Path, PathBuf};

use super::file::{ClaudeKeys, NetworkKeys, ProjectFile, Script};
use super::packs::Packs;
use super::resources::{parse_cpus, parse_disk, parse_memory};
use super::{Checkout, Claude, Defaults, Marketplace, Network, Origin, Port, Project, Services};
use super::{check_name, name_from_folder, rules, service, sorted_set};
use crate::catalog::Catalog;
use crate::error::{Error, Result};
use crate::yaml::Document;

/// This file alone.
pub fn load(file: &Path, catalog: &Catalog, defaults: &Defaults) -> Result<Project> {
    let folder = folder_of(file)?;
    overlay(blank(&folder, defaults), &Document::read(file)?, &folder, (catalog, defaults))
}

/// The team's file, or else the defaults, with the user's own file over that.
pub fn load_checkout(checkout: &Checkout, catalog: &Catalog, defaults: &Defaults) -> Result<Project> {
    let project = match &checkout.file {
        Some(file) => load(file, catalog, defaults)?,
        None => Project::with_defaults(&name_from_folder(&checkout.root), defaults),
    };
    let project = Project { team_tools: project.tools.clone(), team_from: project.from.clone(), ..project };
    let Some(file) = checkout.local_file()? else { return Ok(project) };
    let folder = folder_of(&file)?;
    overlay(project, &Document::read(&file)?, &folder, (catalog, defaults))
}

/// Whether this text would load. `origin` names it in messages.
pub fn check_text(text: &str, origin: &Path, catalog: &Catalog) -> Result<()> {
    let defaults = &Defaults::default();
    overlay(blank(origin, defaults), &Document::parse(text, origin)?, origin, (catalog, defaults)).map(drop)
}

fn blank(folder: &Path, defaults: &Defaults) -> Project {
    Project { packs: Vec::new(), ..Project::with_defaults(&name_from_folder(folder), defaults) }
}

/// A single value replaces the one below it, and a list or a map adds to it.
fn overlay(
    below: Project,
    document: &Document,
    folder: &Path,
    (catalog, defaults): (&Catalog, &Defaults),
) -> Result<Project> {
    let keys: ProjectFile = document.typed()?;
    let checks = Checks(document);
    let name = checks.value("name", keys.name, |name| check_name(name).map(|()| name.to_owned()))?;
    let base = checks.value("base", keys.base, |base| rules::check_base(base, catalog).map(|()| base.to_owned()))?;
    if base.is_some() && keys.from.is_some() {
        return Err(
            document.at_key(&["from"], Error::usage("`from` takes the place of `base`").hint("keep one of the two"))
        );
    }
    let from = keys.from.map(|keys| Origin::checked(keys, document)).transpose()?;
    let from = from.or(below.from.clone().filter(|_| base.is_none()));
    let size = checks.value("shape", keys.shape, |name| super::shape(&defaults.shapes, name))?.unwrap_or(below.size());
    let mut packs = Packs::new(folder, catalog);
    below.pack_names().iter().try_for_each(|name| packs.add(name, &|error| error))?;
    let mut listed = Vec::from_iter(keys.packs.iter().zip(0_usize..));
    // Their order in the file must not change the image.
    listed.sort();
    for (name, index) in listed {
        packs.add(name, &|error| document.at(&["packs", &index.to_string()], error))?;
    }
    let (packs, brought_packs) = (Vec::from_iter(packs.known), packs.brought);
    let with_presets = if from.is_some() { Vec::from_iter(catalog.pack_names()) } else { packs.clone() };
    let vars = merged(below.vars, checks.vars(keys.vars, &below.secrets)?);
    let secrets = without_repeats([below.secrets, checks.secrets(keys.secrets, &vars, &below.services)?].concat());
    let services = keys.services.into_iter().map(|(name, keys)| (name, keys.0)).collect();
    let path = checks.names(&["path"], keys.path, |folder| rules::PATH_FOLDER.check(folder))?;
    Ok(Project {
        name: name.unwrap_or(below.name),
        base: base.unwrap_or(below.base),
        team_from: below.team_from,
        container: None,
        repo: keys.repo.map(|repo| checks.repo(&["repo"], repo)).transpose()?.or(below.repo),
        workspace: keys.workspace.unwrap_or(below.workspace),
        tools: merged(below.tools, checks.tools(keys.tools)?),
        team_tools: below.team_tools,
        pins: below.pins,
        apt: sorted_set([below.apt, checks.names(&["apt"], keys.apt, rules::check_apt_name)?].concat()),
        cpus: checks.value("cpus", keys.cpus, parse_cpus)?.unwrap_or(size.cpus),
        memory: checks.value("memory", keys.memory, parse_memory)?.unwrap_or(size.memory),
        disk: checks.value("disk", keys.disk, parse_disk)?.unwrap_or(size.disk),
        services: service::overlay(below.services, services, &secrets, document)?,
        secrets,
        vars,
        path: without_repeats([path, below.path].concat()),
        network: checks.network(below.network, keys.network.unwrap_or_default(), &with_presets, catalog)?,
        from,
        packs,
        brought_packs,
        ports: checks.ports(below.ports, &keys.ports)?,
        setup: checks.script("setup", keys.setup)?.or(below.setup),
        start: checks.script("start", keys.start)?.or(below.start),
        claude: checks.claude(below.claude, keys.claude.unwrap_or_default())?,
    })
}

fn merged(below: BTreeMap<String, String>, above: BTreeMap<String, String>) -> BTreeMap<String, String> {
    below.into_iter().chain(above).collect()
}

/// The file's folder. Errors quote the file, so a link must not lead to the host's own files, `.env` among them.
fn folder_of(file: &Path) -> Result<PathBuf> {
    let resolved = |path: &Path| {
        path.canonicalize().map_err(|error| Error::usage(format!("cannot read {}: {error}", file.display())))
    };
    let target = resolved(file)?;
    let folder = resolved(file.parent().filter(|folder| folder != &"").unwrap_or(Path::new(".")))?;
    let is_yaml = target.extension().is_some_and(|extension| extension == "yaml" || extension == "yml");
    if file.is_symlink() && !(target.starts_with(&folder) && is_yaml) {
        return Err(Error::usage(format!("{} is a link that leads to no YAML file in its project", file.display()))
            .hint("put a copy in its place"));
    }
    Ok(folder)
}

/// Applies the rules to each key, and points their errors into the document.
struct Checks<'a>(&'a Document);

impl Checks<'_> {
    fn value<T>(&self, key: &str, text: Option<String>, parse: impl Fn(&str) -> Result<T>) -> Result<Option<T>> {
        text.map(|text| parse(&text).map_err(|error| self.0.at(&[key], error))).transpose()
    }

    fn names(&self, path: &[&str], names: Vec<String>, check: impl Fn(&str) -> Result<()>) -> Result<Vec<String>> {
        let mut checked = HashSet::new();
        self.0.each(path, &names, |name| if checked.insert(name.to_owned()) { check(name) } else { Ok(()) })?;
        Ok(without_repeats(names))
    }

    fn repo(&self, path: &[&str], repo: String) -> Result<String> {
        if rules::has_password(&repo) {
            let error = Error::usage("a repository's URL cannot hold a password").hint("take it out, and change it");
            // The excerpt would copy the password into logs.
            return Err(Error { detail: None, ..self.0.at(path, error) });
        }
        rules::REPO.check(&repo).map_err(|error| self.0.at(path, error))?;
        Ok(repo)
    }

    fn tools(&self, tools: BTreeMap<String, Option<String>>) -> Result<BTreeMap<String, String>> {
        let check = |(name, version): (String, Option<String>)| {
            let version = version.unwrap_or_else(|| "latest".to_owned());
            rules::TOOL_NAME.check(&name).map_err(|error| self.0.at_key(&["tools", &name], error))?;
            rules::TOOL_VERSION.check(&version).map_err(|error| self.0.at(&["tools", &name], error))?;
            Ok((name, version))
        };
        tools.into_iter().map(check).collect()
    }

    fn vars(&self, vars: BTreeMap<String, String>, secrets: &[String]) -> Result<BTreeMap<String, String>> {
        for (name, value) in &vars {
            let checked = rules::check_var(name, value).and_then(|()| rules::check_no_secret(name, secrets));
            checked.map_err(|error| self.0.at_key(&["vars", name], error))?;
        }
        Ok(vars)
    }

    fn secrets(&self, names: Vec<String>, vars: &BTreeMap<String, String>, services: &Services) -> Result<Vec<String>> {
        let all_vars = || services.values().map(|service| &service.vars).chain([vars]);
        self.names(&["secrets"], names, |name| match all_vars().any(|vars| vars.contains_key(name)) {
            true => Err(rules::in_vars_and_secrets(name)),
            false => rules::check_var_name(name),
        })
    }

    fn network(
        &self,
        below: Option<Network>,
        keys: NetworkKeys,
        packs: &[String],
        catalog: &Catalog,
    ) -> Result<Option<Network>> {
        let lower_case = |rules: Vec<String>| rules.iter().map(|rule| rule.to_ascii_lowercase()).collect();
        let check =
            |text: &str| rules::check_allow_rule(text).and_then(|()| rules::allow_rule(text, packs, catalog).map(drop));
        let allow = keys.allow.map(|rules| self.names(&["network", "allow"], lower_case(rules), check));
        let below = below.unwrap_or_default();
        let allow = below.allow.into_iter().chain(allow.transpose()?).reduce(|below, above| [below, above].concat());
        let network = Network { allow: allow.map(without_repeats), locked: below.locked || keys.locked == Some(true) };
        Ok(Some(network).filter(|network| *network != Network::default()))
    }

    /// One that has the guest's or the host's port of one below takes its place.
    fn ports(&self, mut below: Vec<Port>, ports: &[String]) -> Result<Vec<Port>> {
        let mut guest_by_host = BTreeMap::new();
        let ports = self.0.each(&["ports"], ports, |text| {
            let port: Port = text.parse()?;
            let earlier = *guest_by_host.entry(port.host).or_insert(port.guest);
            if earlier != port.guest {
                return Err(Error::usage(format!("host port {} already leads to guest port {earlier}", port.host)));
            }
            Ok(port)
        })?;
        let guests: HashSet<u16> = ports.iter().map(|port| port.guest).collect();
        below.retain(|port| guests.contains(&port.guest) || !guest_by_host.contains_key(&port.host));
        let by_guest = BTreeMap::from_iter(ports.iter().rev().map(|port| (port.guest, *port)));
        let replaced = below.into_iter().map(|port| by_guest.get(&port.guest).copied().unwrap_or(port));
        Ok(without_repeats(replaced.chain(ports).collect()))
    }

    fn script(&self, key: &str, script: Option<Script>) -> Result<Option<String>> {
        let text = script.map(|script| script.0).filter(|text| !text.trim().is_empty());
        self.value(key, text, |text| rules::check_no_nul(text).map(|()| text.to_owned()))
    }

    fn claude(&self, below: Option<Claude>, keys: ClaudeKeys) -> Result<Option<Claude>> {
        let mut marketplaces = below.unwrap_or_default().marketplaces;
        for (index, keys) in keys.marketplaces.into_iter().flatten().enumerate() {
            let index = index.to_string();
            let path = |key| ["claude", "marketplaces", &index, key];
            marketplaces.push(Marketplace {
                marketplace: self.repo(&path("marketplace"), keys.marketplace)?,
                plugins: self.names(&path("plugins"), keys.plugins, |plugin| rules::PLUGIN.check(plugin))?,
            });
        }
        Ok((!marketplaces.is_empty()).then_some(Claude { marketplaces }))
    }
}

fn without_repeats<T: Clone + Eq + Hash>(mut items: Vec<T>) -> Vec<T> {
    let mut seen = HashSet::new();
    items.retain(|item| seen.insert(item.clone()));
    items
}

#[cfg(test)]
pub(super) mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use serde_json::{Value, json};

    use super::*;
    use crate::error::Kind;

    /// A fixture holds project files between `---` lines, each with what it should give after `#>`.
    pub fn cases(fixture: &str) -> Vec<String> {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/project").join(fixture);
        fs::read_to_string(path).unwrap().split("\n---\n").map(|case| format!("{case}\n")).collect()
    }

    fn expectations(case: &str) -> Vec<&str> {
        let lines: Vec<&str> = case.lines().filter_map(|line| line.strip_prefix("#> ")).collect();
        assert!(!lines.is_empty(), "nothing is expected of:\n{case}");
        lines
    }

    fn load_made(make: impl Fn(&Path), defaults: &Defaults) -> Result<Project> {
        let dir = tempfile::tempdir().unwrap();
        let file = dir.path().join("My Shop/.project.yaml");
        fs::create_dir(file.parent().unwrap()).unwrap();
        make(&file);
        load(&file, &Catalog::builtin(), defaults)
    }

    pub fn load_text(text: impl AsRef<[u8]>) -> Result<Project> {
        load_made(|file| fs::write(file, &text).unwrap(), &Defaults::default())
    }

    pub fn load_files(files: &[(&str, &str)]) -> Result<Project> {
        let dir = tempfile::tempdir().unwrap();
        for (file, text) in files {
            fs::create_dir_all(dir.path().join(file).parent().unwrap()).unwrap();
            fs::write(dir.path().join(file), text).unwrap();
        }
        load_checkout(&crate::project::find(dir.path(), false)?.unwrap(), &Catalog::builtin(), &Defaults::default())
    }

    #[test]
    fn a_local_file_replaces_values_and_adds_to_lists_and_maps() {
        let team = "{name: a, memory: 2, packs: [node], vars: {A: 1, B: 1}, ports: [3000, 5432], path: [bin], \
            network: {allow: [npm], locked: true}, services: {web: {run: serve, ready: 3000, vars: {C: 1}}}}";
        let local = "\u{feff}memory: 8\r\npacks: [python]\r\nvars: {B: 2}\r\nports: [9229, '4000:3000']\r\npath: [mine]\r\n\
            network: {allow: [pypi], locked: false}\r\nservices: {web: {vars: {D: 1}, needs: [mail]}, mail: mailpit}\r\n";
        let both = "{name: a, memory: 8, packs: [node, python], vars: {A: 1, B: 2}, ports: ['4000:3000', 5432, 9229], \
            path: [mine, bin], network: {allow: [npm, pypi], locked: true}, \
            services: {web: {run: serve, ready: 3000, vars: {C: 1, D: 1}, needs: [mail]}, mail: mailpit}}";
        let layered = load_files(&[(".project.yaml", team), (".project.local.yaml", local)]);
        assert_eq!(layered.unwrap(), load_text(both).unwrap());
        assert_eq!(load_files(&[(".git/HEAD", ""), (".project.local.yml", "cpus: 7")]).unwrap().cpus, 7);
    }

    #[test]
    fn a_local_file_has_the_limits_of_the_teams_and_its_own_lines() {
        let team = "secrets: [KEY]\nservices: {a: {run: x, needs: [b], vars: {OWN: 1}}, b: y}";
        for (local, expected) in [
            ("repo: /srv/shop", "1:7: `/srv/shop` is not a git URL"),
            ("vars: {LD_PRELOAD: x}", "1:8: `LD_PRELOAD` cannot be set"),
            ("vars: {KEY: x}", "1:8: `KEY` is in both"),
            ("secrets: [OWN]", "1:11: `OWN` is in both"),
            ("services:\n  b: {needs: [a]}", "2:15: services need each other in a cycle: b → a → b"),
        ] {
            let error = load_files(&[(".project.yaml", team), (".project.local.yaml", local)]).unwrap_err();
            assert!(error.message.contains(&format!(".project.local.yaml:{expected}")), "{error:?}");
        }
    }

    #[test]
    fn valid_files_mean_what_their_author_meant_however_they_were_saved() {
        for case in [cases("every-key.yaml"), cases("valid.yaml")].concat() {
            let mut expected = json!(Project::with_defaults("my-shop", &Defaults::default()));
            let differences: serde_json::Map<String, Value> =
                serde_json::from_str(&expectations(&case).concat()).unwrap();
            expected.as_object_mut().unwrap().extend(differences);
            for text in [case.clone(), format!("\u{feff}{}", case.replace('\n', "\r\n"))] {
                assert_eq!(json!(load_text(&text).unwrap()), expected, "{text}");
            }
        }
    }

    #[test]
    fn invalid_files_get_a_place_a_cause_and_an_excerpt() {
        for case in [cases("invalid.yaml"), cases("invalid-beyond-schema.yaml")].concat() {
            let error = load_text(&case).expect_err(&case);
            assert_eq!((error.kind, error.detail.is_some()), (Kind::Usage, true), "{case}");
            let shown = format!("{}\n{}", error.message, error.hints.join("\n"));
            let expected = expectations(&case);
            assert!(shown.contains(&format!(".project.yaml:{}", expected[0])), "{case}gave: {shown}");
            assert!(expected.iter().all(|line| shown.contains(line)), "{case}gave: {shown}");
        }
    }

    #[test]
    fn defaults_fill_an_empty_file_but_add_no_packs() {
        let defaults = Defaults { cpus: 6, packs: vec!["node".to_owned()], ..Defaults::default() };
        let project = load_made(|file| fs::write(file, "").unwrap(), &defaults).unwrap();
        assert_eq!((project.cpus, project.packs.len()), (6, 0));
        assert_eq!(Project::with_defaults("scratch", &defaults).packs, ["node"]);
    }

    #[test]
    fn a_link_must_lead_to_yaml_inside_the_project() {
        let through = |target: &str| {
            let make = |file: &Path| {
                fs::write(file.with_file_name(target), "name: hunter2").unwrap();
                symlink(target, file).unwrap();
            };
            load_made(make, &Defaults::default())
        };
        assert_eq!(through("vm.yaml").unwrap().name, "hunter2");
        for target in ["../outside.yaml", ".env"] {
            let error = through(target).unwrap_err();
            assert!(error.message.contains("is a link") && !format!("{error:?}").contains("hunter2"), "{error:?}");
        }
    }

    #[test]
    fn what_is_no_small_text_file_is_refused() {
        let fifo = |file: &Path| assert!(std::process::Command::new("mkfifo").arg(file).status().unwrap().success());
        assert!(load_made(fifo, &Defaults::default()).unwrap_err().message.contains("not a regular file"));
        assert!(load_text(b"name: a\n# caf\xe9").unwrap_err().message.ends_with(":2:6: this is not UTF-8 text"));
        assert!(load_text("#".repeat(256 << 10)).is_ok());
        assert!(load_text("é".repeat(256 << 10)).unwrap_err().message.ends_with("larger than 256 KiB"));
    }

    #[test]
    fn a_password_is_refused_and_not_repeated() {
        let error = load_text("repo: https://anna:hunter2@example.com/shop").unwrap_err();
        assert!(error.message.contains(":1:7: ") && !format!("{error:?}").contains("hunter2"), "{error:?}");
    }
}
