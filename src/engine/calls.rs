//! The list of [`Engine`](super::Engine)'s calls, for the macros that carry them to another process.

/// Hands `$user` each call with the types that its arguments are read back as, and the type of its answer.
macro_rules! engine_calls {
    ($user:ident) => {
        $user! {
            list() -> Vec<Row>;
            records() -> Records;
            find(key: Key as Key) -> Option<(String, Record)>;
            observe(vm: str as String, patience: Duration as Duration) -> Seen;
            pulse(vm: str as String, is_used: bool as bool) -> Pulse;
            state(vm: str as String) -> State;
            size_of(vm: str as String) -> Bytes;
            snapshots(vm: str as String) -> Vec<SnapshotRow>;
            paper(vm: str as String, paper: Paper as Paper) -> Option<String>;
            architecture(backend: BackendKind as BackendKind) -> String;
            manifest(token: Token as Token; progress) -> Manifest;
            lacking(manifest: Manifest as Manifest; progress) -> BTreeSet<String>;
            standing(vm: str as String) -> Standing;
            run_dir(vm: str as String) -> Option<PathBuf>;
            lock(claim: Claim as Claim; progress) -> Option<Token>;
            unlock(token: Token as Token) -> ();
            take(token: Token as Token, step: Step as Step, supplies: Supplies as Supplies; progress) -> Taken;
            assist(token: Token as Token, chore: Chore as Chore; progress) -> ();
            enforcement(vm: Option<String> as Option<String>, may_prove: bool as bool; progress) -> Enforcement;
            outlook(wish: Wish as Wish; progress) -> Outlook;
            prepare(image: str as String, order: Order as Order; progress) -> Source;
            pin_tools(image: str as String, names: BTreeSet<String> as BTreeSet<String>, afresh: bool as bool; progress) -> Pins;
            kept_setups(image: str as String, wish: SetupWish as SetupWish) -> Vec<Candidate>;
            build_image(contents: Contents as Contents, size: Size as Size, stale_before: Option<Timestamp> as Option<Timestamp>; progress) -> Built;
            mirrors(build: Option<String> as Option<String>) -> BTreeMap<String, BTreeSet<Destination>>;
            images(to_remove: Option<String> as Option<String>) -> Vec<Image>;
            has_bundle(digest: str as String; progress) -> bool;
            offer(goods: Goods as Goods) -> Offer;
            fetch(offer: Offer as Offer, to_run: Option<Size> as Option<Size>; progress) -> ();
            room_for(size: Size as Size) -> usize;
            pools() -> Vec<PoolRow>;
            leases() -> Vec<LeaseRow>;
            set_pool(pool: Pool as Pool; progress) -> ();
            fill_pool(id: str as String, supplies: Supplies as Supplies; progress) -> ();
            refill_pool(id: str as String) -> ();
            space() -> Space;
            leftovers() -> Vec<Leftover>;
            fate(vm: str as String, dropped: Dropped as Dropped) -> Fate;
            trash(; progress) -> Trash;
            item(wanted: str as String) -> Item;
            delete(garbage: Garbage as Garbage; progress) -> ();
        }
    };
}

pub(crate) use engine_calls;

/// What that list names.
pub mod types {
    pub use std::collections::{BTreeMap, BTreeSet};
    pub use std::path::PathBuf;
    pub use std::time::Duration;

    pub use jiff::Timestamp;

    pub use super::super::images::{Built, Outlook};
    pub use super::super::interface::{Records, Seen, Taken, Trash};
    pub use super::super::snapshot::SnapshotRow;
    pub use super::super::stock::{Goods, Offer};
    pub use super::super::system::{Order, Source};
    pub use super::super::trash::Item;
    pub use super::super::{
        Candidate, Chore, Claim, Dropped, Fate, Garbage, Image, Key, LeaseRow, Leftover, Manifest, Paper, Pool,
        PoolRow, Pulse, Record, Row, SetupWish, Space, Supplies, Token, Wish,
    };
    pub use crate::image::Contents;
    pub use crate::network::destination::Destination;
    pub use crate::plan::{Standing, State, Step};
    pub use crate::project::Pins;
    pub use crate::settings::{BackendKind, Enforcement};
    pub use crate::size::{Bytes, Size};
}
