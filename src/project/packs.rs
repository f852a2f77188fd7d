//! The packs that a project brings in `.bothy/packs/`. They are as untrusted as its file.

use std::collections::BTreeSet;
use std::io::Read;
use std::path::Path;

use super::rules;
use crate::catalog::{Catalog, Pack, PackManifest, as_typed};
use crate::error::{Error, Result, unknown_name};
use crate::yaml::Document;

pub const FOLDER: &str = ".bothy/packs";
/// For all their files together. They are shown in plans, and kept in the VM's record.
const MAX_BYTES: u64 = 48 << 10;

/// The packs that a project names, with all that its own ones need.
pub(super) struct Packs<'a> {
    /// Built in, or the user's.
    pub known: BTreeSet<String>,
    /// Each after those that it needs.
    pub brought: Vec<Pack>,
    root: &'a Path,
    catalog: &'a Catalog,
    room: u64,
}

impl<'a> Packs<'a> {
    /// `root` is canonical.
    pub fn new(root: &'a Path, catalog: &'a Catalog) -> Self {
        Self { known: BTreeSet::new(), brought: Vec::new(), root, catalog, room: MAX_BYTES }
    }

    /// `place` points an error about the name itself at where it stands.
    pub fn add(&mut self, name: &str, place: &dyn Fn(Error) -> Error) -> Result<()> {
        self.add_needed(name, place, &mut Vec::new())
    }

    fn add_needed(&mut self, name: &str, place: &dyn Fn(Error) -> Error, needed_by: &mut Vec<String>) -> Result<()> {
        if self.known.contains(name) || self.brought.iter().any(|pack| pack.name == name) {
            return Ok(());
        }
        let (known, brought) = (self.catalog.pack_names(), names_in(self.root));
        match (known.contains(name), brought.contains(name)) {
            (true, false) => self.known.extend([name.to_owned()]),
            (false, false) => return Err(place(unknown_name("pack", name, known.union(&brought)))),
            (true, true) => {
                let error = Error::usage(format!("{FOLDER}/{name} cannot take the place of the pack `{name}`"));
                return Err(place(error.hint("give the project's pack another name")));
            }
            (false, true) if needed_by.iter().any(|other| other == name) => {
                let circle = needed_by.join(", ");
                return Err(place(Error::usage(format!("packs need each other in a cycle: {circle}, {name}"))));
            }
            (false, true) => {
                rules::PACK_NAME.check(name).map_err(place)?;
                let (pack, document) = self.read(name)?;
                needed_by.push(name.to_owned());
                for (index, need) in pack.manifest.needs.iter().enumerate() {
                    self.add_needed(need, &|error| document.at(&["needs", &index.to_string()], error), needed_by)?;
                }
                needed_by.pop();
                self.brought.push(pack);
            }
        }
        Ok(())
    }

    fn read(&mut self, name: &str) -> Result<(Pack, Document)> {
        let file = |file: &str| self.root.join(FOLDER).join(name).join(file);
        let [manifest, install, check, probe] = ["pack.yaml", "install.sh", "check.sh", "probe.sh"].map(file);
        let text =
            self.text_of(&manifest)?.ok_or_else(|| Error::usage(format!("{} is missing", manifest.display())))?;
        // Even an empty one takes room, which bounds their number.
        self.room = self.room.saturating_sub(256);
        let document = Document::parse(&text, &manifest)?;
        let mut keys = check_manifest(&document)?;
        keys.check(&manifest)?;
        if probe.symlink_metadata().is_ok() {
            return Err(no_preset().context(probe.display()));
        }
        // It is no part of what is built, and so no reason to rebuild.
        keys.description.clear();
        let (install, check) = (self.text_of(&install)?, self.text_of(&check)?);
        Ok((Pack { name: name.to_owned(), manifest: keys, install, check, ..Pack::default() }, document))
    }

    /// What is read here reaches the guest and the user's screen, so no link may lead it to the host's own files.
    fn text_of(&mut self, file: &Path) -> Result<Option<String>> {
        let Ok(found) = file.symlink_metadata() else { return Ok(None) };
        let refusal = |why: &str| Error::usage(format!("{} {why}", file.display()));
        if !found.is_file() || fs_err::canonicalize(file)? != file {
            return Err(refusal("must be a plain file, with no link on the way to it"));
        }
        let too_large = || refusal(&format!("takes the project's packs past {} KiB", MAX_BYTES >> 10));
        self.room = self.room.checked_sub(found.len().max(1)).ok_or_else(too_large)?;
        let mut text = String::new();
        let read = fs_err::File::open(file)?.take(found.len()).read_to_string(&mut text);
        read.map_err(|_| refusal("is not UTF-8 text"))?;
        rules::check_no_nul(&text).map_err(|error| error.context(file.display()))?;
        Ok(Some(as_typed(&text)))
    }
}

/// Of the packs that a project has, whether or not it names them.
pub fn names_in(root: &Path) -> BTreeSet<String> {
    let folders = root.join(FOLDER).read_dir().into_iter().flatten().flatten().filter(|entry| entry.path().is_dir());
    folders.filter_map(|entry| entry.file_name().into_string().ok()).filter(|name| !name.starts_with('.')).collect()
}

fn no_preset() -> Error {
    Error::usage("a project's pack cannot teach a preset").hint("list the hosts that it needs in `network.allow`")
}

