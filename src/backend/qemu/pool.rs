//! The pool of qcow2 layers. Backing paths are relative, so the pool can be moved or copied whole.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::backend::qcow2::{EXTENSION, Header};
use crate::error::Result;
use crate::host::process::run;
use crate::host::programs::Program;
use crate::size::Bytes;
use crate::store::{self, Store};

pub const FOLDER: &str = "pool";

pub fn file_name(layer: &str) -> String {
    format!("{layer}{EXTENSION}")
}

fn draft_of(layer: &str) -> String {
    format!("{layer}-draft")
}

#[derive(serde::Deserialize)]
struct Range {
    depth: u64,
    data: bool,
}

pub struct Pool {
    folder: PathBuf,
}

impl Pool {
    pub fn new(store: &Store) -> Self {
        Self { folder: store.state_dir.join(FOLDER) }
    }

    pub fn path(&self, layer: &str) -> PathBuf {
        self.folder.join(file_name(layer))
    }

    pub fn layers(&self) -> Result<Vec<String>> {
        let files = store::names_in(&self.folder)?;
        Ok(files.iter().filter_map(|file| file.strip_suffix(EXTENSION)).map(str::to_owned).collect())
    }

    /// With what an interrupted `rebase` has left of it.
    pub fn delete(&self, layer: &str) -> Result<()> {
        store::remove(&self.path(&draft_of(layer))).and_then(|()| store::remove(&self.path(layer)))
    }

    pub fn import(&self, layer: &str, image: &Path) -> Result<()> {
        let mut convert = self.qemu_img()?;
        run(convert.args(["convert", "-t", "writeback", "-O", "qcow2"]).arg(image).arg(file_name(layer))).text()?;
        Ok(())
    }

    pub fn take_in(&self, layer: &str, file: &Path, parent: Option<&str>) -> Result<()> {
        let mut rename_parent = self.qemu_img()?;
        if let Some(parent) = parent.map(file_name)
            && Header::read(file)?.backing_file.as_ref() != Some(&parent)
        {
            run(rename_parent.args(["rebase", "-qu", "-f", "qcow2", "-F", "qcow2", "-b", &parent]).arg(file)).text()?;
        }
        fs_err::rename(file, self.path(layer))?;
        Ok(fs_err::File::open(&self.folder)?.sync_all()?)
    }

    /// A new top layer, no smaller than its parent.
    pub fn create(&self, layer: &str, parent: Option<&str>, mut size: Bytes) -> Result<()> {
        let mut create = self.qemu_img()?;
        create.args(["create", "-q", "-f", "qcow2"]);
        if let Some(parent) = parent {
            size = size.max(self.header(parent)?.size);
            create.args(["-u", "-F", "qcow2", "-b", &file_name(parent)]);
        }
        run(create.arg(file_name(layer)).arg(size.0.to_string())).text().map(drop)
    }

    pub fn grow(&self, layer: &str, size: Bytes) -> Result<()> {
        if self.header(layer)?.size < size {
            run(self.qemu_img()?.args(["resize", "-q", "-f", "qcow2", &file_name(layer), &size.0.to_string()]))
                .text()?;
        }
        Ok(())
    }

    /// Copies into a new layer that no guest has open all that lies between it and `base`.
    pub fn rebase(&self, layer: &str, base: Option<&str>) -> Result<()> {
        // In place, the new parent's name could reach the disk before the copies do.
        let (draft, mut rebase) = (draft_of(layer), self.qemu_img()?);
        // The `qemu-img` of a killed bothy may still write to an earlier one.
        store::remove(&self.path(&draft))?;
        fs_err::copy(self.path(layer), self.path(&draft))?;
        rebase.args(["rebase", "-q", "-f", "qcow2", "-b", &base.map(file_name).unwrap_or_default()]);
        rebase.args(base.map(|_| ["-F", "qcow2"]).into_iter().flatten());
        let rebased = run(rebase.arg(file_name(&draft))).limit(super::layers::MERGE_LIMIT).text();
        let placed = rebased
            .and_then(|_| store::flush(&self.path(&draft)))
            .and_then(|()| self.take_in(layer, &self.path(&draft), None));
        placed.and(store::remove(&self.path(&draft)))
    }

    /// Whether, by its file, a layer has any data from the `count` layers below it. A guest may have it open.
    pub fn reads_from_next(&self, layer: &str, count: u64) -> Result<bool> {
        let map =
            run(self.qemu_img()?.args(["map", "-U", "-f", "qcow2", "--output=json", &file_name(layer)])).text()?;
        let ranges: Vec<Range> = serde_json::from_str(&map)?;
        Ok(ranges.iter().any(|range| range.data && (1..=count).contains(&range.depth)))
    }

    /// None too for a layer that an interrupted operation has yet to write, or whose header is destroyed.
    pub fn parent(&self, layer: &str) -> Result<Option<String>> {
        let header = if self.path(layer).exists() { Header::read_if_qcow2(&self.path(layer))? } else { None };
        Ok(header.and_then(|header| header.backing_file).map(|file| file.trim_end_matches(EXTENSION).to_owned()))
    }

    fn header(&self, layer: &str) -> Result<Header> {
        Header::read(&self.path(layer))
    }

    fn qemu_img(&self) -> Result<Command> {
        store::create_private_dir(&self.folder)?;
        let mut command = Program::QemuImg.command()?;
        command.current_dir(&self.folder);
        Ok(command)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_draft_of_a_killed_merge_is_listed_and_goes_with_its_layer() {
        let folder = tempfile::tempdir().unwrap();
        let pool = Pool { folder: folder.path().to_owned() };
        ["one", &draft_of("one"), "two"].iter().for_each(|layer| fs_err::write(pool.path(layer), "").unwrap());
        assert_eq!(pool.layers().unwrap().len(), 3);
        pool.delete("one").unwrap();
        assert_eq!(pool.layers().unwrap(), ["two"]);
    }
}
