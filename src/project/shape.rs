//! Shapes: names for the sizes that people pick most.

use std::collections::BTreeMap;

use super::Defaults;
use crate::error::{Result, unknown_name};
use crate::size::{Bytes, Size};

pub type Shapes = BTreeMap<String, Size>;

pub fn built_in_shapes() -> Shapes {
    let shapes = [("small", 1, 2, 10), ("medium", 2, 4, 20), ("large", 4, 8, 40), ("xlarge", 8, 16, 80)];
    let size = |cpus, memory, disk| Size { cpus, memory: Bytes::gib(memory), disk: Bytes::gib(disk) };
    shapes.map(|(name, cpus, memory, disk)| (name.to_owned(), size(cpus, memory, disk))).into()
}

pub fn shape(shapes: &Shapes, name: &str) -> Result<Size> {
    shapes.get(&name.trim().to_lowercase()).copied().ok_or_else(|| unknown_name("shape", name, shapes.keys()))
}

impl Defaults {
    pub fn size(&self) -> Size {
        Size { cpus: self.cpus, memory: self.memory, disk: self.disk }
    }
}
