//! Carries out a plan on the host, without asking the guest anything more.

use std::collections::BTreeSet;
use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use super::{BackPlan, Edit};
use crate::error::{Context, Error, Result};
use crate::protocol::workspace::Found;
use crate::workspace::Workspace;
use crate::workspace::content::{Content, FileKind};
use crate::workspace::scan::{Scan, metadata_if_present, obstacle};

impl Workspace<'_> {
    /// Changes nothing if one of the plan's files has changed on the host since.
    pub fn apply_back(&self, checkout: &Path, plan: BackPlan) -> Result<()> {
        let mut sent = self.record(checkout)?;
        let top = sent.host_top(checkout)?;
        for edit in &plan.edits {
            if Content::read(&top, &edit.path)? != edit.on_host {
                let error = Error::in_the_way(format!("{} has changed since the edits were shown", edit.name));
                return Err(error.hint("run `bothy sync --back` again"));
            }
        }

        let (deletions, writes): (Vec<_>, Vec<_>) = plan.edits.iter().partition(|edit| edit.is_deletion());
        let needed = writes.iter().flat_map(|edit| edit.path.ancestors().skip(1));
        let needed: BTreeSet<_> = needed.chain(Path::new(&sent.subfolder).ancestors()).collect();
        for edit in deletions {
            fs_err::remove_file(top.join(&edit.path))?;
            for folder in edit.path.ancestors().skip(1).take_while(|folder| !needed.contains(folder)) {
                if std::fs::remove_dir(top.join(folder)).is_err() {
                    break;
                }
            }
        }
        writes.iter().try_for_each(|edit| write(&top, edit, plan.downloads.path()).context(&edit.name))?;

        // A file that the host ignores stays off the record, or the next sync would take it for deleted.
        let scan = Scan::of(&top, plan.downloads.path())?;
        for edit in &plan.edits {
            let stamp = scan.files.get(edit.path.as_os_str()).map(|stamp| stamp.size_only());
            sent.agree(&edit.path, stamp.and(edit.in_guest.content()), stamp.unwrap_or_default());
        }
        sent.save(&self.record_path(self.name()))
    }
}

/// Renames into place, which replaces a link instead of following it.
fn write(top: &Path, edit: &Edit, downloads: &Path) -> Result<()> {
    // Where names ignore case, an earlier edit may have made a link under another spelling.
    if obstacle(top, &edit.path).is_some() {
        return Err(Error::in_the_way("a link or file is on its path"));
    }
    let place = top.join(&edit.path);
    let folder = place.parent().unwrap_or(top);
    fs_err::create_dir_all(folder)?;
    let mut builder = tempfile::Builder::new();
    builder.prefix(".bothy-");
    let temporary = match &edit.in_guest {
        Found::Link(target) => {
            builder.make_in(folder, |path| std::os::unix::fs::symlink(target, path))?.into_temp_path()
        }
        Found::File(content) => {
            let is_executable = content.kind == FileKind::Executable;
            builder.permissions(Permissions::from_mode(if is_executable { 0o777 } else { 0o666 }));
            let mut file = builder.tempfile_in(folder)?;
            if let Some(earlier) = metadata_if_present(&place)?.filter(|metadata| metadata.is_file()) {
                let mode = earlier.permissions().mode() & 0o666;
                let may_run = if is_executable { 0o100 | (mode & 0o444) >> 2 } else { 0 };
                file.as_file().set_permissions(Permissions::from_mode(mode | may_run))?;
            }
            io::copy(&mut fs_err::File::open(downloads.join(hex::encode(content.digest)))?, &mut file)?;
            file.into_temp_path()
        }
        _ => return Ok(()),
    };
    Ok(temporary.persist(place).map_err(|error| error.error)?)
}
