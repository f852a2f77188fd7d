//! From a project's `from` to one archive with all that its root is built of.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;
use std::time::Duration;

use serde_json::json;

use super::context::{self, Checkout, Files};
use super::dockerfile::Dockerfile;
use super::places::{self, Grant};
use super::{pulled_dir, registry, release};
use crate::error::{Context, Error, Result};
use crate::host::Arch;
use crate::progress::Progress;
use crate::project::{Container, Origin};
use crate::store::{self, Store};

const KEPT_FOR: Duration = Duration::from_hours(7 * 24);

/// By [`places::repository_of`].
pub type Grants = BTreeMap<String, Grant>;

/// A `from`, as far as the checkout tells.
pub struct Blueprint {
    origin: Origin,
    /// As the project has it.
    text: Option<String>,
    dockerfile: Dockerfile,
    files: Files,
    grants: Grants,
    arch: Arch,
}

impl Blueprint {
    pub fn read(root: &Path, origin: &Origin, grants: Grants, arch: Arch) -> Result<Self> {
        let (text, dockerfile, files) = match origin {
            Origin::Image(name) => {
                (None, Dockerfile::parse(&format!("FROM {name}"), &BTreeMap::new(), None, arch)?, Files::new())
            }
            Origin::Build { dockerfile: path, context, target, args } => {
                let checkout = Checkout::at(root)?;
                let text = checkout.text_of(path)?;
                let dockerfile = Dockerfile::parse(&text, args, target.as_deref(), arch).context(path)?;
                let files = checkout.context(context, (path, &dockerfile))?;
                (Some(text), dockerfile, files)
            }
        };
        Ok(Self { origin: origin.clone(), text, dockerfile, files, grants, arch })
    }

    pub fn images(&self) -> &[String] {
        &self.dockerfile.images
    }

    fn grant(&self, image: &str) -> Option<Grant> {
        self.grants.get(&places::repository_of(image).ok()?).copied()
    }

    /// Registries are asked for the digests that are not `known`.
    pub fn resolve(
        &self,
        known: &BTreeMap<String, String>,
        teachers: Vec<String>,
        progress: &dyn Progress,
    ) -> Result<Container> {
        let resolve = |name: &String| {
            let ask = || {
                progress.step(&format!("Looking up {name}"));
                registry::resolve(name, self.grant(name)).inspect(|_| progress.finish())
            };
            let own = places::parse(name)?.digest().map(str::to_owned);
            Ok((name.clone(), own.or(known.get(name).cloned()).map_or_else(ask, Ok)?))
        };
        let images = self.images().iter().map(resolve).collect::<Result<_>>()?;
        Ok(Container {
            digest: self.digest(&images)?,
            origin: self.origin.clone(),
            dockerfile: self.text.clone(),
            images,
            teachers,
        })
    }

    /// With the grants, or a project that lacks them would find the image in the cache.
    fn digest(&self, digests: &BTreeMap<String, String>) -> Result<String> {
        let image = |name: &String| Ok(json!([places::repository_of(name)?, digests.get(name), self.grant(name)]));
        let images = self.images().iter().map(image).collect::<Result<Vec<_>>>()?;
        let args = if let Origin::Build { args, .. } = &self.origin { Some(args) } else { None };
        Ok(store::digest(&[json!([self.dockerfile.text, args, images, context::digest_of(&self.files)?])
            .to_string()
            .as_bytes()]))
    }

    /// Pulls what the cache lacks, and hands `send` what writes the archive.
    pub fn bundle(
        &self,
        container: &Container,
        store: &Store,
        progress: &dyn Progress,
        send: impl FnOnce(&(dyn Fn(&mut dyn Write) -> Result<()> + Sync)) -> Result<()>,
    ) -> Result<()> {
        let _only_puller = store.on(None).lock("pull", "another pull of an image", progress)?;
        drop_old_layers(&pulled_dir(store));
        let mut pulled = Vec::new();
        for (number, name) in self.images().iter().enumerate() {
            progress.step(&format!("Pulling {name}"));
            let (grant, is_the_base) = (self.grant(name), self.dockerfile.base == Some(number));
            let cache = pulled_dir(store)
                .join(store::digest(&[json!([places::repository_of(name)?, grant]).to_string().as_bytes()]));
            store::create_private_dir(&cache)?;
            let inspect = |lowest: &Path| if is_the_base { release::check_family(lowest) } else { Ok(()) };
            pulled.push(registry::pull((name, &container.images[name], self.arch), grant, &cache, &inspect, progress)?);
        }
        send(&|sink| self.write(container, &pulled, sink))
    }

    /// Image N lies in `images/N`, as the transport `dir` of containers/image has it.
    fn write(&self, container: &Container, pulled: &[registry::Pulled], sink: &mut dyn Write) -> Result<()> {
        let mut archive = tar::Builder::new(sink);
        archive.follow_symlinks(false);
        archive.mode(tar::HeaderMode::Deterministic);
        let mut texts = vec![("Dockerfile".to_owned(), self.dockerfile.text.as_bytes())];
        for (number, image) in pulled.iter().enumerate() {
            texts.push((format!("images/{number}/version"), b"Directory Transport Version: 1.1\n"));
            texts.push((format!("images/{number}/manifest.json"), &image.manifest));
            let folder = Path::new("images").join(number.to_string());
            for blob in std::collections::BTreeSet::from_iter(&image.blobs) {
                archive.append_path_with_name(blob, folder.join(blob.file_name().unwrap_or_default()))?;
            }
        }
        for (path, bytes) in texts {
            let mut header = tar::Header::new_gnu();
            header.set_size(bytes.len() as u64);
            header.set_mode(0o644);
            archive.append_data(&mut header, path, bytes)?;
        }
        self.files
            .iter()
            .try_for_each(|(path, place)| archive.append_path_with_name(place, Path::new("context").join(path)))?;
        if self.digest(&container.images)? != container.digest {
            return Err(
                Error::in_the_way("a file that the Dockerfile copies has just changed").hint("run the command again")
            );
        }
        Ok(archive.finish()?)
    }
}

fn drop_old_layers(folder: &Path) {
    let files = walkdir::WalkDir::new(folder).min_depth(2).into_iter().flatten();
    let age = |file: &walkdir::DirEntry| file.metadata().ok()?.modified().ok()?.elapsed().ok();
    // One that stays only takes room.
    files.filter(|file| age(file).is_some_and(|age| age > KEPT_FOR)).for_each(|file| drop(store::remove(file.path())));
}
