//! An engine that is reached only through JSON, for a client that has no host of its own.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::backend::Backend;
use crate::engine::calls::engine_calls;
use crate::engine::calls::types::*;
use crate::engine::guest::{Guest, Site};
use crate::engine::host::Host;
use crate::engine::{Dock, Engine, Machines};
use crate::error::Result;
use crate::image::{Build, Builder, ImageMemory, Recipe};
use crate::progress::Progress;
use crate::store::Store;

pub struct Wire(pub Machines);

fn sent<T: DeserializeOwned>(value: &(impl Serialize + ?Sized)) -> T {
    serde_json::from_str(&serde_json::to_string(value).unwrap()).unwrap()
}

macro_rules! through_json {
    ($($name:ident($($argument:ident: $type:ty as $owned:ty),* $(; $progress:ident)?) -> $answer:ty;)*) => {$(
        fn $name(&self, $($argument: &$type,)* $($progress: &dyn Progress)?) -> Result<$answer> {
            sent(&Engine::$name(&self.0, $(&sent::<$owned>($argument),)* $($progress)?))
        }
    )*};
}

impl Engine for Wire {
    engine_calls!(through_json);
}

impl Dock for Wire {
    fn send(&self, token: &Token, pieces: &BTreeSet<String>, sink: &mut dyn std::io::Write) -> Result<()> {
        self.0.send(token, pieces, sink)
    }

    fn receive(&self, token: &Token, source: &mut dyn std::io::Read) -> Result<()> {
        self.0.receive(token, source)
    }

    fn receive_bundle(&self, digest: &str, source: &mut dyn std::io::Read) -> Result<()> {
        self.0.receive_bundle(digest, source)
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
