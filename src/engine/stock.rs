//! Copying images between the engines of one cluster, over its own network. The client only carries the offer.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufReader, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::paper::{Notes, read_notes, write_notes};
use super::sweep::with_backing;
use super::{FINISH_COMMAND, Machines};
use crate::backend::Backend;
use crate::error::{Context, Error, Result};
use crate::host::counted::Counted;
use crate::host::{locked, wait};
use crate::image::{self, Build};
use crate::progress::Progress;
use crate::protocol::tree::{BUFFER_BYTES, Reader, Writer};
use crate::settings::BackendKind;
use crate::size::Size;
use crate::store;

/// A pod's own address.
pub const ADDRESS_VARIABLE: &str = "BOTHY_POD_ADDRESS";
/// For an offer to be taken up, and for each read and write.
const LIMIT: Duration = Duration::from_secs(120);
const MAX_ORDER_BYTES: u64 = 1 << 20;

#[derive(Deserialize, Serialize)]
pub enum Goods {
    /// With those below it, and with its saved memory of this size.
    Build { id: String, size: Size },
    /// The cached setups that have yet to be finished.
    NewSetups,
}

/// Good for one connection.
#[derive(Deserialize, Serialize)]
pub struct Offer {
    address: SocketAddr,
    ticket: String,
    /// The key that the images let in, by the name of its file.
    keys: Notes,
    /// Each after the one that it rests on.
    lots: Vec<Lot>,
}

/// One folder of the cache, with the disks that it needs.
#[derive(Deserialize, Serialize)]
struct Lot {
    build: Build,
    /// The id and the fit of saved memory.
    memory: Option<(String, String)>,
    /// With the bytes of each.
    disks: BTreeMap<String, u64>,
    bytes: u64,
}

impl Offer {
    pub fn image_keys(&self) -> Vec<String> {
        self.lots.iter().map(|lot| lot.build.key.clone()).collect()
    }
}

impl Lot {
    fn name(&self) -> &str {
        self.memory.as_ref().map_or(&self.build.id, |(id, _)| id)
    }

    fn folder(&self, machines: &Machines) -> PathBuf {
        let (cache, build) = (machines.cache(), &self.build.id);
        self.memory.as_ref().map_or_else(|| cache.build_dir(build), |(id, _)| cache.memory_dir(build, id))
    }
}

/// `None` outside a cluster.
pub(super) fn own_address() -> Option<IpAddr> {
    std::env::var(ADDRESS_VARIABLE).ok()?.parse().ok()
}

fn backend_of(machines: &Machines) -> &dyn Backend {
    machines.host.backend(BackendKind::Qemu)
}

fn keys_of(machines: &Machines) -> PathBuf {
    machines.store.state_dir.join("keys")
}

fn files_in(folder: &Path) -> Result<Vec<PathBuf>> {
    Ok(store::names_in(folder)?.iter().map(|name| folder.join(name)).filter(|path| path.is_file()).collect())
}

fn lots_of(machines: &Machines, goods: &Goods) -> Result<Vec<Lot>> {
    let (cache, backend, mut lots) = (machines.cache(), backend_of(machines), Vec::new());
    let mut add = |build: &Build, memory, disks: &[String]| -> Result<()> {
        let weighed = |disk: String| (disk.clone(), store::disk_use(&backend.disk_path(&disk)));
        let disks = with_backing(backend, disks)?.into_iter().map(weighed).collect();
        let lot = Lot { build: build.clone(), memory, disks, bytes: 0 };
        lots.push(Lot { bytes: files_in(&lot.folder(machines))?.iter().map(|it| store::disk_use(it)).sum(), ..lot });
        Ok(())
    };
    match goods {
        Goods::NewSetups => {
            machines.setups()?.iter().filter(|it| !it.complete).try_for_each(|it| add(it, None, &it.disks()))?
        }
        Goods::Build { id, size } => {
            let builds = cache.ancestry(id)?;
            let top = builds.first().ok_or_else(|| Error::in_the_way("the image was removed meanwhile"))?;
            builds.iter().rev().try_for_each(|build| add(build, None, &build.disks()))?;
            for saved in cache.memory_ids(id)?.iter().filter_map(|memory| cache.memory(id, memory).ok().flatten()) {
                if let Some(fit) = saved.fit.filter(|_| saved.size == *size) {
                    add(top, Some((saved.id, fit)), &[saved.system_disk, saved.data_disk])?;
                }
            }
            // Nothing else here ever ends an `up`.
            let recipes = Vec::from_iter(locked(&machines.recipes).values().cloned());
            for recipe in recipes.iter().filter(|recipe| builds.iter().any(|build| build.key == recipe.key())) {
                image::refresh_in_background(cache, recipe, *size, machines.settings.refresh_days)?;
            }
        }
    }
    Ok(lots)
}

pub(super) fn offer(machines: &Machines, goods: &Goods) -> Result<Offer> {
    let listener = TcpListener::bind((own_address().ok_or_else(|| Error::failed("this is no pod"))?, 0))?;
    let (lots, ticket) = (lots_of(machines, goods)?, uuid::Uuid::new_v4().to_string());
    let mut shelf = BTreeMap::new();
    for lot in &lots {
        shelf.insert(lot.name().to_owned(), files_in(&lot.folder(machines))?);
        shelf.extend(lot.disks.keys().map(|disk| (disk.clone(), vec![backend_of(machines).disk_path(disk)])));
    }
    let offer =
        Offer { address: listener.local_addr()?, ticket: ticket.clone(), keys: read_notes(&keys_of(machines))?, lots };
    std::thread::spawn(move || hand_over(&listener, &ticket, &shelf));
    Ok(offer)
}

