//! Claude Desktop's ssh connections: `sshConfigs` in `~/.claude/settings.json`, edited in place.

use std::io::ErrorKind;
use std::path::PathBuf;

use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstInputValue, CstObject, CstRootNode};
use serde_json::Value;

use crate::error::{Error, Result};
use crate::host::{files, home};

const LIST: &str = "sshConfigs";
const FOLDER: &str = "startDirectory";
const ID_PREFIX: &str = "bothy-";
const BOM: &str = "\u{feff}";

pub struct Connection {
    pub vm: String,
    pub host: String,
    pub folder: String,
}

pub struct SshList {
    pub file: PathBuf,
    has_bom: bool,
    document: CstRootNode,
}

impl SshList {
    /// Fails for a file that could not be written back without a guess.
    pub fn read() -> Result<Self> {
        let file = home::folder()?.join(".claude/settings.json");
        let refuse = |why: &str| {
            Error::usage(format!("{} is left as it is: {why}", file.display())).hint("mend it, and run this again")
        };
        let bytes = match fs_err::read(&file) {
            Err(error) if error.kind() == ErrorKind::NotFound && !file.is_symlink() => Vec::new(),
            bytes => bytes?,
        };
        let saved = String::from_utf8(bytes).map_err(|_| refuse("it is not UTF-8"))?;
        let text = Some(saved.trim_start_matches(BOM)).filter(|text| !text.trim().is_empty()).unwrap_or("{}\n");

        let settings: Value =
            serde_json::from_str(text).map_err(|error| refuse(&format!("it is not valid JSON: {error}")))?;
        if !settings.is_object() || settings.get(LIST).is_some_and(|list| !list.is_array()) {
            return Err(refuse(&format!("it has to be an object, and `{LIST}` a list")));
        }
        let document =
            CstRootNode::parse(text, &ParseOptions::default()).map_err(|error| refuse(&error.to_string()))?;
        let keys = document.object_value_or_set().properties().into_iter().filter_map(|property| property.name());
        if keys.filter(|key| key.decoded_value().is_ok_and(|key| key == LIST)).count() > 1 {
            return Err(refuse(&format!("it has `{LIST}` twice")));
        }
        Ok(Self { has_bom: saved.starts_with(BOM), file, document })
    }

    /// Makes bothy's entries match `wanted`, but for those of the VMs in `spared`. Says what it changed.
    pub fn sync(&self, wanted: &[Connection], spared: &[String]) -> Result<Vec<String>> {
        let settings = self.document.object_value_or_set();
        let (mut changes, mut missing) = (Vec::new(), Vec::from_iter(wanted));
        let entries = settings.array_value(LIST).map(|list| list.elements()).unwrap_or_default();
        for entry in entries.iter().filter_map(|entry| entry.as_object()) {
            let Some(vm) = vm_of(&entry) else { continue };
            missing.retain(|connection| connection.vm != vm);
            match wanted.iter().find(|connection| connection.vm == vm) {
                Some(connection) if text_of(&entry, FOLDER).as_ref() == Some(&connection.folder) => {}
                Some(connection) => {
                    let folder = CstInputValue::String(connection.folder.clone());
                    match entry.get(FOLDER) {
                        Some(property) => property.set_value(folder),
                        None => drop(entry.append(FOLDER, folder)),
                    }
                    changes.push(format!("updated {vm}"));
                }
                None if spared.contains(&vm) => {}
                None => {
                    entry.remove();
                    changes.push(format!("removed {vm}"));
                }
            }
        }
        for connection in missing {
            settings.array_value_or_set(LIST).append(connection.entry());
            changes.push(format!("added {}", connection.vm));
        }
        if !changes.is_empty() {
            self.write()?;
        }
        Ok(changes)
    }

    fn write(&self) -> Result<()> {
        // People keep it among their dotfiles, behind a link.
        let file = self.file.canonicalize().unwrap_or_else(|_| self.file.clone());
        let permissions = file.metadata().ok().map(|metadata| metadata.permissions());
        files::replace(&file, format!("{}{}", if self.has_bom { BOM } else { "" }, self.document).as_bytes())?;
        Ok(permissions.map_or(Ok(()), |permissions| fs_err::set_permissions(&file, permissions))?)
    }
}

impl Connection {
    fn entry(&self) -> CstInputValue {
        let fields = [
            ("id", format!("{ID_PREFIX}{}", self.vm)),
            ("name", format!("{} (bothy)", self.vm)),
            ("sshHost", self.host.clone()),
            (FOLDER, self.folder.clone()),
        ];
        CstInputValue::Object(fields.map(|(key, text)| (key.to_owned(), CstInputValue::String(text))).into())
    }
}

/// An entry is bothy's only if its id and its host both name the same VM.
fn vm_of(entry: &CstObject) -> Option<String> {
    let vm = text_of(entry, "id")?.strip_prefix(ID_PREFIX)?.to_owned();
    (text_of(entry, "sshHost")?.strip_suffix(".bothy")? == vm).then_some(vm)
}

fn text_of(entry: &CstObject, key: &str) -> Option<String> {
    entry.get(key)?.value()?.as_string_lit()?.decoded_value().ok()
}
