//! An engine that is reached only through JSON, for a client that has no host of its own.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::backend::Backend;
use crate::engine::guest::{Guest, Site};
use crate::engine::host::Host;
use crate::engine::images::Outlook;
use crate::engine::interface::{Seen, Taken, Trash};
use crate::engine::system::{Order, Source};
use crate::engine::trash::Item;
use crate::engine::{
    Claim, Dropped, Engine, Fate, Garbage, Image, Key, LeaseRow, Machines, Pool, PoolRow, Record, Row, SetupWish,
    Space, Supplies, Token, Wish,
};
use crate::error::Result;
use crate::image::{Build, Builder, ImageMemory, Recipe};
use crate::network::destination::Destination;
use crate::plan::{Standing, Step};
use crate::progress::Progress;
use crate::project::{Folder, Pins};
use crate::settings::{BackendKind, Enforcement};
use crate::size::Size;
use crate::store::Store;
use crate::workspace::Head;

pub struct Wire(pub Machines);

fn sent<T: DeserializeOwned>(value: &(impl Serialize + ?Sized)) -> T {
    serde_json::from_str(&serde_json::to_string(value).unwrap()).unwrap()
}

/// Each argument is given with the type that it is read back as.
macro_rules! through_json {
    ($($name:ident($($argument:ident: $type:ty as $owned:ty),* $(; $progress:ident)?) -> $answer:ty;)*) => {$(
        fn $name(&self, $($argument: &$type,)* $($progress: &dyn Progress)?) -> Result<$answer> {
            sent(&Engine::$name(&self.0, $(&sent::<$owned>($argument),)* $($progress)?))
        }
    )*};
}

impl Engine for Wire {
    through_json! {
        list() -> Vec<Row>;
        find(key: Key as Key) -> Option<(String, Record)>;
        observe(vm: str as String, folder: Option<Folder> as Option<Folder>, head: Option<Head> as Option<Head>, patience: Duration as Duration) -> Seen;
        standing(vm: str as String) -> Standing;
        run_dir(vm: str as String) -> Option<std::path::PathBuf>;
        lock(claim: Claim as Claim; progress) -> Option<Token>;
        unlock(token: Token as Token) -> ();
        take(token: Token as Token, step: Step as Step, supplies: Supplies as Supplies; progress) -> Taken;
        enforcement(vm: Option<String> as Option<String>, may_prove: bool as bool; progress) -> Enforcement;
        outlook(wish: Wish as Wish) -> Outlook;
        prepare(image: str as String, order: Order as Order; progress) -> Source;
        pin_tools(image: str as String, names: BTreeSet<String> as BTreeSet<String>, afresh: bool as bool; progress) -> Pins;
        cached_setup(image: str as String, wish: SetupWish as SetupWish) -> Option<String>;
        room_for(size: Size as Size) -> usize;
        leases() -> Vec<LeaseRow>;
        pools() -> Vec<PoolRow>;
        set_pool(pool: Pool as Pool; progress) -> ();
        fill_pool(id: str as String, supplies: Supplies as Supplies; progress) -> ();
        refill_pool(id: str as String) -> ();
        space() -> Space;
        mirrors(build: Option<String> as Option<String>) -> BTreeMap<String, BTreeSet<Destination>>;
        images(to_remove: Option<String> as Option<String>) -> Vec<Image>;
        fate(vm: str as String, dropped: Dropped as Dropped) -> Fate;
        trash(; progress) -> Trash;
        item(wanted: str as String) -> Item;
        delete(garbage: Garbage as Garbage; progress) -> ();
    }
}

pub struct NoHost;

macro_rules! refuses {
    ($($name:ident $(<$life:lifetime>)? ($($type:ty),*) -> $answer:ty;)*) => {$(
        fn $name $(<$life>)? (& $($life)? self, $(_: $type),*) -> $answer {
            panic!("the client went round the engine, to {}", stringify!($name))
        }
    )*};
}

impl Host for NoHost {
    refuses! {
        backend(BackendKind) -> &dyn Backend;
        backends() -> Vec<&dyn Backend>;
        guest<'a>(Site<'a>) -> Result<Box<dyn Guest + 'a>>;
        image(&Builder, &Recipe, Option<Timestamp>) -> Result<(Build, Vec<String>)>;
        saved_memory(&Builder, &Build, Size) -> Result<Option<ImageMemory>>;
        start_in_background(&Store, &[&str]) -> Result<()>;
    }
}
