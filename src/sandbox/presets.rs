//! What presets stand for in a sandbox, which has no image of its own to learn them from.

use std::collections::{BTreeMap, BTreeSet};

use crate::catalog::Catalog;
use crate::error::Result;
use crate::host::mirrors::Mirrors;
use crate::image::Cache;
use crate::network::allowlist::{Allowlist, Hosts, Presets};
use crate::network::destination::Destination;
use crate::store::Store;

/// Takes the hosts from every cached image and from the host's mirrors. Gives a warning for each empty preset.
pub fn expand(allow: &mut Allowlist, store: &Store, catalog: &Catalog) -> Result<Vec<String>> {
    let hosts = |name: &str| Ok((name.to_owned(), Hosts::of_preset(name, catalog, [])?));
    let mut known: Presets = allow.preset_names().map(hosts).collect::<Result<_>>()?;
    // A service's hosts are built in, so a list of services alone is spared the search.
    if known.values().any(|hosts| hosts.public.is_empty()) {
        let mut learned = learned_hosts(store)?;
        for (name, hosts) in &mut known {
            *hosts = Hosts::of_preset(name, catalog, learned.remove(name).unwrap_or_default())?;
        }
    }
    allow.expand(&known);

    let empty = known.iter().filter(|(_, hosts)| hosts.all().is_empty());
    let warning = |name: &String| {
        let file = store.config_dir.join("presets").join(format!("{name}.yaml"));
        format!(
            "the preset {name} allows nothing yet: `bothy up` learns its hosts while it builds the pack, \
             or list them under `hosts:` in {}",
            file.display()
        )
    };
    Ok(empty.map(|(name, _)| warning(name)).collect())
}

fn learned_hosts(store: &Store) -> Result<BTreeMap<String, BTreeSet<Destination>>> {
    let cache = Cache { store };
    let mut hosts = cache.mirrors(None, &Mirrors::of_host())?;
    for id in cache.build_ids()? {
        for (preset, reached) in cache.build(&id)?.into_iter().flat_map(|build| build.hosts) {
            hosts.entry(preset).or_default().extend(reached);
        }
    }
    Ok(hosts)
}
