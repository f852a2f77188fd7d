//! Ordering a recipe's packs so that the fewest have to be built.
//!
//! A set of packs has the key that it has in the usual order, in whatever order it is built.

use std::collections::BTreeSet;

use super::{Cache, Recipe};
use crate::error::Result;

impl Recipe {
    /// Begins with the largest set of its packs that is cached.
    pub fn resting_on(mut self, cache: Cache) -> Result<Self> {
        let cached_depth = cache.cached_depth(&self)?;
        if self.movable.len() < 2 || cached_depth >= self.movable.end {
            return Ok(self);
        }
        let (mut first, start) = (BTreeSet::new(), self.movable.start);
        for key in cache.keys()? {
            let chain = cache.current(&key)?.map(|build| cache.ancestry(&build.id)).transpose()?.unwrap_or_default();
            let names = BTreeSet::from_iter(chain.into_iter().rev().skip(start).map(|build| build.name));
            if names.len() > first.len() && self.key_of(&names)? == key {
                first = names;
            }
        }
        let mut order = Vec::from_iter(self.layers[self.movable.clone()].iter().map(|layer| layer.name.clone()));
        order.sort_by_key(|name| !first.contains(name));
        let keys = (1..=order.len()).map(|count| self.key_of(&order[..count].iter().cloned().collect()));
        let (keys, movable) = (keys.collect::<Result<Vec<_>>>()?, &mut self.layers[self.movable.clone()]);
        movable.sort_by_key(|layer| !first.contains(&layer.name));
        movable.iter_mut().zip(keys).for_each(|(layer, key)| layer.key = key);
        Ok(self)
    }

    fn key_of(&self, names: &BTreeSet<String>) -> Result<String> {
        let mut chosen = self.layers[self.movable.clone()].iter().filter(|layer| names.contains(&layer.name));
        chosen.try_fold(self.layers[self.movable.start - 1].key.clone(), |key, layer| self.key_on(&key, &layer.work))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::backend::Hypervisor;
    use crate::catalog::Catalog;
    use crate::image::{Build, Contents};
    use crate::settings::{BackendKind, BaseSource, Sources};
    use crate::store::{self, Store};

    fn recipe(packs: &str) -> Recipe {
        let packs = packs.split(' ').map(str::to_owned).collect();
        let contents = Contents { base: "debian-13".into(), packs, apt: vec!["sl".into()], ..Contents::default() };
        let sources = Sources { base: BaseSource::Bootstrap, mise: None };
        Recipe::new(contents, (BackendKind::Qemu, Hypervisor::Qemu), &sources, &Catalog::builtin()).unwrap()
    }

    /// Returns the layers that had to be built.
    fn build(cache: Cache, packs: &str) -> String {
        let ordered = recipe(packs).resting_on(cache).unwrap();
        assert_eq!(ordered.key(), recipe(packs).key());
        let (cached, missing) = ordered.layers.split_at(cache.cached_depth(&ordered).unwrap());
        let mut parent = cached.last().map(|layer| cache.current(&layer.key).unwrap().unwrap().id);
        for layer in missing {
            let build = json!({
                "id": store::new_id(), "key": layer.key, "name": layer.name, "backend": "qemu", "parent": parent,
                "disk": "", "created": jiff::Timestamp::now(), "hosts": {}, "complete": true,
            });
            let build: Build = serde_json::from_value(build).unwrap();
            cache.publish(&build).unwrap();
            parent = Some(build.id);
        }
        Vec::from_iter(missing.iter().map(|layer| &*layer.name)).join(" ")
    }

    #[test]
    fn a_further_pack_is_the_only_one_built() {
        let home = tempfile::tempdir().unwrap();
        let cache = Cache { store: &Store::under(home.path()) };
        assert_eq!(build(cache, "python"), "debian-13 core python apt");
        assert_eq!(build(cache, "postgres python"), "postgres apt");
        assert_eq!(build(cache, "build node postgres python"), "build node apt");
        assert_eq!(build(cache, "postgres redis"), "postgres redis apt");
        assert_eq!(build(cache, "postgres python"), "");
    }
}