fn check_manifest(document: &Document) -> Result<PackManifest> {
    let keys: PackManifest = document.typed()?;
    if keys.preset.is_some() {
        return Err(document.at_key(&["preset"], no_preset()));
    }
    document.each(&["apt"], &keys.apt, rules::check_apt_name)?;
    document.each(&["services"], &keys.services, |unit| rules::UNIT_NAME.check(unit))?;
    document.each(&["locked_services"], &keys.locked_services, |unit| rules::UNIT_NAME.check(unit))?;
    document.each(&["state"], &keys.state, |folder| rules::STATE_FOLDER.check(folder))?;
    for (tool, version) in &keys.tools {
        rules::check_tool(tool, version).map_err(|error| document.at_key(&["tools", tool], error))?;
    }
    for account in keys.accounts.keys() {
        rules::PACK_NAME.check(account).map_err(|error| document.at_key(&["accounts", account], error))?;
    }
    Ok(keys)
}

/// Cuts a project's pack down to what its file could ask for as well. Returns what it has lost.
pub(super) fn without_root(pack: &mut Pack) -> Vec<&'static str> {
    let PackManifest { needs, apt, tools, accounts, state, services, locked_services, .. } =
        std::mem::take(&mut pack.manifest);
    pack.manifest = PackManifest { needs, apt, tools, ..PackManifest::default() };
    let parts = [
        ("install.sh", pack.install.take().is_some()),
        // The user of a build has sudo.
        ("check.sh", pack.check.take().is_some()),
        ("accounts", !accounts.is_empty()),
        ("state", !state.is_empty()),
        ("services", !services.is_empty()),
        ("locked_services", !locked_services.is_empty()),
    ];
    parts.into_iter().filter_map(|(part, was_there)| was_there.then_some(part)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::project::load::tests::load_files;

    const FILE: (&str, &str) = (".project.yaml", "packs: [app]");

    #[test]
    fn a_projects_packs_come_after_what_they_need_however_they_were_saved() {
        let mut project = load_files(&[
            FILE,
            (".bothy/packs/app/pack.yaml", "\u{feff}needs: [lib]\r\napt: [sl]\r\nservices: [app.service]\r\n"),
            (".bothy/packs/app/install.sh", "\u{feff}true\r\n"),
            (".bothy/packs/lib/pack.yaml", "needs: [python]"),
            (".bothy/packs/unnamed/pack.yaml", "not: read"),
        ])
        .unwrap();
        assert_eq!(
            (project.packs.join(" "), project.pack_names().join(" ")),
            ("python".into(), "app lib python".into())
        );
        let [lib, app] = &project.brought_packs[..] else { panic!("{project:?}") };
        assert_eq!((&*lib.name, app.install.as_deref()), ("lib", Some("true\n")));

        assert_eq!(
            project.suit_the_lock(),
            ["under the lock, the project's pack app does without install.sh, services"]
        );
        let app = &project.brought_packs[1];
        assert_eq!((&app.install, app.manifest.services.len(), &*app.manifest.apt[0]), (&None, 0, "sl"));
    }

    #[test]
    fn they_get_no_more_than_the_file_could() {
        let large = "#".repeat(MAX_BYTES as usize);
        for (file, text, expected) in [
            ("app/pack.yaml", "preset: npm", "pack.yaml:1:1: a project's pack cannot teach a preset"),
            ("app/probe.sh", "", "cannot teach a preset"),
            ("app/pack.yaml", "apt: [sudo-]", "pack.yaml:1:7: `sudo-` is not"),
            ("app/pack.yaml", "tools: {a: 'path:/x'}", "is not a version"),
            ("app/pack.yaml", "state: [/home/dev/x]", "state folder"),
            ("app/pack.yaml", "needs: [app]", "in a cycle: app, app"),
            ("app/pack.yaml", "needs: [../app]", "there is no pack named"),
            ("node/pack.yaml", "", "cannot take the place of the pack `node`"),
            ("app/install.sh", &large, "past 48 KiB"),
        ] {
            let files = [FILE, (".bothy/packs/app/pack.yaml", "needs: [node]"), (&format!("{FOLDER}/{file}"), text)];
            let error = load_files(&files).unwrap_err();
            assert!(error.message.contains(expected), "{expected}: {error:?}");
        }
    }

    #[test]
    fn no_link_leads_them_to_the_hosts_files() {
        for (link, target) in [("app/install.sh", "../../../.env"), ("app", "../../elsewhere")] {
            let dir = tempfile::tempdir().unwrap();
            let root = dir.path().canonicalize().unwrap();
            let script = "mkdir -p .bothy/packs/app elsewhere; echo hunter2 | tee .env elsewhere/pack.yaml
                cd .bothy/packs; touch app/pack.yaml; rm -rf \"$0\"; ln -s \"$1\" \"$0\"";
            let mut sh = std::process::Command::new("sh");
            crate::host::process::run(sh.args(["-ec", script, link, target]).current_dir(&root)).text().unwrap();
            let error = Packs::new(&root, &Catalog::builtin()).add("app", &|error| error).unwrap_err();
            assert!(error.message.contains("no link") && !format!("{error:?}").contains("hunter2"), "{error:?}");
        }
    }
}