/// Sends the entries of the shelf that are asked for, each as a folder.
fn hand_over(listener: &TcpListener, ticket: &str, shelf: &BTreeMap<String, Vec<PathBuf>>) -> Result<()> {
    listener.set_nonblocking(true)?;
    let (wanted, (admit, admitted)) = (store::digest(&[ticket.as_bytes()]), mpsc::channel());
    let stream = wait::until("the offer to be taken up", LIMIT, || {
        // Any pod can connect, and must not keep the one with the ticket waiting.
        if let Ok((stream, _)) = listener.accept() {
            let (mut shown, wanted, admit) = (vec![0; ticket.len()], wanted.clone(), admit.clone());
            stream.set_nonblocking(false).and_then(|()| stream.set_read_timeout(Some(LIMIT)))?;
            let mut is_right = move |mut stream: &TcpStream| {
                stream.read_exact(&mut shown).is_ok() && store::digest(&[&shown]) == wanted
            };
            std::thread::spawn(move || is_right(&stream).then(|| admit.send(stream)));
        }
        Ok(admitted.try_recv().ok())
    })?;
    stream.set_write_timeout(Some(LIMIT))?;
    let (wanted, mut tree): (BTreeSet<String>, _) =
        (serde_json::from_reader(BufReader::new(&stream).take(MAX_ORDER_BYTES))?, Writer::new(&stream));
    for (name, files) in shelf.iter().filter(|(name, _)| wanted.contains(*name)) {
        tree.add(&crate::protocol::tree::Entry::Folder { path: name.into(), mode: 0o700 })?;
        files
            .iter()
            .try_for_each(|file| tree.add_path(&Path::new(name).join(file.file_name().unwrap_or_default()), file))?;
    }
    Ok(tree.finish().map(drop)?)
}

/// Takes what this engine lacks. One that is `to_run` a VM of that size takes only the memory that fits it.
pub(super) fn fetch(machines: &Machines, offer: &Offer, to_run: Option<Size>, progress: &dyn Progress) -> Result<()> {
    let (cache, backend) = (machines.cache(), backend_of(machines));
    let _only_fetcher = machines.store.lock("fetch", "another copy of an image", progress)?;
    let own_fit = to_run.map(|size| image::fit_of(backend.memory(), size)).transpose()?;
    let is_wanted = |lot: &&Lot| match &lot.memory {
        Some((_, fit)) => !lot.folder(machines).exists() && own_fit.as_ref().is_none_or(|own| own == fit),
        None => !matches!(cache.build(&lot.build.id), Ok(Some(_))),
    };
    let mut names = offer
        .lots
        .iter()
        .flat_map(|lot| lot.disks.keys().map(String::as_str).chain([lot.name(), &lot.build.id, &lot.build.key]));
    if !names.all(|name| !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric())) {
        return Err(Error::failed("the offer makes no sense"));
    }
    // No sweep takes them before a key points at them.
    let _claims = offer.lots.iter().map(|lot| cache.claim(lot.name())).collect::<Result<Vec<_>>>()?;
    let lots = Vec::from_iter(offer.lots.iter().filter(is_wanted));
    let disks = lots.iter().flat_map(|lot| &lot.disks).filter(|(disk, _)| !backend.disk_path(disk).exists());
    let disks = BTreeMap::from_iter(disks.map(|(disk, bytes)| (&**disk, *bytes)));
    let places = BTreeMap::from_iter(lots.iter().map(|lot| (lot.name(), lot.folder(machines))));
    to_run.map(|_| write_notes(&keys_of(machines), &offer.keys)).transpose()?;

    if !lots.is_empty() {
        progress.step("Copying the image");
    }
    let (hold, total) = (
        machines.store.state_dir.join("fetched"),
        lots.iter().map(|lot| lot.bytes).chain(disks.values().copied()).sum(),
    );
    store::remove(&hold).and_then(|()| store::create_private_dir(&hold))?;
    let unreachable =
        |error| Error::from(error).hint("bothy's pods have to reach each other; a NetworkPolicy may forbid it");
    let mut stream =
        TcpStream::connect_timeout(&offer.address, LIMIT).map_err(unreachable).context("cannot copy the image")?;
    stream.set_read_timeout(Some(LIMIT))?;
    stream.write_all(
        (offer.ticket.clone() + &serde_json::to_string(&Vec::from_iter(places.keys().chain(disks.keys())))?).as_bytes(),
    )?;
    stream.shutdown(std::net::Shutdown::Write)?;
    let source = BufReader::with_capacity(BUFFER_BYTES, Counted::new(stream, Some(total), progress));
    Reader::new(source).unpack(&hold).context("cannot copy the image")?;

    let references = machines.store.lock_references()?;
    let of_disks = disks.keys().map(|disk| (*disk, backend.disk_path(disk).with_file_name("")));
    for (name, place) in of_disks.chain(places) {
        let mut files = files_in(&hold.join(name))?;
        // A record says that all else is there.
        files.sort_by_key(|file| file.extension().is_some_and(|extension| extension == "json"));
        store::create_private_dir(&place)?;
        for file in files {
            fs_err::File::open(&file)?.sync_all()?;
            fs_err::rename(&file, place.join(file.file_name().unwrap_or_default()))?;
        }
    }
    drop(references);
    for Lot { build, .. } in offer.lots.iter().filter(|lot| lot.memory.is_none()) {
        if cache.current(&build.key)?.is_none_or(|current| current.created < build.created) {
            cache.publish(build)?;
        }
        if !build.complete {
            machines.host.start_in_background(&machines.store, &[FINISH_COMMAND, &build.id])?;
        }
    }
    store::remove(&hold)
}
